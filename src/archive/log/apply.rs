//! How each entry changes the log's state.

use super::entry::Entry;
use super::event::{Event, PartitionStep};
use super::state::{ABANDONED_KEPT, Opened, RELEASED_KEPT, RunRecord, State, keep_last};

impl State {
    pub fn apply(&mut self, entry: &Entry) {
        let sequence = entry.sequence;
        self.signed |= entry.key.is_some();
        self.retired.retain(|path| !entry.removed.contains(path));
        match &entry.event {
            Event::Announce { draft, paths } => {
                self.announced.insert(draft.clone(), paths.clone());
            }
            // A draft that was opened after all is no longer announced, so its files stay.
            Event::Abandon { drafts } => {
                for paths in drafts.iter().filter_map(|draft| self.announced.remove(draft)) {
                    let kept = ABANDONED_KEPT.max(paths.len());
                    self.retired.extend_from_slice(&paths);
                    self.abandoned.extend(paths);
                    keep_last(&mut self.abandoned, kept);
                }
            }
            Event::Open { segment, info, files } => {
                self.announced.remove(segment);
                let (segment, info, files) = (segment.clone(), info.clone(), files.clone());
                self.unsealed.push(Opened { segment, sequence, info, files });
            }
            Event::Seal { segment, change, .. } => {
                self.replace(change);
                let sealed = self.unsealed.extract_if(.., |open| open.segment == *segment).next();
                match sealed {
                    Some(open) if change.retired.is_empty() => {
                        self.note_if_small(segment, &open.files, open.sequence, open.sequence);
                    }
                    Some(open) => {
                        self.note_if_small(segment, &change.files, open.sequence, sequence)
                    }
                    None => {}
                }
            }
            Event::Rewrite { sources, segment, change, .. } => {
                self.replace(change);
                let was_small = self.small.extract_if(.., |small| sources.contains(&small.segment));
                if let Some(first) = was_small.map(|small| small.info_at).min() {
                    self.note_if_small(segment, &change.files, first, sequence);
                }
            }
            // Pieces are small on purpose, and are never merged.
            Event::Split { source, pieces, retired, .. } => {
                pieces.iter().for_each(|piece| _ = self.announced.remove(&piece.segment));
                self.retired.extend_from_slice(retired);
                self.small.retain(|small| small.segment != *source);
            }
            Event::Copy { segment, run, info, .. } => {
                self.announced.remove(segment);
                let parts = self.copies.get(&info.policy).filter(|(known, _)| known == run);
                let parts = parts.map_or(0, |(_, parts)| *parts).saturating_add(1);
                self.copies.insert(info.policy.clone(), (run.clone(), parts));
            }
            Event::Partition { partition, step: PartitionStep::Detaching, details } => {
                self.detached.insert(partition.clone(), details.clone());
            }
            Event::Partition { partition, .. } => {
                self.detached.remove(partition);
            }
            Event::Run { policy, rule, summary, .. } => {
                if rule["keep_archive"].is_null() {
                    self.approved.remove(policy);
                }
                let (policy, summary) = (policy.clone(), summary.clone());
                self.note_run(RunRecord { at: entry.at, policy, summary });
            }
            Event::Hold(record) => {
                self.holds.retain(|known| known.hold != record.hold);
                self.holds.push(record.clone());
                self.hold_revision = sequence;
            }
            Event::Subject { .. } => self.erased = true,
            Event::Release { hold, .. } => {
                self.holds.retain(|known| known.hold != *hold);
                self.released.push(hold.clone());
                keep_last(&mut self.released, RELEASED_KEPT);
                self.hold_revision = sequence;
            }
            Event::Approve { policy, keep_archive, .. } => {
                self.approved.insert(policy.clone(), keep_archive.clone());
            }
            // The revision makes a running job check again what it may destroy.
            Event::Minimum { minimum, replaces } => {
                self.minimums.retain(|it| it.id != minimum.id && !replaces.contains(&it.id));
                self.minimums.push(minimum.clone());
                self.hold_revision = sequence;
            }
            Event::Lift { minimum, .. } => self.minimums.retain(|it| it.id != *minimum),
            Event::Encrypt { encryption_key } => {
                self.encryption_keys.retain(|id| id != encryption_key);
                self.encryption_keys.push(encryption_key.clone());
            }
            Event::Encrypted { encryption_key, .. } => {
                self.encryption_keys = vec![encryption_key.clone()];
            }
            Event::Amend { .. }
            | Event::Refusal { .. }
            | Event::Restore { .. }
            | Event::Endorse { .. }
            | Event::Sweep { .. } => {}
        }
    }
}
