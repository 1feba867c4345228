//! The policy file, the throttle and live control.

mod control;
mod load;
mod locks;
mod policy;
mod prometheus;
mod replicas;
mod slowdown;
mod standbys;
mod tune;
mod windows;

use serde_json::Value;

use crate::support::{Engine, Process, Sandbox};

/// A sandbox whose policy purges the lower half of `rows` events.
fn purging(engine: Engine, rows: u64) -> Sandbox {
    let sandbox = Sandbox::with_events(engine, rows);
    sandbox.policy("action = 'purge'");
    sandbox
}

/// Starts a run that logs each batch.
fn start(sandbox: &Sandbox) -> Process {
    logging(sandbox, "run --json").spawn()
}

fn logging(sandbox: &Sandbox, arguments: &str) -> crate::support::Command {
    let command = sandbox.command(&format!("{arguments} --log-format json"));
    command.env("EBBTIDE_LOG", "info,ebbtide::batch=debug")
}

/// The fields of each batch's event in a log.
fn batches(log: &str) -> Vec<Value> {
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let fields = events.map(|event| event.get("fields").cloned().unwrap_or(event));
    fields.filter(|fields| fields["message"] == "batch").collect()
}

fn sizes(log: &str) -> Vec<u64> {
    batches(log).iter().map(|batch| batch["size"].as_u64().unwrap()).collect()
}

fn status(sandbox: &Sandbox) -> Value {
    sandbox.ebbtide("status --json").exits(0).json()
}

/// Waits until the run's status names this signal, and returns its progress.
#[track_caller]
fn wait_for_signal(sandbox: &Sandbox, run: &mut Process, signal: &str, paused: bool) -> Value {
    let mut progress = Value::Null;
    run.wait_until(&format!("the status names {signal}"), || {
        progress = status(sandbox)["progress"].take();
        progress["signal"] == signal && progress["paused"] == paused
    });
    progress
}

/// Lifts a ceiling that kept the run going, and returns the summary of its successful end.
#[track_caller]
fn finish(sandbox: &Sandbox, run: Process) -> Value {
    sandbox.ebbtide("throttle --max-rows-per-second 10000000 --max-batch 10000").exits(0);
    run.wait().exits(0).json()
}
