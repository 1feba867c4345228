//! One operation for each command that is not a run.

pub mod archived;
pub mod audit;
pub mod choice;
pub mod control;
pub mod destroy;
pub mod encrypt;
pub mod find;
pub mod hold;
pub mod init;
pub mod matching;
pub mod plan;
pub mod reclaim;
pub mod restore;
pub mod sql;
pub mod subject;

use crate::archive::Archive;
use crate::model::error::{Error, Result};
use crate::policy::{Config, Policy};

const LONGEST_REASON: usize = 2000;

/// A reason stays in the log for good, so it is neither empty nor a document.
fn checked_reason(reason: &str) -> Result<String> {
    match reason.trim() {
        "" => Err(Error::refused("--reason is empty. Say why, or give a case number")),
        reason if reason.chars().count() > LONGEST_REASON => {
            Err(Error::refused(format!("--reason is longer than {LONGEST_REASON} characters")))
        }
        reason => Ok(reason.to_owned()),
    }
}

/// Comes before the first entry that a command may append.
async fn check_store(config: &Config, policy: &Policy) -> Result<()> {
    let store = Archive::for_reading(config)?.store;
    store.check_keys().await?;
    store.check_create_if_absent(&policy.database.name, &policy.table).await
}
