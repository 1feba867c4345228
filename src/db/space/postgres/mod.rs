//! PostgreSQL's heaps and indexes, which pg_repack, `REINDEX CONCURRENTLY` or `VACUUM FULL` shrink.

mod estimate;
mod repack;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use indicatif::HumanBytes;
use tokio_util::sync::CancellationToken;

use self::estimate::{leaves, reusable};
use super::storage::{Method, Part, Rebuild, Storage, Usage, amount, if_here};
use super::supervise;
use crate::db::connect::connect;
use crate::db::driver::{Driver, Role, cell, first_cells, first_row};
use crate::model::error::{Error, Result};
use crate::model::schema::{Table, TableName};
use crate::policy::Endpoint;

const QUICK_PAGES: f64 = 1000.0;
const THOROUGH_PAGES: f64 = 20_000.0;
/// A transaction that is open for this long is taken to stay.
const LONG_TRANSACTION: Duration = Duration::from_secs(2);

pub struct Heap;

fn oid(driver: &dyn Driver, table: &TableName) -> String {
    let dialect = driver.dialect();
    format!("{}::regclass", dialect.text(&dialect.table(table)))
}

#[async_trait]
impl Storage for Heap {
    async fn usage(
        &self,
        driver: &mut dyn Driver,
        tables: &[&Table],
        sample: bool,
    ) -> Result<Usage> {
        let mut usage = Usage { bytes: 0, reusable: sample.then_some(0) };
        for table in tables {
            let leaves = leaves(driver, &table.name).await?;
            usage.bytes += leaves.iter().map(|leaf| leaf.bytes).sum::<u64>();
            // A foreign partition cannot be sampled, and would be read whole.
            usage.reusable.take_if(|_| leaves.iter().any(|leaf| leaf.is_foreign));
            if let Some(total) = &mut usage.reusable {
                let from = driver.dialect().table(&table.name);
                let (heap, indexes) = reusable(driver, table, &from, &leaves, QUICK_PAGES).await?;
                *total += heap + indexes;
            }
        }
        Ok(usage)
    }

    async fn parts(&self, driver: &mut dyn Driver, table: &Table) -> Result<Vec<Part>> {
        let leaves = leaves(driver, &table.name).await?;
        let pages = (THOROUGH_PAGES / leaves.len() as f64).max(QUICK_PAGES);
        let mut parts = Vec::new();
        for leaf in leaves.iter().filter(|leaf| !leaf.is_foreign) {
            let from = format!("ONLY {}", driver.dialect().table(&leaf.name));
            let (heap, indexes) =
                reusable(driver, table, &from, std::slice::from_ref(leaf), pages).await?;
            parts.push(Part {
                name: leaf.name.clone(),
                label: if leaf.name == table.name { &table.label } else { &leaf.label }.clone(),
                bytes: leaf.bytes,
                reusable: heap + indexes,
                returnable: heap + indexes,
                easily_reusable: indexes,
            });
        }
        Ok(parts)
    }

    async fn size(&self, driver: &mut dyn Driver, part: &Part) -> Result<u64> {
        let sql = format!("SELECT pg_total_relation_size({})", oid(driver, &part.name));
        driver.count(&sql).await
    }

    async fn choose(
        &self,
        driver: &mut dyn Driver,
        part: &Part,
        may_block: bool,
    ) -> Result<Rebuild> {
        let (table, oid) = (driver.dialect().table(&part.name), oid(driver, &part.name));
        let sql = format!(
            "SELECT pg_has_role(relowner, 'USAGE'), relowner::regrole, pg_indexes_size(oid)
             FROM pg_class WHERE oid = {oid}"
        );
        let facts = driver.query(&sql).await?;
        let facts = first_row(&facts);
        let mut rebuild = match repack::why_not(driver, &oid).await? {
            None => Rebuild::of(part, Method::PgRepack, repack::command_line(&table)),
            Some(why) if !may_block && part.is_worth(part.easily_reusable) => Rebuild {
                estimate: part.easily_reusable,
                writes: (amount(facts, 2) as u64).saturating_sub(part.easily_reusable),
                notes: vec![format!(
                    "About {} more is in the table itself, and needs pg_repack: {why}",
                    HumanBytes(part.reusable - part.easily_reusable)
                )],
                ..Rebuild::of(part, Method::Reindex, format!("REINDEX TABLE CONCURRENTLY {table}"))
            },
            Some(why) => Rebuild {
                blocks: Some(format!(
                    "reads and writes wait until VACUUM FULL ends. pg_repack would work online, but {why}"
                )),
                ..Rebuild::of(part, Method::VacuumFull, format!("VACUUM (FULL, ANALYZE) {table}"))
            },
        };
        if rebuild.method != Method::PgRepack {
            rebuild.notes.extend(oldest_transaction(driver).await?);
        }
        if cell(facts, 0) != "t" {
            rebuild.obstacle = Some(
                Error::refused(format!("only its owner, {}, may rebuild it", cell(facts, 1)))
                    .advise("Run `reclaim` with a URL for that account, or for a superuser."),
            );
        } else if repack::is_at_work(driver, &oid).await? {
            rebuild.obstacle = Some(repack::left_behind());
        }
        Ok(rebuild)
    }

    async fn folder(&self, driver: &mut dyn Driver, part: &Part) -> Option<PathBuf> {
        let sql = format!(
            "SELECT coalesce(nullif(pg_tablespace_location(
                 CASE WHEN reltablespace = 0 THEN dattablespace ELSE reltablespace END), ''),
               current_setting('data_directory'))
             FROM pg_class c, pg_database WHERE c.oid = {} AND datname = current_database()
               AND inet_server_addr() IS NOT DISTINCT FROM inet_client_addr()",
            oid(driver, &part.name)
        );
        if_here(&driver.first_cell(&sql).await.ok()?)
    }

    async fn lock_holders(&self, driver: &mut dyn Driver, part: &Part) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT virtualtransaction, coalesce('session ' || pid, 'a prepared transaction')
             FROM pg_locks WHERE relation = {} AND pid IS DISTINCT FROM pg_backend_pid()
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            oid(driver, &part.name)
        );
        // Any account sees the locks, but not when their transactions began.
        let (began, mut lasting) = (Instant::now(), BTreeSet::from_iter(driver.query(&sql).await?));
        while !lasting.is_empty() && began.elapsed() < LONG_TRANSACTION {
            tokio::time::sleep(LONG_TRANSACTION / 20).await;
            let now = driver.query(&sql).await?;
            lasting.retain(|holder| now.contains(holder));
        }
        Ok(lasting.iter().map(|holder| cell(holder, 1).to_owned()).collect())
    }

    async fn rebuild(
        &self,
        endpoint: &Endpoint,
        part: &Part,
        rebuild: &Rebuild,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut driver = connect(endpoint, Role::Rebuild).await?;
        let (oid, sql) = (oid(&*driver, &part.name), &rebuild.statement);
        let done = match rebuild.method {
            Method::PgRepack => repack::run(&mut *driver, endpoint, &part.name, &oid, stop).await,
            Method::Reindex => reindex(&mut *driver, endpoint, &oid, sql, stop).await,
            _ => supervise::execute(&mut *driver, endpoint, sql, None, stop).await,
        };
        driver.close().await;
        done
    }
}

/// The server's own rebuilds keep every deleted row that an open transaction might still see.
async fn oldest_transaction(driver: &mut dyn Driver) -> Result<Option<String>> {
    let sql = format!(
        "SELECT pid, date_trunc('second', clock_timestamp() - xact_start) FROM pg_stat_activity
         WHERE (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL AND datname = current_database())
           AND backend_type = 'client backend' AND clock_timestamp() - xact_start > '{} s'
         ORDER BY xact_start LIMIT 1",
        LONG_TRANSACTION.as_secs()
    );
    Ok(driver.query(&sql).await?.first().map(|row| {
        format!(
            "Session {} has had a transaction open for {}. The space of rows deleted since it began is not returned.",
            cell(row, 0),
            cell(row, 1)
        )
    }))
}

/// One that fails leaves invalid copies of the indexes, which every write would keep up.
async fn reindex(
    driver: &mut dyn Driver,
    endpoint: &Endpoint,
    oid: &str,
    sql: &str,
    stop: &CancellationToken,
) -> Result<()> {
    let invalid = format!(
        "SELECT indexrelid::regclass FROM pg_index JOIN pg_class c ON c.oid = indexrelid
         WHERE NOT indisvalid AND relname ~ '_cc(new|old)[0-9]*$'
           AND indrelid IN ({oid}, (SELECT reltoastrelid FROM pg_class WHERE oid = {oid}))"
    );
    let before = first_cells(&driver.query(&invalid).await?);
    // It waits for older transactions, and no read or write queues behind it.
    driver.execute("SET lock_timeout = 0").await?;
    let Err(error) = supervise::execute(driver, endpoint, sql, None, stop).await else {
        return Ok(());
    };
    let tidy = async {
        driver.execute("SET lock_timeout = '30s'").await?;
        for index in first_cells(&driver.query(&invalid).await?) {
            if !before.contains(&index) {
                driver.execute(&format!("DROP INDEX CONCURRENTLY {index}")).await?;
            }
        }
        Result::<()>::Ok(())
    };
    Err(match tidy.await {
        Ok(()) => error,
        Err(_) => Error::failed(error.message).advise(
            "Invalid indexes named …_ccnew or …_ccold may be left. Drop each with DROP INDEX CONCURRENTLY.",
        ),
    })
}
