//! The agent, its metrics and units, `init`, and the harness itself.

mod harness;
