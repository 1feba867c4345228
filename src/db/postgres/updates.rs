//! What PostgreSQL's catalog says about updating a table.

use super::advice::tree;
use super::dialect::{oid, with_tree};
use crate::db::driver::{
    Driver, PendingIndex, UniqueIndex, UpdateFacts, cell, first_cells, pending_index_name,
};
use crate::model::error::{Kind, Result};
use crate::model::schema::TableName;

pub async fn facts(driver: &mut dyn Driver, table: &TableName) -> Result<UpdateFacts> {
    let (tree, own) = (with_tree(table), oid(table));
    let sql = format!(
        "{tree} SELECT indexrelid::regclass, pg_get_indexdef(indexrelid, part, true),
            pg_get_expr(indpred, indrelid), pg_get_indexdef(indexrelid) LIKE '%NULLS NOT DISTINCT%'
        FROM pg_index CROSS JOIN generate_series(1, indnkeyatts) part
        WHERE indrelid IN (TABLE tree) AND (indisunique OR indisexclusion)
            AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = indexrelid)
        ORDER BY indexrelid, part"
    );
    let index = |parts: &[Vec<Option<String>>]| UniqueIndex {
        name: cell(&parts[0], 0).to_owned(),
        parts: parts.iter().map(|part| cell(part, 1).to_owned()).collect(),
        condition: cell(&parts[0], 2).to_owned(),
        nulls_collide: cell(&parts[0], 3) == "t",
    };
    let unique =
        driver.query(&sql).await?.chunk_by(|left, right| left[0] == right[0]).map(index).collect();
    let sql = format!(
        "SELECT attname, pg_get_expr(adbin, adrelid) FROM pg_attribute
        JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
        WHERE attrelid = {own} AND attgenerated <> ''"
    );
    let pair = |row: &Vec<_>| (cell(row, 0).to_owned(), cell(row, 1).to_owned());
    let generated = driver.query(&sql).await?.iter().map(pair).collect();
    let mut list = async |sql: String| driver.query(&sql).await.map(|rows| first_cells(&rows));
    let referencing = list(format!(
        "{tree} SELECT DISTINCT attname FROM pg_constraint
        JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
        WHERE contype = 'f' AND conrelid IN (TABLE tree)"
    ))
    .await?;
    let partition_keys = list(format!(
        "{tree} SELECT DISTINCT regexp_replace(pg_get_partkeydef(partrelid), '^[A-Z]+', '')
        FROM pg_partitioned_table WHERE partrelid IN (TABLE tree)"
    ))
    .await?;
    let rules = list(format!(
        "SELECT rulename FROM pg_rewrite WHERE ev_class = {own} AND ev_type = '2' AND ev_enabled <> 'D'"
    ))
    .await?;
    let unidentified = list(format!(
        "{tree} SELECT c.oid::regclass FROM pg_class c
        WHERE c.oid IN (TABLE tree) AND relkind = 'r' AND relreplident <> 'f'
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
                AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
            AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
                WHERE pubupdate AND (t.relid = c.oid
                    OR t.relid IN (SELECT relid FROM pg_partition_ancestors(c.oid))))
        ORDER BY 1"
    ))
    .await?;
    // `moddatetime` sets the column that its argument names.
    let code = list(format!(
        "{tree} SELECT DISTINCT prosrc || ' ' || replace(encode(tgargs, 'escape'), chr(92) || '000',
            CASE proname WHEN 'moddatetime' THEN ' = ' ELSE ' ' END)
        FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
        WHERE tgrelid IN (TABLE tree) AND NOT tgisinternal AND tgenabled <> 'D' AND tgtype & 16 > 0"
    ))
    .await?;
    let not_strings = list(format!(
        "SELECT attname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = {own} AND attnum > 0 AND typcategory <> 'S'"
    ))
    .await?;
    let (partition_key, trigger_code) = (partition_keys.join(" "), code.join("\n"));
    Ok(UpdateFacts {
        unique,
        generated,
        referencing,
        partition_key,
        rules,
        unidentified,
        trigger_code,
        not_strings,
    })
}

/// Takes our own index by its name, and any other partial index that the planner finds fit.
pub async fn pending_index(
    driver: &mut dyn Driver,
    table: &TableName,
    age: &str,
    pending: &str,
) -> Result<PendingIndex> {
    let (dialect, ours) = (driver.dialect(), pending_index_name(table, age, pending));
    let (quoted, column) = (dialect.table(table), dialect.name(age));
    let sql = format!(
        "SELECT c.relname, coalesce(leaf.relname, c.relname) FROM pg_index
        JOIN pg_class c ON c.oid = indexrelid
        JOIN pg_am am ON am.oid = c.relam AND amname = 'btree'
        JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] AND attname = {}
        LEFT JOIN LATERAL pg_partition_tree(indexrelid) part ON isleaf
        LEFT JOIN pg_class leaf ON leaf.oid = part.relid
        WHERE indrelid = {} AND indisvalid AND indpred IS NOT NULL AND indoption[0] IN (0, 3)",
        dialect.text(age),
        oid(table)
    );
    let partial = driver.query(&sql).await?;
    let mut found = partial.iter().find(|row| cell(row, 0) == ours);
    if found.is_none() && !partial.is_empty() {
        driver.begin().await?;
        let sql = format!(
            "SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off;
            EXPLAIN (FORMAT JSON) SELECT 1 FROM {quoted} WHERE {pending} ORDER BY {column}"
        );
        let plan = driver.first_cell(&sql).await;
        driver.rollback().await?;
        let plan = match plan {
            Err(error) if error.kind == Kind::Denied => String::new(),
            plan => plan?,
        };
        found = partial.iter().find(|row| {
            plan.contains(&format!("\"Index Name\": {}", serde_json::json!(cell(row, 1))))
        });
    }
    if let Some(row) = found {
        return Ok(PendingIndex::Found {
            name: cell(row, 0).to_owned(),
            condition: pending.to_owned(),
        });
    }
    let (members, definition) =
        (tree(driver, table).await?, format!("({column}) WHERE {pending};"));
    if !matches!(members.first(), Some((_, false))) {
        let remedy = format!("Run: CREATE INDEX CONCURRENTLY {ours} ON {quoted} {definition}");
        return Ok(PendingIndex::Missing { remedy });
    }
    // A partitioned table cannot be indexed concurrently, but it adopts its partitions' indexes.
    let leaves = members.iter().filter(|(_, is_leaf)| *is_leaf);
    let builds: String = leaves
        .map(|(name, _)| format!("CREATE INDEX CONCURRENTLY ON {name} {definition} "))
        .collect();
    let adopt =
        format!("SET LOCAL statement_timeout = '1s'; CREATE INDEX {ours} ON {quoted} {definition}");
    Ok(PendingIndex::Missing {
        remedy: format!("Run: {builds}{}", driver.without_queueing(&adopt)),
    })
}
