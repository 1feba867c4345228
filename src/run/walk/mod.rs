//! Finding and counting expired rows in bounded statements.

pub mod order;
pub mod recount;
pub mod scanner;
