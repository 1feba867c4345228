//! The options that every command takes.

use std::path::PathBuf;
use std::sync::Arc;

use super::logging;
use crate::model::error::Result;
use crate::ops::matching;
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
    /// The policy file, with a policy for each table that its patterns match.
    pub(super) async fn load(&self) -> Result<Arc<Config>> {
        let config = matching::resolve(&self.load_offline()?).await?;
        for error in matching::failures(&config).values() {
            tracing::warn!("{}; its patterns give only the tables in the archive", error.message);
        }
        Ok(Arc::new(config))
    }

    /// Connects to nothing, so patterns stay as they are.
    pub(super) fn load_offline(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }
}
