//! `ebbtide run`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::globals::Globals;
use super::{logging, output, plan, progress, signals, summary};
use crate::agent::{Meters, Notifier};
use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::ops::matching::newcomers;
use crate::policy::Config;
use crate::run::{self, Job, Summary};

#[derive(clap::Args)]
pub struct Args {
    /// The policies to run, by name or by a pattern. They run in the file's order [default: all]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Stop after this long, such as 45min, and exit 3 if work is left
    #[arg(long = "for", value_name = "DURATION", value_parser = crate::policy::parse_duration)]
    time_limit: Option<Duration>,
    /// Change nothing: the same as `plan`
    #[arg(long)]
    dry_run: bool,
    /// At the end, write Prometheus metrics here, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let config = globals.load().await?;
    if args.dry_run {
        return plan::plan(&config, &plan::Args::of_dry_run(&config, args.policies)?, globals.json)
            .await;
    }
    let meters = Meters::default();
    let summaries =
        run_all(&config, &args.policies, args.time_limit, &meters, globals.json).await?;
    if let Some(path) = &args.metrics_file {
        meters.write_file(path)?;
    }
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
    meters: &Meters,
    json: bool,
) -> Result<Vec<Summary>> {
    let (started, stop) = (Instant::now(), signals::on_termination());
    let (mut summaries, mut notifier) = (Vec::new(), Notifier::start());
    let established = match config.notify.url {
        Some(_) => newcomers::established(config).await,
        None => Default::default(),
    };
    let mut latecomers = Vec::new();
    for policy in config.select_to_run(policies)? {
        let progress = meters.start(&policy);
        let job = Job {
            config: config.clone(),
            policy: policy.clone(),
            stop: stop.clone(),
            time_limit: time_limit.map(|limit| limit.saturating_sub(started.elapsed())),
            progress: progress.clone(),
            wrap_gate: None,
        };
        let summary = progress::show(&policy.name, &progress, run::run(job)).await;
        meters.finish(&policy, &summary);
        notifier.run_ended(config, &policy, &summary);
        if summary.newly_matches.is_some() && established.contains(policy.section_name()) {
            latecomers.extend(policy.announcement());
        }
        if json {
            output::json_line(&summary);
        } else if summary.outcome != Outcome::Refused {
            output::line(summary::describe(&summary));
        }
        if let Some(head) = summary.head.as_ref().filter(|_| output::has_failed()) {
            let (policy, database) = (&summary.policy, &summary.database);
            logging::alert(&format!("the head of {policy} on {database} is {head}"));
        }
        summary::complaint(&summary).inspect(|complaint| logging::alert(complaint));
        summaries.push(summary);
    }
    notifier.announce_tables(config, &latecomers);
    if worst(&summaries) == Outcome::Complete {
        notifier.ping(config);
    }
    notifier.finish(&stop).await;
    Ok(summaries)
}
