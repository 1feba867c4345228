//! The options that every command takes.

use std::path::PathBuf;
use std::sync::Arc;

use super::logging;
use crate::model::error::Result;
use crate::policy::Config;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Globals {
    /// The policy file [default: ./ebbtide.toml, then /etc/ebbtide/ebbtide.toml]
    #[arg(short, long, global = true, env = "EBBTIDE_CONFIG", value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// How logs are written to standard error. EBBTIDE_LOG sets their level
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub(super) log_format: logging::LogFormat,
}

impl Globals {
    pub(super) fn load(&self) -> Result<Arc<Config>> {
        Config::load(self.config.as_deref()).map(Arc::new)
    }
}
