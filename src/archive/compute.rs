//! CPU work, kept off the threads that serve connections.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinHandle;

use crate::model::error::{Context, Kind, Result};

/// Work that goes on whether or not it is awaited.
pub enum Computation<T> {
    Done(Result<T>),
    Running(JoinHandle<Result<T>>),
}

impl<T: Send + 'static> Computation<T> {
    /// On a runtime of one thread the work is done at once, so a simulation stays repeatable.
    pub fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        match Handle::current().runtime_flavor() {
            RuntimeFlavor::CurrentThread => Self::Done(work()),
            _ => Self::Running(tokio::task::spawn_blocking(work)),
        }
    }

    pub async fn finish(self) -> Result<T> {
        match self {
            Self::Done(result) => result,
            Self::Running(task) => task.await.or_kind(Kind::Failed, "work on a file broke off")?,
        }
    }
}

pub async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    Computation::start(work).finish().await
}
