//! The auditor's report: for each policy, the rule, whether it is met, and the evidence.

mod across;
mod chart;
mod history;
mod period;
mod words;

use std::collections::BTreeSet;
use std::sync::Arc;

use askama::Template;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::Value;

use self::across::AcrossLogs;
use self::chart::Chart;
use self::history::History;
pub use self::period::ReportPeriod;
use super::coverage::{self, Coverage};
use super::verify::Verdict;
use crate::archive::{Archive, Author, Examined, Inventory, Log, Segment, THIS_PROCESS};
use crate::model::error::{Context, Kind, Result};
use crate::model::selector::{Dates, Selector};
use crate::model::words::counted;
use crate::ops::destroy::Erasure;
use crate::ops::destroy::expire::{is_aged_alike, is_approved, is_governed};
use crate::ops::destroy::sweep::Sweep;
use crate::policy::{Config, Expiry, Policy, Schedule};

/// How long after a run, or the next scheduled one, its finding still stands for today.
const GRACE: SignedDuration = SignedDuration::from_hours(48);

/// The keys of a rule that decide which rows have expired.
const SELECTING_KEYS: &[&str] = &[
    "table",
    "action",
    "age_column",
    "expires_column",
    "retain",
    "before",
    "count_from",
    "year_ends",
    "retain_from",
    "keep_newest",
    "where",
    "redact",
];

#[derive(Serialize, Template)]
#[template(path = "page.html", config = "src/ops/audit/report/askama.toml")]
pub struct AuditReport {
    pub generated: Timestamp,
    #[serde(flatten)]
    author: Author,
    period: ReportPeriod,
    pub policies: Vec<PolicyReport>,
    #[serde(flatten)]
    across: AcrossLogs,
    coverage: Vec<Coverage>,
    /// The databases whose tables could not be listed.
    coverage_unknown: Vec<String>,
    pub verification: Verdict,
}

#[derive(Serialize)]
pub struct PolicyReport {
    policy: String,
    database: String,
    table: String,
    rule: Value,
    rule_in_words: String,
    description: Option<String>,
    owner: Option<String>,
    legal_basis: Option<String>,
    schedule: Option<String>,
    schedule_in_words: Option<String>,
    pub met: bool,
    /// What `met` rests on.
    basis: Vec<String>,
    /// Rows of the policy's own table that its files hold now.
    rows_in_archive: u64,
    /// The same in history tables.
    rows_in_tables: u64,
    holds_in_force: usize,
    #[serde(flatten)]
    history: History,
}

impl AuditReport {
    /// Takes each policy with its table's name in the archive. Unless it is `of_everything`, the
    /// coverage is only of those policies' databases.
    pub async fn gather(
        config: &Config,
        policies: impl Iterator<Item = (&Arc<Policy>, &String)>,
        (period, of_everything): (ReportPeriod, bool),
        verification: Verdict,
    ) -> Result<Self> {
        let (generated, author) = (Timestamp::now(), THIS_PROCESS.clone());
        let store = Archive::for_reading(config)?.store;
        let across = AcrossLogs::read(&store, &verification.tables, period).await?;
        let mut report = Self {
            generated,
            author,
            period,
            policies: Vec::new(),
            across,
            coverage: Vec::new(),
            coverage_unknown: Vec::new(),
            verification,
        };
        for (policy, table) in policies {
            let rule = policy.record();
            let mut part = PolicyReport {
                policy: policy.name.clone(),
                database: policy.database.name.clone(),
                table: table.clone(),
                rule_in_words: words::rule(&rule),
                rule,
                schedule: policy.schedule.as_ref().map(ToString::to_string),
                schedule_in_words: policy.schedule.as_ref().map(Schedule::in_words),
                met: true,
                basis: Vec::new(),
                description: policy.description.clone(),
                owner: policy.owner.clone(),
                legal_basis: policy.legal_basis.clone(),
                rows_in_archive: 0,
                rows_in_tables: 0,
                holds_in_force: 0,
                history: History::new(period),
            };
            match part.read(config, policy, &report.verification, generated).await {
                Err(error) if error.kind == Kind::Damage => {
                    part.fail("The log is damaged, so what follows may be incomplete.".into());
                }
                outcome => outcome?,
            }
            part.history.trim(generated);
            report.policies.push(part);
        }
        for (name, database) in &config.databases {
            if of_everything || report.policies.iter().any(|part| part.database == *name) {
                match coverage::coverage(config, database).await {
                    Ok(found) => report.coverage.push(found),
                    Err(error) => {
                        tracing::warn!("the report has no coverage of {name}: {}", error.message);
                        report.coverage_unknown.push(name.clone());
                    }
                }
            }
        }
        Ok(report)
    }

    pub fn html(&self) -> Result<String> {
        self.render().or_kind(Kind::Failed, "cannot lay out the report")
    }

    fn chart(&self, part: &PolicyReport) -> Option<Chart> {
        let end = self
            .period
            .before
            .and_then(|before| before.checked_sub(SignedDuration::from_nanos(1)).ok());
        let last = end.unwrap_or(self.generated).min(self.generated);
        Chart::new(&part.history.rows_by_day, TimeZone::UTC.to_datetime(last).date())
    }

    fn day(&self, at: &Timestamp) -> String {
        at.strftime("%Y-%m-%d").to_string()
    }

    fn size(&self, bytes: &Option<u64>) -> String {
        bytes.map_or("unknown".to_owned(), |bytes| indicatif::HumanBytes(bytes).to_string())
    }

    fn unfinished_erasures(&self) -> usize {
        self.across.subject_erasures.iter().filter(|erasure| !erasure.complete).count()
    }

    /// How many tables have no rule, and how many of those look personal.
    fn uncovered(&self) -> (usize, usize) {
        let tables = self.coverage.iter().flat_map(|database| &database.uncovered);
        (tables.clone().count(), tables.filter(|table| !table.personal.is_empty()).count())
    }

    fn when(&self, at: &Timestamp) -> String {
        words::moment(*at)
    }

    fn number(&self, count: &u64) -> String {
        indicatif::HumanCount(*count).to_string()
    }

    fn unmet(&self) -> Vec<String> {
        let unmet = self.policies.iter().filter(|part| !part.met);
        unmet.map(|part| format!("{} on {}", part.policy, part.database)).collect()
    }

    fn unsigned_entries(&self) -> u64 {
        self.verification.tables.iter().map(|log| log.unsigned).sum()
    }

    /// The policies' own tables come before their children.
    fn logs(&self) -> Vec<&Examined> {
        let mut logs: Vec<_> = self.verification.tables.iter().collect();
        logs.sort_by_key(|log| self.policies.iter().all(|part| part.table != log.table));
        logs
    }
}

/// In its files, or in a history table.
fn roots_in(segment: &Segment) -> u64 {
    if segment.info.into.is_some() { segment.taken } else { segment.rows(0) }
}

impl PolicyReport {
    async fn read(
        &mut self,
        config: &Config,
        policy: &Policy,
        verdict: &Verdict,
        now: Timestamp,
    ) -> Result<()> {
        let log = Archive::for_reading(config)?.log(&self.database, &self.table).await?;
        let history = &mut self.history;
        let inventory =
            Inventory::read_with(&log, |entry| history.note(&policy.name, entry)).await?;
        let ours = inventory.all().filter(|segment| segment.info.policy == policy.name);
        self.rows_in_archive =
            ours.clone().map(|segment| segment.rows(0)).fold(0, u64::saturating_add);
        self.rows_in_tables = ours
            .clone()
            .filter(|it| it.info.into.is_some())
            .map(roots_in)
            .fold(0, u64::saturating_add);
        self.holds_in_force =
            self.history.holds.iter().filter(|it| it.ended(now).is_none()).count();
        for story in &mut self.history.holds {
            match log.read_hold(&story.record).await {
                Ok(hold) => (story.dates, story.is_read) = (Dates::of(&hold), true),
                // Verification has reported the damage, or the missing key.
                Err(error) if matches!(error.kind, Kind::Damage | Kind::Refused) => {}
                Err(error) => return Err(error),
            }
        }
        match policy.is_gone() {
            true => self.basis.push("The table is gone, and only its archive is left.".into()),
            false => self.judge_runs(policy, now),
        }
        let members = ours.clone().flat_map(|segment| segment.info.family.tables());
        let mut children: BTreeSet<_> = members.map(|table| &table.label).collect();
        children.extend(policy.children.iter().map(|child| &child.table));
        children.remove(&self.table);
        let is_own = |log: &&Examined| {
            log.database == self.database
                && (log.table == self.table || children.contains(&log.table))
        };
        if verdict.tables.iter().filter(is_own).any(|log| log.is_damaged) {
            self.fail("What it archived, or its log, is damaged. See Verification.".into());
        }
        if !policy.is_gone() {
            self.judge_holds(&log, children, now).await?;
        }

        let Some(period) = policy.keep_archive else { return Ok(()) };

        let overdue = Selector {
            before: Some(policy.cutoff_of(period, now - GRACE)?),
            ..Selector::default()
        };
        let mut count = Sweep::new(config, &policy.shards, &log, None);
        // A renamed policy leaves its rows under the old name.
        let inherited = inventory.segments().filter(|one| !is_governed(one, config));
        let ours = ours.chain(inherited);

        let (ours, others): (Vec<_>, Vec<_>) = ours.partition(|one| is_aged_alike(one, policy));
        if let unknown @ 1.. = others.iter().map(|segment| roots_in(segment)).sum() {
            let rows = counted(unknown, "row");
            self.fail(format!(
                "The period is not applied to {rows} archived under another age column."
            ));
            return Ok(());
        }
        count.run(&inventory, &ours, &Erasure::new(&self.table, &overdue)).await?;
        for gap in &count.swept.not_covered {
            self.fail(format!("The period is not applied to {gap}."));
        }
        let (is_approved, period) =
            (is_approved(&log, policy, period), policy.describe_period(period));
        let kept: u64 = count.swept.kept.iter().map(|kept| kept.rows).sum();
        match (count.swept.rows, kept) {
            (0, 0) => self.basis.push(format!("The archive holds nothing older than {period}.")),
            (0, _) if kept > count.swept.held => self.basis.push(format!(
                "The archived rows older than {period} are under a minimum period or a legal hold."
            )),
            (0, _) => self
                .basis
                .push(format!("The archived rows older than {period} are under a legal hold.")),
            _ if !is_approved => self.fail(format!(
                "Nobody has yet confirmed that archived rows older than {period} may be destroyed."
            )),
            (rows, _) => self.fail(format!(
                "The archive still has {} older than {period} and under no hold.",
                counted(rows, "row")
            )),
        }
        Ok(())
    }

    fn judge_runs(&mut self, policy: &Policy, now: Timestamp) {
        let Some(last) = self.history.last_run.clone() else {
            return self.fail("No run of this policy has finished.".into());
        };
        let when = words::moment(last.at);
        if last.summary["outcome"] != "complete" {
            let outcome = last.summary["outcome"].as_str().unwrap_or("unfinished");
            let left = last.summary["backlog"].as_u64().map(|rows| counted(rows, "expired row"));
            let left = left.map_or_else(String::new, |rows| format!(", with about {rows} left"));
            return self.fail(format!("The last run, on {when}, ended as “{outcome}”{left}."));
        }
        self.basis.push(match self.is_export() {
            true => format!("The last export was complete on {when}."),
            false if self.is_redaction() => {
                let others = if self.kept().is_empty() { "" } else { ", other than those kept below" };
                format!("On {when}, a recount found no expired row that was not yet redacted{others}.")
            }
            false if self.kept().is_empty() => format!("On {when}, a recount found no expired row in the database."),
            false => format!("On {when}, a recount found no expired row in the database, other than those kept below."),
        });
        let has_young_rows = last.summary["kept"]["minimum"].is_u64();
        let selects_alike = SELECTING_KEYS.iter().all(|key| last.rule[key] == self.rule[key]);
        let due = policy.schedule.as_ref().and_then(|schedule| schedule.next_after(last.at));
        let moves = matches!(policy.expiry, Some(Expiry::Retain(_) | Expiry::Past))
            || policy.keep_newest.is_some()
            || has_young_rows;
        if !selects_alike {
            self.fail("The rule has changed since, and has not been run.".into());
        } else if has_young_rows && self.history.last_lift > Some(last.at) {
            self.fail(
                "A minimum period has been ended since, so rows that it kept may be due.".into(),
            );
        } else if self.history.last_refusal > Some(last.at) {
            self.fail("A later run was refused.".into());
        } else if due.or(moves.then_some(last.at)).is_some_and(|due| due < now - GRACE) {
            self.fail("It has not run since, and more rows may have expired.".into());
        }
    }

    /// The last recount left out held rows, and came before any later restore.
    async fn judge_holds(
        &mut self,
        log: &Log,
        children: BTreeSet<&String>,
        now: Timestamp,
    ) -> Result<()> {
        let Some(last) = self.history.last_run.clone().filter(|_| !self.is_export()) else {
            return Ok(());
        };
        let started =
            last.summary["started"].as_str().and_then(|at| at.parse().ok()).unwrap_or(last.at);
        let has_ended =
            |history: &History| history.holds.iter().any(|hold| hold.ended(now) > Some(started));
        let mut is_freed = has_ended(&self.history);
        for child in children {
            let (log, mut history) = (
                log.store().log(&self.database, child).await?,
                History::new(ReportPeriod::default()),
            );
            Inventory::read_with(&log, |entry| history.note(&self.policy, entry)).await?;
            is_freed |= has_ended(&history);
        }
        let is_restored = self.history.last_restore_in_place > Some(started);
        if is_freed && last.summary["kept"]["held"] != 0 {
            self.fail(
                "A legal hold has ended since, so the expired rows that it kept are due.".into(),
            );
        } else if is_restored && (is_freed || self.holds_in_force == 0) {
            self.fail("Expired rows were restored since, and a hold no longer keeps them.".into());
        }
        Ok(())
    }

    fn fail(&mut self, why: String) {
        self.met = false;
        self.basis.push(why);
    }

    fn is_export(&self) -> bool {
        self.rule["action"] == "copy"
    }

    fn kept(&self) -> Vec<(&'static str, u64)> {
        self.history.last_run.as_ref().map(|run| words::kept(&run.summary)).unwrap_or_default()
    }

    fn is_redaction(&self) -> bool {
        self.rule["action"] == "redact"
    }

    /// What a run does to a row.
    fn verb(&self) -> &'static str {
        match self.rule["action"].as_str() {
            Some("copy") => "exported",
            Some("redact") => "redacted",
            _ => "removed",
        }
    }
}
