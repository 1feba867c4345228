//! Noticing a history table that was emptied between two segments.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::row::{Digest, Key};

/// A row that this run has moved, which shows whether the table was emptied between two segments.
#[derive(Clone, Default)]
pub struct Witness(Arc<Mutex<Option<MovedRow>>>);

impl Witness {
    pub fn row(&self) -> MutexGuard<'_, Option<MovedRow>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub struct MovedRow {
    /// Of the source's definition, on which the key and the digest depend.
    pub fingerprint: String,
    pub key: Key,
    pub digest: Digest,
}
