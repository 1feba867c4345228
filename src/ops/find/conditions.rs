//! A selector whose columns may belong to child tables.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures_util::TryStreamExt;

use super::families::{integers, joined_ranges};
use crate::archive::Filter;
use crate::model::error::{Error, Result};
use crate::model::row::FamilyId;
use crate::model::schema::{Family, Table};
use crate::model::selector::Selector;
use crate::model::selector::age_column::Age;
use crate::ops::archived::Part;

pub(super) struct Conditions {
    pub root: Selector,
    /// By table. A family needs one row of each that its selector takes.
    pub children: BTreeMap<String, Selector>,
}

impl Conditions {
    /// A column is the root's if the root has it. Otherwise it is `TABLE.COLUMN`, or one child's.
    pub fn split<'a>(
        selector: Selector,
        families: impl Iterator<Item = &'a Family>,
    ) -> Result<Self> {
        let mut families: Vec<&Family> = families.collect();
        families.dedup();
        let mut own =
            Self { root: Selector { matches: Vec::new(), ..selector }, children: BTreeMap::new() };
        for (typed, values) in selector.matches {
            let is_roots = families.iter().any(|family| family.root().find(&typed).is_some());
            let tables = families
                .iter()
                .flat_map(|family| family.tables().enumerate())
                .filter(|_| !is_roots);
            let meant = tables.filter_map(|(member, table)| {
                Some(((member > 0).then_some(&table.label), column_in(table, &typed)?))
            });
            let meant: BTreeSet<(Option<&String>, String)> = meant.collect();
            let (table, column) = match Vec::from_iter(meant).as_slice() {
                [] => (None, typed),
                [only] => only.clone(),
                several => {
                    let names: Vec<_> = several
                        .iter()
                        .filter_map(|(table, column)| Some(format!("{}.{column}", (*table)?)))
                        .collect();
                    return Err(Error::refused(format!(
                        "several child tables have a column {typed}"
                    ))
                    .advise(format!("Name one of: {}", names.join(", "))));
                }
            };
            let matches = match table {
                Some(table) => &mut own.children.entry(table.clone()).or_default().matches,
                None => &mut own.root.matches,
            };
            match matches
                .iter_mut()
                .find(|(known, _)| known.to_lowercase() == column.to_lowercase())
            {
                Some((_, known)) => known.extend(values),
                None => matches.push((column, values)),
            }
        }
        Ok(own)
    }

    pub fn fits(&self, root: &Table) -> bool {
        !self.root.matches.is_empty()
            && self.root.matches.iter().all(|(column, _)| root.find(column).is_some())
    }

    /// What the conditions need, and the part's tables lacked.
    pub fn lacking(&self, part: &Part, age: Option<&Age>) -> Result<Option<String>> {
        self.lacking_in(
            &part.info.family,
            part.member,
            if part.member == 0 { part.info.age.as_ref() } else { age },
        )
    }

    pub fn lacking_in(
        &self,
        family: &Family,
        member: usize,
        age: Option<&Age>,
    ) -> Result<Option<String>> {
        if let Some(what) = Filter::new(&family.members[member].table, age, &self.root)?.missing() {
            return Ok(Some(what.to_owned()));
        }
        for (label, selector) in &self.children {
            let Some(child) =
                family.tables().find(|table| table.label == *label).filter(|_| member == 0)
            else {
                return Ok(Some(format!("child table {label}")));
            };
            if let Some(what) = Filter::new(child, None, selector)?.missing() {
                return Ok(Some(format!("{what} in {label}")));
            }
        }
        Ok(None)
    }

    /// The selector for the part's roots, and the families whose children qualify.
    pub async fn narrow(&self, part: &Part) -> Result<(Selector, Option<HashSet<FamilyId>>)> {
        let (mut root, mut families) = (self.root.clone(), None::<HashSet<FamilyId>>);
        for (index, member) in part.info.family.members.iter().enumerate().skip(1) {
            let Some(selector) = self.children.get(&member.table.label) else { continue };
            let pair = member.join.first().filter(|_| member.parent == Some(0));
            let (mut matching, mut parents) = (HashSet::new(), Some(Vec::new()));
            let mut blocks = part.relative(index).read(selector, None);
            while let Some(found) = blocks.try_next().await? {
                matching.extend(
                    found
                        .families
                        .iter()
                        .filter(|id| families.as_ref().is_none_or(|so_far| so_far.contains(*id))),
                );
                let more = pair.and_then(|(own, _)| integers(&member.table, own, &found.rows));
                parents = parents.zip(more).map(|(mut parents, more)| {
                    parents.extend(more);
                    parents
                });
            }
            root.within =
                pair.and_then(|(_, theirs)| joined_ranges(part.table(), theirs, parents?));
            families = Some(matching);
        }
        Ok((root, families))
    }
}

/// The column that `COLUMN` or `TABLE.COLUMN` names in this table.
fn column_in(table: &Table, typed: &str) -> Option<String> {
    Some(table.columns[table.find_qualified(typed)?].name.to_lowercase())
}
