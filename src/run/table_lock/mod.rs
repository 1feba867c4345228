//! What whoever takes a table's lock does first.

pub mod lock;
pub mod settle;
