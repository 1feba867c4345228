//! What the catalog must say of a table before rows are trusted to it.

use crate::db::Driver;
use crate::db::session::{has_channels, is_multi_primary};
use crate::error::{Error, Kind, Result};
use crate::schema::{Engine, TableName};

/// Held for a moment, to see whether two connections share one set of locks.
const PROBE_SLOT: u8 = 255;

/// Where a table that the user spelt this way is, or would be created.
pub async fn name_for(driver: &mut dyn Driver, spelling: &str) -> Result<TableName> {
    if let Some(table) = driver.find_table(spelling).await? {
        return Ok(table.name);
    }
    match spelling.split_once('.').filter(|_| driver.dialect().engine() != Engine::Sqlite) {
        Some((schema, name)) => Ok(TableName { schema: schema.to_owned(), name: name.to_owned() }),
        None => Ok(TableName { schema: current_schema(driver).await?, name: spelling.to_owned() }),
    }
}

pub async fn current_schema(driver: &mut dyn Driver) -> Result<String> {
    let sql = match driver.dialect().engine() {
        Engine::Sqlite => "SELECT 'main'",
        Engine::Postgres => "SELECT current_schema()",
        Engine::Mysql | Engine::Mariadb => "SELECT DATABASE()",
    };
    let schema = first_column(driver, sql).await?.pop();
    schema.ok_or_else(|| Error::refused("the URL names no database or schema to create a table in"))
}

/// Whether a name means one table on both connections, whatever addresses they dialled.
pub async fn is_same_table(
    source: &mut dyn Driver,
    destination: &mut dyn Driver,
    name: &TableName,
) -> Result<bool> {
    let is_ours = source.try_lock(name, PROBE_SLOT).await?;
    let is_apart = destination.try_lock(name, PROBE_SLOT).await?;
    if is_ours {
        source.unlock(name, PROBE_SLOT).await?;
    }
    if is_apart {
        destination.unlock(name, PROBE_SLOT).await?;
    }
    Ok(!is_apart)
}

/// The table, and on PostgreSQL every partition or heir whose rows it shows as its own.
pub async fn with_descendants(driver: &mut dyn Driver, name: &TableName) -> Result<Vec<TableName>> {
    let dialect = driver.dialect();
    if dialect.engine() != Engine::Postgres {
        return Ok(vec![name.clone()]);
    }
    let sql = format!(
        "WITH RECURSIVE tree (oid, depth) AS (SELECT to_regclass({})::oid, 0
           UNION ALL SELECT inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid)
         SELECT nspname, relname FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY depth",
        dialect.text(&dialect.table(name))
    );
    let rows = driver.query(&sql).await?.into_iter().flat_map(<[Option<String>; 2]>::try_from);
    Ok(rows.filter_map(|[schema, name]| Some(TableName { schema: schema?, name: name? })).collect())
}

/// Why a MySQL server that takes writes might still repeat the source's deletes.
pub async fn may_mirror(driver: &mut dyn Driver) -> Result<Option<&'static str>> {
    Ok(match has_channels(driver).await {
        Ok(true) => Some("replicates from another server"),
        Ok(false) => is_multi_primary(driver).await?.then_some("is one of a cluster's primaries"),
        Err(error) if error.kind == Kind::Denied => Some(
            "may be a replica, which this account cannot see without REPLICATION CLIENT (MariaDB: SLAVE MONITOR)",
        ),
        Err(error) => return Err(error),
    })
}

/// Why a table might only mirror rows, or not keep them through a crash.
pub async fn unfit_as_destination(
    driver: &mut dyn Driver,
    name: &TableName,
    is_top: bool,
) -> Result<Option<String>> {
    let dialect = driver.dialect();
    let (schema, table) = (dialect.text(&name.schema), dialect.text(&name.name));
    let sql = match dialect.engine() {
        Engine::Postgres => format!(
            "SELECT CASE WHEN relkind NOT IN ('r', 'p') THEN 'is not an ordinary table'
                         WHEN relpersistence <> 'p' THEN 'is emptied by a crash'
                         WHEN {is_top} AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) THEN 'is part of another table'
                         WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid) THEN 'follows a publication' END
             FROM pg_class c WHERE c.oid = to_regclass({})",
            dialect.text(&dialect.table(name))
        ),
        Engine::Mysql | Engine::Mariadb => format!(
            "SELECT 'is not a table with transactions' FROM information_schema.TABLES t
             LEFT JOIN information_schema.ENGINES e ON e.ENGINE = t.ENGINE
             WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}
               AND (COALESCE(e.TRANSACTIONS, 'NO') <> 'YES' OR t.ENGINE IN ('FEDERATED', 'SPIDER'))"
        ),
        Engine::Sqlite => format!("SELECT 'is not an ordinary table' FROM pragma_table_list WHERE name = {table} AND type <> 'table'"),
    };
    Ok(first_column(driver, &sql).await?.pop())
}

/// Changes when the tables' definitions do, or the way in which they are stored.
pub(super) async fn definition(driver: &mut dyn Driver, names: &[&TableName]) -> Result<String> {
    let mut definition = driver.fingerprint(names).await?;
    // MySQL's fingerprint has the storage engine.
    let is_postgres = driver.dialect().engine() == Engine::Postgres;
    for name in names.iter().filter(|_| is_postgres) {
        let sql = format!(
            "{} SELECT oid FROM pg_class WHERE oid = ANY (ARRAY(TABLE tree))
               AND (relpersistence <> 'p' OR relkind NOT IN ('r', 'p')) ORDER BY oid",
            crate::db::postgres::catalog::with_tree(name)
        );
        definition += &first_column(driver, &sql).await?.join(",");
    }
    Ok(definition)
}

async fn first_column(driver: &mut dyn Driver, sql: &str) -> Result<Vec<String>> {
    Ok(driver.query(sql).await?.into_iter().filter_map(|row| row.into_iter().next()?).collect())
}
