//! Bringing archived rows back.
//!
//! A restore keeps no position. It looks for each row before it inserts it, so it can be stopped, killed
//! or repeated, and it never overwrites.

mod columns;
mod extras;

mod files;
mod history;
mod hold;
mod keys;
mod loader;
mod order;
pub mod report;
mod request;
mod segments;
mod settled_log;
mod shape;
mod sieve;
mod transaction;

use jiff::Timestamp;
pub use order::{RestoreOrder, policies_to_restore};

pub use shape::{SUFFIX, Shape};

use self::loader::Loader;
use self::report::{Report, TableReport};
use self::request::Restore;
use self::sieve::Sieve;
use crate::archive::{Event, Segment};
use crate::db::history::HistoryConnection;
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::model::selector::Selector;
use crate::policy::Policy;

/// A restore that has passed its checks, and has inserted nothing yet.
pub struct Prepared {
    restore: Restore,
    segments: Vec<Segment>,
    /// The newest log entry when the segments were chosen.
    horizon: u64,
    layout: shape::Layout,
    sieve: Sieve,
    writer: HistoryConnection,
}

impl Restore {
    pub async fn prepare(mut self) -> Result<Prepared> {
        if self.home.is_some() {
            self.log.check_signer().map_err(|error| error.during("cannot hold restored rows"))?;
        }
        let sieve = Sieve::new(&self).await?;
        let inventory = &sieve.logs.logs[0].inventory;
        inventory.check(&self.selector)?;
        let horizon = self.log.head().map_or(0, |head| head.sequence);
        let segments = segments::choose(&self, &sieve, inventory.segments());
        if let Some(runs) = &sieve.runs {
            if segments.is_empty() {
                let empty =
                    format!("the archive holds no row that run {} took", runs.ids.join(", "));
                return Err(Error::refused(runs.lacking.first().unwrap_or(&empty))
                    .advise("Nothing was changed."));
            }
            self.home.iter_mut().for_each(|home| home.runs.clone_from(&runs.ids));
        }
        if segments.is_empty() {
            let others = segments::other_policies(&self, &sieve).join(", ");
            let hint =
                if others.is_empty() { others } else { format!(", but it has some of {others}") };
            return Err(Error::refused(format!(
                "the archive holds no rows of {}{hint}",
                self.name
            ))
            .advise("Nothing was changed. Purged, redacted and copied rows cannot be restored."));
        }
        let mut writer = HistoryConnection::connect(&self.to).await?;
        if self.shape.in_place {
            columns::qualify(
                &mut self.shape.skipped,
                &mut self.shape.renamed,
                &mut writer,
                &segments,
            )
            .await?;
            self.home.iter_mut().for_each(|home| home.reach_children_of(&segments));
        }
        let layout = self.shape.lay_out(&mut writer, &segments).await?;
        Ok(Prepared { restore: self, segments, horizon, layout, sieve, writer })
    }
}

impl Prepared {
    /// The selector, narrowed to the ages that the archive holds, so that a hold over the restored
    /// rows does not also keep the rows that expire after them.
    fn restored_rows(&self, policy: &Policy) -> Result<Selector> {
        let (selector, is_undo) = (self.restore.selector.clone(), self.sieve.runs.is_some());
        // The policy may have been corrected since, and the files' ages are then of another column.
        if policy.age.is_none()
            || self.segments.iter().any(|segment| segment.info.age != policy.age)
        {
            return Ok(Selector { matches: selector.matches, ..Selector::default() });
        }
        let ages: Option<Vec<_>> =
            self.segments.iter().map(|segment| segment.file(0)?.ages).collect();
        let ages = ages.unwrap_or_default();
        let cutoff = policy.cutoff(Timestamp::now())?.filter(|_| !is_undo);
        let newest = ages.iter().map(|(_, end)| *end).max().or(cutoff);
        let oldest = ages.iter().map(|(start, _)| *start).min().filter(|_| is_undo);
        let before = selector.before.into_iter().chain(newest).min();
        Ok(Selector { since: selector.since.max(oldest), before, ..selector })
    }

    pub async fn run(self) -> Result<Report> {
        let filled = crate::ops::archived::restored::RestoredTables::new(
            self.restore.to_name.clone(),
            &self.restore.to,
            self.layout.names(),
        );
        if self.restore.home.is_none()
            && !self.restore.shape.dry_run
            && let Err(error) = filled.save(&self.restore.log).await
        {
            // An archive that can only be read must still give its rows back.
            tracing::warn!("an erasure may not find the restored rows: {}", error.message);
        }
        let mut first_hold = None;
        if let Some(home) = self.restore.home.as_ref().filter(|_| !self.restore.shape.dry_run) {
            let wanted = self.restored_rows(&home.policy)?;
            first_hold = Some((home.begin(&self.restore.log, wanted.clone()).await?, wanted));
        }
        let Self { restore, segments, horizon, layout, mut sieve, writer } = self;
        if restore.selector == Selector::default() {
            let rows = segments.iter().map(|segment| segment.rows(0).max(segment.taken)).sum();
            restore.progress.update(|now| now.expected = Some(rows));
        }
        let partitions = sieve.dropped_partitions(&segments).filter(|_| restore.shape.in_place);
        partitions
            .iter()
            .filter(|_| !restore.shape.dry_run)
            .for_each(|caveat| tracing::warn!("{caveat}"));
        let unsearched = segments::other_policies(&restore, &sieve);
        let redacted = report::LostColumn::in_segments(&segments);
        let mut loader = Loader::new(&restore, writer, sieve.logs.clone(), sieve.blank_record());
        let mut copied =
            segments::restore(&restore, segments, horizon, &layout, &mut sieve, &mut loader).await;
        let preview = restore
            .shape
            .dry_run
            .then(|| layout.preview(loader.caveats().into_iter().chain(partitions).collect()));
        copied = copied.and(loader.fill_pointers(&mut sieve).await);
        let returned = sieve.finish_record().await.unwrap_or_else(|error| {
            copied =
                copied.clone().and(Err(error.during("cannot record which rows were restored")));
            None
        });
        let (runs, not_covered) =
            sieve.runs.map(|runs| (runs.ids, runs.lacking)).unwrap_or_default();
        let (mut tables, keys, is_stopped) = loader.finish().await;
        let mut hold = None;
        if let Some((home, (first, wanted))) = restore.home.as_ref().zip(first_hold) {
            // A row that an earlier restore brought back, and that has changed since, is left out.
            let has_left_out = tables.values().any(|table| table.left_out() > 0);
            let is_whole = copied.is_ok() && !is_stopped && !has_left_out;
            let left = home.finish(&restore.log, first.clone(), &wanted, &keys, is_whole).await;
            hold = left.unwrap_or_else(|error| Some(first.stays(&error)));
        }
        let mut reports = layout.labels().map(|label| {
            tables.remove(label).unwrap_or_else(|| TableReport {
                table: label.to_owned(),
                ..TableReport::default()
            })
        });
        let (root, children): (_, Vec<_>) = (reports.next().unwrap_or_default(), reports.collect());
        let outcome = match children
            .iter()
            .chain([&root])
            .any(|table| table.left_out() + table.incomplete > 0)
        {
            _ if copied.is_err() => Outcome::Failed,
            _ if preview.as_ref().is_some_and(|it| !it.missing_grants.is_empty()) => {
                Outcome::Refused
            }
            true => Outcome::Stuck,
            false if !not_covered.is_empty() => Outcome::Stuck,
            false if is_stopped => Outcome::Stopped,
            false => Outcome::Complete,
        };
        let policy = restore.name.clone();
        let superseded = sieve.superseded;
        let mut report = Report {
            policy,
            outcome,
            root,
            children,
            runs,
            superseded,
            erased: sieve.erased,
            other_policies: unsearched,
            not_covered,
            redacted,
            hold,
            head: None,
            preview,
        };
        if restore.shape.dry_run {
            return copied.map(|()| report);
        }
        // The selector's values are not for the log, which outlives an erasure.
        let columns: Vec<&String> =
            restore.selector.matches.iter().map(|(column, _)| column).collect();
        let details = serde_json::json!({
            "in_place": restore.shape.in_place,
            "matched_on": columns,
            "since": restore.selector.since,
            "before": restore.selector.before,
            "returned": returned,
            "to": filled,
            "result": report,
        });
        match restore.log.append(Event::Restore { policy: restore.name, details }).await {
            Ok(head) => report.head = Some(head.hash),
            Err(error) => tracing::warn!("this restore is not in the log: {}", error.message),
        }
        if let (Err(_), Some(id)) = (&copied, &report.hold) {
            tracing::warn!("hold {id} keeps the rows that were restored so far");
        }
        copied.map(|()| report)
    }
}
