//! Statements on a family's child tables, which reach them from a list of root keys.

use std::collections::HashSet;

use super::builder::SqlBuilder;
use super::keys::{KeyColumns, key_lists};
use super::terms::{all_columns, child_of, joined, qualify};
use crate::db::dialect::{ChildDelete, Dialect, Query};
use crate::db::selection::{Reference, Selection};
use crate::model::row::{Row, Rows};
use crate::model::schema::{Family, Join, Table};

impl SqlBuilder {
    /// Selects one child table's rows, each after the key of its root.
    pub fn read_children<'a>(
        &'a self,
        family: &'a Family,
        member: usize,
        roots: &Rows,
        suffix: &str,
    ) -> Query<'a> {
        let (dialect, root) = (&*self.dialect, family.root());
        let mut named = KeyColumns::new(dialect, "_m0", root, &root.key).named;
        named.extend(all_columns(
            dialect,
            Some(&format!("_m{member}")),
            &family.members[member].table,
        ));
        dialect.select(&named, &format!("{}{suffix}", reach(dialect, family, member, roots)))
    }

    pub fn count_children(&self, member: usize, roots: &Rows) -> String {
        format!(
            "SELECT COUNT(*) FROM {}",
            reach(&*self.dialect, &self.selection.family, member, roots)
        )
    }

    pub fn delete_children(&self, member: usize, roots: &Rows) -> String {
        let (dialect, family) = (&*self.dialect, &*self.selection.family);
        let (child, alias) = (&family.members[member], format!("_m{member}"));
        let (table, parent) = (dialect.table(&child.table.name), child.parent.unwrap_or_default());
        let (above, rows) = (format!("_m{parent}"), |member| reach(dialect, family, member, roots));
        match dialect.syntax().child_delete {
            ChildDelete::Join => format!("DELETE {alias} FROM {}", rows(member)),
            ChildDelete::Exists => {
                let link =
                    child_of(dialect, child, &alias, (&above, &family.members[parent].table));
                format!(
                    "DELETE FROM {table} AS {alias} WHERE EXISTS (SELECT FROM {} AND {link})",
                    rows(parent)
                )
            }
            // SQLite would compare the join in the child's collation, where its key uses the parent's.
            ChildDelete::In if !child.table.key.is_empty() => {
                let key = |alias: &str| {
                    KeyColumns::new(dialect, alias, &child.table, &child.table.key).names()
                };
                let (own, reached) = (key(&dialect.name(&child.table.name.name)), key(&alias));
                format!(
                    "DELETE FROM {table} WHERE ({own}) IN (SELECT {reached} FROM {})",
                    rows(member)
                )
            }
            ChildDelete::In => {
                let names = |(own, theirs): &(String, String)| {
                    (dialect.name(own), qualify(dialect, &above, theirs))
                };
                let (own, theirs): (Vec<_>, Vec<_>) = child.join.iter().map(names).unzip();
                let (own, theirs) = (own.join(", "), theirs.join(", "));
                let name = dialect.name(&child.table.name.name);
                let condition = child.condition.as_ref().map(|it| it.on(&name) + " AND ");
                format!(
                    "DELETE FROM {table} WHERE {}({own}) IN (SELECT {theirs} FROM {})",
                    condition.unwrap_or_default(),
                    rows(parent)
                )
            }
        }
    }

    /// For a child that references its own table, as replies do comments: statements that delete each
    /// generation before the one that it references, and how many rows each must take.
    ///
    /// InnoDB and SQLite check and cascade row by row, so one statement would trip over itself.
    /// Rows that a subquery chose go by their keys too, since no lock keeps its result the same.
    pub fn delete_leaves(&self, member: usize, mut rows: Vec<Row<'_>>) -> Vec<(String, u64)> {
        let (dialect, selection) = (&*self.dialect, &*self.selection);
        let table = &selection.family.members[member].table;
        let own = self_references(selection, member);
        let trips = !own.is_empty() && dialect.syntax().checks_keys_row_by_row;
        if table.key.is_empty() || !trips && !selection.family.is_reached_by_subquery(member) {
            return Vec::new();
        }

        let keys = KeyColumns::new(dialect, &dialect.name(&table.name.name), table, &table.key);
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
                    format!(
                        "DELETE FROM {} WHERE {}",
                        dialect.table(&table.name),
                        keys.among(&list)
                    ),
                    list.len() as u64,
                ));
            }
        }
    }

    /// Selects the key of each of these roots whose family is referenced from member `from`, and
    /// then the key of the root that owns the referencing row. That is NULL where no root does.
    pub fn referencing_roots(
        &self,
        reference: &Reference,
        from: usize,
        roots: &Rows,
        limit: usize,
    ) -> Query<'_> {
        let (dialect, root) = (&*self.dialect, self.selection.family.root());
        let [own, owner] =
            ["_m0", "_u0"].map(|alias| KeyColumns::new(dialect, alias, root, &root.key));
        let rest =
            format!("{} WHERE {} LIMIT {limit}", self.owners(reference, from), own.among(roots));
        dialect.select(&[own.named, owner.named].concat(), &rest)
    }

    /// Joins each root `_m0` to the rows that reference its family, and those to their root `_u0`.
    fn owners(&self, reference: &Reference, from: usize) -> String {
        let (dialect, members) = (&*self.dialect, &self.selection.family.members);
        let referenced = (&*format!("_m{}", reference.member), &members[reference.member].table);
        let mut sql = format!(
            "{} JOIN {} AS _u{from} ON {}",
            path(dialect, &self.selection.family, reference.member),
            dialect.table(&reference.from),
            joined(dialect, &reference.join, &format!("_u{from}"), referenced)
        );
        let mut member = from;
        while let Some(parent) = members[member].parent {
            let above = (&*format!("_u{parent}"), &members[parent].table);
            let link = child_of(dialect, &members[member], &format!("_u{member}"), above);
            sql += &format!(" LEFT JOIN {} AS _u{parent} ON {link}", dialect.table(&above.1.name));
            member = parent;
        }
        sql
    }
}

/// The foreign keys from a member's table to itself.
pub fn self_references(selection: &Selection, member: usize) -> Vec<&Join> {
    let table = &selection.family.members[member].table;
    let own = selection.references.iter().filter(|it| it.member == member && it.from == table.name);
    own.filter(|it| it.clearing.is_none()).map(|it| &it.join).collect()
}

pub fn references_itself(table: &Table, row: Row<'_>, join: &Join) -> bool {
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
fn reach(dialect: &dyn Dialect, family: &Family, member: usize, roots: &Rows) -> String {
    let root = family.root();
    format!(
        "{} WHERE {}",
        path(dialect, family, member),
        KeyColumns::new(dialect, "_m0", root, &root.key).among(roots)
    )
}

pub(super) fn path(dialect: &dyn Dialect, family: &Family, member: usize) -> String {
    let own = &family.members[member];
    let table = format!("{} AS _m{member}", dialect.table(&own.table.name));
    let Some(parent) = own.parent else { return table };
    // Starting anywhere but at the roots would read, and on InnoDB lock, other families' rows.
    let join = dialect.syntax().ordered_join;
    let above = (&*format!("_m{parent}"), &family.members[parent].table);
    let link = child_of(dialect, own, &format!("_m{member}"), above);
    format!("{} {join} {table} ON {link}", path(dialect, family, parent))
}
