//! `ebbtide restore`

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::globals::Globals;
use super::output::{self, count};
use super::selector::SelectorArgs;
use super::{logging, progress, signals, summary};
use crate::archive::{Log, Store};
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::model::words::counted;
use crate::monitor;
use crate::ops::restore::report::Report;
use crate::ops::restore::request::Restore;
use crate::ops::restore::{Home, Shape, settled_log};
use crate::policy::{Config, Endpoint, Location, Policy};

#[derive(clap::Args)]
pub struct Args {
    /// The policy whose rows to restore. With --archive: DATABASE/TABLE
    policy: String,
    #[command(flatten)]
    selector: SelectorArgs,
    /// Restore into the tables themselves, and not into <table>_restored
    #[arg(long)]
    in_place: bool,
    /// Restore into this database of the policy file. With --archive: a URL
    #[arg(long, value_name = "DATABASE")]
    to: Option<String>,
    /// For a policy with several databases: whose archive to read
    #[arg(long, value_name = "DATABASE", conflicts_with = "archive")]
    database: Option<String>,
    /// Read this folder or s3:// address, with no policy file
    #[arg(long, value_name = "LOCATION", requires = "to")]
    archive: Option<String>,
    /// How long a hold keeps rows restored in place from being removed again
    #[arg(long, value_name = "DURATION", default_value = "30days", value_parser = crate::policy::parse_duration, requires = "in_place", conflicts_with_all = ["to", "archive"])]
    hold_for: std::time::Duration,
    /// An archived column that has another name now
    #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
    rename_column: Vec<(String, String)>,
    /// An archived column to leave out
    #[arg(long, value_name = "NAME")]
    skip_column: Vec<String>,
    /// An insert trigger that may fire
    #[arg(long, value_name = "NAME")]
    allow_trigger: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let names =
        text.split_once('=').map(|(old, new)| (old.trim().to_owned(), new.trim().to_owned()));
    names.filter(|(old, new)| !old.is_empty() && !new.is_empty()).ok_or("it takes OLD=NEW")
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let report = match (&args.archive, &args.to) {
        (Some(archive), Some(url)) => from_archive(&args, archive, url).await?,
        _ => from_policy(&args, &globals.load()?).await?,
    };
    if globals.json {
        output::json_line(&report);
    } else {
        output::line(describe(&report));
    }
    match report.outcome {
        Outcome::Stuck
            if report.children.iter().chain([&report.root]).any(|table| table.missing > 0) =>
        {
            logging::alert(
                "stuck: the history table lacks some archived rows, and nothing was overwritten",
            )
        }
        Outcome::Stuck => logging::alert(
            "stuck: some rows were not restored, and nothing was overwritten\n  They are still in the archive. Without --in-place, they go to a table of their own.",
        ),
        Outcome::Stopped => {
            logging::alert("stopped: run the same command again to restore the rest")
        }
        _ => {}
    }
    Ok(report.outcome.exit_code())
}

async fn request(
    args: &Args,
    policy: Option<&Policy>,
    log: Arc<Log>,
    to: Endpoint,
) -> Result<Restore> {
    Ok(Restore {
        name: args.policy.clone(),
        selector: args.selector.for_log(policy, &log).await?,
        log,
        other_policies: Vec::new(),
        to,
        shape: Shape {
            in_place: args.in_place,
            allow_triggers: args.allow_trigger.clone(),
            renamed: args.rename_column.clone(),
            skipped: args.skip_column.clone(),
        },
        home: None,
        databases: BTreeMap::new(),
        gate: None,
        progress: Arc::default(),
        stop: signals::on_termination(),
    })
}

async fn from_archive(args: &Args, archive: &str, url: &str) -> Result<Report> {
    let (database, table) = args
        .policy
        .split_once('/')
        .ok_or_else(|| Error::refused("with --archive, name the table as DATABASE/TABLE"))?;
    let store = Store::open(&Location::parse(archive, Path::new("."))?)?;
    let log = Log::open(&store, database, table, None).await?;
    let restore = request(args, None, log, Endpoint::literal(url)?).await?;
    if args.in_place {
        tracing::warn!(
            "no hold is placed without a policy file, so a policy may remove these rows again"
        );
    }
    let progress = restore.progress.clone();
    progress::show(&args.policy, &progress, restore.prepare().await?.run()).await
}

async fn from_policy(args: &Args, config: &Arc<Config>) -> Result<Report> {
    let policy = shard(args, config)?;
    let to = match &args.to {
        None => policy.database.clone(),
        Some(name) => config.databases.get(name).cloned().ok_or_else(|| {
            // What was typed may be a URL, with a password.
            let names: Vec<&str> = config.databases.keys().map(String::as_str).collect();
            Error::refused(format!(
                "--to takes a database of the policy file: {}",
                names.join(", ")
            ))
        })?,
    };
    let is_home = args.in_place && to.name == policy.database.name;
    let log = settled_log(config, &policy, is_home).await?;
    let table = log.table().to_owned();
    let mut restore = request(args, Some(&policy), log, to.url.clone()).await?;
    restore.shape.allow_triggers.extend(policy.allow_triggers.iter().cloned());
    restore.databases = config.databases.clone();
    restore.other_policies = config
        .policies
        .iter()
        .map(|other| other.name.clone())
        .filter(|name| *name != policy.name)
        .collect();

    let progress = restore.progress.clone();
    let paced = Arc::new(Policy { database: to, ..(*policy).clone() });
    let monitor =
        monitor::start(config, &paced, &Store::open(&config.archive)?, &table, progress.clone())
            .await?;
    restore.gate = Some(monitor.gate());
    restore.home =
        is_home.then(|| Home { config: config.clone(), policy, hold_for: args.hold_for });

    let work = async { restore.prepare().await?.run().await };
    let report = progress::show(&args.policy, &progress, work).await;
    monitor.finish().await;
    report
}

fn shard(args: &Args, config: &Config) -> Result<Arc<Policy>> {
    let mut shards = config.select(std::slice::from_ref(&args.policy))?;
    let names: Vec<String> = shards.iter().map(|shard| shard.database.name.clone()).collect();
    shards.retain(|shard| args.database.as_ref().is_none_or(|name| *name == shard.database.name));
    match shards.as_slice() {
        [only] => Ok(only.clone()),
        _ => Err(Error::refused(format!(
            "choose one of policy {}'s databases with --database: {}",
            args.policy,
            names.join(", ")
        ))),
    }
}

fn describe(report: &Report) -> String {
    let mut lines = vec![format!("{}: {}", report.policy, summary::word(report.outcome))];
    for table in [&report.root].into_iter().chain(&report.children) {
        let others = [
            (table.present, "there already"),
            (table.conflicts, "left out, since a newer row has the key or a parent is left out"),
            (table.failed, "turned down"),
            (table.missing, "lost or changed in the history table"),
        ];
        let others: String = others
            .iter()
            .filter(|(rows, _)| *rows > 0)
            .map(|(rows, cause)| format!(", {} {cause}", count(*rows)))
            .collect();
        lines.push(format!(
            "  {}: {} restored{others}",
            table.table,
            counted(table.restored, "row")
        ));
    }
    let root = &report.root;
    if root.restored + root.present + root.left_out() == 0 && report.outcome == Outcome::Complete {
        lines.push("  No archived row matches.".to_owned());
    }
    lines.extend(report.hold.iter().map(|id| format!("  The hold {id} keeps them from being removed again. `ebbtide hold list` shows until when.")));
    lines.extend(report.head.iter().map(|head| format!("  head {head}")));
    lines.join("\n")
}
