//! InnoDB's tablespaces, which an online `ALTER TABLE … FORCE` writes anew.

use std::path::PathBuf;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::storage::{MIB, Method, Part, Rebuild, Storage, Usage, amount, if_here};
use super::supervise;
use crate::db::connect::connect;
use crate::db::driver::{Driver, Role, cell, first_row, host_name};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Column, Engine, Table, TableName, Type};
use crate::policy::Endpoint;

const PAGE: f64 = 16_384.0;
/// A rebuild leaves a sixteenth of each page free.
const FILLED: f64 = 15_200.0;
/// Up to this size a table's rows are counted, since InnoDB's own count can be far off.
const COUNTED_UP_TO: u64 = 1024 * MIB;
const SAMPLE_BYTES: f64 = 8e6;

pub struct Innodb;

struct Files {
    bytes: u64,
    /// One for each partition.
    count: f64,
    is_shared: bool,
    rows: f64,
    row_length: f64,
}

fn condition(driver: &dyn Driver, table: &TableName) -> String {
    let dialect = driver.dialect();
    let (schema, name) = (dialect.text(&table.schema), dialect.text(&table.name));
    format!("table_schema = {schema} AND table_name = {name}")
}

async fn files(driver: &mut dyn Driver, table: &TableName) -> Result<Files> {
    let dialect = driver.dialect();
    let (views, path) = crate::db::mysql::innodb_name(&*dialect, table);
    if dialect.engine() == Engine::Mysql {
        driver.execute("SET information_schema_stats_expiry = 0").await?;
    }
    let sql = format!(
        "SELECT table_rows, avg_row_length, data_length + index_length, data_free,
           @@innodb_file_per_table, (SELECT count(*) FROM information_schema.partitions WHERE {0})
         FROM information_schema.tables WHERE {0}",
        condition(driver, table)
    );
    let stats = driver.query(&sql).await?;
    let stats = first_row(&stats);
    let sql = format!(
        "SELECT count(*), sum(file_size) FROM information_schema.{views}_tablespaces
         WHERE SUBSTRING_INDEX(CAST(name AS BINARY), '#', 1) = CAST(CONCAT({path}) AS BINARY)"
    );
    // The files' true sizes need PROCESS. The statistics lag behind a purge by some seconds.
    let (is_shared, own_bytes) = match driver.query(&sql).await {
        Ok(rows) if amount(first_row(&rows), 0) > 0.0 => (false, amount(first_row(&rows), 1)),
        Ok(_) => (true, 0.0),
        Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => {
            (matches!(cell(stats, 4), "0" | "OFF"), amount(stats, 2) + amount(stats, 3))
        }
        Err(error) => return Err(error),
    };
    Ok(Files {
        bytes: if is_shared { amount(stats, 2) } else { own_bytes } as u64,
        count: amount(stats, 5).max(1.0),
        is_shared,
        rows: amount(stats, 0),
        row_length: amount(stats, 1),
    })
}

/// An expression for the bytes that a value takes in a record.
fn stored_length(quoted: &str, column: &Column) -> String {
    let fixed = match column.kind {
        Type::Text | Type::Bytes => {
            let declared = column.declared_type();
            let padded = declared.size().filter(|_| declared.is(&["char"])).unwrap_or(0);
            return format!("COALESCE(GREATEST(LENGTH({quoted}), {padded}) + 1, 0)");
        }
        Type::Bool => 1,
        Type::Date => 3,
        Type::Int32 | Type::Float32 => 4,
        Type::Decimal { precision, .. } => precision / 2 + 1,
        _ => 8,
    };
    fixed.to_string()
}

/// The size of a new index with this many records of this length.
fn tree_bytes(records: f64, length: f64) -> f64 {
    let pages = match length < FILLED / 2.0 {
        true => records / (FILLED / length).floor(),
        false => records * (length / FILLED).ceil(),
    };
    // Beyond 32 pages, an index grows by whole extents and keeps a reserve.
    PAGE * if pages > 32.0 { pages * 1.14 + 96.0 } else { pages + 2.0 }
}

async fn reusable(
    driver: &mut dyn Driver,
    table: &Table,
    files: &Files,
    whole: bool,
) -> Result<u64> {
    let dialect = driver.dialect();
    let length = |(position, column): (usize, &Column)| {
        format!("{} AS c{position}", stored_length(&dialect.name(&column.name), column))
    };
    let lengths: Vec<_> = table.columns.iter().enumerate().map(length).collect();
    let means: Vec<_> = (0..lengths.len()).map(|position| format!("avg(c{position})")).collect();
    // A purge leaves its dead records at the start of the key, so the sample comes from the end.
    let newest =
        table.key.first().filter(|_| table.key_index.is_some()).map(|part| {
            format!("ORDER BY {} DESC", dialect.name(&table.columns[part.column].name))
        });
    let limit = (SAMPLE_BYTES / files.row_length.max(1.0)).clamp(10.0, 1000.0) as u64;
    let sample = format!("{} LIMIT {limit}", newest.unwrap_or_default());
    let sql = format!(
        "SELECT count(*), {} FROM (SELECT {} FROM {} {}) sample",
        means.join(", "),
        lengths.join(", "),
        dialect.table(&table.name),
        if whole { "" } else { &sample }
    );
    let found = driver.query(&sql).await?;
    let (seen, width) = (amount(first_row(&found), 0), |at| amount(first_row(&found), at + 1));
    let rows = if whole || seen < limit as f64 { seen } else { files.rows.max(seen) } / files.count;

    let row: f64 = (0..lengths.len()).map(width).sum();
    let key = table.key_columns().map(width).sum::<f64>().max(6.0);
    let mut compact = tree_bytes(rows, row + 20.0 + lengths.len() as f64 / 8.0);
    for index in driver.indexes(&table.name).await?.iter().filter(|index| !index.primary) {
        let own: f64 = index.columns.iter().filter_map(|(it, _)| table.find(it)).map(width).sum();
        compact += tree_bytes(rows, own + key + 7.0);
    }
    Ok(files.bytes.saturating_sub((compact * files.count) as u64))
}

/// From the first write on, InnoDB keeps a file of more than one extent this far ahead of need.
fn reserve(engine: Engine, compact: u64) -> u64 {
    MIB * match (engine, compact / MIB) {
        (_, 0) => 0,
        (Engine::Mariadb, ..32) => 6,
        _ => 8,
    }
}

#[async_trait]
impl Storage for Innodb {
    async fn usage(
        &self,
        driver: &mut dyn Driver,
        tables: &[&Table],
        sample: bool,
    ) -> Result<Usage> {
        let mut usage = Usage { bytes: 0, reusable: sample.then_some(0) };
        for table in tables {
            let files = files(driver, &table.name).await?;
            usage.bytes += files.bytes;
            if let Some(total) = &mut usage.reusable {
                *total += reusable(driver, table, &files, false).await?;
            }
        }
        Ok(usage)
    }

    async fn parts(&self, driver: &mut dyn Driver, table: &Table) -> Result<Vec<Part>> {
        let files = files(driver, &table.name).await?;
        let reusable = reusable(driver, table, &files, files.bytes <= COUNTED_UP_TO).await?;
        let (name, label) = (table.name.clone(), table.label.clone());
        let (bytes, count) = (files.bytes, files.count as u64);
        let returnable =
            reusable.saturating_sub(count * reserve(table.engine, (bytes - reusable) / count));
        Ok(vec![Part { name, label, bytes, reusable, returnable, easily_reusable: 0 }])
    }

    async fn size(&self, driver: &mut dyn Driver, part: &Part) -> Result<u64> {
        Ok(files(driver, &part.name).await?.bytes)
    }

    async fn choose(&self, driver: &mut dyn Driver, part: &Part, _: bool) -> Result<Rebuild> {
        let alter = format!("ALTER TABLE {} FORCE", driver.dialect().table(&part.name));
        let sql = format!(
            "SELECT index_type FROM information_schema.statistics
             WHERE {} AND index_type IN ('FULLTEXT', 'SPATIAL')",
            condition(driver, &part.name)
        );
        let mut rebuild = match driver.first_cell(&sql).await?.as_str() {
            // With these clauses the server refuses, rather than fall back to a way that blocks.
            "" => {
                let online = format!("{alter}, ALGORITHM = INPLACE, LOCK = NONE");
                Rebuild::of(part, Method::OnlineAlter, online)
            }
            kind => Rebuild {
                blocks: Some(format!(
                    "writes to a table with a {kind} index wait until it is rebuilt"
                )),
                ..Rebuild::of(part, Method::BlockingAlter, alter)
            },
        };
        if driver.is_multi_primary().await? {
            let why = "on a cluster, writes wait until the table is rebuilt. \
                       pt-online-schema-change --alter ENGINE=InnoDB does it online";
            rebuild.blocks = Some(why.to_owned());
        }
        if let Some(engine) = driver.properties(&part.name).await?.untransactional {
            rebuild.obstacle = Some(Error::refused(format!("it is a {engine} table, not InnoDB")));
        } else if files(driver, &part.name).await?.is_shared {
            rebuild.obstacle = Some(
                Error::refused("it is in a shared tablespace, which no rebuild shrinks")
                    .advise("Other tables there will reuse the space."),
            );
        }
        Ok(rebuild)
    }

    async fn folder(&self, driver: &mut dyn Driver, _: &Part) -> Option<PathBuf> {
        let rows = driver.query("SELECT @@hostname, @@datadir").await.ok()?;
        if_here(cell(first_row(&rows), 1)).filter(|_| cell(first_row(&rows), 0) == host_name())
    }

    async fn rebuild(
        &self,
        endpoint: &Endpoint,
        part: &Part,
        rebuild: &Rebuild,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut driver = connect(endpoint, Role::Rebuild).await?;
        // The shortest lock_wait_timeout that lets the last step through a busy table is a second.
        let is_waiting = format!(
            "SELECT 1 FROM information_schema.processlist WHERE id = {} AND state LIKE 'Waiting for%lock'",
            driver.session_id().unwrap_or_default()
        );
        let sql = &rebuild.statement;
        let done = supervise::execute(&mut *driver, endpoint, sql, Some(&is_waiting), stop).await;
        let table = driver.dialect().table(&part.name);
        driver.close().await;
        done.map_err(|error| match (error.kind, error.sql_code.as_deref()) {
            (Kind::Denied, _) => error
                .with_kind(Kind::Refused)
                .advise(format!("The account needs ALTER, CREATE and INSERT on {table}.")),
            (_, Some("0A000")) => error.with_kind(Kind::Refused).advise(format!(
                "Use pt-online-schema-change, or at a quiet time: ALTER TABLE {table} FORCE;"
            )),
            _ => error,
        })
    }
}
