//! The session around a policy's statements: its zone, its quoting modes, its place in a cluster.

use jiff::Timestamp;

use super::catalog::{cell, first_row};
use super::{Driver, Selection};
use crate::error::{Kind, Result};
use crate::schema::{Engine, Table, TableName, Type};

const HALF_YEAR: i64 = 15_778_476;
/// 1971-01-15, from which steps of half a year meet every winter and summer.
const FIRST_WINTER: i64 = 32_745_600;

/// The zone that the server gives its own client.
#[derive(Clone, Debug)]
pub struct Zone {
    pub name: String,
    /// It has been level with UTC for the last year.
    pub is_utc: bool,
    /// Its clocks have ever been changed, so that some readings may mean two instants.
    pub shifts: bool,
}

pub async fn zone(driver: &mut dyn Driver) -> Result<Zone> {
    let engine = driver.dialect().engine();
    let name = match engine {
        Engine::Sqlite => return Ok(Zone { name: "UTC".to_owned(), is_utc: true, shifts: false }),
        Engine::Postgres => "current_setting('TimeZone')",
        _ => "IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)",
    };
    let offset = |second: i64| match engine {
        Engine::Postgres => format!("extract(timezone FROM to_timestamp({second}))::int"),
        _ => format!("TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME({second})) - {second}"),
    };
    let last = Timestamp::now().as_second().min(i32::MAX.into());
    let seasons = (FIRST_WINTER..last).step_by(HALF_YEAR as usize).chain([last]);
    let offsets: Vec<_> = seasons.map(offset).collect();
    let rows = driver.query(&format!("SELECT {name}, {}", offsets.join(", "))).await?;
    let row = first_row(&rows);
    let offsets = row.get(1..).unwrap_or_default();
    Ok(Zone {
        name: cell(row, 0).to_owned(),
        is_utc: offsets.iter().rev().take(3).all(|offset| offset.as_deref() == Some("0")),
        shifts: offsets.windows(2).any(|pair| pair[0] != pair[1]),
    })
}

/// Whether a MySQL clause could mean something else in another zone. It errs towards yes.
pub fn depends_on_zone(clause: &str, table: &Table) -> bool {
    let clause = clause.to_lowercase();
    let mut instants =
        table.columns.iter().filter(|it| it.kind == Type::TimestampUtc || it.generated);
    let calls = clause.match_indices('(').any(|(at, _)| {
        let head = clause[..at].trim_end();
        let word = head.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next();
        head.ends_with(['`', '"']) || !matches!(word, Some("" | "in" | "and" | "or" | "not"))
    });
    calls
        || instants.any(|column| clause.contains(&column.name.to_lowercase()))
        || ["select", "current_", "localtime", "@", ":"].iter().any(|word| clause.contains(word))
}

/// Readies a new connection for a selection's statements.
///
/// MySQL compares a TIMESTAMP with a literal by the session's wall clock, so a walk along one
/// is exact only in a zone that never repeats an hour. Preflight allows no such walk where the
/// policy's `where` needs a zone that does.
pub async fn prepare_session(driver: &mut dyn Driver, selection: &Selection) -> Result<()> {
    let root = selection.family.root();
    let has_instants = selection
        .family
        .tables()
        .flat_map(|it| &it.columns)
        .any(|it| it.kind == Type::TimestampUtc);
    let needs_zone = selection.clause.as_ref().is_some_and(|clause| depends_on_zone(clause, root));
    if root.engine.speaks_mysql() && has_instants && !needs_zone {
        driver.execute("SET time_zone = '+00:00'").await?;
    }
    Ok(())
}

/// How the session reads quotes.
#[derive(Clone, Copy, Debug)]
pub struct Quoting {
    pub backslash_escapes: bool,
    pub ansi_quotes: bool,
}

pub async fn quoting(driver: &mut dyn Driver) -> Result<Quoting> {
    Ok(match driver.dialect().engine() {
        Engine::Sqlite => Quoting { backslash_escapes: false, ansi_quotes: true },
        Engine::Postgres => {
            let rows = driver.query("SHOW standard_conforming_strings").await?;
            Quoting { backslash_escapes: cell(first_row(&rows), 0) == "off", ansi_quotes: true }
        }
        Engine::Mysql | Engine::Mariadb => {
            let rows = driver.query("SELECT @@sql_mode").await?;
            let mode = cell(first_row(&rows), 0);
            Quoting {
                backslash_escapes: !mode.contains("NO_BACKSLASH_ESCAPES"),
                ansi_quotes: mode.contains("ANSI_QUOTES"),
            }
        }
    })
}

/// Whether this is a node of a cluster with several primaries, whose locks are its own.
pub async fn is_multi_primary(driver: &mut dyn Driver) -> Result<bool> {
    if !driver.dialect().engine().speaks_mysql() {
        return Ok(false);
    }
    let sql = "SHOW GLOBAL VARIABLES WHERE variable_name IN
                 ('wsrep_on', 'group_replication_single_primary_mode')";
    let several = |row: &Vec<_>| (cell(row, 0) == "wsrep_on") == (cell(row, 1) == "ON");
    Ok(driver.query(sql).await?.iter().any(several))
}

/// Whether a MySQL server replicates from another, whether it takes writes or not.
pub async fn has_channels(driver: &mut dyn Driver) -> Result<bool> {
    let status = match driver.dialect().engine() {
        Engine::Postgres | Engine::Sqlite => return Ok(false),
        Engine::Mariadb => "SHOW ALL SLAVES STATUS",
        Engine::Mysql => "SHOW REPLICA STATUS",
    };
    Ok(!driver.query(status).await?.is_empty())
}

/// The same, as far as the account can see.
pub async fn follows_another(driver: &mut dyn Driver) -> Result<bool> {
    let threads = "SELECT 1 FROM information_schema.processlist WHERE user = 'system user'
                   AND (command LIKE 'Slave%' OR state LIKE '%relay log%' OR state LIKE '%send event%')";
    match has_channels(driver).await {
        Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => {
            Ok(!driver.query(threads).await?.is_empty())
        }
        answer => answer,
    }
}

/// Has the server plan the clause. Only one whole expression parses both with brackets and without.
pub async fn rehearse_clause(
    driver: &mut dyn Driver,
    table: &TableName,
    clause: &str,
    deleting: bool,
) -> Result<()> {
    let table = driver.dialect().table(table);
    driver.rehearse(&format!("SELECT 1 FROM {table} WHERE {clause}")).await?;
    let verb = if deleting { "DELETE" } else { "SELECT 1" };
    driver.rehearse(&format!("{verb} FROM {table} WHERE ({clause})")).await
}
