//! Verify, find, holds, erasure, expiry and the report.
