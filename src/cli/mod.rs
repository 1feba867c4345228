//! Arguments and printing.

mod audit;
mod control;
mod ops;
mod output;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::error::{Kind, Result};

/// Archives and purges expired rows from live MySQL, MariaDB, PostgreSQL and SQLite databases.
#[derive(Parser)]
#[command(name = "ebbtide", version)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Globals {
    /// The policy file [default: ./ebbtide.toml, then /etc/ebbtide/ebbtide.toml]
    #[arg(short, long, global = true, env = "EBBTIDE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Control(control::Command),
    #[command(flatten)]
    Audit(audit::Command),
    #[command(flatten)]
    Ops(ops::Command),
}

async fn execute(Cli { globals, command }: Cli) -> Result<u8> {
    match command {
        Command::Control(command) => command.execute(&globals).await,
        Command::Audit(command) => command.execute(&globals).await,
        Command::Ops(command) => command.execute(&globals).await,
    }
}

/// Runs the command line of this process.
#[tokio::main]
pub async fn main() -> ExitCode {
    ExitCode::from(execute(Cli::parse()).await.unwrap_or_else(|error| {
        let (word, code) = match error.kind {
            Kind::Refused => ("refused", 2),
            Kind::Busy => ("stopped", 3),
            _ => ("error", 1),
        };
        eprintln!("{word}: {error}");
        code
    }))
}
