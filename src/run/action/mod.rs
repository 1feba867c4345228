//! The actions. Each implements [`Steps`], and one that removes rows implements `Removal` too.

mod archive;
mod chain_pass;
mod export;
mod fates;
pub mod partition;
mod pass;
mod passes;
mod purge;
mod segment_reader;
mod steps;

pub use steps::{Evidence, Steps};

use crate::policy::Action;

pub fn steps_of(action: Action) -> &'static dyn Steps {
    match action {
        Action::Archive => &archive::Archive,
        // A redaction is a purge of values. Only its statement differs, which the source chooses.
        Action::Purge | Action::Redact => &purge::Purge,
        Action::Copy => &export::Export,
    }
}
