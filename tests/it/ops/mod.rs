//! The agent, its metrics, `init` and the packaging.
