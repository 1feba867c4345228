//! Small pieces of SQL: column lists, joins, AND and OR.

use crate::db::dialect::{Dialect, Schemas};
use crate::model::error::{Error, Result};
use crate::model::schema::{Column, Join, Member, Table};

/// Columns with their quoted names, as `Dialect::select_list` takes them.
pub type Named<'a> = Vec<(String, &'a Column)>;

pub fn qualify(dialect: &dyn Dialect, alias: &str, column: &str) -> String {
    format!("{alias}.{}", dialect.name(column))
}

pub fn all_columns<'a>(dialect: &dyn Dialect, alias: Option<&str>, table: &'a Table) -> Named<'a> {
    let quote = |name: &str| {
        alias.map_or_else(|| dialect.name(name), |alias| qualify(dialect, alias, name))
    };
    table.columns.iter().map(|column| (quote(&column.name), column)).collect()
}

/// The referenced side comes first, since SQLite compares in the collation of the left.
pub fn joined(
    dialect: &dyn Dialect,
    join: &Join,
    referencing: &str,
    (referenced, table): (&str, &Table),
) -> String {
    let equal = |(from, to): &(String, String)| {
        let column = table.find(to).map(|column| &table.columns[column]);
        let equals = column.map_or("=".to_owned(), |column| dialect.operator(column, "="));
        let (to, from) = (qualify(dialect, referenced, to), qualify(dialect, referencing, from));
        format!("{to} {equals} {from}")
    };
    join.iter().map(equal).collect::<Vec<_>>().join(" AND ")
}

/// Whether a child's row belongs to a row of its parent.
pub fn child_of(
    dialect: &dyn Dialect,
    child: &Member,
    alias: &str,
    parent: (&str, &Table),
) -> String {
    let link = joined(dialect, &child.join, alias, parent);
    match &child.condition {
        Some(condition) => format!("{link} AND {}", condition.on(alias)),
        None => link,
    }
}

pub fn column_of<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let missing = || Error::refused(format!("{} has no column {name}", table.label));
    table.find(name).map(|index| &table.columns[index]).ok_or_else(missing)
}

pub fn all(tests: Vec<String>) -> String {
    if tests.is_empty() { "1 = 1".to_owned() } else { tests.join(" AND ") }
}

/// A balanced tree, since SQLite takes no expression that is more than 1,000 deep.
pub fn any(mut tests: Vec<String>) -> Option<String> {
    while tests.len() > 1 {
        tests = tests.chunks(16).map(|tests| format!("({})", tests.join(") OR ("))).collect();
    }
    tests.pop().map(|test| format!("({test})"))
}

pub fn exists(dialect: &dyn Dialect, table: &Table, alias: &str, link: &str, test: &str) -> String {
    // A hold taken over from another MySQL shard names that shard's database, and means ours.
    let from =
        match dialect.syntax().schemas == Schemas::AreDatabases && table.label == table.name.name {
            true => dialect.name(&table.name.name),
            false => dialect.table(&table.name),
        };
    format!("EXISTS (SELECT 1 FROM {from} AS {alias} WHERE {link} AND {test})")
}
