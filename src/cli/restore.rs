//! `ebbtide restore`

use std::sync::Arc;

use super::globals::Globals;
use super::output::{self, count};
use super::selector::SelectorArgs;
use super::{logging, progress, signals, summary};
use crate::archive::Archive;
use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::model::words::counted;
use crate::ops::restore::report::{LostColumn, Misfit, Obstacle, Preview, Report};
use crate::ops::restore::{RestoreOrder, Shape, policies_to_restore};

#[derive(clap::Args)]
pub struct Args {
    /// The policy whose rows to restore, or a pattern. With --archive: DATABASE/TABLE
    policy: String,
    #[command(flatten)]
    selector: SelectorArgs,
    /// Only what this run took: an id from `ebbtide runs`, or `last`. May be repeated
    #[arg(long = "run", value_name = "ID")]
    runs: Vec<String>,
    /// Also restore the versions of a row that a newer one has superseded
    #[arg(long)]
    all_versions: bool,
    /// Restore into the tables themselves, and not into <table>_restored
    #[arg(long)]
    in_place: bool,
    /// Count rows and conflicts, and check grants. Change nothing
    #[arg(long)]
    dry_run: bool,
    /// Restore into this database of the policy file. With --archive: a URL
    #[arg(long, value_name = "DATABASE")]
    to: Option<String>,
    /// For a policy with several databases: whose archive to read
    #[arg(long, value_name = "DATABASE", conflicts_with = "archive")]
    database: Option<String>,
    /// Read this folder or bucket's URL, with no policy file
    #[arg(long, value_name = "LOCATION", requires = "to")]
    archive: Option<String>,
    /// With --archive, a key that it is encrypted with. May be repeated
    #[arg(long, value_name = "FILE", requires = "archive")]
    encryption_key: Vec<std::path::PathBuf>,
    /// How long a hold keeps rows restored in place from being removed again
    #[arg(long, value_name = "DURATION", default_value = "30days", value_parser = crate::policy::parse_duration, requires = "in_place", conflicts_with_all = ["to", "archive"])]
    hold_for: std::time::Duration,
    /// An archived column that has another name now. OLD may be TABLE.COLUMN
    #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
    rename_column: Vec<(String, String)>,
    /// An archived column to leave out. It may be TABLE.COLUMN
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
    let stop = signals::on_termination();
    let order = |name: String, runs: Vec<String>| RestoreOrder {
        name,
        choice: args.selector.choice(),
        runs,
        all_versions: args.all_versions,
        shape: Shape {
            in_place: args.in_place,
            dry_run: args.dry_run,
            allow_triggers: args.allow_trigger.clone(),
            renamed: args.rename_column.clone(),
            skipped: args.skip_column.clone(),
        },
        progress: Arc::default(),
        stop: stop.clone(),
    };
    let (database, to) = (args.database.as_deref(), args.to.as_deref());
    if let Some((archive, url)) = args.archive.as_ref().zip(to) {
        let (order, archive) = (
            order(args.policy.clone(), args.runs.clone()),
            Archive::at(archive, &args.encryption_key)?,
        );
        let progress = order.progress.clone();
        let work = order.from_archive(&archive, url);
        let report = progress::show(&args.policy, &progress, work).await?;
        return Ok(print(&report, &args, globals).exit_code());
    }
    let (config, mut worst) = (globals.load().await?, Outcome::Complete);
    let policies = policies_to_restore(&config, &args.policy, database, &args.runs).await?;
    for (name, runs) in &policies {
        let order = order(name.clone(), runs.clone());
        let progress = order.progress.clone();
        let work = order.from_policy(&config, database, to, args.hold_for);
        // One table's failure does not keep the others' rows from coming back.
        worst = worst.max(match progress::show(name, &progress, work).await {
            Ok(report) => print(&report, &args, globals),
            Err(error) if policies.len() == 1 => return Err(error),
            Err(error) => match logging::complain(&error.during(name)) {
                2 => Outcome::Refused,
                3 => Outcome::Stopped,
                _ => Outcome::Failed,
            },
        });
        if stop.is_cancelled() && policies.last().is_some_and(|(last, _)| last != name) {
            worst = worst.max(Outcome::Stopped);
            break;
        }
    }
    Ok(worst.exit_code())
}

fn print(report: &Report, args: &Args, globals: &Globals) -> Outcome {
    if globals.json {
        output::json_line(report);
    } else {
        output::line(describe(report));
    }
    match report.outcome {
        _ if args.dry_run => {}
        Outcome::Stuck if !report.not_covered.is_empty() => {
            logging::alert(&format!("stuck: {}", report.not_covered.join("; ")))
        }
        Outcome::Stuck
            if report.children.iter().chain([&report.root]).any(|table| table.missing > 0) =>
        {
            logging::alert(
                "stuck: the history table lacks some archived rows, and nothing was overwritten",
            )
        }
        Outcome::Stuck
            if report.children.iter().chain([&report.root]).all(|table| table.left_out() == 0) =>
        {
            logging::alert(
                "stuck: some rows are back with NULL in place of a reference\n  Restore the rows that they reference, and then these again. The archive still has the references.",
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
    report.outcome
}

fn describe(report: &Report) -> String {
    let (policy, outcome) = (&report.policy, summary::word(report.outcome));
    let (heading, verb) = match report.preview {
        Some(_) => {
            (format!("{policy}: would be {outcome} (a dry run changes nothing)"), "to restore")
        }
        None => (format!("{policy}: {outcome}"), "restored"),
    };
    let mut lines = vec![heading];
    for table in [&report.root].into_iter().chain(&report.children) {
        let has_other_object = |misfit: &Misfit| misfit.reason == Obstacle::OtherObject;
        let objects: u64 =
            table.problems.iter().filter(|it| has_other_object(it.0)).map(|it| it.1).sum();
        let others = [
            (table.present, "there already"),
            (
                table.completed,
                if report.preview.is_some() {
                    "with a NULL reference to fill in"
                } else {
                    "with a NULL reference filled in"
                },
            ),
            (table.incomplete, "left with NULL in place of a reference"),
            (
                table.conflicts - objects,
                "left out, since a newer row has the key or a parent is left out",
            ),
            (objects, "left out, since a large object has changed"),
            (table.failed, "turned down"),
            (table.unconvertible, "left out, since a value would change"),
            (table.missing, "lost or changed in the history table"),
        ];
        let others: String = others
            .iter()
            .filter(|(rows, _)| *rows > 0)
            .map(|(rows, cause)| format!(", {} {cause}", count(*rows)))
            .collect();
        lines.push(format!("  {}: {} {verb}{others}", table.table, counted(table.restored, "row")));
        for (misfit, rows) in &table.problems {
            lines.push(format!("    {}: {}", counted(*rows, "row"), misfit.describe(&table.table)));
        }
    }
    for LostColumn { table, column, rule } in &report.redacted {
        lines.push(format!(
            "  {table}.{column} cannot be brought back, since it was {rule} when it was archived."
        ));
    }
    if report.superseded > 0 {
        let versions = counted(report.superseded, "older version");
        lines.push(format!("  Passed over {versions}. --all-versions restores those too."));
    }
    if report.erased > 0 {
        let rows = counted(report.erased, "row");
        lines.push(format!(
            "  Passed over {rows} of erased people. To finish erasing them: ebbtide subject replay"
        ));
    }
    let root = &report.root;
    if root.restored + root.present + root.left_out() + report.superseded + report.erased == 0
        && report.outcome == Outcome::Complete
    {
        lines.push("  No archived row matches.".to_owned());
    }
    if !report.other_policies.is_empty() {
        let names = report.other_policies.join(", ");
        lines.push(format!(
            "  The rows that {names} archived were not searched. Restore them under that name."
        ));
    }
    lines.extend(report.hold.iter().map(|id| format!("  The hold {id} keeps them from being removed again. `ebbtide hold list` shows until when.")));
    if let Some(Preview { creates, missing_grants, caveats, .. }) = &report.preview {
        lines.extend(creates.iter().map(|table| format!("  It would create the table {table}.")));
        lines.extend(caveats.iter().map(|caveat| format!("  The counts may differ: {caveat}.")));
        lines
            .extend(missing_grants.first().map(|_| "  This account lacks grants. Run:".to_owned()));
        lines.extend(missing_grants.iter().map(|grant| format!("    {grant}")));
    }
    lines.extend(report.head.iter().map(|head| format!("  head {head}")));
    lines.join("\n")
}
