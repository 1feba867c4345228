//! What a search has given out so far, so that a file that is replaced meanwhile repeats no row.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::model::row::Digest;
use crate::ops::archived::{Found, Part};

/// The digests of this many rows are kept.
const MOST_REMEMBERED: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Printed {
    /// The id of each part that was begun, with its rows' digests unless they are forgotten.
    parts: Vec<(String, Option<Vec<Digest>>)>,
    remembered: usize,
    /// Rows of replaced files, which their successors will give again.
    repeats: HashMap<Digest, u32>,
}

impl Printed {
    pub fn begin(&mut self, part: &Part) {
        self.parts.push((part.id(), Some(Vec::new())));
    }

    pub fn digests(found: &Found) -> Vec<Digest> {
        found.rows.iter().map(|row| row.digest()).collect()
    }

    /// Notes rows of the part that was begun last.
    pub fn note(&mut self, rows: Vec<Digest>) {
        if let Some((_, Some(digests))) = self.parts.last_mut() {
            self.remembered += rows.len();
            digests.extend(rows);
        }
        for (_, digests) in &mut self.parts {
            if self.remembered <= MOST_REMEMBERED {
                break;
            }
            self.remembered -= digests.take().map_or(0, |digests| digests.len());
        }
    }

    pub fn unseen(&mut self, found: Found) -> Found {
        if self.repeats.is_empty() {
            return found;
        }
        let mut met_again = Vec::new();
        let found = found.filtered(|found, at| {
            let digest = found.rows.row(at).digest();
            let Some(repeats @ 1..) = self.repeats.get_mut(&digest) else { return true };
            *repeats -= 1;
            met_again.push(digest);
            false
        });
        self.note(met_again);
        found
    }

    /// `None` if a replaced file's rows are forgotten, and would be printed twice.
    pub fn still_to_read(&mut self, current: Vec<Part>) -> Option<VecDeque<Part>> {
        let ids: HashSet<String> = current.iter().map(Part::id).collect();
        // The part that failed is read again, even if the file that was replaced is another.
        let failed = self.parts.pop();
        for (_, digests) in self.parts.extract_if(.., |(id, _)| !ids.contains(id)).chain(failed) {
            for digest in digests? {
                self.remembered -= 1;
                *self.repeats.entry(digest).or_default() += 1;
            }
        }
        let done: HashSet<&String> = self.parts.iter().map(|(id, _)| id).collect();
        Some(current.into_iter().filter(|part| !done.contains(&part.id())).collect())
    }
}
