//! What a policy's keys say about when a row has expired.

use jiff::Timestamp;

use super::period::Retention;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Retain(Retention),
    Before(Timestamp),
    /// Any age in the past will do, as for an `expires_column` with no grace period.
    Past,
}
