//! Ebbtide archives and purges expired rows from live databases.
//!
//! The command line is the interface. This library exports only its entry point.

// Each module imports only from those before it.
mod model;

mod policy;

mod throttle;

mod db;

mod archive;

mod checkpoint;

mod holds;

mod preflight;

mod destination;

mod monitor;

mod run;

mod ops;

mod agent;

mod cli;

pub use cli::main;
