//! What a run must know of all the entries so far. Its size does not grow with the log's age.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::event::{Event, FileRecord, HoldRecord, MinimumRecord, Replacement, SegmentInfo};
use crate::model::schema::Family;

pub(super) const RUNS_PER_POLICY: usize = 5;
pub(super) const ABANDONED_KEPT: usize = 8;
pub(super) const RELEASED_KEPT: usize = 64;
pub(super) const SMALL_KEPT: usize = 64;
pub(super) const SMALL_BYTES: u64 = 4 << 20;
pub(super) const SMALL_ROWS: u64 = 100_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Paths by draft.
    pub announced: BTreeMap<String, Vec<String>>,
    pub unsealed: Vec<Opened>,
    /// Files that no longer count, and that nobody has reported gone.
    pub retired: Vec<String>,
    /// The newest abandoned files. Their writer may have been slow, not dead, and may finish them.
    pub abandoned: Vec<String>,
    pub holds: Vec<HoldRecord>,
    pub hold_revision: u64,
    /// The newest released holds, which must not be adopted back from another shard.
    pub released: Vec<String>,
    pub detached: BTreeMap<String, Value>,
    /// The newest export of each policy, and how many parts it has.
    pub copies: BTreeMap<String, (String, u64)>,
    /// The accepted `keep_archive` of each policy.
    pub approved: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub minimums: Vec<MinimumRecord>,
    pub small: Vec<Small>,
    pub runs: Vec<RunRecord>,
    /// Whether any entry is signed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub signed: bool,
    /// Whether a person was ever erased from the table, so that `.erasures/` must exist.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
    /// The ids of the keys that files may have. New files get the last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub encryption_keys: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub segment: String,
    pub sequence: u64,
    pub info: Arc<SegmentInfo>,
    pub files: Vec<FileRecord>,
}

/// A sealed segment that is worth merging, and the entries that describe it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Small {
    pub segment: String,
    pub info_at: u64,
    pub files_at: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub at: Timestamp,
    pub policy: String,
    pub summary: Value,
}

impl State {
    /// Whether the event can follow. The error completes the sentence "The entry …".
    pub fn admits(&self, event: &Event) -> Result<(), String> {
        match event {
            Event::Announce { paths, .. } => paths.iter().try_for_each(|path| check_path(path)),
            Event::Open { segment, info, files } | Event::Copy { segment, info, files, .. } => {
                check_family(info, files)?;
                self.check_announced(Some(segment), files)
            }
            Event::Seal { segment, change, .. } => {
                let opened = self.unsealed.iter().find(|opened| opened.segment == *segment);
                let opened = opened.ok_or(format!("seals segment {segment}, which is not open"))?;
                check_family(&opened.info, &change.files)?;
                self.check_announced(change.draft.as_ref(), &change.files)?;
                change.retired.iter().try_for_each(|path| check_path(path))
            }
            Event::Rewrite { change, .. } => {
                self.check_announced(change.draft.as_ref(), &change.files)?;
                change.retired.iter().try_for_each(|path| check_path(path))
            }
            Event::Split { pieces, files, retired, .. } => {
                let paths = pieces.iter().flat_map(|piece| &piece.paths);
                if !paths.eq(files.iter().map(|file| &file.path)) {
                    return Err("has pieces that do not add up to its files".to_owned());
                }
                for piece in pieces {
                    self.check_announced(Some(&piece.segment), &piece.among(files))?;
                }
                retired.iter().try_for_each(|path| check_path(path))
            }
            Event::Minimum { minimum, .. } => check_members(&minimum.family),
            Event::Encrypted { encryption_key, .. }
                if self.encryption_keys.last() != Some(encryption_key)
                    || !self.announced.is_empty()
                    || !self.unsealed.is_empty() =>
            {
                Err("retires keys while another writer may be using them".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// A reader that starts at a summary must refuse it, unless it knows all that keeps rows.
    pub(super) fn version(&self) -> u32 {
        match (self.encryption_keys.is_empty(), self.minimums.is_empty()) {
            (false, _) => 4,
            (_, false) => 3,
            _ => 1,
        }
    }

    fn check_announced(&self, draft: Option<&String>, files: &[FileRecord]) -> Result<(), String> {
        let paths = draft.and_then(|draft| self.announced.get(draft));
        match files.iter().find(|file| !paths.is_some_and(|paths| paths.contains(&file.path))) {
            Some(file) => Err(format!("names {}, which is not announced", file.path)),
            None => Ok(()),
        }
    }

    /// Whether a summary says the same of everything that keeps or removes rows.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let open = |state: &Self| -> Vec<_> {
            state.unsealed.iter().map(|open| (open.segment.clone(), open.files.clone())).collect()
        };
        let holds = |state: &Self| -> Vec<_> {
            state.holds.iter().map(|hold| (hold.sha256.clone(), hold.until)).collect()
        };
        self.announced == other.announced
            && self.retired == other.retired
            && other.abandoned.iter().all(|path| self.abandoned.contains(path))
            && self.approved == other.approved
            && self.minimums == other.minimums
            && self.encryption_keys == other.encryption_keys
            && self.detached.keys().eq(other.detached.keys())
            && open(self) == open(other)
            && holds(self) == holds(other)
    }

    pub(super) fn replace(&mut self, change: &Replacement) {
        if let Some(draft) = &change.draft {
            self.announced.remove(draft);
        }
        self.retired.extend_from_slice(&change.retired);
    }

    pub(super) fn note_if_small(
        &mut self,
        segment: &str,
        files: &[FileRecord],
        info_at: u64,
        files_at: u64,
    ) {
        let total = |of: fn(&FileRecord) -> u64| files.iter().map(of).fold(0, u64::saturating_add);
        let (bytes, rows) = (total(|file| file.bytes), total(|file| file.rows));
        if rows > 0 && rows < SMALL_ROWS && bytes < SMALL_BYTES {
            self.small.push(Small { segment: segment.to_owned(), info_at, files_at });
            self.small.sort_by_key(|small| small.info_at);
            keep_last(&mut self.small, SMALL_KEPT);
        }
    }

    /// By how many bytes a run's next event changes the data files. Merging is not counted.
    pub(super) fn growth_by(&self, event: &Event) -> i64 {
        let bytes = |file: &FileRecord| file.bytes as i64;
        match event {
            Event::Open { files, .. } | Event::Copy { files, .. } => files.iter().map(bytes).sum(),
            Event::Seal { change, .. } => {
                let open = self.unsealed.iter().flat_map(|opened| &opened.files);
                let dropped = open.filter(|file| change.retired.contains(&file.path));
                change.files.iter().map(bytes).sum::<i64>() - dropped.map(bytes).sum::<i64>()
            }
            _ => 0,
        }
    }

    pub(super) fn note_run(&mut self, run: RunRecord) {
        let policy = run.policy.clone();
        self.runs.push(run);
        let (mut newer, mut complete_seen) = (0, false);
        self.runs.reverse();
        self.runs.retain(|run| {
            if run.policy != policy {
                return true;
            }
            let last_complete = !complete_seen && run.summary["outcome"] == "complete";
            complete_seen |= last_complete;
            newer += 1;
            newer <= RUNS_PER_POLICY || last_complete
        });
        self.runs.reverse();
    }
}

pub(super) fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}

/// Whatever an entry says, nothing but a data file is ever removed.
fn check_path(path: &str) -> Result<(), String> {
    let plain = path.split('/').all(|part| !matches!(part, "" | "." | ".."));
    match path.split('/').nth(1) {
        Some("data" | "copies") if plain => Ok(()),
        _ => Err(format!("names {path}, which is no place for a data file")),
    }
}

/// Readers index by these positions.
fn check_family(info: &SegmentInfo, files: &[FileRecord]) -> Result<(), String> {
    match files.iter().all(|file| file.member < info.family.members.len()) {
        true => check_members(&info.family),
        false => Err("describes tables that do not fit together".to_owned()),
    }
}

fn check_members(family: &Family) -> Result<(), String> {
    let members = &family.members;
    let sound = !members.is_empty()
        && members.iter().enumerate().all(|(position, member)| {
            member.parent.is_none_or(|parent| parent < position)
                && member.table.key_columns().all(|column| column < member.table.columns.len())
                && member.keyless.iter().all(|it| {
                    let walk = it.walk.iter().map(|part| &part.column);
                    let mut columns = walk.chain(&it.in_history).chain(&it.in_restore);
                    columns.all(|column| *column < member.table.columns.len())
                })
        });
    sound.then_some(()).ok_or_else(|| "describes tables that do not fit together".to_owned())
}
