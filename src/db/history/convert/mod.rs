//! Turning archived rows into the values of a table with other types, and back.
//!
//! Receipts hold the digests of rows in their archived form, so whatever was once stored must
//! always convert back to the same value.

mod domain;
mod json;
mod number;
mod obstacle;
mod rows;
#[cfg(test)]
mod tests;
mod types;
mod value;

pub(super) use domain::{capacity, integers};
pub use obstacle::{Misfit, Obstacle};
pub use rows::{Conversion, Converted};
pub use types::table_on;
