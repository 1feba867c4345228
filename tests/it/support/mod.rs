//! Servers, sandboxes and the binary under test.
