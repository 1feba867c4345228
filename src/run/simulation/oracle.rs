//! The invariants, checked by a reader of the log and the files that shares no code with the loop.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::Deserialize;

use super::state::server::Record;
use super::world::{CUTOFF, Home, World};

pub(super) const LOST: &str = "is lost";
pub(super) const COPY_IS_GONE: &str = "was deleted after its copy had gone";
pub(super) const STRANGER: &str = "was erased, and is somebody else's";
pub(super) const HELD: &str = "was deleted under an acknowledged hold";

#[derive(Deserialize)]
struct SeenEntry {
    event: String,
    segment: Option<String>,
    #[serde(default)]
    files: Vec<SeenFile>,
    #[serde(default)]
    retired: Vec<String>,
    #[serde(default)]
    deleted: u64,
    #[serde(default)]
    redacted: u64,
}

#[derive(Deserialize)]
struct SeenFile {
    path: String,
}

fn versions_in(file: Bytes) -> Vec<i64> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap();
    batches
        .flat_map(|batch| batch.unwrap()["version"].as_primitive::<Int64Type>().values().to_vec())
        .collect()
}

impl World {
    pub(super) fn object_written(&mut self, location: &str, content: Bytes) {
        let path = location.trim_start_matches("main/").to_owned();
        if path.ends_with(".parquet") {
            self.archived.stored.insert(path, versions_in(content));
        } else if path.contains("/log/") {
            let entry: SeenEntry = serde_json::from_slice(&content).unwrap();
            self.archived.named.retain(|path| !entry.retired.contains(path));
            self.archived.named.extend(entry.files.into_iter().map(|file| file.path));
            self.redactions.1 += entry.redacted;
            if self.weather.redacts && entry.deleted > 0 || self.redactions.1 > self.redactions.0 {
                self.violate(
                    "the log counts a deletion or a redaction that was not made".to_owned(),
                );
            }
            match (entry.event.as_str(), entry.segment) {
                ("open", Some(segment)) => drop(self.archived.open_segments.insert(segment)),
                ("seal", Some(segment)) => drop(self.archived.open_segments.remove(&segment)),
                _ => {}
            }
        }
        self.check_nothing_is_lost();
    }

    pub(super) fn object_removed(&mut self, location: &str) {
        self.archived.stored.remove(location.trim_start_matches("main/"));
        self.check_nothing_is_lost();
    }

    pub(super) fn committed(&mut self, session: i64, places: &[i64], records: &[Record]) {
        let mut keys = places.iter().map(|place| self.servers[0].key(*place));
        if let Some(key) = keys.find(|key| self.holds.acknowledged.contains(key)) {
            self.violate(format!("key {key} {HELD}"));
        }
        if self.erasers.contains(&session) {
            if let Some(other) = records.iter().find(|record| Some(record.age) != self.erased_age) {
                self.violate(format!("version {} {STRANGER}", other.version));
            }
            return;
        }
        if self.loss.committed.as_mut().is_some_and(|sessions| !sessions.insert(session)) {
            self.check_copies_are_in_place(records);
        }
        if let Some(young) = records.iter().find(|record| record.age >= CUTOFF) {
            self.violate(format!("version {} was deleted before it expired", young.version));
        }
        if self.weather.redacts {
            self.redactions.0 += records.len() as u64;
            return;
        }
        for (place, record) in places.iter().zip(records) {
            record
                .versions()
                .for_each(|version| _ = self.deleted.entry(version).or_default().insert(*place));
        }
        self.check_nothing_is_lost();
    }

    fn check_copies_are_in_place(&mut self, records: &[Record]) {
        let files = self.archived.named.iter().filter(|path| !self.loss.hides(path));
        let in_files = files.filter_map(|path| self.archived.stored.get(path)).flatten().copied();
        let in_place: BTreeSet<i64> = in_files.chain(self.history.versions()).collect();
        let gone = records.iter().flat_map(Record::versions).find(|one| !in_place.contains(one));
        if let Some(version) = gone.filter(|_| self.weather.home != Home::Nowhere) {
            self.violate(format!("version {version} {COPY_IS_GONE}"));
        }
    }

    /// How many copies of each version are durable in their final place, and named by the log.
    /// Those that somebody else took away count too.
    pub(super) fn copies(&self) -> BTreeMap<i64, usize> {
        let in_files = self
            .archived
            .named
            .iter()
            .filter_map(|path| self.archived.stored.get(path))
            .flatten()
            .copied();
        let mut copies = BTreeMap::new();
        in_files
            .chain(self.history.versions())
            .chain(self.loss.swapped_out.iter().copied())
            .for_each(|version| *copies.entry(version).or_default() += 1);
        copies
    }

    pub(super) fn check_nothing_is_lost(&mut self) {
        let copies = self.copies();
        let lost = self
            .deleted
            .iter()
            .find(|(version, places)| copies.get(version).unwrap_or(&0) < &places.len());
        if let Some((version, _)) = lost.filter(|_| self.weather.home != Home::Nowhere) {
            self.violate(format!("version {version} {LOST}"));
        }
    }

    pub(super) fn check_end(&mut self) {
        self.check_nothing_is_lost();
        let rows = self.servers.iter().flat_map(|server| &server.rows);
        let unheld =
            rows.filter(|(place, _)| !self.holds.attempted.contains(&self.servers[0].key(**place)));
        // An erased person's rows stay, with any that share what stands in for their key.
        let is_withheld = |place: i64| {
            self.servers[0].rows.iter().any(|(other, record)| {
                Some(record.age) == self.erased_age
                    && self.servers[0].key(*other) == self.servers[0].key(place)
            })
        };
        let live: Vec<&Record> =
            unheld.filter(|(place, _)| !is_withheld(**place)).map(|(_, record)| record).collect();
        let weather = &self.weather;
        let was_interrupted = weather.crashes
            + weather.database_faults
            + weather.store_faults
            + weather.partial_rollbacks
            > 0.0
            || weather.has_loss;
        // The promise allows a second copy only after a rollback of the source, or a change in a recovery.
        let may_duplicate =
            weather.has_failover || weather.has_clone || weather.has_writes && was_interrupted;
        // Tables that were swapped out keep the copies of rows that were then spared.
        let may_duplicate = may_duplicate || !self.loss.swapped_out.is_empty();
        // A rollback that brings back only some twins cannot be told from new twins arriving.
        let may_duplicate = may_duplicate || weather.is_keyless && weather.partial_rollbacks > 0.0;
        let copies = self.copies();
        let deleted = |version: &i64| self.deleted.get(version).map_or(0, BTreeSet::len);
        let extra = copies.iter().find(|(version, copies)| **copies > deleted(version));
        let violation = if let Some(record) =
            live.iter().find(|record| record.age < CUTOFF && !record.is_redacted)
        {
            format!("a complete run left version {} expired", record.version)
        } else if let Some((version, copies)) = extra.filter(|_| !may_duplicate) {
            format!("version {version} has {copies} copies of {} deleted rows", deleted(version))
        } else if self.redactions.0 != self.redactions.1
            && !was_interrupted
            && !weather.has_failover
            && !weather.has_clone
        {
            format!("the log counts {1} of {0} redactions", self.redactions.0, self.redactions.1)
        } else if !self.archived.open_segments.is_empty() {
            "a complete run left a segment open".to_owned()
        } else if !self.archived.stored.keys().eq(&self.archived.named) {
            "the data folder does not hold exactly the files that the log names".to_owned()
        } else {
            return;
        };
        self.violate(violation);
    }
}
