//! What one policy has done to one table, from the whole of its log.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::Value;

use super::period::ReportPeriod;
use crate::archive::{Cause, Entry, Event, HoldRecord, Retained};
use crate::model::selector::Dates;
use crate::model::words::counted;
use crate::policy::{Action, Retention};

/// Restores and refusals that are listed, of which an agent can log one every few minutes.
const MOST_INCIDENTS: usize = 20;

#[derive(Default, Serialize)]
pub struct History {
    pub runs: u64,
    pub last_run: Option<Run>,
    pub last_complete_run: Option<Run>,
    /// Rows of the policy's table that left the database, or were exported or redacted.
    pub rows: u64,
    pub unconfirmed: u64,
    /// False if a crash may have kept rows out of the counts.
    pub exact: bool,
    pub children: BTreeMap<String, u64>,
    /// `rows` under `retain_from`, as far as runs lived to log their summaries.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rows_by_period: BTreeMap<String, u64>,
    pub rows_by_day: BTreeMap<Date, u64>,
    /// Each rule that was in force, from its first run on.
    pub rules: Vec<Rule>,
    pub waived: Vec<String>,
    pub holds: Vec<HoldStory>,
    pub erasures: Vec<Destruction>,
    pub expiries: Vec<Destruction>,
    pub restores: Vec<Incident>,
    pub refusals: Vec<Incident>,
    pub restore_count: u64,
    pub refusal_count: u64,
    #[serde(skip)]
    pub last_restore_in_place: Option<Timestamp>,
    #[serde(skip)]
    pub last_refusal: Option<Timestamp>,
    #[serde(skip)]
    pub last_lift: Option<Timestamp>,
    /// What is counted and listed. The last run is the last of all.
    #[serde(skip)]
    period: ReportPeriod,
    #[serde(skip)]
    open: HashSet<String>,
}

#[derive(Clone, Serialize)]
pub struct Run {
    pub at: Timestamp,
    pub by: String,
    pub rule: Value,
    pub summary: Value,
}

#[derive(Serialize)]
pub struct Rule {
    pub since: Timestamp,
    pub rule: Value,
}

#[derive(Serialize)]
pub struct HoldStory {
    pub id: String,
    pub placed: Timestamp,
    pub by: String,
    pub reason: String,
    pub table: String,
    pub columns: Vec<String>,
    pub until: Option<Timestamp>,
    pub dates: Option<Dates>,
    pub released: Option<Incident>,
    /// Whether its side file was there to give the dates. An erasure removes it once the hold ends.
    #[serde(skip)]
    pub is_read: bool,
    #[serde(skip)]
    pub record: HoldRecord,
}

impl HoldStory {
    pub fn ended(&self, now: Timestamp) -> Option<Timestamp> {
        let released = self.released.as_ref().map(|release| release.at);
        released.into_iter().chain(self.until.filter(|until| *until <= now)).min()
    }

    pub fn rows(&self) -> String {
        let columns =
            (!self.columns.is_empty()).then(|| format!("by {}", self.columns.join(" and ")));
        match (columns, &self.dates) {
            (Some(columns), Some(dates)) => format!("{columns}, with {dates}"),
            (Some(columns), None) => columns,
            (None, Some(dates)) => format!("with {dates}"),
            (None, None) if self.is_read => "all rows".to_owned(),
            (None, None) => "for rows that are no longer on record".to_owned(),
        }
    }
}

#[derive(Serialize)]
pub struct Destruction {
    pub id: String,
    pub at: Timestamp,
    pub by: String,
    pub reason: String,
    /// By table.
    pub destroyed: BTreeMap<String, u64>,
    /// Rows that stay with other values, by table.
    pub changed: BTreeMap<String, u64>,
    pub held: u64,
    pub kept: Vec<Retained>,
    pub not_covered: Vec<String>,
    pub finished: bool,
}

#[derive(Serialize)]
pub struct Incident {
    pub at: Timestamp,
    pub by: String,
    pub text: String,
}

impl History {
    pub fn new(period: ReportPeriod) -> Self {
        Self { exact: true, period, ..Self::default() }
    }

    /// Leaves out what was over before the period, or began after it.
    pub fn trim(&mut self, now: Timestamp) {
        let period = self.period;
        self.holds.retain(|hold| period.overlaps(hold.placed, hold.ended(now)));
        self.erasures.retain(|erasure| period.contains(erasure.at));
        self.expiries.retain(|expiry| period.contains(expiry.at));
        let ends: Vec<_> = self.rules.iter().skip(1).map(|rule| rule.since).collect();
        let mut ends = ends.into_iter();
        self.rules.retain(|rule| period.overlaps(rule.since, ends.next()));
    }

    /// Holds and erasures concern every policy on the table, whichever was named for them.
    pub fn note(&mut self, name: &str, entry: &Entry) {
        let (at, by) = (entry.at, || format!("{} on {}", entry.author.user, entry.author.host));
        let incident = |text: &str| Incident { at, by: by(), text: text.to_owned() };
        let counts = self.period.contains(at);
        match &entry.event {
            Event::Open { segment, info, .. } if info.policy == name => {
                self.open.insert(segment.clone());
                self.note_rule(at, &info.rule);
            }
            Event::Seal { segment, deleted, unconfirmed, redacted, children, exact, .. }
                if self.open.remove(segment) && counts =>
            {
                self.count(at, deleted.saturating_add(*unconfirmed).saturating_add(*redacted));
                self.unconfirmed = self.unconfirmed.saturating_add(*unconfirmed);
                self.exact &= exact;
                add(&mut self.children, children);
            }
            Event::Copy { info, files, .. }
                if info.policy == name && info.action == Action::Copy && counts =>
            {
                self.count(
                    at,
                    files.iter().find(|file| file.member == 0).map_or(0, |file| file.rows),
                );
            }
            Event::Run { policy, rule, summary, waived } if policy == name => {
                if counts {
                    self.runs += 1;
                    let periods = serde_json::from_value(summary["periods"].clone());
                    add(&mut self.rows_by_period, &periods.unwrap_or_default());
                    self.waived.extend_from_slice(waived);
                }
                self.note_rule(at, rule);
                let run = Run { at, by: by(), rule: rule.clone(), summary: summary.clone() };
                if summary["outcome"] == "complete" {
                    self.last_complete_run = Some(run.clone());
                }
                self.last_run = Some(run);
                self.waived.sort();
                self.waived.dedup();
            }
            Event::Refusal { policy, message, .. } if policy == name => {
                self.last_refusal = Some(at);
                if !counts {
                    return;
                }
                self.refusal_count += 1;
                push_recent(
                    &mut self.refusals,
                    incident(message.lines().next().unwrap_or_default()),
                );
            }
            Event::Restore { details, .. } => {
                if details["in_place"] == true && details["result"]["restored"] != 0 {
                    self.last_restore_in_place = Some(at);
                }
                if !counts {
                    return;
                }
                self.restore_count += 1;
                let place =
                    if details["in_place"] == true { "in place" } else { "into a separate table" };
                let text = match details["result"]["restored"].as_u64() {
                    Some(rows) => {
                        format!("{} restored {place}", counted(rows, "row"))
                    }
                    None => format!("Rows restored {place}"),
                };
                push_recent(&mut self.restores, incident(&text));
            }
            Event::Lift { .. } => self.last_lift = Some(at),
            Event::Hold(record) => self.holds.push(HoldStory {
                id: record.hold.clone(),
                placed: record.placed,
                by: by(),
                reason: record.reason.clone(),
                table: record.subject.clone(),
                columns: record.columns.clone(),
                until: record.until,
                dates: None,
                released: None,
                is_read: false,
                record: record.clone(),
            }),
            Event::Release { hold, reason } => {
                if let Some(story) = self.holds.iter_mut().rfind(|story| story.id == *hold) {
                    story.released = Some(incident(reason));
                }
            }
            Event::Rewrite { cause, destroyed, changed, .. }
            | Event::Amend { cause, destroyed, changed, .. } => {
                if let Some(destruction) = self.destruction(name, cause, at, by()) {
                    add(&mut destruction.destroyed, destroyed);
                    add(&mut destruction.changed, changed);
                }
            }
            Event::Split { cause, destroyed, .. } => {
                if let Some(destruction) = self.destruction(name, cause, at, by()) {
                    add(&mut destruction.destroyed, destroyed);
                }
            }
            Event::Sweep { cause, held, kept, not_covered, .. } => {
                if let Some(one) = self.destruction(name, cause, at, by()) {
                    (one.held, one.not_covered, one.finished) = (*held, not_covered.clone(), true);
                    one.kept.clone_from(kept);
                }
            }
            _ => {}
        }
    }

    /// The shortest first, and then the rows whose period is not on record.
    pub fn periods(&self) -> Vec<(&str, u64)> {
        let mut periods: Vec<_> =
            self.rows_by_period.iter().map(|(name, rows)| (&**name, *rows)).collect();
        periods.sort_by_cached_key(|(name, _)| Retention::rough_length(name));
        let others = periods.iter().fold(self.rows, |left, (_, rows)| left.saturating_sub(*rows));
        periods.extend(
            (others > 0).then_some(("Under another rule, or in a run that crashed", others)),
        );
        periods
    }

    fn count(&mut self, at: Timestamp, rows: u64) {
        self.rows = self.rows.saturating_add(rows);
        let day = self.rows_by_day.entry(TimeZone::UTC.to_datetime(at).date()).or_default();
        *day = day.saturating_add(rows);
    }

    fn note_rule(&mut self, since: Timestamp, rule: &Value) {
        if self.rules.last().is_none_or(|last| last.rule != *rule) {
            self.rules.push(Rule { since, rule: rule.clone() });
        }
    }

    fn destruction(
        &mut self,
        name: &str,
        cause: &Cause,
        at: Timestamp,
        by: String,
    ) -> Option<&mut Destruction> {
        let (list, id, reason) = match cause {
            Cause::Erase { id, reason, .. } => (&mut self.erasures, id, reason.clone()),
            Cause::Expire { id, policy, keep_archive, before } if policy == name => {
                let day = before.strftime("%Y-%m-%d");
                (&mut self.expiries, id, format!("Older than {keep_archive}: before {day}"))
            }
            _ => return None,
        };
        if list.last().is_none_or(|last| last.id != *id) {
            let (id, destroyed, not_covered) = (id.clone(), BTreeMap::new(), Vec::new());
            list.push(Destruction {
                id,
                at,
                by,
                reason,
                destroyed,
                changed: BTreeMap::new(),
                held: 0,
                kept: Vec::new(),
                not_covered,
                finished: false,
            });
        }
        list.last_mut()
    }
}

fn add(totals: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) {
    for (table, rows) in more {
        let total = totals.entry(table.clone()).or_default();
        *total = total.saturating_add(*rows);
    }
}

fn push_recent(list: &mut Vec<Incident>, incident: Incident) {
    list.push(incident);
    list.drain(..list.len().saturating_sub(MOST_INCIDENTS));
}
