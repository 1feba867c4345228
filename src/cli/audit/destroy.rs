//! `erase` and `expire`

use crate::archive::Why;
use crate::cli::globals::Globals;
use crate::cli::logging::complain;
use crate::cli::output::printable;
use crate::cli::output::{json_line, line};
use crate::cli::selector::SelectorArgs;
use crate::model::error::{Error, Result};
use crate::model::selector::Rounding;
use crate::model::words::{counted, shell_word};
use crate::ops::{self, destroy::PlaceKind, destroy::Swept};
use crate::policy::Policy;

#[derive(clap::Args)]
pub struct EraseArgs {
    /// The policy whose archive has the rows
    policy: String,
    #[command(flatten)]
    selector: SelectorArgs,
    /// Why. It stays in the log for good, so give a request's number and no personal data
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Destroy the rows. Without it they are only counted
    #[arg(long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct ExpireArgs {
    /// [default: every policy with keep_archive]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Accept a keep_archive that is new or shorter than before
    #[arg(long)]
    yes: bool,
}

pub async fn erase(args: EraseArgs, globals: &Globals) -> Result<u8> {
    let (config, mut code) = (globals.load().await?, 0);
    let mut work = Vec::new();
    // A selector that one policy cannot take is refused before any of them has erased.
    for policy in config.select(&[args.policy])? {
        work.push((args.selector.choice().for_policy(&policy, Rounding::Inward)?, policy));
    }
    for (selector, policy) in work {
        let erased =
            match ops::destroy::erase::erase(&config, &policy, &selector, &args.reason, args.yes)
                .await
            {
                Ok(erased) => erased,
                Err(error) => {
                    code = worse(code, complain(&error.during(name(&policy))));
                    continue;
                }
            };
        code = worse(code, work_left(&erased.swept));
        if globals.json {
            json_line(&erased);
            continue;
        }
        print(
            &policy,
            if args.yes { "erased" } else { "would erase" },
            &erased.swept,
            &erased.warnings,
        );
        match erased.live_rows {
            Some(0) => true,
            Some(rows) => line(format_args!(
                "  the database still has {} that match, which a later run may archive",
                counted(rows, "live row")
            )),
            None => line("  the database could not be asked whether live rows match"),
        };
        erased.head.inspect(|head| _ = line(format_args!("  head {head}")));
    }
    if !args.yes && !globals.json && code == 0 {
        line("Nothing was changed. To erase these rows and their children for good, add --yes.");
    }
    Ok(code)
}

pub async fn expire(args: ExpireArgs, globals: &Globals) -> Result<u8> {
    let config = globals.load().await?;
    let mut code = 0;
    for policy in config.select(&args.policies)? {
        let expired = match ops::destroy::expire::expire(&config, &policy, args.yes).await {
            Ok(expired) => expired,
            Err(error) => {
                code = worse(code, complain(&error.during(name(&policy))));
                continue;
            }
        };
        code = worse(code, work_left(&expired.swept));
        match expired.before {
            _ if globals.json => _ = json_line(&expired),
            None => {
                _ = line(format_args!("{}: no keep_archive, so nothing expires", name(&policy)))
            }
            Some(before) => {
                let verb = if expired.waiting { "would destroy" } else { "destroyed" };
                print(&policy, verb, &expired.swept, &expired.warnings);
                line(format_args!("  the archive keeps rows from {before:.0} on"));
                expired.head.as_ref().inspect(|head| _ = line(format_args!("  head {head}")));
            }
        }
        if let Some(period) = expired.keep_archive.filter(|_| expired.waiting) {
            let message =
                format!("keep_archive = \"{period}\" of {} is new or shorter", name(&policy));
            let advice = format!(
                "Nothing was changed. It destroys the only copy, so accept it once: ebbtide expire {} --yes",
                shell_word(&policy.name)
            );
            code = worse(code, complain(&Error::refused(message).advise(advice)));
        }
    }
    Ok(code)
}

fn name(policy: &Policy) -> String {
    format!("{} on {}", policy.name, policy.database.name)
}

fn print(policy: &Policy, verb: &str, swept: &Swept, warnings: &[String]) {
    let say = |text: String| _ = line(printable(&text));
    say(format!("{}: {verb} {}", name(policy), counted(swept.rows, "archived row")));
    for (table, rows) in &swept.children {
        say(format!("  and {} of {table}", counted(*rows, "row")));
    }
    for place in swept.places.iter().filter(|it| it.kind != PlaceKind::Archive && it.rows > 0) {
        say(format!("  of these, in {}: {}", place.name, counted(place.rows, "row")));
    }
    if swept.held > 0 {
        say(format!("  kept under a legal hold: {}", counted(swept.held, "row")));
    }
    let (held, young): (Vec<_>, Vec<_>) =
        swept.kept.iter().partition(|it| matches!(it.why, Why::Hold { .. }));
    held.iter().for_each(|kept| say(format!("    {kept}")));
    young.iter().for_each(|kept| say(format!("  kept: {kept}")));
    swept.not_covered.iter().for_each(|gap| say(format!("  not covered: {gap}")));
    warnings.iter().for_each(|warning| say(format!("  note: {warning}")));
}

fn work_left(swept: &Swept) -> u8 {
    if swept.cold.is_empty() { 0 } else { 3 }
}

/// These commands end with 1, 2, 3 or 0, which is also the order from worst to best.
fn worse(one: u8, other: u8) -> u8 {
    if one == 0 || other == 0 { one.max(other) } else { one.min(other) }
}
