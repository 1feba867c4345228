//! Statements on a family's child tables, which reach them from a list of root keys.

use super::keys::{Keys, all_columns, descriptors, joined, qualify};
use crate::db::{Dialect, Driver, Sink};
use crate::error::Result;
use crate::row::{Row, Rows, Value, family_id};
use crate::schema::{Engine, Family};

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
    let parent = child.parent.unwrap_or_default();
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

/// The FROM and WHERE that lead from the roots down to a member.
pub(super) fn reach(dialect: &dyn Dialect, family: &Family, member: usize, roots: &Rows) -> String {
    let root = family.root();
    format!(
        "{} WHERE {}",
        path(dialect, family, member),
        Keys::new(dialect, "_m0", root, &root.key).among(roots)
    )
}

fn path(dialect: &dyn Dialect, family: &Family, member: usize) -> String {
    let own = &family.members[member];
    let table = format!("{} AS _m{member}", dialect.table(&own.table.name));
    let Some(parent) = own.parent else { return table };
    // Starting anywhere but at the roots would read, and on InnoDB lock, other families' rows.
    let join = match dialect.engine() {
        Engine::Mysql | Engine::Mariadb => "STRAIGHT_JOIN",
        Engine::Sqlite => "CROSS JOIN",
        Engine::Postgres => "JOIN",
    };
    let link = joined(dialect, &own.join, &format!("_m{member}"), &format!("_m{parent}"));
    format!("{} {join} {table} ON {link}", path(dialect, family, parent))
}
