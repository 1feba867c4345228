//! Deleting what a versioned bucket keeps of files that the log has given up.
//!
//! The old version of a file that still counts may be its only backup, so that is left alone.

use std::collections::{BTreeSet, HashSet};

use futures_util::{StreamExt, stream};

use crate::archive::log::holds::side_file_name;
use crate::archive::log::keys::SIDE_FOLDERS;
use crate::archive::{Entry, Event, Inventory, Log, escape, receipt_name, returned_name};
use crate::model::error::Result;
use crate::model::words::counted;

const DELETES_IN_FLIGHT: usize = 8;

#[derive(Debug, Default)]
pub struct OldVersions {
    pub removed: u64,
    /// What may be left in the bucket, and why.
    pub gap: Option<String>,
}

impl Log {
    /// With `has_rewritten_side_files`, the earlier versions of those that still count go too, if
    /// today's is sound.
    pub async fn remove_old_versions(&self, has_rewritten_side_files: bool) -> Result<OldVersions> {
        if self.is_in_folder() || self.head().is_none() {
            return Ok(OldVersions::default());
        }
        let mut given_up = HashSet::new();
        let note = |entry: &Entry| {
            if let Event::Announce { paths, .. } = &entry.event {
                given_up.extend(paths.clone());
            }
        };
        let inventory = Inventory::read_with(self, note).await?;
        let named = inventory.all().flat_map(|segment| &segment.files).map(|file| &file.path);
        for path in named.chain(inventory.state.announced.values().flatten()) {
            given_up.remove(path);
        }
        let control = format!("{}/control/", escape(self.table()));
        let mut folders: BTreeSet<String> =
            given_up.iter().map(|path| Vec::from_iter(path.split('/').take(2)).join("/")).collect();
        folders.extend(SIDE_FOLDERS.map(|folder| format!("{control}{folder}")));

        let (place, mut versions) = (format!("{}/{}", self.database(), self.table()), Vec::new());
        for folder in folders {
            match self.files.old_versions(&folder).await {
                Ok(found) => versions.extend(found),
                Err(error) => {
                    let gap = self.is_versioned().await?.then(|| {
                        format!(
                            "old versions of the files of {place} may remain: {}",
                            error.message
                        )
                    });
                    return Ok(OldVersions { removed: 0, gap });
                }
            }
        }
        let mut kept = HashSet::new();
        for (name, hash) in side_files(&inventory) {
            if !has_rewritten_side_files || self.control.get_hashed(&name, &hash).await?.is_none() {
                kept.insert(name);
            }
        }
        versions.retain(|version| match version.path.strip_prefix(&control) {
            Some(name) => !kept.contains(name),
            None => given_up.contains(&version.path),
        });

        let remove = |version| async move { self.files.remove_version(&version).await };
        let outcomes = stream::iter(versions).map(remove).buffer_unordered(DELETES_IN_FLIGHT);
        let outcomes: Vec<_> = outcomes.boxed().collect().await;
        let errors: Vec<_> = outcomes.iter().filter_map(|it| it.as_ref().err()).collect();
        let gap = errors.first().map(|error| {
            let count = counted(errors.len() as u64, "old version");
            format!("the bucket still keeps {count} of the files of {place}: {}", error.message)
        });
        Ok(OldVersions { removed: (outcomes.len() - errors.len()) as u64, gap })
    }
}

/// The names and hashes of those that the log vouches for.
fn side_files(inventory: &Inventory) -> Vec<(String, String)> {
    let holds = inventory.state.holds.iter().map(|it| (side_file_name(it), it.sha256.clone()));
    let receipts = inventory.segments().filter_map(|segment| {
        segment.receipt.clone().map(|hash| (receipt_name(&segment.id, &hash), hash))
    });
    let returned = inventory.returned.iter().map(|hash| (returned_name(hash), hash.clone()));
    holds.chain(receipts).chain(returned).collect()
}
