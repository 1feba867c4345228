//! `ebbtide reclaim`

use indicatif::HumanBytes;

use super::targets::{Targets, title};
use crate::cli::globals::Globals;
use crate::cli::logging::{alert, complain};
use crate::cli::{output, signals};
use crate::model::error::Result;
use crate::ops::reclaim::{Listener, ReclaimOrder, Reclaimed, Reclaimer, Verdict};

/// Exit codes, from worst to best.
const SEVERITY: [u8; 3] = [1, 2, 3];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Rebuild the tables. Without it, nothing is changed
    #[arg(long)]
    yes: bool,
    /// Accept a rebuild that makes the application wait until it ends
    #[arg(long)]
    allow_blocking: bool,
    /// Accept that replicas fall behind by more than max_lag
    #[arg(long)]
    allow_lag: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let config = globals.load().await?;
    let order = ReclaimOrder {
        is_confirmed: args.yes,
        may_block: args.allow_blocking,
        may_lag: args.allow_lag,
    };
    let stop = signals::on_termination();
    let mut reclaimer = Reclaimer::new(&config, order, stop.clone());
    let mut printer = Printer { json: globals.json, is_confirmed: args.yes, ..Printer::default() };
    for policy in args.targets.select(&config)? {
        let is_wanted = policy.action.changes_source() || !args.targets.policies.is_empty();
        if is_wanted
            && !policy.is_gone()
            && !stop.is_cancelled()
            && let Err(error) = reclaimer.reclaim(&policy, &mut printer).await
        {
            printer.codes.push(complain(&error.during(title(&policy))));
        }
    }
    printer.codes.extend(stop.is_cancelled().then_some(3));
    printer.conclude();
    Ok(SEVERITY.into_iter().find(|code| printer.codes.contains(code)).unwrap_or(0))
}

#[derive(Default)]
struct Printer {
    json: bool,
    is_confirmed: bool,
    codes: Vec<u8>,
    has_worthwhile: bool,
    /// What was returned, or else what would be.
    total: u64,
}

impl Printer {
    fn conclude(&self) {
        let total = HumanBytes(self.total);
        output::line(match (self.has_worthwhile, self.is_confirmed) {
            _ if self.json => return,
            (false, _) if !self.codes.is_empty() => return,
            (false, _) => {
                "Nothing is worth doing. New rows will reuse what space is free.".to_owned()
            }
            (true, true) => format!("Returned {total} to the file system."),
            (true, false) if self.total == 0 => {
                "Nothing was changed. With --yes, each of these would be refused.".to_owned()
            }
            (true, false) => {
                format!("Nothing was changed. With --yes, about {total} would be returned.")
            }
        });
    }
}

impl Listener for Printer {
    fn planned(&mut self, report: &Reclaimed) {
        if self.json {
            if let Some(blocks) = report.blocks.as_ref().filter(|_| self.is_confirmed) {
                tracing::warn!(policy = report.policy, database = report.database, "{blocks}");
            }
            return;
        }
        let Reclaimed { policy, database, table, .. } = report;
        let (bytes, reusable) = (HumanBytes(report.bytes), HumanBytes(report.reusable_bytes));
        let mut text =
            format!("{policy} on {database}: {table} takes {bytes}, about {reusable} reusable");
        let mut row = |label: &str, value: &str| text += &format!("\n  {label:<10}{value}");
        match &report.statement {
            Some(statement) => {
                row("by", statement);
                row("estimate", &HumanBytes(report.estimate_bytes).to_string());
                row("blocks", report.blocks.as_deref().unwrap_or("nobody for as long as a second"));
                report.notes.iter().for_each(|note| row("note", note));
            }
            None => text += ", which is not worth a rebuild",
        }
        output::line(text);
    }

    fn ended(&mut self, report: &Reclaimed) {
        self.has_worthwhile |= report.outcome != Verdict::NotWorthwhile;
        let is_possible = report.outcome == Verdict::Estimated && report.message.is_none();
        self.total +=
            report.returned_bytes.or(is_possible.then_some(report.estimate_bytes)).unwrap_or(0);
        if self.json {
            output::json_line(report);
        } else if let Some(bytes) = report.returned_bytes {
            let seconds = report.elapsed_ms as f64 / 1e3;
            output::line(format!("  returned  {} in {seconds:.1} s", HumanBytes(bytes)));
        }
        let Some(message) = &report.message else { return };
        let (word, code) = match report.outcome {
            Verdict::Failed => ("failed", 1),
            Verdict::Refused => ("refused", 2),
            Verdict::Stopped => ("stopped", 3),
            _ if self.json => return,
            _ => {
                output::line(format!("  refused   {}", message.replace("\n  ", ". ")));
                return;
            }
        };
        alert(&format!(
            "{word}: {} on {} was not rebuilt: {message}",
            report.table, report.database
        ));
        self.codes.push(code);
    }
}
