//! What logical replication sends of a table.

use crate::db::dialect::Dialect;
use crate::db::driver::{Client, Publication, cell, first_cells};
use crate::db::postgres::client::Postgres;
use crate::db::postgres::dialect::{PostgresDialect, oid, with_tree};
use crate::model::error::{Error, Result};
use crate::model::schema::TableName;

pub async fn of(driver: &mut Postgres, table: &TableName) -> Result<Vec<Publication>> {
    // PostgreSQL 15 began to publish whole schemas.
    let has_schemas =
        driver.has_rows("pg_class WHERE relname = 'pg_publication_namespace'").await?;
    let by_schema = match has_schemas {
        true => format!(
            "OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid
                        WHERE pnpubid = p.oid AND nspname = {})",
            PostgresDialect.text(&table.schema)
        ),
        false => String::new(),
    };
    let sql = format!(
        "{} SELECT pubname, pubinsert, pubupdate, pubdelete FROM pg_publication p
         WHERE puballtables {by_schema} OR EXISTS (
           SELECT FROM pg_get_publication_tables(p.pubname::text) t
           WHERE t.relid IN (TABLE tree) OR t.relid IN (SELECT relid FROM pg_partition_ancestors({})))
         ORDER BY 1",
        with_tree(table),
        oid(table)
    );
    let publication = |row: &Vec<_>| {
        let [inserts, updates, deletes] = [1, 2, 3].map(|column| cell(row, column) == "t");
        Publication { name: cell(row, 0).to_owned(), inserts, updates, deletes }
    };
    Ok(driver.query(&sql).await?.iter().map(publication).collect())
}

/// The table or its partitions, quoted, that have no replica identity and are in a publication which
/// meets the condition `sends`.
pub async fn unidentified(
    driver: &mut Postgres,
    table: &TableName,
    sends: &str,
) -> Result<Vec<String>> {
    let sql = format!(
        "{} SELECT c.oid::regclass FROM pg_class c
         WHERE c.oid IN (TABLE tree) AND relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (
             SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND CASE relreplident
               WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
           AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
             WHERE ({sends}) AND (t.relid = c.oid
               OR t.relid IN (SELECT relid FROM pg_partition_ancestors(c.oid))))
         ORDER BY 1",
        with_tree(table)
    );
    Ok(first_cells(&driver.query(&sql).await?))
}

/// Makes all of a row's columns its identity, in the parts of a history table that lack one.
pub async fn identify(driver: &mut Postgres, table: &TableName, is_rehearsal: bool) -> Result<()> {
    for part in unidentified(driver, table, "pubdelete OR pubupdate").await? {
        let alter = format!("ALTER TABLE {part} REPLICA IDENTITY FULL;");
        let owned = format!(
            "pg_class WHERE oid = {}::regclass AND pg_has_role(relowner, 'USAGE')",
            PostgresDialect.text(&part)
        );
        if !driver.has_rows(&owned).await? {
            let message = format!(
                "the history table {part} is published and has no replica identity, so no copy could be taken out of it again"
            );
            return Err(Error::refused(message).advise(format!("Run: {alter}")));
        }
        if !is_rehearsal {
            tracing::info!("giving the published history table {part} a replica identity");
            driver.atomically(&["SET LOCAL lock_timeout = '1s'".to_owned(), alter]).await?;
        }
    }
    Ok(())
}
