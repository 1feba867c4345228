//! How small a table would be if it were written anew, from a sample of its pages.
//!
//! The planner's statistics will not do: they are stale just after a purge, which is when we ask.

use std::collections::BTreeMap;

use crate::db::driver::{Driver, cell, first_row, table_name};
use crate::db::space::storage::amount;
use crate::model::error::Result;
use crate::model::schema::{Column, Table, TableName};

/// A table, partition or heir that stores rows.
pub struct Leaf {
    pub name: TableName,
    pub label: String,
    pub bytes: u64,
    pub is_foreign: bool,
    oid: String,
    heap: f64,
    toast: f64,
    page: f64,
    fill: f64,
}

fn fill_factor(default: u8) -> String {
    format!(
        "coalesce(substring(c.reloptions::text FROM 'fillfactor=([0-9]+)')::int, {default}) / 100.0"
    )
}

pub async fn leaves(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<Leaf>> {
    let dialect = driver.dialect();
    let sql = format!(
        "WITH RECURSIVE tree (member) AS (SELECT {}::regclass::oid
           UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
         SELECT nspname, relname, c.oid::regclass, pg_total_relation_size(c.oid), relkind, c.oid,
           pg_relation_size(c.oid), pg_relation_size(nullif(reltoastrelid, 0)),
           current_setting('block_size'), {}
         FROM tree JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind <> 'p' ORDER BY 1, 2",
        dialect.text(&dialect.table(table)),
        fill_factor(100)
    );
    let leaf = |row: &Vec<_>| Leaf {
        name: table_name(row),
        label: cell(row, 2).to_owned(),
        bytes: amount(row, 3) as u64,
        is_foreign: cell(row, 4) == "f",
        oid: cell(row, 5).to_owned(),
        heap: amount(row, 6),
        toast: amount(row, 7),
        page: amount(row, 8),
        fill: amount(row, 9),
    };
    Ok(driver.query(&sql).await?.iter().map(leaf).collect())
}

fn aligned(bytes: f64) -> f64 {
    (bytes / 8.0).ceil() * 8.0
}

/// The bytes of the pages that take this many items of this length.
fn packed(items: f64, length: f64, leaf: &Leaf, fill: f64) -> f64 {
    let per_page = ((leaf.page - 40.0) * fill / (aligned(length) + 4.0)).floor().max(1.0);
    (items / per_page * 1.03).ceil() * leaf.page
}

/// The reusable bytes in the heaps, and in the indexes, of the leaves that `from` reads.
pub async fn reusable(
    driver: &mut dyn Driver,
    table: &Table,
    from: &str,
    leaves: &[Leaf],
    sample_pages: f64,
) -> Result<(u64, u64)> {
    let Some(largest) = leaves.iter().max_by_key(|leaf| leaf.bytes) else { return Ok((0, 0)) };
    let total = |read: fn(&Leaf) -> f64| leaves.iter().map(read).sum::<f64>();
    let (heap, toast) = (total(|leaf| leaf.heap), total(|leaf| leaf.toast));
    let share = (sample_pages * largest.page / heap.max(1.0)).min(1.0);

    // pg_column_size gives a value's stored size without fetching it from the TOAST table.
    let dialect = driver.dialect();
    let columns: Vec<_> = table.columns.iter().filter(|it| it.derived.is_none()).collect();
    let size = |it: &&Column| format!(", sum(pg_column_size({}))", dialect.name(&it.name));
    let sql = format!(
        "SELECT count(*){} FROM {from} TABLESAMPLE SYSTEM ({:.8}) REPEATABLE (0)",
        columns.iter().map(size).collect::<String>(),
        100.0 * share
    );
    let found = driver.query(&sql).await?;
    let seen = amount(first_row(&found), 0);
    let width = |(at, it): (usize, &&Column)| {
        (it.name.clone(), amount(first_row(&found), at + 1) / seen.max(1.0))
    };
    let widths: BTreeMap<String, f64> = columns.iter().enumerate().map(width).collect();

    let header = if columns.len() > 8 { 32.0 } else { 24.0 };
    let length = header + widths.values().sum::<f64>() + columns.len() as f64;
    // Each page is drawn on its own, so the count is off by the root of the pages that had rows.
    let pages_seen = (packed(seen, length, largest, 1.0) / largest.page).clamp(1.0, sample_pages);
    let rows = seen / share * (1.0 + 2.0 * ((1.0 - share) / pages_seen).sqrt());
    let compact = match toast > 0.0 && length > 500.0 {
        true => rows * length * 1.2,
        false => packed(rows, length, largest, largest.fill),
    };
    let in_indexes = index_slack(driver, leaves, largest, rows, &widths).await?;
    Ok(((heap + toast - compact).max(0.0) as u64, in_indexes))
}

/// Only B-trees on plain columns and of all rows can be judged so. Others count as compact.
async fn index_slack(
    driver: &mut dyn Driver,
    leaves: &[Leaf],
    largest: &Leaf,
    rows: f64,
    widths: &BTreeMap<String, f64>,
) -> Result<u64> {
    let oids: Vec<_> = leaves.iter().map(|leaf| leaf.oid.as_str()).collect();
    let sql = format!(
        "SELECT (SELECT json_agg(attname ORDER BY attname) FROM pg_attribute
                 WHERE attrelid = indrelid AND attnum = ANY (indkey))::text,
           sum(pg_relation_size(indexrelid)), count(*), count(DISTINCT indrelid), min({})
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
         WHERE indrelid IN ({}) AND amname = 'btree' AND indisvalid AND NOT indisexclusion
           AND indexprs IS NULL AND indpred IS NULL
         GROUP BY 1",
        fill_factor(90),
        oids.join(", ")
    );
    let slack = |index: &Vec<_>| {
        let names: Vec<String> = serde_json::from_str(cell(index, 0)).ok()?;
        let key = names.iter().map(|name| widths.get(name)).sum::<Option<f64>>()?;
        let entries = rows * amount(index, 2) / amount(index, 3);
        let length = 8.0 + key + 2.0 * (names.len() as f64 - 1.0);
        let roots = 2.0 * amount(index, 2) * largest.page;
        Some(
            (amount(index, 1) - packed(entries, length, largest, amount(index, 4)) - roots)
                .max(0.0),
        )
    };
    Ok(driver.query(&sql).await?.iter().filter_map(slack).sum::<f64>() as u64)
}
