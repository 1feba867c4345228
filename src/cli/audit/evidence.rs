//! `evidence`

use std::path::PathBuf;

use super::report::{PeriodArgs, gather};
use super::verify::{DAMAGED, TrustArgs};
use crate::cli::globals::Globals;
use crate::cli::output::{json_line, line};
use crate::model::error::Result;
use crate::model::words::{counted, shell_word};
use crate::ops::audit::evidence::EvidenceWriter;

#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    trust: TrustArgs,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let (config, trust, period) =
        (globals.load().await?, args.trust.resolve()?, args.period.resolve()?);
    let writer = EvidenceWriter::new(&config, &args.out)?;
    let written = writer.write(&gather(&config, &[], period, trust).await?).await?;
    if globals.json {
        json_line(&written);
    } else {
        let (logs, entries) =
            (counted(written.heads.len() as u64, "log"), counted(written.entries, "entry"));
        let (out, state) = (&written.out, if written.intact { "intact" } else { "DAMAGED" });
        line(format_args!(
            "Wrote {out}: the report, and {logs} with {entries}. The archive is {state}."
        ));
        if !written.signed {
            line("It is not signed, since the policy file has no signing_key.");
        }
        line(format_args!("To check it: ebbtide verify --evidence {}", shell_word(out)));
    }
    Ok(if written.intact { 0 } else { DAMAGED })
}
