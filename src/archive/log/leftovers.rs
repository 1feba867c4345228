//! Removing files that the log has given up.

use super::{Event, Log};
use crate::model::error::Result;

impl Log {
    /// Removes what earlier attempts announced and never opened, or replaced and never removed.
    /// The caller holds the table's lock, and has no writer at work.
    pub async fn clear_leftovers(&self) -> Result<()> {
        let drafts: Vec<_> = self.with_state(|state| state.announced.keys().cloned().collect());
        if !drafts.is_empty() {
            self.append(Event::Abandon { drafts }).await?;
        }
        self.remove_retired().await?;
        for path in self.with_state(|state| state.abandoned.clone()) {
            // Removing what is not there would leave a marker in a versioned bucket.
            if self.files.is_folder() || self.files.size(&path).await?.is_some() {
                self.files.remove(&path).await?;
            }
        }
        Ok(())
    }

    pub(in crate::archive) async fn remove_retired(&self) -> Result<()> {
        for path in self.with_state(|state| state.retired.clone()) {
            if !self.tail().removed.contains(&path) {
                // The entry's writer may have died or failed before it was on disk.
                self.shelf.0.flush().await?;
                self.files.remove(&path).await?;
                self.tail().removed.push(path);
            }
        }
        Ok(())
    }
}
