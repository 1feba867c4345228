//! `report`

use std::path::PathBuf;

use super::verify::{DAMAGED, TrustArgs, check};
use crate::archive::{Archive, Trust};
use crate::cli::globals::Globals;
use crate::cli::output::{json_line, line};
use crate::model::error::{Context, Error, Kind, Result};
use crate::ops::audit::report::{AuditReport, ReportPeriod};
use crate::ops::audit::verify::{Request, tables_of};
use crate::policy::Config;

#[derive(clap::Args)]
pub struct Args {
    /// [default: every policy]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Where to write the page. With --json it may be left out
    #[arg(long, value_name = "FILE.html")]
    out: Option<PathBuf>,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    trust: TrustArgs,
}

#[derive(clap::Args)]
pub struct PeriodArgs {
    /// Report only what was done at or after this date. With no offset it is in UTC
    #[arg(long, value_name = "DATE")]
    since: Option<String>,
    /// Report only what was done before this date
    #[arg(long, value_name = "DATE")]
    before: Option<String>,
}

impl PeriodArgs {
    pub fn resolve(&self) -> Result<ReportPeriod> {
        ReportPeriod::parse(self.since.as_deref(), self.before.as_deref())
    }
}

/// Verifies the archive first. With no names, the report is of every policy and every log.
pub async fn gather(
    config: &Config,
    names: &[String],
    period: ReportPeriod,
    trust: Trust,
) -> Result<AuditReport> {
    let policies = config.select(names)?;
    let tables = tables_of(config, &policies).await?;
    let (store, only) =
        (Archive::for_reading(config)?.store, (!names.is_empty()).then(|| tables.clone()));
    let verdict = check(&Request { store, only, trust, config: Some(config) }).await?;
    let labelled = policies.iter().zip(tables.iter().map(|(_, table)| table));
    AuditReport::gather(config, labelled, (period, names.is_empty()), verdict).await
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    if args.out.is_none() && !globals.json {
        return Err(Error::refused("report needs --out FILE.html, or --json"));
    }
    let (config, trust) = (globals.load().await?, args.trust.resolve()?);
    let report = gather(&config, &args.policies, args.period.resolve()?, trust).await?;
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
