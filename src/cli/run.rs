//! `ebbtide run`

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Globals, logging, output, plan, progress, signals, summary};
use crate::error::Result;
use crate::policy::Config;
use crate::run::{self, Job, Outcome, Progress, Summary};

#[derive(clap::Args)]
pub struct Args {
    /// The policies to run, one after another [default: all]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Stop after this long, such as 45min, and exit 3 if work is left
    #[arg(long = "for", value_name = "DURATION", value_parser = crate::policy::parse_duration)]
    time_limit: Option<Duration>,
    /// Change nothing: the same as `plan`
    #[arg(long)]
    dry_run: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let config = globals.load()?;
    if args.dry_run {
        return plan::plan(&config, &args.policies, globals.json).await;
    }
    let summaries = run_all(&config, &args.policies, args.time_limit, globals.json).await?;
    Ok(worst(&summaries).exit_code())
}

pub fn worst(summaries: &[Summary]) -> Outcome {
    summaries.iter().map(|summary| summary.outcome).max().unwrap_or(Outcome::Complete)
}

/// One policy's failure does not stop the others.
pub async fn run_all(
    config: &Arc<Config>,
    policies: &[String],
    time_limit: Option<Duration>,
    json: bool,
) -> Result<Vec<Summary>> {
    let (started, stop) = (Instant::now(), signals::on_termination());
    let mut summaries = Vec::new();
    for policy in config.select(policies)? {
        let progress = Arc::new(Progress::default());
        let job = Job {
            config: config.clone(),
            policy: policy.clone(),
            stop: stop.clone(),
            time_limit: time_limit.map(|limit| limit.saturating_sub(started.elapsed())),
            progress: progress.clone(),
            wrap_gate: None,
        };
        let summary = progress::show(&policy.name, &progress, run::run(job)).await;
        if json {
            output::json_line(&summary);
        } else if summary.outcome != Outcome::Refused {
            output::line(summary::describe(&summary));
        }
        summary::complaint(&summary).inspect(|complaint| logging::alert(complaint));
        summaries.push(summary);
    }
    Ok(summaries)
}
