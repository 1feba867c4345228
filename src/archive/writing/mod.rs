//! Adding segments and exports to the archive.

pub mod export;
pub mod seal;
pub mod segment;
pub mod stamps;
