//! The runs in a table's log, and which archived rows each one took.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::archive::{Entry, Event, Inventory, Log, Origin, Span};
use crate::model::error::{Error, Result};
use crate::model::words::counted;
use crate::policy::Action;

/// How many digits of a writer's id name a run that had no id of its own.
const ID_LENGTH: usize = 12;

/// Its JSON is a promised interface.
#[derive(Clone, Serialize)]
pub struct PastRun {
    pub run: String,
    pub policy: String,
    pub database: String,
    pub table: String,
    pub started: Timestamp,
    /// As in its summary, or `unfinished` if it was killed or is still at work.
    pub outcome: String,
    pub reason: Option<String>,
    pub cutoff: Option<Timestamp>,
    pub elapsed_ms: Option<u64>,
    pub archived: u64,
    pub deleted: u64,
    pub copied: u64,
    pub redacted: u64,
    /// Rows that left each child table.
    pub children: BTreeMap<String, u64>,
    /// The entries that opened its segments.
    #[serde(skip)]
    origins: Vec<u64>,
}

impl PastRun {
    pub fn new(run: &str, policy: &str, database: &str, table: &str, started: Timestamp) -> Self {
        Self {
            run: run.to_owned(),
            policy: policy.to_owned(),
            database: database.to_owned(),
            table: table.to_owned(),
            started,
            outcome: "unfinished".to_owned(),
            reason: None,
            cutoff: None,
            elapsed_ms: None,
            archived: 0,
            deleted: 0,
            copied: 0,
            redacted: 0,
            children: BTreeMap::new(),
            origins: Vec::new(),
        }
    }

    /// The counts of removed rows come from its seals, which a later run may have written.
    pub fn ended(&mut self, summary: &Value) {
        let text = |key: &str| summary[key].as_str().map(str::to_owned);
        let time = |key: &str| text(key)?.parse().ok();
        self.outcome = text("outcome").unwrap_or_default();
        (self.reason, self.elapsed_ms) = (text("reason"), summary["elapsed_ms"].as_u64());
        (self.started, self.cutoff) = (time("started").unwrap_or(self.started), time("cutoff"));
        self.copied = summary["copied"].as_u64().unwrap_or_default();
    }
}

/// One segment, until its run is known.
struct Taking {
    run: Option<String>,
    writer: String,
    policy: String,
    origin: Origin,
    cutoff: Option<Timestamp>,
    action: Action,
    rows: u64,
    children: BTreeMap<String, u64>,
}

#[derive(Default)]
pub(super) struct RunListBuilder {
    place: (String, String),
    runs: Vec<PastRun>,
    segments: Vec<Taking>,
    unsealed: HashMap<String, usize>,
}

impl RunListBuilder {
    pub fn note(&mut self, entry: &Entry) {
        self.place = (entry.database.clone(), entry.table.clone());
        let writer = entry.writer.chars().take(ID_LENGTH).collect::<String>();
        let past =
            |id: &str, policy| PastRun::new(id, policy, &entry.database, &entry.table, entry.at);
        match &entry.event {
            Event::Open { segment, info, files } => {
                self.unsealed.insert(segment.clone(), self.segments.len());
                self.segments.push(Taking {
                    run: info.run.clone(),
                    writer,
                    policy: info.policy.clone(),
                    origin: Origin::of(entry),
                    cutoff: info.cutoff,
                    action: info.action,
                    rows: files.iter().find(|file| file.member == 0).map_or(0, |file| file.rows),
                    children: BTreeMap::new(),
                });
            }
            Event::Seal { segment, deleted, unconfirmed, redacted, children, .. } => {
                if let Some(taking) = self.unsealed.remove(segment).map(|at| &mut self.segments[at])
                {
                    (taking.rows, taking.children) =
                        (deleted.saturating_add(*unconfirmed).max(*redacted), children.clone());
                }
            }
            Event::Run { policy, summary, .. } => {
                let mut run = past(summary["run"].as_str().unwrap_or(&writer), policy);
                run.ended(summary);
                // The first release gave runs no id. Their segments are those opened since they began.
                let recent = self
                    .segments
                    .iter_mut()
                    .rev()
                    .take_while(|taking| taking.origin.at >= run.started);
                for taking in recent.filter(|taking| taking.policy == *policy) {
                    taking.run.get_or_insert_with(|| run.run.clone());
                }
                self.runs.push(run);
            }
            Event::Refusal { policy, run, .. } => {
                self.runs.push(PastRun {
                    outcome: "refused".to_owned(),
                    ..past(run.as_ref().unwrap_or(&writer), policy)
                });
            }
            _ => {}
        }
    }

    pub fn finish(self) -> RunList {
        let Self { place: (database, table), mut runs, segments, .. } = self;
        let mut positions: HashMap<String, usize> =
            (0..).zip(&runs).map(|(at, run)| (run.run.clone(), at)).collect();
        let mut of_origin = HashMap::new();
        for Taking { run, writer, policy, origin, cutoff, action, rows, children } in segments {
            let position = *positions.entry(run.unwrap_or(writer)).or_insert_with_key(|id| {
                runs.push(PastRun {
                    cutoff,
                    ..PastRun::new(id, &policy, &database, &table, origin.at)
                });
                runs.len() - 1
            });
            let run = &mut runs[position];
            run.origins.push(origin.sequence);
            let count = if action.updates_rows() { &mut run.redacted } else { &mut run.deleted };
            *count = count.saturating_add(rows);
            run.archived = run.archived.saturating_add(if action.archives() { rows } else { 0 });
            for (child, rows) in children {
                run.children
                    .entry(child)
                    .and_modify(|sum| *sum = sum.saturating_add(rows))
                    .or_insert(rows);
            }
            of_origin.insert(origin.sequence, position);
        }
        RunList { runs, of_origin }
    }
}

pub struct RunList {
    /// In no particular order.
    pub runs: Vec<PastRun>,
    of_origin: HashMap<u64, usize>,
}

impl RunList {
    pub async fn read(log: &Log) -> Result<Self> {
        let mut builder = RunListBuilder::default();
        Inventory::read_with(log, |entry| builder.note(entry)).await?;
        Ok(builder.finish())
    }

    pub fn run_of(&self, origin: &Origin) -> Option<&PastRun> {
        self.of_origin.get(&origin.sequence).map(|position| &self.runs[*position])
    }

    /// A run that carries on after an interrupted one is only a part of that work.
    pub fn warn_if_continued(&self, run: &PastRun, chosen: &[&PastRun]) {
        let earlier = self
            .runs
            .iter()
            .filter(|other| other.policy == run.policy && other.started < run.started);
        let previous =
            earlier.filter(|other| other.outcome != "refused").max_by_key(|other| other.started);
        if let Some(PastRun { run: id, outcome, archived: rows @ 1.., .. }) = previous
            && outcome != "complete"
            && chosen.iter().all(|other| other.run != *id)
        {
            let rows = counted(*rows, "row");
            tracing::warn!(
                "run {} carried on after run {id}, which took {rows}. To undo both, add --run {id}",
                run.run
            );
        }
    }

    /// `last` is the newest run that took rows, of those policies that `is_ours` accepts.
    pub fn find(&self, typed: &str, is_ours: impl Fn(&str) -> bool) -> Option<&PastRun> {
        let mut runs = self.runs.iter();
        match typed.trim().to_lowercase().as_str() {
            "last" => runs
                .filter(|run| run.deleted > 0 && is_ours(&run.policy))
                .max_by_key(|run| run.origins.last()),
            id => runs.find(|run| run.run == id),
        }
    }
}

pub fn no_such_run(typed: &str, name: &str) -> Error {
    let message = match typed.trim().eq_ignore_ascii_case("last") {
        true => format!("no run of {name} has taken rows"),
        false => format!("{name} has no run {typed:.40}"),
    };
    Error::refused(message).advise("Nothing was changed. `ebbtide runs` lists the runs.")
}

/// The rows that some runs of one log took.
#[derive(Clone)]
pub struct RunRows {
    pub ids: Vec<String>,
    origins: HashSet<u64>,
    /// Origins that share a span with another run's, so that none of their rows can be told apart.
    mixed: HashSet<u64>,
    /// What the runs took and the archive cannot give back.
    pub lacking: Vec<String>,
}

impl RunRows {
    pub fn new(runs: &[&PastRun], inventory: &Inventory) -> Result<Self> {
        if let Some(run) = runs.iter().find(|run| run.archived == 0 && run.deleted > 0) {
            let message = format!(
                "run {} purged {}, so there is no copy of them",
                run.run,
                counted(run.deleted, "row")
            );
            return Err(
                Error::refused(message).advise("Nothing was changed. Only a backup has them.")
            );
        }
        if let Some(PastRun { run, redacted, .. }) = runs.iter().find(|run| run.redacted > 0) {
            let rows = counted(*redacted, "row");
            let message = format!("run {run} redacted {rows}, and kept no copy of their values");
            return Err(
                Error::refused(message).advise("Nothing was changed. Only a backup has them.")
            );
        }
        let origins: HashSet<u64> =
            runs.iter().flat_map(|run| run.origins.iter().copied()).collect();
        let (mut mixed, mut present, mut in_doubt) = (HashSet::new(), 0, 0);
        let is_ours = |origin: &Origin| origins.contains(&origin.sequence);
        for segment in inventory.segments() {
            for Span { rows, origins } in
                segment.spans.iter().filter(|span| span.origins.iter().any(is_ours))
            {
                if origins.iter().all(is_ours) {
                    present += if segment.info.into.is_some() { segment.taken } else { *rows };
                } else {
                    in_doubt += rows;
                    mixed.insert(origins[0].sequence);
                }
            }
        }
        let ids: Vec<String> = runs.iter().map(|run| run.run.clone()).collect();
        let (named, taken) = (ids.join(", "), runs.iter().map(|run| run.archived).sum::<u64>());
        let mut lacking = Vec::new();
        if in_doubt > 0 {
            lacking.push(format!(
                "run {named} shares {} with other runs, in files that an earlier release merged and then rewrote. \
                 The log cannot tell them apart, so name those runs too, or select the rows by value or date",
                counted(in_doubt, "row")
            ));
        } else if present < taken {
            tracing::warn!(
                "the archive has lost {} of run {named} to erasure or expiry",
                counted(taken - present, "row")
            );
        }
        Ok(Self { ids, origins, mixed, lacking })
    }

    /// Takes the first origin of a row's span.
    pub fn has(&self, origin: &Origin) -> bool {
        self.origins.contains(&origin.sequence) && !self.mixed.contains(&origin.sequence)
    }

    pub fn has_some_of<'a>(&self, mut spans: impl Iterator<Item = &'a Span>) -> bool {
        spans.any(|span| self.has(&span.origins[0]))
    }
}
