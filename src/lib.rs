//! Ebbtide archives and purges expired rows from live databases.
//!
//! The command line is the interface. This library exports only its entry point.

// Each module imports only from those before it.
mod disk;
mod error;
mod failpoint;
mod words;

mod health;
mod row;
mod schema;
mod selector;

mod policy;

mod throttle;

mod db;

mod archive;

mod checkpoint;

mod preflight;

mod run;

mod audit;

mod restore;

mod agent;

mod cli;

pub use cli::main;
