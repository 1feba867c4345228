//! The statements of the loop, for any engine.
