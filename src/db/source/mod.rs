//! What a run sees of its database: the [`Source`] traits, and [`Session`], which implements them on
//! a real connection.

mod chains;
mod dense;
mod first_match;
mod guard;
mod holds;
mod matching;
mod mutator;
pub mod partition;
mod periods;
mod positions;
mod reader;
mod redactor;
mod referrers;
mod session;
mod traits;

pub use chains::Chains;
pub use dense::SPARSE;
pub use first_match::FirstMatch;
pub use holds::{add_stored_spellings, count_matching};
pub use periods::{PeriodCounts, days_in_use};
pub use positions::count_backward_steps;
pub use reader::MAX_FAMILY_BYTES;
pub use referrers::{ChainOrder, Referrers};
pub use session::Session;
pub use traits::*;
