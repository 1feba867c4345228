//! The commands that watch and steer a run.

use super::Globals;
use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    /// Returns the exit code.
    pub async fn execute(self, _globals: &Globals) -> Result<u8> {
        match self {}
    }
}
