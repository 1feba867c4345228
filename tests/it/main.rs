//! Drives the real binary against real servers. Run it with `tests/run`.

mod care;
mod duckdb;
mod engines;
mod evidence;
mod layout;
mod many;
mod ops;
mod platforms;
mod redaction;
mod rules;
mod runs;
mod shapes;
mod subjects;
mod support;
mod throttle;
