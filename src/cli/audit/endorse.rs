//! `endorse`

use crate::archive::Archive;
use crate::cli::globals::Globals;
use crate::cli::output::table;
use crate::cli::output::{json_line, line};
use crate::model::error::Result;
use crate::ops::audit::endorse::{Unsigned, endorse};

#[derive(clap::Args)]
pub struct Args {
    /// The log, as `verify` names it
    #[arg(value_name = "DATABASE/TABLE")]
    log: String,
    /// Why the entries are accepted. It stays in the log for good
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Sign. Without it, the entries are only listed
    #[arg(long, requires = "reason")]
    yes: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let config = globals.load().await?;
    let (database, name) = Archive::for_reading(&config)?.table_named(&args.log).await?;
    let reason = args.reason.as_deref().filter(|_| args.yes);
    let outcome = endorse(&config, &database, &name, reason).await?;
    if globals.json {
        json_line(&outcome);
    } else if outcome.entries.is_empty() {
        line("No entry needs endorsing.");
    } else {
        let header = ["ENTRY", "AT", "BY", "EVENT"].map(String::from).into();
        line(table(header, outcome.entries.iter().map(row).collect()));
        match outcome.head.filter(|_| outcome.endorsed) {
            Some(head) => line(format_args!("These entries are endorsed. The head is {head}.")),
            None => line("Nothing was changed. If they are genuine, add: --reason TEXT --yes"),
        };
    }
    Ok(0)
}

fn row(entry: &Unsigned) -> Vec<String> {
    let Unsigned { sequence, at, by, event } = entry;
    vec![sequence.to_string(), format!("{at:.0}"), by.clone(), event.clone()]
}
