//! Values, rows, keys and digests, in one flat encoding that needs no allocation per value.

mod roster;
mod rows;
mod value;

pub use roster::{
    Chunk, FamilyId, Fate, Roster, Weight, family_id, family_of_child, family_of_root,
};
pub use rows::{Digest, Key, Row, Rows};
pub use value::Value;
