//! `report`

use std::path::PathBuf;

use super::verify::{DAMAGED, TrustArgs, check};
use crate::archive::Archive;
use crate::cli::globals::Globals;
use crate::cli::output::{json_line, line};
use crate::model::error::{Context, Error, Kind, Result};
use crate::ops::audit::report::AuditReport;
use crate::ops::audit::verify::{Request, tables_of};

#[derive(clap::Args)]
pub struct Args {
    /// [default: every policy]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Where to write the page. With --json it may be left out
    #[arg(long, value_name = "FILE.html")]
    out: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    if args.out.is_none() && !globals.json {
        return Err(Error::refused("report needs --out FILE.html, or --json"));
    }
    let (config, trust) = (globals.load()?, args.trust.resolve()?);
    let policies = config.select(&args.policies)?;
    let tables = tables_of(&config, &policies).await?;
    let (store, only) =
        (Archive::for_reading(&config)?.store, (!args.policies.is_empty()).then(|| tables.clone()));
    let request = Request { store, only, trust, config: Some(&config) };
    let verdict = check(&request).await?;
    let labelled = policies.iter().zip(tables.iter().map(|(_, table)| table));
    let report = AuditReport::gather(&config, labelled, verdict).await?;
    let intact = report.verification.intact;
    if let Some(out) = &args.out {
        std::fs::write(out, report.html()?)
            .or_kind(Kind::Failed, format!("cannot write {}", out.display()))?;
        if !globals.json {
            let (all, state) = (report.policies.len(), if intact { "intact" } else { "DAMAGED" });
            let met = report.policies.iter().filter(|part| part.met).count();
            line(format_args!(
                "Wrote {}. Rules met: {met} of {all}. The archive is {state}.",
                out.display()
            ));
        }
    }
    if globals.json {
        json_line(&report);
    }
    Ok(if intact { 0 } else { DAMAGED })
}
