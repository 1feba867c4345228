//! Statements on a family's child tables, which reach them from a list of root keys.

use std::collections::HashSet;

use super::key_lists;
use super::keys::{Keys, all_columns, descriptors, joined, qualify};
use crate::db::{Dialect, Driver, Selection, Sink};
use crate::error::Result;
use crate::row::{Row, Rows, Value, family_id};
use crate::schema::{Engine, Family, Join, Table};

/// Streams one child table's rows, each with its family's id at the end.
pub(super) async fn fetch(
    driver: &mut dyn Driver,
    family: &Family,
    member: usize,
    roots: &Rows,
    suffix: &str,
    sink: Sink<'_>,
) -> Result<()> {
    let dialect = driver.dialect();
    let root = family.root();
    let mut named = Keys::new(&*dialect, "_m0", root, &root.key).named;
    named.extend(all_columns(
        &*dialect,
        Some(&format!("_m{member}")),
        &family.members[member].table,
    ));
    let list = dialect.select_list(&named);
    let sql = format!("SELECT {list} FROM {}{suffix}", reach(&*dialect, family, member, roots));
    let mut buffer = Vec::new();
    let mut with_id = |row: Row<'_>| {
        let (root_key, child) = row.split(root.key.len());
        buffer.clear();
        buffer.extend_from_slice(child.0);
        Value::Bytes(&family_id(root_key)).encode(&mut buffer);
        sink(Row(&buffer));
    };
    driver.fetch(&sql, &descriptors(&named), &mut with_id).await
}

pub(super) fn delete(
    dialect: &dyn Dialect,
    family: &Family,
    member: usize,
    roots: &Rows,
) -> String {
    // MariaDB runs the subquery of a one-table DELETE once for every row of the table.
    if dialect.engine().speaks_mysql() {
        return format!("DELETE _m{member} FROM {}", reach(dialect, family, member, roots));
    }
    let child = &family.members[member];
    // SQLite would compare the join in the child's collation, where its key uses the parent's.
    if dialect.engine() == Engine::Sqlite && !child.table.key.is_empty() {
        let key = |alias: &str| Keys::new(dialect, alias, &child.table, &child.table.key).names();
        let (table, rows) =
            (dialect.table(&child.table.name), reach(dialect, family, member, roots));
        let (own, reached) =
            (key(&dialect.name(&child.table.name.name)), key(&format!("_m{member}")));
        return format!("DELETE FROM {table} WHERE ({own}) IN (SELECT {reached} FROM {rows})");
    }
    let parent = child.parent.unwrap_or_default();
    if dialect.engine() == Engine::Postgres {
        let (alias, above) = (format!("_m{member}"), format!("_m{parent}"));
        return format!(
            "DELETE FROM {} AS {alias} WHERE EXISTS (SELECT FROM {} AND {})",
            dialect.table(&child.table.name),
            reach(dialect, family, parent, roots),
            joined(dialect, &child.join, &alias, (&above, &family.members[parent].table))
        );
    }
    let own: Vec<String> = child.join.iter().map(|(own, _)| dialect.name(own)).collect();
    let above = child.join.iter().map(|(_, above)| qualify(dialect, &format!("_m{parent}"), above));
    format!(
        "DELETE FROM {} WHERE ({}) IN (SELECT {} FROM {})",
        dialect.table(&child.table.name),
        own.join(", "),
        above.collect::<Vec<_>>().join(", "),
        reach(dialect, family, parent, roots)
    )
}

/// For a child that references its own table, as replies do comments: statements that delete each
/// generation before the one that it references, and how many rows each must take.
///
/// InnoDB and SQLite check and cascade row by row, so one statement would trip over itself.
pub(super) fn delete_leaves(
    dialect: &dyn Dialect,
    selection: &Selection,
    member: usize,
    mut rows: Vec<Row<'_>>,
) -> Vec<(String, u64)> {
    let table = &selection.family.members[member].table;
    let own = self_references(selection, member);
    if own.is_empty() || table.key.is_empty() || dialect.engine() == Engine::Postgres {
        return Vec::new();
    }

    let keys = Keys::new(dialect, &dialect.name(&table.name.name), table, &table.key);
    let mut statements = Vec::new();
    loop {
        let used: HashSet<(&Join, Vec<u8>)> = own
            .iter()
            .flat_map(|join| rows.iter().map(|row| (*join, side(table, *row, join, false))))
            .collect();
        let mut leaves = Rows::default();
        for leaf in rows.extract_if(.., |row| {
            own.iter().all(|join| !used.contains(&(*join, side(table, *row, join, true))))
        }) {
            leaves.push_with(|out| leaf.project(table.key_columns(), out));
        }
        if leaves.is_empty() {
            return statements;
        }
        for list in key_lists(leaves.iter()) {
            statements.push((
                format!("DELETE FROM {} WHERE {}", dialect.table(&table.name), keys.among(&list)),
                list.len() as u64,
            ));
        }
    }
}

/// The foreign keys from a member's table to itself.
pub(super) fn self_references(selection: &Selection, member: usize) -> Vec<&Join> {
    let table = &selection.family.members[member].table;
    let own = selection.references.iter().filter(|it| it.member == member && it.from == table.name);
    own.map(|it| &it.join).collect()
}

pub(super) fn references_itself(table: &Table, row: Row<'_>, join: &Join) -> bool {
    side(table, row, join, false) == side(table, row, join, true)
}

/// A row's values on one side of its table's key to itself.
fn side(table: &Table, row: Row<'_>, join: &Join, is_referenced: bool) -> Vec<u8> {
    let mut values = Vec::new();
    let columns =
        join.iter().filter_map(|(from, to)| table.find(if is_referenced { to } else { from }));
    row.project(columns, &mut values);
    values
}

/// The FROM and WHERE that lead from the roots down to a member.
pub(super) fn reach(dialect: &dyn Dialect, family: &Family, member: usize, roots: &Rows) -> String {
    let root = family.root();
    format!(
        "{} WHERE {}",
        path(dialect, family, member),
        Keys::new(dialect, "_m0", root, &root.key).among(roots)
    )
}

pub(super) fn path(dialect: &dyn Dialect, family: &Family, member: usize) -> String {
    let own = &family.members[member];
    let table = format!("{} AS _m{member}", dialect.table(&own.table.name));
    let Some(parent) = own.parent else { return table };
    // Starting anywhere but at the roots would read, and on InnoDB lock, other families' rows.
    let join = match dialect.engine() {
        Engine::Mysql | Engine::Mariadb => "STRAIGHT_JOIN",
        Engine::Sqlite => "CROSS JOIN",
        Engine::Postgres => "JOIN",
    };
    let above = (&*format!("_m{parent}"), &family.members[parent].table);
    let link = joined(dialect, &own.join, &format!("_m{member}"), above);
    format!("{} {join} {table} ON {link}", path(dialect, family, parent))
}
