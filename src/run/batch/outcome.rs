//! How a batch ended.

use std::time::Duration;

use super::rows::Batch;
use crate::model::error::Error;
use crate::monitor::BatchEnd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spared {
    Changed,
    Locked,
    Failed,
}

/// What is known after a batch. A member in neither list, nor in `again`, was not deleted.
pub struct BatchOutcome {
    pub end: BatchEnd,
    pub elapsed: Duration,
    /// Rows deleted from each table of the family.
    pub counts: Vec<u64>,
    pub deleted: Vec<u32>,
    pub spared: Vec<(Spared, Vec<u32>)>,
    pub again: Vec<Batch>,
    /// The whole table is locked, so smaller batches would not help.
    pub table_is_locked: bool,
    /// Why a row failed for good.
    pub cause: Option<Error>,
}

impl BatchOutcome {
    pub fn new(end: BatchEnd) -> Self {
        let (counts, deleted, spared, again) = Default::default();
        Self {
            end,
            elapsed: Duration::ZERO,
            counts,
            deleted,
            spared,
            again,
            table_is_locked: false,
            cause: None,
        }
    }
}

/// An error that ends the attempt.
pub struct BatchFailure {
    pub error: Error,
    pub may_have_committed: bool,
}

impl From<Error> for BatchFailure {
    fn from(error: Error) -> Self {
        Self { error, may_have_committed: false }
    }
}
