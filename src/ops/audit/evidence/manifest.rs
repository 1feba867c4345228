//! The list of what a folder of evidence holds. Its signature covers all of that.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::archive::escape;

pub const VERSION: u32 = 1;
pub const MANIFEST: &str = "manifest.json";
pub const SIGNATURE: &str = "manifest.sig";
pub const LOGS: &str = "logs";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub made: Timestamp,
    /// Whether the archive's own files and tables passed verification at that time.
    pub archive_intact: bool,
    pub logs: Vec<ListedLog>,
    /// The SHA-256 of every other file, by name.
    pub files: BTreeMap<String, String>,
    /// The signer's public key.
    pub key: Option<String>,
}

/// The head covers every entry before it.
#[derive(Serialize, Deserialize)]
pub struct ListedLog {
    pub database: String,
    pub table: String,
    pub entries: u64,
    pub head: Option<String>,
}

impl ListedLog {
    /// From the archive's root.
    pub fn folder(&self) -> String {
        format!("{}/{}/log", escape(&self.database), escape(&self.table))
    }

    /// Whether the path, from the archive's root, is that of one of its entries.
    pub fn has(&self, path: &str) -> bool {
        let Some((folder, name)) = path.rsplit_once('/') else { return false };
        let sequence = name.strip_suffix(".json").filter(|digits| digits.len() == 12);
        let sequence = sequence.and_then(|digits| digits.parse::<u64>().ok());
        sequence.is_some_and(|it| (1..=self.entries).contains(&it)) && folder == self.folder()
    }
}
