//! `ebbtide pause`, `resume` and `throttle`

use std::num::NonZeroU32;
use std::time::Duration;

use clap::value_parser;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use super::status::describe_overrides;
use super::targets::{Targets, title};
use crate::cli::globals::Globals;
use crate::cli::output;
use crate::model::error::Result;
use crate::monitor::orders::{Orders, Override, Pause, host};
use crate::ops::control::Target;
use crate::policy::{MAX_BATCH, MAX_WORKERS, parse_duration};

#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    targets: Targets,
    /// Resume by itself after this long, such as 30min
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct ThrottleArgs {
    #[command(flatten)]
    targets: Targets,
    /// The most rows a second, children included
    #[arg(long, group = "change", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_rows_per_second: Option<u32>,
    /// The most rows in one transaction
    #[arg(long, group = "change", value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_BATCH as i64))]
    max_batch: Option<u32>,
    /// How many connections delete at once
    #[arg(long, group = "change", value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_WORKERS as i64))]
    workers: Option<u32>,
    /// How many times slower the application may get, such as 2, or off
    #[arg(long, group = "change", value_name = "FACTOR", value_parser = slowdown_or_off)]
    max_slowdown: Option<SlowdownOrOff>,
    /// Go back to the policy file's values after this long, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Go back to the policy file's values now
    #[arg(long, group = "change", conflicts_with_all = ["max_rows_per_second", "max_batch", "workers", "max_slowdown", "duration"])]
    clear: bool,
}

/// Under its own name, so that clap does not take it for an optional value.
type SlowdownOrOff = Option<f64>;

fn slowdown_or_off(text: &str) -> Result<SlowdownOrOff> {
    match text.trim().to_lowercase().as_str() {
        "off" | "false" => Ok(None),
        factor => crate::policy::parse_slowdown(factor).map(Some),
    }
}

fn after(duration: Option<Duration>) -> Option<Timestamp> {
    duration.map(|duration| Timestamp::now() + duration)
}

pub async fn pause(args: PauseArgs, globals: &Globals) -> Result<u8> {
    let user = whoami::username().unwrap_or_else(|_| "somebody".to_owned());
    let pause = Pause {
        id: fastrand::u32(..),
        by: format!("{user}@{}", host()),
        until: after(args.duration),
    };
    let done = match pause.until {
        Some(until) => format!("paused until {until:.0}"),
        None => "paused until `ebbtide resume`".to_owned(),
    };
    steer(&args.targets, globals, async |target: &Target| {
        target.control_files.set_pause(Some(&pause)).await.map(|()| done.clone())
    })
    .await
}

pub async fn resume(targets: Targets, globals: &Globals) -> Result<u8> {
    steer(&targets, globals, async |target: &Target| {
        let was_paused =
            target.control_files.orders().await.map(|it| it.pause_at(Timestamp::now()).is_some());
        target.control_files.set_pause(None).await?;
        let done = if was_paused.unwrap_or(true) { "resumed" } else { "was not paused" };
        Ok(match describe_overrides(&target.control_files.overrides().await?) {
            Some(overrides) => {
                format!("{done}, and still has {overrides} (lift with `throttle --clear`)")
            }
            None => done.to_owned(),
        })
    })
    .await
}

pub async fn throttle(args: ThrottleArgs, globals: &Globals) -> Result<u8> {
    let until = after(args.duration);
    let given =
        |value: Option<u32>| value.and_then(NonZeroU32::new).map(|value| Override { value, until });
    steer(&args.targets, globals, async |target: &Target| {
        if args.clear {
            target.control_files.set_overrides(None).await?;
            return Ok("follows the policy file's limits".to_owned());
        }
        let mut overrides = target.control_files.overrides().await?;
        overrides.id = Some(fastrand::u32(..));
        overrides.max_rows_per_second =
            given(args.max_rows_per_second).or(overrides.max_rows_per_second);
        overrides.max_batch = given(args.max_batch).or(overrides.max_batch);
        overrides.workers = given(args.workers).or(overrides.workers);
        let slowdown = args.max_slowdown.map(|value| Override { value, until });
        overrides.max_slowdown = slowdown.or(overrides.max_slowdown);
        target.control_files.set_overrides(Some(&overrides)).await?;
        Ok(describe_overrides(&overrides).unwrap_or_default())
    })
    .await
}

/// Gives every order before it waits for any answer.
async fn steer(
    targets: &Targets,
    globals: &Globals,
    order: impl AsyncFn(&Target) -> Result<String>,
) -> Result<u8> {
    let config = globals.load().await?;
    let give = async |target: Target| {
        Ok((order(&target).await?, target.control_files.orders().await?, target))
    };
    let (given, code): (Vec<(String, Orders, Target)>, u8) = targets.visit(&config, give).await?;
    let answers =
        join_all(given.iter().map(|(_, orders, target)| target.await_answer(orders.ids()))).await;
    for ((done, orders, Target { policy, .. }), answer) in given.iter().zip(answers) {
        if globals.json {
            output::json_line(&json!({
                "policy": policy.name,
                "database": policy.database.name,
                "paused": orders.pause_at(Timestamp::now()).is_some(),
                "acknowledged": matches!(answer, Some((_, true))),
                "runner": answer.map(|(runner, _)| runner),
            }));
            continue;
        }
        let answer = match answer {
            Some((runner, true)) => format!("Acknowledged by {runner}."),
            Some((runner, false)) => format!("No answer yet from {runner}; the order stands."),
            None => "No runner is at work; the next one will obey.".to_owned(),
        };
        output::line(format!("{}: {done}. {answer}", title(policy)));
    }
    Ok(code)
}
