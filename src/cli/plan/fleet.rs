//! The plan of several tables: a line for each, each finding once, and a total.

use std::collections::HashMap;

use indicatif::HumanBytes;

use super::one::{level_word, verb};
use crate::cli::output::digest::{self, Remark};
use crate::cli::output::{count, printable, table};
use crate::model::error::{Kind, Result};
use crate::model::words::counted;
use crate::ops::plan::Preview;
use crate::policy::Policy;
use crate::preflight::{Finding, Level, NEW_TABLE};

const GRANTS_REMEDY: &str = "`ebbtide plan --grants` prints one script with every grant.";

pub struct Planned<'a> {
    pub policy: &'a Policy,
    pub result: Result<Preview>,
}

impl Planned<'_> {
    pub fn would_run(&self) -> bool {
        self.result.as_ref().is_ok_and(|preview| !preview.is_refused())
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.result.iter().flat_map(|preview| &preview.findings)
    }

    fn is_new(&self) -> bool {
        self.findings().any(|finding| finding.check == NEW_TABLE)
    }

    fn state(&self) -> String {
        let is_warning = |it: &&Finding| it.level == Level::Warning && it.check != NEW_TABLE;
        let state = match (&self.result, self.findings().filter(is_warning).count() as u64) {
            (Err(error), _) if error.kind != Kind::Refused => "FAILED".to_owned(),
            _ if !self.would_run() => "REFUSED".to_owned(),
            (_, 0) => "ready".to_owned(),
            (_, warnings) => format!("ready, {}", counted(warnings, "warning")),
        };
        if self.is_new() { format!("{state}, new") } else { state }
    }

    fn row(&self, has_bytes: bool) -> Vec<String> {
        let (policy, preview) = (self.policy, self.result.as_ref().ok());
        let rows = preview.and_then(|it| {
            Some(format!("{}{}", if it.exact { "" } else { "at least " }, count(it.rows?)))
        });
        let bytes = preview.and_then(|it| it.bytes).map(|bytes| HumanBytes(bytes).to_string());
        let cells = [
            Some(policy.name.clone()),
            Some(policy.database.name.clone()),
            Some(verb(policy.action).to_owned()),
            preview.and_then(|it| it.table.clone()).or(Some(policy.table.clone())),
            preview.and_then(|it| it.cutoff).map(|cutoff| cutoff.to_string()),
            rows,
        ];
        let cells = cells.into_iter().chain(has_bytes.then_some(bytes)).chain([Some(self.state())]);
        cells.map(|cell| cell.unwrap_or("-".to_owned())).collect()
    }

    fn remarks(&self) -> Vec<(u8, Remark<'_>)> {
        let table = self.result.as_ref().ok().and_then(|it| it.table.as_deref());
        let remark = |level, message: String, remedy| Remark {
            level,
            policy: &self.policy.name,
            database: &self.policy.database.name,
            table: table.unwrap_or(&self.policy.table),
            message,
            remedy,
        };
        let of_finding = |finding: &Finding| {
            let rank = match finding.level {
                Level::Refusal => 0,
                Level::Warning => 1,
                Level::Waived => 2,
                Level::Note => 3,
            };
            let remedy = match finding.remedy.as_deref() {
                Some(remedy) if remedy.starts_with("Run: GRANT") => Some(GRANTS_REMEDY),
                remedy => remedy,
            };
            let message = format!("{} [{}]", finding.message, finding.check);
            (rank, remark(level_word(finding.level), message, remedy.map(str::to_owned)))
        };
        match &self.result {
            Ok(_) => self.findings().filter(|it| it.check != NEW_TABLE).map(of_finding).collect(),
            Err(error) => {
                let level = if error.kind == Kind::Refused { "REFUSED" } else { "FAILED" };
                vec![(0, remark(level, error.message.clone(), error.advice.clone()))]
            }
        }
    }
}

pub fn describe(plans: &[Planned<'_>]) -> String {
    let previews = || plans.iter().flat_map(|plan| &plan.result);
    let has_bytes = previews().any(|preview| preview.as_of.is_some());
    let header = ["POLICY", "DATABASE", "ACTION", "TABLE", "CUTOFF", "ROWS"].into_iter();
    let header = header.chain(has_bytes.then_some("BYTES")).chain(["STATE"]).map(String::from);
    let mut sorted = Vec::from_iter(plans);
    sorted.sort_by_key(|plan| plan.would_run());
    let rows = sorted.iter().map(|plan| plan.row(has_bytes)).collect();

    let mut remarks: Vec<_> = plans.iter().flat_map(Planned::remarks).collect();
    remarks.sort_by_key(|(rank, _)| *rank);
    let mut notes = digest::lines(remarks.into_iter().map(|(_, remark)| remark), plans.len());
    for preview in previews() {
        for left_out in &preview.left_out {
            let (table, database, why) = (&left_out.table, &preview.database, &left_out.why);
            notes.push(printable(&format!("left out {table} in {database}, since {why}")));
        }
    }
    notes.extend(windows(plans));
    let parts = [table(header.collect(), rows), notes.join("\n"), total(plans)];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

fn windows(plans: &[Planned<'_>]) -> Vec<String> {
    let (mut order, mut users) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for plan in plans {
        for window in plan.result.iter().flat_map(|preview| &preview.windows) {
            let own = users.entry(window).or_default();
            order.extend(own.is_empty().then_some(window));
            own.push((&*plan.policy.name, &*plan.policy.database.name));
        }
    }
    let line =
        |window| format!("window   {window} ({})", digest::whose(&users[window], plans.len()));
    order.into_iter().map(line).collect()
}

fn total(plans: &[Planned<'_>]) -> String {
    let ready = || plans.iter().filter(|plan| plan.would_run()).flat_map(|plan| &plan.result);
    let (all, would_run) = (plans.len() as u64, ready().count() as u64);
    let mut text = format!("Total: {}, {} ready", counted(all, "table"), count(would_run));
    if all > would_run {
        text += &format!(", {} not", count(all - would_run));
    }
    let bound = if ready().all(|preview| preview.exact) { "" } else { "at least " };
    let rows = counted(ready().filter_map(|preview| preview.rows).sum(), "row");
    text += &format!(". They would take {bound}{rows}");
    let children: u64 = ready().flat_map(|it| &it.children).filter_map(|child| child.rows).sum();
    text.extend((children > 0).then(|| format!(" and {}", counted(children, "child row"))));
    let partitions = ready().map(|preview| preview.partitions.len() as u64).sum();
    text.extend(
        (partitions > 0).then(|| format!(", dropping {}", counted(partitions, "partition"))),
    );
    if let Some(as_of) = ready().find_map(|preview| preview.as_of) {
        let bytes = HumanBytes(ready().filter_map(|preview| preview.bytes).sum());
        text += &format!(", about {bytes}, by {as_of}");
    }
    text.push('.');
    if let new @ 1.. = plans.iter().filter(|plan| plan.is_new()).count() as u64 {
        let new = counted(new, "table");
        text += &format!("\nNew: a pattern matches {new} on which its policy has never run.");
    }
    text
}
