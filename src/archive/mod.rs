//! The archive: its store, its files and the log that names them.
//!
//! One rule keeps it safe. A file is announced before it is written, counts only once an entry
//! names it with its hash, and is removed only after an entry has retired it.

mod compute;
pub mod encryption;
mod examine;
pub mod files;
mod handle;
mod inventory;
mod log;
mod merge;
mod origin;
mod replaced;
mod rewrite;
mod signing;
mod store;
#[cfg(test)]
mod tests;
mod writing;

pub use crate::model::selector::Filter;
pub use examine::findings::{Findings, Trust};
pub use examine::{Examined, Examiner};
pub use handle::Archive;
pub use inventory::{Inventory, Segment};
pub use log::entry::{Author, THIS_PROCESS, unwrap_signed};
pub use log::event::{MinimumRecord, NewReceipt, Retained, Why};
pub use log::holds::Placed;
pub use log::subject::{KeptRows, LeftRows, PlaceOutcome, SubjectPlace, SubjectStore};
pub use log::{
    Cause, Entry, Event, FileRecord, Head, HoldRecord, IntoRecord, Log, PartitionStep, SegmentInfo,
};
pub use origin::{Origin, Span};
pub use rewrite::{EncryptedFiles, Revision};
use sha2::{Digest, Sha256};
pub use signing::{PublicKey, Signer};
pub use store::names::{receipt_name, returned_name};
pub use store::{Control, Store, escape, is_cold};
pub use writing::export::CopyWriter;
pub use writing::seal::{Counts, OpenSegment, Tally, Unsealed};
pub use writing::segment::SegmentWriter;
pub use writing::stamps::Stamps;

use crate::model::error::{Context, Kind, Result};

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// `N` random bytes, in hex.
pub fn random_hex<const N: usize>() -> Result<String> {
    random_bytes::<N>().map(hex::encode)
}

fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).or_kind(Kind::Failed, "cannot get random bytes")?;
    Ok(bytes)
}
