//! `runs`

use crate::archive::Archive;
use crate::cli::globals::Globals;
use crate::cli::output::table;
use crate::cli::output::{count, json_line, line};
use crate::model::error::Result;
use crate::ops::archived::runs::PastRun;
use crate::ops::find::runs;

/// A schedule of every few minutes leaves more runs than a terminal can show.
const SHOWN: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Policies, or with --archive, DATABASE/TABLE [default: all]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Only on this one of a policy's databases
    #[arg(long, value_name = "NAME", conflicts_with = "archive")]
    database: Option<String>,
    /// Only the newest N [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// A folder or a bucket's URL, to read with no policy file
    #[arg(long, value_name = "LOCATION")]
    archive: Option<String>,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let runs = match &args.archive {
        Some(location) => runs::of_tables(&Archive::at(location, &[])?, &args.policies).await?,
        None => {
            runs::of_policies(&*globals.load().await?, &args.policies, args.database.as_deref())
                .await?
        }
    };
    let shown =
        runs.iter().take(args.limit.unwrap_or(if globals.json { usize::MAX } else { SHOWN }));
    if globals.json {
        shown.for_each(|run| _ = json_line(run));
    } else if runs.is_empty() {
        line("There has been no run.");
    } else {
        let older = runs.len() - shown.len();
        let header = ["RUN", "STARTED", "POLICY", "DATABASE", "OUTCOME", "ROWS"].map(String::from);
        line(table(header.into(), shown.map(row).collect()));
        if older > 0 {
            line(format_args!(
                "{} older are not shown. Give --limit to see more.",
                count(older as u64)
            ));
        }
    }
    Ok(0)
}

fn row(run: &PastRun) -> Vec<String> {
    let rows = match (run.archived, run.deleted, run.copied) {
        (0, 0, 0) if run.redacted > 0 => format!("{} redacted", count(run.redacted)),
        (0, 0, 0) => "none".to_owned(),
        (0, 0, copied) => format!("{} copied", count(copied)),
        (0, deleted, _) => format!("{} purged", count(deleted)),
        (archived, ..) => format!("{} archived", count(archived)),
    };
    let PastRun { run, started, policy, database, outcome, .. } = run.clone();
    vec![run, format!("{started:.0}"), policy, database, outcome, rows]
}
