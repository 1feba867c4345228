//! The hold that keeps rows restored in place from the next run.
//!
//! It must be in force before the first row is back, when the rows are not yet known. So a restore
//! holds its whole selector, and afterwards narrows or ends that hold.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::keys::{Keys, MOST_VALUES};
use crate::archive::{Log, Segment};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::Member;
use crate::model::selector::Selector;
use crate::model::words::counted;
use crate::ops::hold::{self, HoldOrder};
use crate::policy::{Child, Config, Policy};

const REASON: &str = "restored in place";

/// The policy into whose own table the rows return.
pub struct RestoreHome {
    pub config: Arc<Config>,
    pub policy: Arc<Policy>,
    pub hold_for: Duration,
    /// The runs that are being undone, if any.
    pub runs: Vec<String>,
}

#[derive(Clone)]
pub(super) struct RestoreHold {
    id: String,
    selector: Selector,
    until: Timestamp,
    /// An earlier restore placed it, so it may be keeping that one's rows.
    is_inherited: bool,
    /// It was placed to undo the same runs, or like this restore to undo none.
    has_our_reason: bool,
}

impl RestoreHome {
    /// A child that the policy no longer lists comes back too, and may have a policy of its own.
    pub(super) fn reach_children_of(&mut self, segments: &[Segment]) {
        for family in segments.iter().map(|segment| &segment.info.family) {
            for Member { table, parent, join, .. } in &family.members {
                let is_it = |child: &Child| {
                    [&table.label, &table.name.name]
                        .iter()
                        .any(|name| child.table.eq_ignore_ascii_case(name))
                        || child
                            .table
                            .replace(['"', '`'], "")
                            .to_lowercase()
                            .ends_with(&format!(".{}", table.name.name.to_lowercase()))
                        || child.table.trim_matches(['"', '`']) == table.name.name
                };
                let Some(parent) = parent.filter(|_| !self.policy.children.iter().any(is_it))
                else {
                    continue;
                };
                let parent = (parent > 0).then(|| family.members[parent].table.label.clone());
                let child =
                    Child { table: table.label.clone(), on: join.clone(), parent, clause: None };
                Arc::make_mut(&mut self.policy).children.push(child);
            }
        }
    }

    pub(super) async fn begin(&self, log: &Log, selector: Selector) -> Result<RestoreHold> {
        let mut reusable = self.reusable(log, &selector).await?;
        // An undo takes only some of its selector's rows, so it must not narrow another restore's hold.
        reusable.retain(|hold| hold.has_our_reason || self.runs.is_empty());
        match reusable.pop() {
            Some(hold) => Ok(hold),
            None => Ok(self.place(selector).await?.0),
        }
    }

    /// Returns the id of the hold that is left. `is_whole` is whether `keys` has every wanted row.
    pub(super) async fn finish(
        &self,
        log: &Log,
        first: RestoreHold,
        wanted: &Selector,
        keys: &Keys,
        is_whole: bool,
    ) -> Result<Option<String>> {
        if first.is_inherited && !(is_whole && keys.rows > 0 && covers(wanted, &first.selector)) {
            return Ok(Some(first.id));
        }
        if keys.rows == 0 {
            self.release(&first, "no row was restored").await?;
            return Ok(None);
        }
        // An age bounds the hold well enough, unless the rule picks among the rows of that age.
        let is_by_age = self.policy.has_one_cutoff() && self.policy.clause.is_none();
        let last = match is_by_age && self.runs.is_empty() && wanted.before.is_some() {
            true => first.clone(),
            false => self.narrow(log, &first, wanted, keys).await?,
        };
        for other in self.in_force(log).await?.iter().filter(|other| other.id != last.id) {
            let is_covered = covers(&last.selector, &other.selector) && other.until <= last.until;
            if is_covered || other.id == first.id {
                self.release(other, &format!("hold {} keeps the restored rows", last.id)).await?;
            }
        }
        Ok(Some(last.id))
    }

    async fn narrow(
        &self,
        log: &Log,
        first: &RestoreHold,
        wanted: &Selector,
        keys: &Keys,
    ) -> Result<RestoreHold> {
        let cause = match keys.selector(wanted) {
            Some(selector) if covers(&selector, &first.selector) => return Ok(first.clone()),
            Some(selector) => {
                let mut reusable = self.reusable(log, &selector).await?.into_iter();
                if let Some(hold) = reusable.find(|hold| hold.id != first.id) {
                    return Ok(hold);
                }
                let (hold, live_rows) = self.place(selector).await?;
                if live_rows > keys.rows {
                    let (id, others) = (&hold.id, counted(live_rows - keys.rows, "row"));
                    tracing::warn!(
                        "hold {id} also keeps {others} whose keys lie among the restored ones"
                    );
                }
                if live_rows >= keys.rows {
                    return Ok(hold);
                }
                let cause = "its keys do not find every restored row";
                self.release(&hold, cause).await?;
                cause.to_owned()
            }
            None => format!("no list of {MOST_VALUES} values names the restored rows"),
        };
        let id = &first.id;
        tracing::warn!("hold {id} also keeps rows that were not restored, since {cause}");
        Ok(first.clone())
    }

    /// Also returns how many live rows it keeps.
    async fn place(&self, selector: Selector) -> Result<(RestoreHold, u64)> {
        let until = self.after(self.hold_for)?;
        let order = HoldOrder { selector, reason: self.reason(), until: Some(until) };
        let added = hold::place(&self.config, &self.policy, &order).await?;
        let hold = RestoreHold {
            id: added.id,
            selector: order.selector,
            until,
            is_inherited: false,
            has_our_reason: true,
        };
        Ok((hold, added.live_rows))
    }

    fn reason(&self) -> String {
        match self.runs.is_empty() {
            true => REASON.to_owned(),
            false => format!("{REASON} to undo run {}", self.runs.join(", ")),
        }
    }

    async fn release(&self, hold: &RestoreHold, reason: &str) -> Result<()> {
        hold::release(&self.config, &hold.id, reason).await.map(drop)
    }

    /// Earlier holds that select in the same way, take these rows, and last about as long.
    async fn reusable(&self, log: &Log, selector: &Selector) -> Result<Vec<RestoreHold>> {
        let until = self.after(self.hold_for.mul_f64(0.9))?;
        let shape = |it: &Selector| (it.matches.len(), it.within.is_some(), it.since, it.before);
        let mut holds = self.in_force(log).await?;
        holds.retain(|hold| {
            hold.until >= until
                && shape(&hold.selector) == shape(selector)
                && covers(&hold.selector, selector)
        });
        Ok(holds)
    }

    /// The holds of this policy's restores. A person's hold binds all shards, and is never one.
    async fn in_force(&self, log: &Log) -> Result<Vec<RestoreHold>> {
        log.refresh().await?;
        let mut holds = Vec::new();
        for record in log.hold_records() {
            let is_ours = !record.all_shards
                && record.policy == self.policy.name
                && record.in_force(Timestamp::now());
            if let Some(until) = record.until.filter(|_| is_ours) {
                let selector = log.read_hold(&record).await?.selector;
                // The wide hold of another undo that was killed keeps rows that this one does not know.
                let has_our_reason = record.reason == self.reason();
                if has_our_reason || !selector.matches.is_empty() {
                    holds.push(RestoreHold {
                        id: record.hold,
                        selector,
                        until,
                        is_inherited: true,
                        has_our_reason,
                    });
                }
            }
        }
        Ok(holds)
    }

    fn after(&self, duration: Duration) -> Result<Timestamp> {
        Timestamp::now().checked_add(duration).or_kind(Kind::Refused, "--hold-for")
    }
}

impl RestoreHold {
    /// Leaves it in force, and says why.
    pub(super) fn stays(self, error: &Error) -> String {
        tracing::warn!("hold {} covers the whole selector: {}", self.id, error.message);
        self.id
    }
}

/// Whether `wide` surely takes every row that `narrow` does.
fn covers(wide: &Selector, narrow: &Selector) -> bool {
    let takes = |(column, values): &(String, Vec<String>)| {
        let values: HashSet<_> = values.iter().collect();
        narrow.matches.iter().any(|(own, wanted)| {
            own.to_lowercase() == column.to_lowercase()
                && wanted.iter().all(|value| values.contains(value))
        })
    };
    wide.matches.iter().all(takes)
        && (wide.within.is_none() || wide.within == narrow.within)
        && wide.since <= narrow.since
        && wide.before.is_none_or(|end| narrow.before.is_some_and(|own| own <= end))
}
