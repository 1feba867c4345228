//! `ebbtide tune`

use std::sync::Arc;
use std::time::Duration;

use clap::value_parser;
use serde_json::json;

use super::targets::{Targets, title};
use crate::cli::globals::Globals;
use crate::cli::output::{self, count};
use crate::cli::{logging, progress, signals, summary};
use crate::model::error::{Error, Result};
use crate::model::outcome::Reason;
use crate::model::words::counted;
use crate::monitor::Progress;
use crate::ops::control::tune::{Ladder, Rung, choose_sizes, recommend};
use crate::policy::{Action, MAX_BATCH, Policy, parse_duration};
use crate::run::{self, Job};

const BAR_WIDTH: f64 = 24.0;

#[derive(clap::Args)]
pub struct Args {
    /// The policy to try batch sizes on
    policy: String,
    /// Which of the policy's databases, if it has several
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// The batch sizes to try [default: 10, 20, 50 and so on, between min_batch and max_batch]
    #[arg(long, value_name = "N,N,…", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MAX_BATCH as i64))]
    sizes: Vec<u32>,
    /// How many batches to time at each size
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u16).range(1..=1000))]
    batches: u16,
    /// Stop after this long, such as 5min
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    time_limit: Option<Duration>,
    /// Agree that it deletes expired rows, as `run` would
    #[arg(long)]
    yes: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let config = globals.load().await?;
    let targets = Targets { policies: vec![args.policy.clone()], database: args.database.clone() };
    let [policy] = &targets.select(&config)?[..] else {
        return Err(Error::refused(format!("{} runs on several databases", args.policy))
            .advise("Choose one with --database NAME."));
    };
    let sizes = choose_sizes(&args.sizes, policy)?;
    let progress = Arc::new(Progress::default());
    let ladder = Arc::new(Ladder::new(sizes.clone(), args.batches.into(), progress.clone()));
    if !args.yes {
        let rows = count(ladder.max_rows());
        let work = match policy.action {
            Action::Archive => "archives and deletes",
            Action::Purge => "deletes",
            Action::Copy => "copies",
            Action::Redact => "redacts",
        };
        let message = format!(
            "tune does real work: it {work} up to {rows} of the rows that {} takes",
            title(policy)
        );
        return Err(Error::refused(message).advise("Nothing was changed. To go ahead, add --yes."));
    }

    let wrapper = ladder.clone();
    let job = Job {
        config: config.clone(),
        policy: policy.clone(),
        stop: signals::on_termination(),
        time_limit: args.time_limit,
        progress: progress.clone(),
        wrap_gate: Some(Box::new(move |throttle| wrapper.inside(throttle))),
    };
    let run = progress::show(&policy.name, &progress, run::run(job)).await;

    let is_spent = progress.snapshot().rows >= ladder.max_rows();
    let (rungs, held_by) = ladder.results(is_spent);
    let is_finished = run.reason.is_none()
        || (run.reason == Some(Reason::TimeLimit)
            && (rungs.len() == sizes.len() || held_by.is_some() || is_spent));
    let cut_short = sizes.get(rungs.len()).map(|size| {
        let cause = match (held_by, &run.message) {
            (Some(limit), _) => format!("the throttle keeps batches smaller, for {limit}"),
            (None, Some(message)) => message.clone(),
            (None, None) => "too few expired rows were left".to_owned(),
        };
        format!("Batches of {} were not measured: {cause}.", count(*size as u64))
    });
    if globals.json {
        let recommended = recommend(&rungs).map(|rung| rung.size);
        output::json_line(
            &json!({ "sizes": rungs, "recommended": recommended, "note": cut_short, "run": run }),
        );
    } else if is_finished || !rungs.is_empty() {
        output::line(table(&rungs));
        cut_short.map(output::line);
        output::line(advice(&rungs, policy));
        output::line(match policy.action.updates_rows() {
            true => format!("It redacted {}.", counted(run.redacted, "row")),
            false => format!("It deleted {}.", counted(run.deleted, "row")),
        });
    }
    if is_finished {
        return Ok(0);
    }
    summary::complaint(&run).inspect(|complaint| logging::alert(complaint));
    Ok(run.outcome.exit_code())
}

fn table(rungs: &[Rung]) -> String {
    let dearest =
        rungs.iter().map(|rung| rung.microseconds_per_row).fold(f64::MIN_POSITIVE, f64::max);
    let best = recommend(rungs).map(|rung| rung.size);
    let mut text = "    batch    p50 ms    p99 ms  lock waits  lag ms   µs a row".to_owned();
    for rung in rungs {
        let Rung {
            batch_ms_p50: p50,
            batch_ms_p99: p99,
            microseconds_per_row: cost,
            lock_waits,
            ..
        } = rung;
        let (size, lag) = (count(rung.size as u64), rung.peak_lag_ms.map_or("-".to_owned(), count));
        let bar = "█".repeat((cost / dearest * BAR_WIDTH).ceil() as usize);
        let mark = if best == Some(rung.size) { " ← knee" } else { "" };
        text += &format!(
            "\n{size:>9} {p50:>9.1} {p99:>9.1} {lock_waits:>11} {lag:>7} {cost:>10.1}  {bar}{mark}"
        );
    }
    text
}

fn advice(rungs: &[Rung], policy: &Policy) -> String {
    let Some(Rung { size, .. }) = recommend(rungs) else {
        return "Too few sizes were measured to recommend one.".to_owned();
    };
    if rungs.last().is_some_and(|largest| largest.size == *size) {
        return format!(
            "The cost of a row was still falling at the largest size. Recommended: max_batch = {size} or more."
        );
    }
    format!(
        "The cost of a row stops falling at {size}; larger batches only hold locks for longer.\n\
         Recommended, in the throttle of {}: max_batch = {size}",
        policy.name
    )
}
