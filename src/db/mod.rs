//! All SQL. The engines sit behind [`Driver`]; the statements that they share are in `source`.

mod driver;
mod selection;
pub mod signals;
pub mod source;
pub mod survey;

pub use driver::{AgeTests, Dialect, Driver, Role, Server, Sink, TextRows};
pub use selection::{Reference, Selection};
