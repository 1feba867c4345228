//! Notices that the policy files were replaced.
//!
//! A file that is saved in place may be half edited, and a rule that lacks its last line can delete
//! more than was meant. So by default only a swapped symbolic link counts, which is one deliberate
//! step, and is how Kubernetes updates a mounted ConfigMap or Secret.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::policy::Config;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq)]
struct Stamp {
    is_link: bool,
    real_path: Option<PathBuf>,
    /// The inode, the length and the time of the last change.
    content: Option<(u64, u64, i64, i64)>,
}

impl Stamp {
    fn of(path: &Path) -> Self {
        let file = fs::metadata(path).ok();
        Self {
            is_link: path.is_symlink(),
            real_path: fs::canonicalize(path).ok(),
            content: file.map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec())),
        }
    }
}

type Stamps = BTreeMap<PathBuf, Stamp>;

fn stamps(config: &Config) -> Stamps {
    config.files().into_iter().map(|path| (path.clone(), Stamp::of(&path))).collect()
}

pub struct FileWatch {
    sees_edits: bool,
    /// As they were when the files were last read.
    read: Stamps,
    latest: Stamps,
    looked: Instant,
}

impl FileWatch {
    pub fn new(config: &Config, sees_edits: bool) -> Self {
        let now = stamps(config);
        Self { sees_edits, read: now.clone(), latest: now, looked: Instant::now() }
    }

    /// Call it before the files are read, so that a change meanwhile is not missed.
    pub fn note_reading(&mut self, config: &Config) {
        *self = Self::new(config, self.sees_edits);
    }

    /// Adds the files that only the new policy file includes, and forgets those it does not.
    pub fn follow(&mut self, config: &Config) {
        let keep = |(path, now): (PathBuf, Stamp)| {
            let stamp = self.read.get(&path).cloned().unwrap_or(now);
            (path, stamp)
        };
        self.read = stamps(config).into_iter().map(keep).collect();
    }

    /// A change counts once two looks agree on it, since it may take several steps.
    pub fn has_changed(&mut self, config: &Config) -> bool {
        if self.looked.elapsed() < INTERVAL {
            return false;
        }
        let earlier = std::mem::replace(&mut self.latest, stamps(config));
        self.looked = Instant::now();
        let is_swapped = |path| match (self.read.get(path), self.latest.get(path)) {
            (Some(old), Some(new)) => new.real_path.is_some() && old.real_path != new.real_path,
            (old, new) => old.or(new).is_some_and(|only| only.is_link),
        };
        earlier == self.latest
            && self.latest != self.read
            && (self.sees_edits || self.read.keys().chain(self.latest.keys()).any(is_swapped))
    }
}
