//! Indexes, foreign keys, triggers and oddities, from PostgreSQL's catalog.

use super::dialect::PostgresDialect;
use crate::db::catalog::{Event, ForeignKey, Index, Seen, Traits, cell, first_cells, first_row};
use crate::db::{Dialect, Driver};
use crate::error::{Kind, Result};
use crate::schema::TableName;

/// The table's oid. Unlike a cast to `regclass`, this needs no grant on its schema.
pub fn oid(table: &TableName) -> String {
    format!(
        "(SELECT oid FROM pg_class WHERE relname = {} AND relnamespace =
           (SELECT oid FROM pg_namespace WHERE nspname = {}))",
        PostgresDialect.text(&table.name),
        PostgresDialect.text(&table.schema)
    )
}

/// Defines `tree`: the table, and its partitions or heirs at any depth.
pub fn with_tree(table: &TableName) -> String {
    format!(
        "WITH RECURSIVE tree (member) AS (SELECT {}
           UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)",
        oid(table)
    )
}

pub async fn relatives(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<TableName>> {
    let sql = format!(
        "{}, line (member) AS (SELECT {own}
           UNION ALL SELECT inhparent FROM line JOIN pg_inherits ON inhrelid = member)
         SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE c.oid IN (TABLE tree UNION TABLE line) AND c.oid <> {own}",
        with_tree(table),
        own = oid(table)
    );
    let name = |row: &Vec<_>| TableName { schema: cell(row, 0).into(), name: cell(row, 1).into() };
    Ok(driver.query(&sql).await?.iter().map(name).collect())
}

pub async fn indexes(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<Index>> {
    // An index that leaves out only the NULLs of its one column still serves every lookup.
    let sql = format!(
        "SELECT c.relname, indisunique, indisprimary, attname, indoption[part] & 1 = 1,
           amname = 'btree' AND indoption[part] IN (0, 3) AND (opcdefault OR opcname = 'text_ops'),
           indcollation[part] = attcollation
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = c.relam
           CROSS JOIN generate_series(0, indnkeyatts - 1) part
           JOIN pg_opclass o ON o.oid = indclass[part]
           LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[part]
         WHERE indrelid = {} AND indisvalid AND amname IN ('btree', 'hash')
           AND (indpred IS NULL OR indnkeyatts = 1
             AND pg_get_expr(indpred, indrelid) = '(' || quote_ident(attname) || ' IS NOT NULL)')
         ORDER BY c.relname, part",
        oid(table)
    );
    let rows = driver.query(&sql).await?;
    let index = |parts: &[Vec<Option<String>>]| {
        let plain: Vec<_> = parts.iter().take_while(|part| cell(part, 6) == "t").collect();
        Index {
            name: cell(&parts[0], 0).to_owned(),
            columns: plain.iter().map(|it| (cell(it, 3).to_owned(), cell(it, 4) == "t")).collect(),
            unique: cell(&parts[0], 1) == "t" && plain.len() == parts.len(),
            primary: cell(&parts[0], 2) == "t",
            ordered: plain.iter().all(|part| cell(part, 5) == "t"),
            prefixed: false,
        }
    };
    Ok(rows.chunk_by(|left, right| left[0] == right[0]).map(index).collect())
}

pub async fn inbound_keys(driver: &mut dyn Driver, table: &TableName) -> Result<Seen<ForeignKey>> {
    // Each partition, on either side, has a copy of its parent's constraint.
    let sql = format!(
        "{} SELECT k.oid, conname, n.nspname, relname, confdeltype, own.attname, other.attname,
                   home.nspname, oprname
         FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
           JOIN pg_namespace n ON n.oid = relnamespace
           CROSS JOIN generate_subscripts(conkey, 1) part
         JOIN pg_operator o ON o.oid = conpfeqop[part]
         JOIN pg_namespace home ON home.oid = oprnamespace
           JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[part]
           JOIN pg_attribute other ON other.attrelid = confrelid AND other.attnum = confkey[part]
         WHERE contype = 'f' AND confrelid IN (TABLE tree) AND NOT EXISTS (
           SELECT FROM pg_constraint p WHERE p.oid = k.conparentid AND p.confrelid IN (TABLE tree))
         ORDER BY conname, k.oid, part",
        with_tree(table)
    );
    let rows = driver.query(&sql).await?;
    let key = |parts: &[Vec<Option<String>>]| {
        let text = |column| cell(&parts[0], column).to_owned();
        ForeignKey {
            name: text(1),
            from: TableName { schema: text(2), name: text(3) },
            join: parts.iter().map(|it| (cell(it, 5).to_owned(), cell(it, 6).to_owned())).collect(),
            operators: parts.iter().map(|it| (cell(it, 7).into(), cell(it, 8).into())).collect(),
            action: match cell(&parts[0], 4) {
                "c" => Some("CASCADE"),
                "n" => Some("SET NULL"),
                "d" => Some("SET DEFAULT"),
                _ => None,
            },
        }
    };
    let items = rows.chunk_by(|left, right| left[0] == right[0]).map(key).collect();
    Ok(Seen { items, complete: true })
}

pub async fn triggers(
    driver: &mut dyn Driver,
    table: &TableName,
    on: Event,
) -> Result<Seen<String>> {
    let sql = format!(
        "{} SELECT DISTINCT tgname FROM pg_trigger
         WHERE tgrelid IN (TABLE tree) AND NOT tgisinternal AND tgtype & {} > 0
           AND tgenabled IN ('A', CASE current_setting('session_replication_role')
             WHEN 'replica' THEN 'R' ELSE 'O' END::\"char\")
         ORDER BY 1",
        with_tree(table),
        if on == Event::Insert { 4 } else { 8 }
    );
    Ok(Seen { items: first_cells(&driver.query(&sql).await?), complete: true })
}

/// Selects the source of each delete trigger's function, with the trigger's arguments.
pub fn delete_trigger_code_sql(table: &TableName) -> String {
    format!(
        "{} SELECT DISTINCT prosrc || ' ' || replace(encode(tgargs, 'escape'), chr(92) || '000', ' ')
         FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
         WHERE tgrelid IN (TABLE tree) AND NOT tgisinternal AND tgtype & 8 > 0",
        with_tree(table)
    )
}

pub async fn traits(driver: &mut dyn Driver, table: &TableName) -> Result<Traits> {
    let (tree, oid) = (with_tree(table), oid(table));
    let sql = format!(
        "{tree} SELECT relkind, row_security_active(oid),
           EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid IN (TABLE tree)),
           EXISTS (SELECT FROM pg_class WHERE relkind = 'f' AND oid IN (TABLE tree)),
           (SELECT attname FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid
              AND adnum = attnum
            WHERE attrelid = c.oid
              AND (attidentity <> '' OR pg_get_expr(adbin, adrelid) LIKE 'nextval(%')
            ORDER BY attnum LIMIT 1)
         FROM pg_class c WHERE oid = {oid}"
    );
    let rows = driver.query(&sql).await?;
    let row = first_row(&rows);
    let heirs = format!(
        "SELECT inhrelid::regclass FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
         WHERE inhparent = {oid} AND NOT relispartition ORDER BY 1"
    );
    let rules = format!(
        "SELECT rulename FROM pg_rewrite
         WHERE ev_class = {oid} AND ev_type = '4' AND ev_enabled <> 'D' ORDER BY 1"
    );
    let unidentified = format!(
        "{tree} SELECT c.oid::regclass FROM pg_class c
         WHERE c.oid IN (TABLE tree) AND relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (
             SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND CASE relreplident
               WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
           AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
             WHERE pubdelete AND (t.relid = c.oid
               OR t.relid IN (SELECT relid FROM pg_partition_ancestors(c.oid))))
         ORDER BY 1"
    );
    let not_a_table = match cell(row, 0) {
        "v" => Some("a view"),
        "m" => Some("a materialized view"),
        "f" => Some("a foreign table"),
        "p" if cell(row, 3) == "t" => Some("partitioned over a foreign table"),
        _ => None,
    };
    Ok(Traits {
        not_a_table: not_a_table.map(str::to_owned),
        hides_rows: cell(row, 1) == "t",
        subscribed: cell(row, 2) == "t",
        auto_increment: row.get(4).cloned().flatten(),
        heirs: first_cells(&driver.query(&heirs).await?),
        delete_rules: first_cells(&driver.query(&rules).await?),
        unidentified: first_cells(&driver.query(&unidentified).await?),
        ..Traits::default()
    })
}

/// The columns of type `oid`, or of a domain or array over it, in which some row names a large object.
pub async fn large_object_columns(
    driver: &mut dyn Driver,
    table: &TableName,
) -> Result<Vec<String>> {
    let sql = format!(
        "WITH RECURSIVE typed (name, type, is_array) AS (
             SELECT attname, atttypid, false FROM pg_attribute
             WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped
             UNION ALL SELECT name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                              is_array OR typtype <> 'd'
             FROM typed JOIN pg_type t ON t.oid = type AND (typtype = 'd' OR typcategory = 'A'))
         SELECT name, is_array FROM typed WHERE type = 'oid'::regtype",
        oid(table)
    );
    let mut found = Vec::new();
    for row in driver.query(&sql).await? {
        let column = format!("_t.{}", PostgresDialect.name(cell(&row, 0)));
        let named = if cell(&row, 1) == "t" { format!("ANY ({column})") } else { column };
        let sql = format!(
            "SELECT FROM {} AS _t WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
             AND EXISTS (SELECT FROM pg_largeobject_metadata o WHERE o.oid = {named}) LIMIT 1",
            PostgresDialect.table(table)
        );
        match driver.query(&sql).await {
            Ok(rows) if rows.is_empty() => {}
            Err(error) if error.kind != Kind::Interrupted => return Err(error),
            // A table too large to search may well name one.
            _ => found.push(cell(&row, 0).to_owned()),
        }
    }
    Ok(found)
}
