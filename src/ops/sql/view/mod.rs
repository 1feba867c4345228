//! One view over a table's files: its columns, their types, and the SQL for each engine.

mod duckdb;
mod plan;
mod spark;
mod statement;
mod types;

pub use duckdb::DuckdbViews;
pub use plan::ViewPlan;
pub use spark::SparkViews;
pub use statement::{ViewDialect, statements};
