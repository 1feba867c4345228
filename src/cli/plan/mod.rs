//! `ebbtide plan`

mod fleet;
mod one;

use std::collections::HashSet;

pub use one::verb;

use super::globals::Globals;
use super::logging::{alert, complain};
use super::output;
use crate::model::error::{Error, Kind, Result};
use crate::model::outcome::Outcome;
use crate::model::words::counted;
use crate::ops::plan::grants::Scripts;
use crate::ops::plan::{AsOf, Shared, preview};
use crate::policy::Config;

#[derive(Default, clap::Args)]
pub struct Args {
    /// The policies to plan, by name or by a pattern such as 'logs/*' [default: all]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Show each policy in full, with its statements
    #[arg(long)]
    sql: bool,
    /// Print only a script with every grant that the runs need
    #[arg(long, conflicts_with_all = ["sql", "as_of"])]
    grants: bool,
    /// Count the rows and bytes that will have expired by this date, or in a period such as +30d
    #[arg(long, value_name = "DATE", value_parser = AsOf::parse)]
    as_of: Option<AsOf>,
}

impl Args {
    /// A dry run of one table shows its statements too.
    pub fn of_dry_run(config: &Config, policies: Vec<String>) -> Result<Self> {
        Ok(Self { sql: config.select_to_run(&policies)?.len() == 1, policies, ..Self::default() })
    }
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    plan(&*globals.load().await?, &args, globals.json).await
}

pub async fn plan(config: &Config, args: &Args, json: bool) -> Result<u8> {
    let policies = config.select_to_run(&args.policies)?;
    if args.grants {
        return Ok(print_grants(Scripts::gather(config, &policies).await, json));
    }
    let is_fleet = policies.len() > 1 && !args.sql && !json;
    let (mut worst, mut remarked, mut plans) = (Outcome::Complete, HashSet::new(), Vec::new());
    let mut shared = Shared::default();
    for (index, policy) in policies.iter().enumerate() {
        let (name, database) = (&policy.name, &policy.database.name);
        let mut result = preview(config, policy, args.as_of.as_ref(), &mut shared).await;
        if let Ok(preview) = &mut result
            && remarked.insert((policy.section_name(), database))
        {
            preview.add_remarks(policy);
        }
        worst = worst.max(match &result {
            Ok(preview) if preview.is_refused() => Outcome::Refused,
            Ok(_) => Outcome::Complete,
            Err(error) => outcome_of(error),
        });
        match result {
            _ if is_fleet => plans.push(fleet::Planned { policy, result }),
            Err(error) => _ = complain(&error.during(format!("policy {name} on {database}"))),
            Ok(preview) => {
                let gap = if index > 0 { "\n" } else { "" };
                match json {
                    true => output::json_line(&preview),
                    false => output::line(format!("{gap}{}", one::describe(&preview, args.sql))),
                };
                if preview.is_refused() {
                    alert(&format!("refused: policy {name} would not run on {database}"));
                }
            }
        }
    }
    shared.pool.close().await;
    if is_fleet {
        output::line(fleet::describe(&plans));
        let count = plans.iter().filter(|plan| !plan.would_run()).count() as u64;
        let word = if worst == Outcome::Refused { "refused" } else { "error" };
        if count > 0 {
            alert(&format!("{word}: {} of {} would not run", counted(count, "table"), plans.len()));
        }
    }
    Ok(worst.exit_code())
}

fn outcome_of(error: &Error) -> Outcome {
    if error.kind == Kind::Refused { Outcome::Refused } else { Outcome::Failed }
}

fn print_grants(scripts: Scripts, json: bool) -> u8 {
    // A name with a line break must not end its comment.
    let comment = |text: &str| output::line(format!("-- {}", text.replace(char::is_control, " ")));
    for script in scripts.by_database.values() {
        if json {
            output::json_line(script);
            continue;
        }
        comment(&match script.grants.is_empty() && script.notes.is_empty() {
            true => format!("The database {} needs no grants.", script.database),
            false => format!("On the database {}, as an administrator:", script.database),
        });
        script.grants.iter().for_each(|statement| _ = output::line(statement));
        script.notes.iter().for_each(|note| _ = comment(note));
    }
    scripts.failures.iter().for_each(|error| _ = complain(error));
    scripts.failures.iter().map(outcome_of).max().unwrap_or(Outcome::Complete).exit_code()
}
