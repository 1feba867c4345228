//! The commands that set Ebbtide up and keep it running.

use super::globals::Globals;
use super::{output, signals};
use crate::agent;
use crate::model::error::{Error, Result};
use crate::ops::init::{self, pt_archiver};
use crate::run::Summary;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Inspect a database, or read a pt-archiver job, and print a draft policy file
    Init {
        /// A postgres://, mysql:// or sqlite: URL. Its password is left out of the draft
        #[arg(required_unless_present = "from_pt_archiver")]
        url: Option<String>,
        /// Only this table, or those that match a pattern such as 'log_*'. May be repeated
        #[arg(long = "table", value_name = "TABLE", conflicts_with = "from_pt_archiver")]
        tables: Vec<String>,
        /// Translate this pt-archiver command line or crontab line, without connecting
        #[arg(
            long,
            value_name = "COMMAND LINE",
            conflicts_with = "url",
            allow_hyphen_values = true
        )]
        from_pt_archiver: Option<String>,
    },
    /// Run policies on their schedules. SIGHUP reloads the policy file, and SIGTERM drains
    Agent {
        /// How many runs may be in progress at once, over all databases
        #[arg(long, default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        max_runs: u16,
        /// Reload whenever a policy file is saved, and not only when a link to it is swapped
        #[arg(long)]
        watch: bool,
        /// Serve /metrics and /healthz here, whatever `listen` under [agent] says
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<std::net::SocketAddr>,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Returns the exit code.
    pub async fn execute(
        self,
        globals: &Globals,
        whole_command: fn() -> clap::Command,
    ) -> Result<u8> {
        let text = match self {
            Command::Agent { max_runs, watch, listen } => {
                let options =
                    agent::AgentOptions { max_runs: max_runs.into(), listen, watch_edits: watch };
                let stop = signals::on_termination();
                let report = |summary: &Summary| {
                    if globals.json {
                        output::json_line(summary);
                    }
                };
                agent::supervise(globals.load().await?, options, stop, report).await?;
                return Ok(0);
            }
            _ if globals.json => return Err(Error::refused("this command has no --json form")),
            Command::Init { from_pt_archiver: Some(line), .. } => pt_archiver::translate(&line)?,
            Command::Init { url, tables, .. } => {
                init::draft(&url.unwrap_or_default(), &tables).await?
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut whole_command(), "ebbtide", &mut script);
                String::from_utf8_lossy(&script).into_owned()
            }
        };
        output::line(text.trim_end());
        Ok(0)
    }
}
