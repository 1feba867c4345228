//! `sql`: views over the archive's files, for DuckDB or Spark to query. No query runs in here.

mod answer;
mod asking;
mod contents;
mod file;
mod gather;
mod live;
mod names;
mod printing;
mod query;
mod scratch;
mod shell;
mod view;

pub use answer::{Answer, AnswerLine, AnswerValue};
pub use asking::SqlRequest;
pub use printing::{ViewEngine, print_views};
