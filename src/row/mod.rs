//! Values, rows, keys and digests, in one flat encoding that needs no allocation per value.

mod roster;
mod rows;
mod value;

pub use roster::{Chunk, Fate, Roster, Weight, family_id};
pub use rows::{Digest, Key, Row, Rows};
pub use value::Value;
