//! The commands that watch and steer a run.

mod health;
mod notify;
mod overview;
mod reclaim;
mod status;
mod steer;
mod targets;
mod tune;

use self::targets::Targets;
use super::globals::Globals;
use crate::model::error::Result;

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
    /// Send a test message to the chat channel under [notify]
    Notify(notify::Args),
    /// Estimate the disk space that deleted rows left, and return it to the file system
    Reclaim(reclaim::Args),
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
            Command::Notify(args) => notify::execute(args, globals).await,
            Command::Reclaim(args) => reclaim::execute(args, globals).await,
        }
    }
}
