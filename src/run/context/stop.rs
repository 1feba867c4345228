//! Why a run's work ends early or must wait, and how its tasks learn of it.

use std::sync::{Arc, OnceLock};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::model::error::Error;
use crate::model::outcome::Reason;
use crate::monitor::{Admission, Gate};

/// Why work ends before it is complete.
#[derive(Clone, Debug)]
pub enum Halt {
    Stop(Reason, String),
    /// What the attempt started from is out of date. It seals, and the next one looks again.
    Restart(&'static str),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Halt::Error(error)
    }
}

pub type Flow<T = ()> = Result<T, Halt>;

/// Tells a run's tasks when to end: on a signal, at the time limit, or when one of them halts.
#[derive(Clone, Default)]
pub struct StopSignal {
    signal: CancellationToken,
    deadline: Option<Instant>,
    halt: Arc<OnceLock<Halt>>,
    gate: Option<Arc<dyn Gate>>,
}

/// Leave to read one window. The throttle counts the time until it is dropped.
pub struct ReadTurn {
    /// The most rows that the read should pass over, where it has the choice.
    pub rows: usize,
    gate: Option<Arc<dyn Gate>>,
    started: Instant,
}

impl Drop for ReadTurn {
    fn drop(&mut self) {
        self.gate.iter().for_each(|gate| gate.report_read(self.started.elapsed()));
    }
}

impl StopSignal {
    pub fn new(signal: CancellationToken, deadline: Option<Instant>) -> Self {
        Self { signal, deadline, halt: Arc::default(), gate: None }
    }

    /// A halt ends one attempt, so each attempt starts without one.
    pub fn for_attempt(&self, gate: Arc<dyn Gate>) -> Self {
        Self { gate: Some(gate), ..Self::new(self.signal.clone(), self.deadline) }
    }

    /// Fails as [`Self::check`] does, and else waits until the throttle allows a read.
    pub async fn read_turn(&self) -> Flow<ReadTurn> {
        loop {
            self.check()?;
            let admission = self.gate.as_ref().map(|gate| gate.admit_read());
            match admission.unwrap_or(Admission::Go { rows: usize::MAX }) {
                Admission::Go { rows } => {
                    return Ok(ReadTurn { rows, gate: self.gate.clone(), started: Instant::now() });
                }
                Admission::Wait(pause) => tokio::time::sleep(pause).await,
                Admission::Stop(reason, message) => return Err(Halt::Stop(reason, message)),
            }
        }
    }

    /// Tells every task of the attempt to wind down. The first cause is the one reported.
    pub fn halt(&self, cause: Halt) -> Halt {
        self.halt.get_or_init(|| cause).clone()
    }

    /// Fails once the attempt has halted, a signal has come or the time is up.
    pub fn check(&self) -> Flow {
        if let Some(halt) = self.halt.get() {
            return Err(halt.clone());
        }
        if self.signal.is_cancelled() {
            return Err(Halt::Stop(Reason::Signal, "a signal asked the run to stop".to_owned()));
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Halt::Stop(Reason::TimeLimit, "the run's time is up".to_owned()));
        }
        Ok(())
    }

    /// Runs work that is safe to drop midway, unless the run is told to stop first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Flow<T> {
        let time_up = async {
            match self.deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::pin!(work);
        tokio::select! {
            biased;
            done = &mut work => return Ok(done),
            () = self.signal.cancelled() => {}
            () = time_up => {}
        }
        self.check()?;
        Ok(work.await)
    }
}
