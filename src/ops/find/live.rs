//! The part of a search that looks in the source.

use std::collections::HashSet;

use jiff::Timestamp;

use super::conditions::Conditions;
use super::families::{Hits, Location};
use crate::archive::Filter;
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::schema::Table;
use crate::model::selector::age_column::Age;
use crate::ops::archived::{Found, LiveTables, ValueHasher};

/// The live rows that a search has given out.
pub(super) struct LiveHits {
    since: Timestamp,
    keys: HashSet<u64>,
}

impl LiveHits {
    pub fn new(since: Timestamp) -> Self {
        Self { since, keys: HashSet::new() }
    }

    /// Returns whether it came to the end.
    pub async fn search(
        &mut self,
        live: &LiveTables,
        conditions: &Conditions,
        age: Option<&Age>,
        with_children: bool,
        take: &mut dyn FnMut(&Hits) -> bool,
    ) -> Result<bool> {
        let (family, root) = (&live.family, live.family.root());
        if conditions.lacking_in(family, 0, age)?.is_some() {
            return Ok(true);
        }
        let children = family.tables().enumerate().skip(1);
        let children: Vec<_> = children
            .filter_map(|(index, table)| Some((index, conditions.children.get(&table.label)?)))
            .collect();
        let (start, selector) = children.first().copied().unwrap_or((0, &conditions.root));
        let (filter, hasher) =
            (Filter::new(root, age, &conditions.root)?, ValueHasher::new(root, root.key_columns()));
        let (mut search, mut scratch) = (live.search(start, selector, age).await?, Vec::new());
        while let Some(rows) = search.next().await? {
            let mut roots = roots_of(live, start, rows).await?;
            roots = roots.iter().filter(|row| start == 0 || filter.takes(*row)).collect();
            // The search has not applied the first child's `where`, if it has one.
            let checked = usize::from(family.members[start].condition.is_none());
            for (index, selector) in children.iter().skip(checked) {
                let below = families(live, roots, true)
                    .await?
                    .tables
                    .swap_remove(*index)
                    .map(|table| table.rows);
                let filter = Filter::new(&family.members[*index].table, None, selector)?;
                let matching =
                    below.unwrap_or_default().iter().filter(|row| filter.takes(*row)).collect();
                roots = roots_of(live, *index, matching).await?;
            }
            // Two blocks of a child table may lead to the same root.
            roots = roots
                .iter()
                .filter(|row| self.keys.insert(hasher.hash(*row, &mut scratch)))
                .collect();
            if !roots.is_empty() && !take(&families(live, roots, with_children).await?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Leaves out the copies of rows that were given out as live, and then archived.
    pub fn leave_out(&self, table: &Table, found: Found) -> Found {
        let (hasher, mut scratch) = (ValueHasher::new(table, table.key_columns()), Vec::new());
        found.filtered(|found, at| {
            found.origins[at].sealed.is_some_and(|sealed| sealed < self.since)
                || !self.keys.contains(&hasher.hash(found.rows.row(at), &mut scratch))
        })
    }
}

async fn roots_of(live: &LiveTables, mut index: usize, mut rows: Rows) -> Result<Rows> {
    while let Some(parent) = live.family.members[index].parent {
        let child = &live.family.members[index];
        rows = live
            .joined(
                parent,
                child.join.iter().map(|(own, theirs)| (theirs, own)).collect(),
                &child.table,
                &rows,
            )
            .await?;
        index = parent;
    }
    Ok(rows)
}

async fn families(live: &LiveTables, rows: Rows, with_children: bool) -> Result<Hits> {
    let mut hits = Hits::new(Location::Live, &live.family, 0, Found { rows, ..Found::default() });
    for (index, member) in live.family.members.iter().enumerate().filter(|_| with_children) {
        let Some((parent, parents)) = hits.parents_of(index) else { continue };
        let children = live
            .joined(
                index,
                member.join.iter().map(|(own, theirs)| (own, theirs)).collect(),
                parent,
                &parents.rows,
            )
            .await?;
        hits.attach(index, children, Vec::new());
    }
    Ok(hits)
}
