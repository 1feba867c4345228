//! Small pieces of SQL: column lists, joins, AND and OR.

use crate::db::dialect::{Dialect, Schemas};
use crate::model::error::{Error, Result};
use crate::model::schema::{Column, Derived, Join, Member, Table};

/// Columns with their quoted names, as `Dialect::select_list` takes them.
pub type Named<'a> = Vec<(String, &'a Column)>;

pub fn qualify(dialect: &dyn Dialect, alias: &str, column: &str) -> String {
    format!("{alias}.{}", dialect.name(column))
}

pub fn all_columns<'a>(dialect: &dyn Dialect, alias: Option<&str>, table: &'a Table) -> Named<'a> {
    let quote = |column: &Column| match (alias, &column.derived) {
        (Some(alias), _) => value_of(dialect, alias, column),
        (None, Some(_)) => value_of(dialect, &dialect.name(&table.name.name), column),
        (None, None) => dialect.name(&column.name),
    };
    table.columns.iter().map(|column| (quote(column), column)).collect()
}

/// A column's name, or the expression that gives a derived one.
pub fn value_of(dialect: &dyn Dialect, alias: &str, column: &Column) -> String {
    // One byte more than a family may have, so that a larger object keeps its row in the source.
    const MAX_OBJECT_BYTES: usize = (64 << 20) + 1;
    match &column.derived {
        None => qualify(dialect, alias, &column.name),
        Some(Derived::Position) => format!("{alias}.ctid"),
        Some(Derived::Version) => {
            format!("concat(pg_relation_filenode({alias}.tableoid), '/', {alias}.xmin)")
        }
        Some(Derived::Heir) => {
            format!(
                "(SELECT to_json(ARRAY[_n.nspname, _c.relname]) FROM pg_class _c, pg_namespace _n WHERE _c.oid = {alias}.tableoid AND _n.oid = _c.relnamespace)"
            )
        }
        Some(Derived::LargeObject(name)) => format!(
            "(SELECT lo_get(_o.oid, 0, {MAX_OBJECT_BYTES}) FROM pg_largeobject_metadata _o WHERE _o.oid = {})",
            qualify(dialect, alias, name)
        ),
    }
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
