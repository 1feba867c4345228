//! Arguments and printing.

mod audit;
mod check;
mod control;
mod demo;
mod logging;
mod ops;
mod output;
mod plan;
mod progress;
mod restore;
mod run;
mod selector;
mod signals;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;

use crate::error::{Error, Kind, Result};
use crate::policy::Config;

/// Archives and purges expired rows from live MySQL, MariaDB, PostgreSQL and SQLite databases.
#[derive(Parser)]
#[command(name = "ebbtide", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 complete, 1 failed, 2 refused, 3 stopped with work left, \
4 the archive is damaged, 5 stuck.\nNew here? Try: ebbtide demo";

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Globals {
    /// The policy file [default: ./ebbtide.toml, then /etc/ebbtide/ebbtide.toml]
    #[arg(short, long, global = true, env = "EBBTIDE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
    /// How logs are written to standard error. EBBTIDE_LOG sets their level
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: logging::Format,
}

impl Globals {
    fn load(&self) -> Result<Arc<Config>> {
        Config::load(self.config.as_deref()).map(Arc::new)
    }
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a sample SQLite database and policy, then plan, archive and verify it
    Demo(demo::Args),
    /// Validate the policy file, without connecting to anything
    Check,
    /// Show what a run would do: the cutoff, the rows, the SQL, hazards and grants
    Plan(plan::Args),
    /// Run or resume policies
    Run(run::Args),
    /// Bring archived rows back
    Restore(restore::Args),
    #[command(flatten)]
    Control(control::Command),
    #[command(flatten)]
    Audit(audit::Command),
    #[command(flatten)]
    Ops(ops::Command),
}

async fn execute(Cli { globals, command }: Cli) -> Result<u8> {
    match command {
        Command::Demo(args) => demo::execute(args, &globals).await,
        Command::Check => check::execute(&globals),
        Command::Plan(args) => plan::execute(args, &globals).await,
        Command::Run(args) => run::execute(args, &globals).await,
        Command::Restore(args) => restore::execute(args, &globals).await,
        Command::Control(command) => command.execute(&globals).await,
        Command::Audit(command) => command.execute(&globals).await,
        Command::Ops(command) => command.execute(&globals).await,
    }
}

/// Prints an error, and returns its exit code.
fn complain(error: &Error) -> u8 {
    let (word, code) = match error.kind {
        Kind::Refused => ("refused", 2),
        Kind::Busy => ("stopped", 3),
        _ => ("error", 1),
    };
    logging::alert(&format!("{word}: {error}"));
    code
}

/// Runs the command line of this process.
#[tokio::main]
pub async fn main() -> ExitCode {
    let code = match Cli::try_parse() {
        Ok(cli) => {
            logging::start(cli.globals.log_format);
            execute(cli).await.unwrap_or_else(|error| complain(&error))
        }
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => {
            output::written(help.print());
            0
        }
    };
    ExitCode::from(if output::has_failed() { 1 } else { code })
}
