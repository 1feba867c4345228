//! `approve`

use crate::cli::globals::Globals;
use crate::cli::output::printable;
use crate::cli::output::{json_line, line};
use crate::model::error::Result;
use crate::model::words::shell_word;
use crate::ops::audit::approve::{Shortened, approve};

#[derive(clap::Args)]
pub struct Args {
    /// As the archive recorded it. It need not be in the policy file any more
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Why the rows need not be kept as long. It stays in the log for good
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// End the recorded periods. Without it, they are only listed
    #[arg(long, requires = "reason", requires = "policies")]
    yes: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let reason = args.reason.as_deref().filter(|_| args.yes);
    let listed = approve(&*globals.load().await?, &args.policies, reason).await?;
    for one in &listed {
        if globals.json {
            json_line(one);
            continue;
        }
        let Shortened { policy, database, recorded, .. } = one;
        let (tables, verb) =
            (one.tables.join(", "), if one.approved { "no longer binds" } else { "binds" });
        let now = one.in_file.as_ref().map_or("none".to_owned(), |period| format!("\"{period}\""));
        line(printable(&format!(
            "{policy} on {database}: keep_at_least = \"{recorded}\" {verb} {tables}. The file has {now}."
        )));
        one.heads
            .iter()
            .for_each(|(log, head)| _ = line(printable(&format!("  head {head} {log}"))));
    }
    match listed.first() {
        _ if globals.json => {}
        None => _ = line("No keep_at_least waits for an approval."),
        Some(first) if !args.yes => {
            let policy = printable(&shell_word(&first.policy));
            line(format_args!(
                "Nothing was changed. To end one: ebbtide approve {policy} --reason TEXT --yes"
            ));
        }
        Some(_) => {}
    }
    Ok(0)
}
