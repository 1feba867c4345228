//! `encrypt`

use crate::cli::globals::Globals;
use crate::cli::logging::complain;
use crate::cli::output::printable;
use crate::cli::output::{json_line, line};
use crate::model::error::Result;
use crate::model::words::counted;
use crate::ops::encrypt::{Encryption, TableEncryption, encrypt};

const WORK_LEFT: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Rewrite the files. Without it they are only counted
    #[arg(long)]
    yes: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let outcome = encrypt(&*globals.load().await?, args.yes).await?;
    let failure = |table: &TableEncryption| {
        Some(complain(&table.error.clone()?.during(format!("{}/{}", table.database, table.table))))
    };
    let worst = outcome.tables.iter().filter_map(failure).min();
    if globals.json {
        json_line(&outcome);
    } else {
        print(&outcome);
    }
    Ok(worst.unwrap_or(if outcome.complete || outcome.dry_run { 0 } else { WORK_LEFT }))
}

fn print(outcome: &Encryption) {
    let say = |text: String| _ = line(printable(&text));
    let verb = if outcome.dry_run { "would encrypt" } else { "encrypted" };
    for one in outcome.tables.iter().filter(|one| one.error.is_none()) {
        let (files, size) = (&one.files, indicatif::HumanBytes(one.files.bytes));
        let (data, side) = (counted(files.files, "file"), counted(files.side_files, "side file"));
        say(format!("{}/{}: {verb} {data} ({size}) and {side}", one.database, one.table));
        if files.text_files > 0 {
            let text = counted(files.text_files, "file");
            say(format!("  exports change from CSV or JSON Lines to Parquet: {text}"));
        }
        if one.versions_removed > 0 {
            say(format!("  removed {}", counted(one.versions_removed, "old version")));
        }
        files.cold.iter().for_each(|file| say(format!("  thaw from cold storage: {file}")));
        one.not_covered.iter().for_each(|gap| say(format!("  not covered: {gap}")));
        one.head.iter().for_each(|head| say(format!("  head {head}")));
    }
    if outcome.erasure_files > 0 {
        say(format!(".erasures: {verb} {}", counted(outcome.erasure_files, "file")));
    }
    outcome.not_covered.iter().for_each(|gap| say(format!("not covered: {gap}")));
    let key = &outcome.encryption_key;
    say(match (outcome.dry_run, outcome.complete) {
        (true, _) => format!("Nothing was changed. To give these files key {key}, add --yes."),
        (_, true) => format!("The whole archive has key {key}, and needs no other."),
        (_, false) => "Not finished. Keep any old keys, and run this again.".to_owned(),
    });
}
