//! The plain data that the world is made of.

pub mod archived;
pub mod history;
pub mod lost_copies;
pub mod placed_holds;
pub mod server;
