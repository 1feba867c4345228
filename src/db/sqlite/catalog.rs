//! Indexes, foreign keys, triggers and oddities, from SQLite's schema.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::dialect::tokens;
use super::tables::in_main;
use crate::db::Driver;
use crate::db::catalog::{Event, ForeignKey, Index, Seen, Traits, cell, first_cells, first_row};
use crate::error::Result;
use crate::schema::TableName;

/// An INTEGER PRIMARY KEY is listed as an index with no name.
pub async fn indexes(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<Index>> {
    let text = driver.dialect().text(&table.name);
    let sql = format!(
        "SELECT l.name, l.`unique`, l.origin = 'pk', c.name, c.`desc`, c.seqno
         FROM pragma_index_list({text}) l, pragma_index_xinfo(l.name) c WHERE c.key AND NOT l.partial
         UNION ALL SELECT '', 1, 1, name, 0, 0 FROM pragma_table_info({text})
         WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list({text}) WHERE origin = 'pk')
         ORDER BY 1, 6"
    );
    let rows = driver.query(&sql).await?;
    let mut indexes = Vec::new();
    for parts in rows.chunk_by(|left, right| left[0] == right[0]) {
        let plain: Vec<_> = parts.iter().take_while(|part| part[3].is_some()).collect();
        let mut index = Index {
            name: cell(&parts[0], 0).to_owned(),
            columns: plain.iter().map(|it| (cell(it, 3).to_owned(), cell(it, 4) == "1")).collect(),
            unique: cell(&parts[0], 1) == "1" && plain.len() == parts.len(),
            primary: cell(&parts[0], 2) == "1",
            ordered: true,
            prefixed: false,
        };
        if index.name.is_empty() || follows_columns(driver, table, &index).await? {
            indexes.push(index);
        } else if index.primary {
            index.ordered = false;
            index.unique = false;
            indexes.push(index);
        }
    }
    Ok(indexes)
}

/// Whether the index has its columns' own collations. No pragma gives those, but the planner
/// has to sort where they differ.
async fn follows_columns(
    driver: &mut dyn Driver,
    table: &TableName,
    index: &Index,
) -> Result<bool> {
    if index.columns.is_empty() {
        return Ok(false);
    }
    let dialect = driver.dialect();
    let term = |(name, descending): &(String, bool)| {
        format!("{}{}", dialect.name(name), if *descending { " DESC" } else { "" })
    };
    let sql = format!(
        "EXPLAIN QUERY PLAN SELECT 1 FROM {} INDEXED BY {} ORDER BY {}",
        dialect.table(table),
        dialect.name(&index.name),
        index.columns.iter().map(term).collect::<Vec<_>>().join(", ")
    );
    match driver.query(&sql).await {
        Ok(steps) => Ok(!steps.iter().any(|step| cell(step, 3).starts_with("USE TEMP B-TREE"))),
        // The application's own collations do not exist here.
        Err(error) if error.kind == crate::error::Kind::Failed => Ok(false),
        Err(error) => Err(error),
    }
}

pub async fn inbound_keys(driver: &mut dyn Driver, table: &TableName) -> Result<Seen<ForeignKey>> {
    // A key that names no columns references the primary key.
    let sql = format!(
        "SELECT s.name, k.id, k.on_delete, k.`from`,
           coalesce(k.`to`, (SELECT name FROM pragma_table_info({text}) WHERE pk = k.seq + 1))
         FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
         WHERE s.type = 'table' AND s.sql LIKE '%REFERENCES%' AND k.`table` = {text} COLLATE NOCASE
         ORDER BY s.name, k.id DESC, k.seq",
        text = driver.dialect().text(&table.name)
    );
    let rows = driver.query(&sql).await?;
    let key = |parts: &[Vec<Option<String>>]| {
        let columns: Vec<_> = parts.iter().map(|part| cell(part, 3)).collect();
        let rules = ["CASCADE", "SET NULL", "SET DEFAULT"];
        ForeignKey {
            name: format!("the key on {}", columns.join(", ")),
            from: in_main(cell(&parts[0], 0)),
            join: parts.iter().map(|it| (cell(it, 3).to_owned(), cell(it, 4).to_owned())).collect(),
            operators: Vec::new(),
            action: rules.into_iter().find(|rule| *rule == cell(&parts[0], 2)),
        }
    };
    let items = rows.chunk_by(|left, right| left[..2] == right[..2]).map(key).collect();
    Ok(Seen { items, complete: true })
}

pub async fn triggers(
    driver: &mut dyn Driver,
    table: &TableName,
    on: Event,
) -> Result<Seen<String>> {
    let sql = format!(
        "SELECT name, sql FROM sqlite_schema
         WHERE type = 'trigger' AND tbl_name = {} COLLATE NOCASE ORDER BY name",
        driver.dialect().text(&table.name)
    );
    let wanted = if on == Event::Insert { Keyword::INSERT } else { Keyword::DELETE };
    let mut rows = driver.query(&sql).await?;
    // One that cannot be read counts as firing.
    rows.retain(|row| event(cell(row, 1)).is_none_or(|event| event == wanted));
    Ok(Seen { items: first_cells(&rows), complete: true })
}

/// The first of these words is the event, since none can be an unquoted name.
fn event(definition: &str) -> Option<Keyword> {
    let events = [Keyword::INSERT, Keyword::UPDATE, Keyword::DELETE];
    tokens(definition).ok()?.into_iter().find_map(|token| match token {
        Token::Word(word) if events.contains(&word.keyword) => Some(word.keyword),
        _ => None,
    })
}

pub async fn traits(driver: &mut dyn Driver, table: &TableName) -> Result<Traits> {
    let sql = format!(
        "SELECT type FROM pragma_table_list WHERE schema = 'main' AND name = {}",
        driver.dialect().text(&table.name)
    );
    let not_a_table = match cell(first_row(&driver.query(&sql).await?), 0) {
        "view" => Some("a view"),
        "virtual" => Some("a virtual table"),
        "shadow" => Some("part of a virtual table"),
        _ => None,
    };
    Ok(Traits { not_a_table: not_a_table.map(str::to_owned), ..Traits::default() })
}
