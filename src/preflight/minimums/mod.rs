//! `keep_at_least`: which minimums bind some tables, from the policy file and from the archive.

pub mod binding;
mod conflicts;
mod load;
mod moved;
pub mod records;

pub use binding::Binding;
pub(super) use conflicts::check;
pub use conflicts::conflicts_in_file;
pub use load::{Minimums, resolve};
