//! Which archived rows are to go, or to change.

use super::outcome::Place;
use crate::archive::Retained;
use crate::model::error::Result;
use crate::model::row::Row;
use crate::model::schema::{Family, Table, TableName};
use crate::model::selector::Selector;

pub type RowTest<'a> = dyn Fn(&Table, Row<'_>) -> bool + Sync + 'a;
/// Gives the encoded new row, or `None` to leave it. It may be asked twice, and must agree.
pub type RowEdit<'a> = dyn Fn(&Table, Row<'_>) -> Result<Option<Vec<u8>>> + Sync + 'a;

#[derive(Clone, Copy)]
pub struct Erasure<'a> {
    /// Its label, or as a policy file spells it.
    pub table: &'a str,
    pub selector: &'a Selector,
    /// A further test that a row must pass.
    pub narrow: Option<&'a RowTest<'a>>,
    /// Applies to the matches and the rows below them. Without it they are destroyed.
    pub edit: Option<&'a RowEdit<'a>>,
    /// Is shown each match and each row below it once, before any of them is touched.
    pub observe: Option<&'a (dyn Fn(Sighting<'_>) + Sync)>,
    /// Families in which the table hangs below one of these are left out.
    pub skip_under: &'a [String],
}

pub struct Sighting<'a> {
    /// Without its counts.
    pub place: &'a Place,
    pub table: &'a Table,
    /// With the table's own columns only.
    pub row: Row<'a>,
    /// False for a row below a match.
    pub is_match: bool,
    pub retained: Option<&'a Retained>,
    /// For a match that no receipt lists, its database and history table. A sweep leaves such a row.
    pub unlisted_in: Option<&'a (String, TableName)>,
}

impl<'a> Erasure<'a> {
    pub fn new(table: &'a str, selector: &'a Selector) -> Self {
        Self { table, selector, narrow: None, edit: None, observe: None, skip_under: &[] }
    }

    /// The table's position in an archived family.
    pub fn member_in(&self, family: &Family) -> Option<usize> {
        let exact = family.tables().position(|table| table.label == self.table);
        let member =
            exact.or_else(|| family.tables().position(|it| it.may_be_called(self.table)))?;
        let is_skipped = ancestors(family, member).any(|above| {
            self.skip_under.iter().any(|name| family.members[above].table.may_be_called(name))
        });
        (!is_skipped).then_some(member)
    }
}

/// The positions of the tables above one, nearest first.
pub fn ancestors(family: &Family, member: usize) -> impl Iterator<Item = usize> + '_ {
    std::iter::successors(family.members[member].parent, |above| family.members[*above].parent)
}
