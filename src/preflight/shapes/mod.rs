//! The checks of schemas that are more than keyed tables with foreign keys to their parents.

pub mod keyless;
pub mod large_objects;
pub mod polymorphic;
pub mod positions;
pub mod unlink;
