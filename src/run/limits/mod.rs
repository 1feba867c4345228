//! How many rows a run may remove, checked before it starts and at each batch.

pub mod budget;
pub mod forecast;
pub mod row_limits;
