//! Erasures that are remembered as keyed hashes, so that their rows are known if they come back.

mod marks;
mod memory;
mod record;
mod screen;

pub use marks::{Mark, Marker, is_telling, marked_columns};
pub use memory::{Erasures, Recognition, is_dated, refuse_forgotten};
pub use record::{ErasureNote, LinkValues, MarkedRows, SubjectLink, encrypt, remove_old_versions};
pub use screen::ErasureScreen;
