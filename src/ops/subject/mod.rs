//! One person everywhere: finding, exporting, holding and erasing their rows.
//!
//! `map` says which tables know the person, and `search` lists their rows with what may become of
//! each. `erase` remembers those rows, acts on them, and searches again until nothing changes.

mod archived;
pub mod erase;
pub mod export;
pub mod hold;
mod keeps;
mod live;
mod map;
mod outcome;
pub mod person;
pub mod receipt;
mod references;
pub mod replay;
mod search;
mod sight;
mod work;

pub use outcome::{SubjectReport, UndecidedRow};
