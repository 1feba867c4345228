//! How a batch ended.

use std::time::Duration;

use super::rows::Batch;
use crate::db::source::PeriodCounts;
use crate::model::error::{Error, Kind, Result};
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
    /// Rows deleted from the policy's own table, under each period of `retain_from`.
    pub periods: PeriodCounts,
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
            periods: PeriodCounts::new(),
            counts,
            deleted,
            spared,
            again,
            table_is_locked: false,
            cause: None,
        }
    }

    /// Takes counts from just before the DELETE. If rows changed in between, they are good only
    /// where one period had them all.
    pub fn with_periods(self, counted: Option<PeriodCounts>) -> Result<Self> {
        let Some(mut periods) = counted else { return Ok(self) };
        let (counted, deleted) = (periods.values().sum::<u64>(), self.counts[0]);
        if deleted == 0 {
            periods.clear();
        } else if periods.len() == 1 && deleted < counted {
            periods.values_mut().for_each(|rows| *rows = deleted);
        } else if deleted != counted {
            return Err(Error::new(Kind::Deadlock, "a row or its period changed under the batch"));
        }
        Ok(Self { periods, ..self })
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
