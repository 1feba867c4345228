//! What a run sees of its database: the [`Source`] traits, and [`Session`], which implements them on
//! a real connection.

mod chains;
mod first_match;
mod guard;
mod holds;
mod mutator;
pub mod partition;
mod periods;
mod reader;
mod session;
mod traits;

pub use chains::Chains;
pub use first_match::FirstMatch;
pub use holds::{add_stored_spellings, count_matching};
pub use periods::{PeriodCounts, days_in_use};
pub use reader::SPARSE;
pub use session::Session;
pub use traits::*;
