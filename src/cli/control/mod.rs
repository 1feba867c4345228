//! The commands that watch and steer a run.

mod ladder;
mod status;
mod steer;
mod tune;

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::{Globals, complain};
use crate::archive::Store;
use crate::error::{Error, Result};
use crate::policy::{Config, Policy};
use crate::run::{self, pace::orders::Desk};

/// How many policies are looked at together.
const AT_ONCE: usize = 16;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each policy's progress, what limits it, its last runs and its next one
    Status(status::Args),
    /// Pause a policy between batches, from any host, until `resume`
    Pause(steer::PauseArgs),
    /// Lift a pause
    Resume(Targets),
    /// Override a policy's rate, batch size or workers, from any host
    Throttle(steer::ThrottleArgs),
    /// Try a ladder of batch sizes on real work, and recommend one. It deletes rows
    Tune(tune::Args),
}

impl Command {
    /// Returns the exit code.
    pub async fn execute(self, globals: &Globals) -> Result<u8> {
        match self {
            Command::Status(args) => status::execute(args, globals).await,
            Command::Pause(args) => steer::pause(args, globals).await,
            Command::Resume(targets) => steer::resume(targets, globals).await,
            Command::Throttle(args) => steer::throttle(args, globals).await,
            Command::Tune(args) => tune::execute(args, globals).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Targets {
    /// [default: all]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Only on this one of a policy's databases
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
}

/// A policy on one database, with its place in the archive.
struct Target {
    policy: Arc<Policy>,
    table: String,
    desk: Desk,
}

fn title(policy: &Policy) -> String {
    format!("{} on {}", policy.name, policy.database.name)
}

impl Targets {
    fn select(&self, config: &Config) -> Result<Vec<Arc<Policy>>> {
        let mut policies = config.select(&self.policies)?;
        if let Some(name) = &self.database {
            policies.retain(|policy| policy.database.name == *name);
            if policies.is_empty() {
                return Err(Error::refused(format!(
                    "no such policy runs on a database named {name}"
                )));
            }
        }
        Ok(policies)
    }

    /// Visits every target, whichever fail. Returns the results in order, and the exit code.
    async fn visit<T>(
        &self,
        config: &Config,
        act: impl AsyncFn(Target) -> Result<T>,
    ) -> Result<(Vec<T>, u8)> {
        let store = Store::open(&config.archive)?;
        let visit = async |policy: Arc<Policy>| {
            let table = run::locate_in(&store, &policy).await?;
            act(Target { desk: Desk::of(&store, &policy, &table), policy, table }).await
        };
        let policies = self.select(config)?;
        let results: Vec<Result<T>> =
            stream::iter(policies.clone()).map(&visit).buffered(AT_ONCE).collect().await;
        let (mut found, mut codes) = (Vec::new(), Vec::new());
        for (policy, result) in policies.iter().zip(results) {
            match result {
                Ok(value) => found.push(value),
                Err(error) => codes.push(complain(&error.during(title(policy)))),
            }
        }
        Ok((found, codes.into_iter().min().unwrap_or(0)))
    }
}
