//! The statements that set references to a family to NULL, before its rows are deleted.

use super::builder::SqlBuilder;
use super::children::path;
use super::keys::KeyColumns;
use super::range::Order;
use super::terms::{all_columns, joined, qualify};
use crate::db::dialect::{ChildDelete, Query};
use crate::db::selection::{Clearing, Reference};
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::schema::TableName;

impl SqlBuilder {
    /// Locks up to `limit` of the rows that reference these roots' families, and selects a 1 for each.
    pub fn lock_referencing(&self, reference: &Reference, roots: &Rows, limit: usize) -> String {
        let (families, link, among) = self.reach_referenced(reference, roots);
        let (join, from) = (self.dialect.syntax().ordered_join, self.covered_by(reference));
        let lock = self.for_update("_r");
        format!(
            "SELECT 1 FROM {families} {join} {from} AS _r ON {link} WHERE {among} LIMIT {limit}{lock}"
        )
    }

    pub fn clear(&self, reference: &Reference, clearing: &Clearing, roots: &Rows) -> String {
        let dialect = &*self.dialect;
        let (families, link, among) = self.reach_referenced(reference, roots);
        let (join, from) = (dialect.syntax().ordered_join, self.covered_by(reference));
        let is_join = matches!(dialect.syntax().child_delete, ChildDelete::Join);
        let name = |column: &String| {
            if is_join { qualify(dialect, "_r", column) } else { dialect.name(column) }
        };
        let cleared = clearing.columns.iter().map(|column| format!("{} = NULL", name(column)));
        let kept = clearing.self_updating.iter().map(|column| format!("{0} = {0}", name(column)));
        let set = cleared.chain(kept).collect::<Vec<_>>().join(", ");
        match is_join {
            true => {
                format!("UPDATE {families} {join} {from} AS _r ON {link} SET {set} WHERE {among}")
            }
            false => {
                format!("UPDATE {from} AS _r SET {set} FROM {families} WHERE {link} AND {among}")
            }
        }
    }

    /// Those of the keys whose rows are removable.
    pub fn removable_keys_among(&self, keys: &Rows) -> Result<Query<'_>> {
        let (own, removable) = (self.keys(Order::Key), self.predicate()?.removable());
        Ok(own.select(&format!("{} WHERE {} AND {removable}", self.from, own.among(keys))))
    }

    /// The same as whole rows. Unlike a batch's own reading, it locks nothing.
    pub fn removable_rows_among(&self, keys: &Rows) -> Result<Query<'_>> {
        let (among, removable) = (self.keys(Order::Key).among(keys), self.predicate()?.removable());
        let named = all_columns(&*self.dialect, None, self.selection.family.root());
        Ok(self
            .dialect
            .select(&named, &format!("{} WHERE {among} AND {removable}", self.indexed(Order::Key))))
    }

    /// [`Self::clear`] in short, for `plan`.
    pub fn describe_clear(&self, table: &TableName, clearing: &Clearing) -> String {
        let set = clearing.columns.iter().map(|it| format!("{} = NULL", self.dialect.name(it)));
        let (table, set) = (self.dialect.table(table), set.collect::<Vec<_>>().join(", "));
        format!("UPDATE {table} SET {set} WHERE <it references the batch>")
    }

    /// The table whose rows the foreign key binds.
    fn covered_by(&self, reference: &Reference) -> String {
        let only = reference.clearing.as_ref().is_some_and(|clearing| clearing.spares_heirs);
        format!("{}{}", if only { "ONLY " } else { "" }, self.dialect.table(&reference.from))
    }

    /// The join from the roots down to the referenced table, its link to `_r`, and the roots' keys.
    fn reach_referenced(&self, reference: &Reference, roots: &Rows) -> (String, String, String) {
        let (dialect, family) = (&*self.dialect, &*self.selection.family);
        let referenced =
            (&*format!("_m{}", reference.member), &family.members[reference.member].table);
        (
            path(dialect, family, reference.member),
            joined(dialect, &reference.join, "_r", referenced),
            KeyColumns::new(dialect, "_m0", family.root(), &family.root().key).among(roots),
        )
    }
}
