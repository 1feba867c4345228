//! Refusing to destroy held rows that are reached by a name which their hold does not bind.

use std::collections::HashSet;
use std::sync::Arc;

use super::index::{DatabaseNames, HeldTable, HoldIndex, HoldPlace};
use crate::db::{Driver, ServerId};
use crate::model::error::{Error, Result};
use crate::model::schema::{Family, Table, TableName};
use crate::model::selector::Hold;
use crate::policy::{MatchState, Policy};

/// The tables that a command works on, and where.
pub struct TablesInUse<'a> {
    pub naming: &'a DatabaseNames,
    pub family: &'a Family,
    pub server: &'a ServerId,
}

impl TablesInUse<'_> {
    /// Makes every check for a run, and returns the relatives that it went by.
    pub async fn refuse_escapes(
        &self,
        index: &HoldIndex,
        policy: &Policy,
        driver: &mut dyn Driver,
    ) -> Result<Option<Vec<TableName>>> {
        if !policy.action.changes_source() {
            return Ok(None);
        }
        let mut relatives = driver.relatives(self.family).await?;
        self.refuse_shared(index, &relatives)?;
        self.refuse_moved(index)?;
        // A run reads only the holds of its family, so it must not change another held table.
        for (spelling, _) in policy.unlink.iter().filter_map(|name| name.rsplit_once('.')) {
            let table = driver.find_table(spelling.trim()).await?;
            let Some(table) = table.filter(|it| self.family.position_of(&it.name).is_none()) else {
                continue;
            };
            let here = index.places.iter().filter(|it| it.may_be_on(self.naming, self.server));
            let mut names = vec![table.name.clone()];
            names.extend(driver.relatives(&Family::lone(table)).await?);
            for place in here {
                if let Some(held) = place.tables.iter().find(|held| names.contains(&held.name)) {
                    return Err(refusal(place, held, "whose rows `unlink` would change").advise(
                        "Nothing was changed. While the hold lasts, move that table from unlink to \
                         keep_referenced_by.",
                    ));
                }
            }
            self.refuse_shared(index, &names)?;
            relatives.extend(names);
        }
        self.refuse_latecomers(index)?;
        self.refuse_renamed(index, policy, driver).await?;
        self.refuse_lost(index, policy).await?;
        Ok(Some(relatives))
    }

    /// A history table may have the only copy of a row that is held under its source's name.
    fn refuse_moved(&self, index: &HoldIndex) -> Result<()> {
        for (mover, table) in self
            .naming
            .movers
            .iter()
            .flat_map(|mover| self.family.tables().map(move |table| (mover, table)))
        {
            let Some(source) = mover.source_of(table) else { continue };
            for place in index.places.iter().filter(|it| it.database == mover.database.name) {
                if let Some(held) = place.tables.iter().find(|held| held.may_be_called(source)) {
                    let cause =
                        format!("whose rows policy {} moves to {}", mover.name, table.label);
                    return Err(refusal(place, held, &cause).advise(
                        "Nothing was changed. Wait until the hold ends, or use `keep_archive` and \
                         `erase` of that policy, which leave held rows alone.",
                    ));
                }
            }
        }
        Ok(())
    }

    pub async fn refuse_lost(&self, index: &HoldIndex, policy: &Policy) -> Result<()> {
        let kin = index.kin(self.naming, policy, self.family, &[self.server]);
        index.refuse_lost(&policy.database.name, &kin, self.family).await
    }

    /// Finds a hold on a partition or its parent, or on a MySQL table by way of another database.
    pub fn refuse_shared(&self, index: &HoldIndex, relatives: &[TableName]) -> Result<()> {
        for place in &index.places {
            let is_here = place.may_be_on(self.naming, self.server);
            let is_next_door = !is_here
                && place.server.as_ref().is_some_and(|it| it.shares_tables_with(self.server));
            let is_reached = |held: &&HeldTable| {
                (is_here || is_next_door) && !place.archive_only && relatives.contains(&held.name)
                    || is_next_door && self.family.tables().any(|table| table.name == held.name)
            };
            if let Some(held) = place.tables.iter().find(is_reached) {
                let cause = "whose rows this policy reaches by another name";
                return Err(refusal(place, held, cause).advise(
                    "Nothing was changed. Name the database and the table as that policy does, or \
                     add the hold through this policy and release the old one.",
                ));
            }
        }
        Ok(())
    }

    /// The holds that have a part on the policy's own table.
    fn holds_here<'i>(&self, index: &'i HoldIndex) -> HashSet<&'i str> {
        let is_here = |place: &&HoldPlace| {
            place.tables.first().is_some_and(|held| held.label == self.family.root().label)
                && place.may_be_on(self.naming, self.server)
        };
        index.places.iter().filter(is_here).map(whole_id).collect()
    }

    /// Finds a hold on all the tables of a policy or a subject that was placed before one of these
    /// matched.
    fn refuse_latecomers(&self, index: &HoldIndex) -> Result<()> {
        let members = &self.naming.members;
        let is_here = |place: &HoldPlace| place.may_be_on(self.naming, self.server);
        let is_reached = |(_, member): &&(String, Arc<Policy>)| {
            self.family.tables().any(|table| member.tables().any(|it| table.may_be_called(it)))
        };
        let whole: Vec<_> =
            index.places.iter().filter_map(|it| Some((it, it.every_table_of.as_ref()?))).collect();
        if whole.is_empty() {
            return Ok(());
        }
        for (set, member) in members.iter().filter(is_reached) {
            let binding = index.places.iter().filter(|it| is_here(it) && is_on(it, member));
            let binding: HashSet<_> = binding.map(whole_id).collect();
            let misses = |(place, name): &&(&HoldPlace, &String)| {
                // A policy that was renamed still has the held table.
                let is_renamed = || {
                    is_here(place)
                        && members.iter().all(|(other, _)| other != *name)
                        && members.iter().any(|(other, it)| other == set && is_on(place, it))
                };
                let is_same =
                    *name == set && (is_here(place) || member.shards.contains(&place.database));
                !binding.contains(whole_id(place)) && (is_same || is_renamed())
            };
            let Some((place, _)) = whole.iter().find(misses) else { continue };
            let (hold, table) = (whole_id(place), &member.table);
            let (owner, remedy) = match set.strip_prefix("subject:") {
                Some(kind) => (format!("subject {kind}"), "with `subject hold`".to_owned()),
                None => (format!("policy {set}"), format!("through {set}")),
            };
            let message =
                format!("hold {hold} is on every table of {owner}, and {table} matched later");
            return Err(Error::refused(message).advise(format!(
                "Nothing was changed. Add the hold again {remedy}. Then release the old one. \
                 If the hold cannot be meant for {table}, add that to `exclude`."
            )));
        }
        Ok(())
    }

    /// Finds a table that may be a held one under a new name.
    async fn refuse_renamed(
        &self,
        index: &HoldIndex,
        policy: &Policy,
        driver: &mut dyn Driver,
    ) -> Result<()> {
        let here = self.holds_here(index);
        // The tables of a pattern are alike, and a hold on several of them binds each.
        let is_elsewhere = |place: &&HoldPlace| {
            !(place.every_table_of.is_some() && here.contains(whole_id(place)))
        };
        for place in index.places.iter().filter(|it| !it.archive_only).filter(is_elsewhere) {
            let is_here = place.may_be_on(self.naming, self.server);
            // A table that the same hold binds under its own name is no escape from it.
            let group = Hold::group_id(&place.hold);
            let siblings = index.places.iter().filter(|it| {
                Hold::group_id(&it.hold) == group && it.may_be_on(self.naming, self.server)
            });
            let bound: Vec<_> = siblings.chain([place]).flat_map(|it| &it.tables).collect();
            for (member, held) in place.tables.iter().enumerate() {
                let alike = self.family.tables().find(|table| {
                    resembles(held, table) && bound.iter().all(|it| it.label != table.label)
                });
                let cause = match alike {
                    _ if held.is_in(self.family) => continue,
                    _ if member == 0 && place.policy == policy.name => {
                        "which the policy no longer names".to_owned()
                    }
                    Some(alike) if is_here && is_gone(held, driver).await? => {
                        format!("which is gone, and {} has its columns", alike.label)
                    }
                    Some(alike) if is_here && is_rotated(held, alike, policy, driver).await? => {
                        format!(
                            "which was replaced or rebuilt, and {} has its columns",
                            alike.label
                        )
                    }
                    _ => continue,
                };
                return Err(refusal(place, held, &cause).advise(
                    "Nothing was changed. If the table was renamed, add the hold again. Then \
                     release the old one.",
                ));
            }
        }
        Ok(())
    }
}

/// A hold on several tables has a part on each, with a number after its id.
fn whole_id(place: &HoldPlace) -> &str {
    Hold::group_id(&place.hold)
}

/// Whether it was placed on that policy's own table.
fn is_on(place: &HoldPlace, policy: &Policy) -> bool {
    place.tables.first().is_some_and(|held| match policy.state().and_then(MatchState::table) {
        Some(name) => held.name == *name,
        None => held.may_be_called(&policy.table),
    })
}

fn refusal(place: &HoldPlace, held: &HeldTable, cause: &str) -> Error {
    let (HoldPlace { hold, policy, database, .. }, table) = (place, &held.label);
    Error::refused(format!("hold {hold} of policy {policy} is on {database}/{table}, {cause}"))
}

/// A view often takes over the name of a renamed table.
async fn is_gone(held: &HeldTable, driver: &mut dyn Driver) -> Result<bool> {
    Ok(driver.describe(&held.name).await?.is_none()
        || driver.properties(&held.name).await?.not_a_table.is_some())
}

/// Whether another table has the held one's name, and `alike` may have its rows. A rebuild changes
/// the number too, so a table that only a pattern chose is suspected whatever its own number.
async fn is_rotated(
    held: &HeldTable,
    alike: &Table,
    policy: &Policy,
    driver: &mut dyn Driver,
) -> Result<bool> {
    let Some(then) = &held.number else { return Ok(false) };
    if driver.table_number(&held.name).await?.is_none_or(|now| now == *then) {
        return Ok(false);
    }
    Ok(policy.pattern().is_some() || driver.table_number(&alike.name).await? == held.number)
}

/// The migration that renames a table may add columns, or change some.
fn resembles(held: &HeldTable, table: &Table) -> bool {
    let shared = held.columns.iter().filter(|name| table.find(name).is_some()).count();
    shared == held.columns.len() || shared * 2 > held.columns.len().max(table.columns.len())
}
