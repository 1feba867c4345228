//! Arguments and printing.

mod audit;
mod check;
mod control;
mod demo;
mod globals;
mod logging;
mod output;
mod plan;
mod progress;
mod restore;
mod run;
mod selector;
mod setup;
mod signals;
mod summary;

use std::process::ExitCode;

use clap::Parser;

use self::globals::Globals;
use self::logging::complain;
use crate::model::error::{Error, Result};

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

#[derive(clap::Subcommand)]
enum Command {
    /// Make a sample SQLite database and policy, then plan, archive and verify it
    Demo(demo::Args),
    /// Validate the policy file, without connecting to anything
    Check,
    /// Show what a run would do: the tables, the cutoff, the rows, hazards and grants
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
    Setup(setup::Command),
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
        Command::Setup(command) => {
            command.execute(&globals, <Cli as clap::CommandFactory>::command).await
        }
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    match tokio::runtime::Runtime::new() {
        Ok(runtime) => {
            let code = runtime.block_on(parse_and_execute());
            // A read that was given up, as of a pipe with no writer, may never return.
            runtime.shutdown_timeout(std::time::Duration::from_secs(2));
            code
        }
        Err(cause) => ExitCode::from(complain(&Error::failed(format!("cannot start: {cause}")))),
    }
}

async fn parse_and_execute() -> ExitCode {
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
