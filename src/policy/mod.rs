//! The policy file, checked and resolved.

mod action;
mod agent;
pub mod clause;
mod date;
mod document;
mod endpoint;
mod file;
mod fleet;
mod limits;
mod lookup;
mod retention;
mod rule;
mod subject;
#[cfg(test)]
mod tests;
mod units;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use action::Action;
pub use agent::notify::{Notify, Occasion};
pub use agent::schedule::Schedule;
pub use date::parse_date;
pub use endpoint::{Endpoint, Location, Password, PasswordSource, WebAddress};
pub use file::MAX_POLICIES;
pub use fleet::{Include, LeftOut, Match, MatchState, Remarks, TablePattern, fits_name};
use jiff::Timestamp;
pub use limits::{Limits, MAX_BATCH, MAX_WORKERS, Probe, Throttle};
pub use retention::{CountFrom, EndedPeriod, Expiry, KeepNewest, Minimum, RetainFrom, Retention};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use units::{parse_duration, parse_slowdown};

use crate::model::error::{Error, Result};
use crate::model::privacy::{PrivacyKey, RedactRules};
use crate::model::schema::Join;
use crate::model::selector::age_column::Age;

#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    pub archive: Location,
    pub state: PathBuf,
    pub signing_key: Option<PathBuf>,
    pub privacy_key_file: Option<PathBuf>,
    pub encryption: endpoint::encryption::EncryptionFiles,
    pub agent: Agent,
    pub notify: Notify,
    pub databases: BTreeMap<String, Arc<Database>>,
    /// One for each policy, database and table, in the file's order. Until `ops::matching` has
    /// asked the databases, one policy stands for all that the patterns of `tables` match.
    pub policies: Vec<Arc<Policy>>,
    /// One for each block and database, in the file's order.
    pub subjects: Vec<SubjectBlock>,
    /// The policies and the blocks as they were before any pattern was matched.
    pub declared: Arc<(Vec<Arc<Policy>>, Vec<SubjectBlock>)>,
    includes: Vec<Include>,
}

/// A table that knows one kind of person, in one database.
#[derive(Clone, Debug)]
pub struct SubjectBlock {
    /// In lower case.
    pub kind: String,
    pub column: String,
    /// The column that says when a row was made.
    pub age: Option<Age>,
    /// With none, an erasure deletes the rows.
    pub rules: crate::model::privacy::RedactRules,
    /// A purge with no rule, which says what the table's family is. It runs only on listed rows.
    pub policy: Arc<Policy>,
    /// How its table came under a block with `tables`.
    pub state: Option<MatchState>,
}

impl SubjectBlock {
    /// Whether a pattern gave its table, of which only the archive is left.
    pub fn is_gone(&self) -> bool {
        matches!(self.state, Some(MatchState::Gone { .. }))
    }

    /// What all the blocks of its kind are called where a policy's name would stand.
    pub fn group_name(&self) -> String {
        format!("subject:{}", self.kind)
    }

    /// The same block on the table of another policy.
    pub fn on(&self, policy: &Policy) -> Self {
        let name = Self::policy_name(&self.kind, &policy.table);
        // An erasure derives policies for other tables from this one, so it keeps no match.
        let matched = policy.matched.clone().filter(|it| it.state.is_stand_in());
        let state = policy.state().cloned();
        Self { policy: Arc::new(Policy { name, matched, ..policy.clone() }), state, ..self.clone() }
    }

    /// What the log calls the runs and holds of a subject on a table.
    pub fn policy_name(kind: &str, table: &str) -> String {
        format!("subject:{kind}:{table}")
    }
}

impl Config {
    /// Reads the secret for keyed hashes. `user` is what needs it, for the message.
    pub fn privacy_key(&self, user: &str) -> Result<Arc<PrivacyKey>> {
        let path = self.privacy_key_file.as_ref().ok_or_else(|| {
            Error::refused(format!("{user} needs a privacy_key")).advise(
                "Run `ebbtide keygen --secret privacy.key`, and add at the top of the policy file: \
                 privacy_key = \"privacy.key\"",
            )
        })?;
        PrivacyKey::load(path).map(Arc::new)
    }
    /// The blocks of one kind of subject. Never empty.
    pub fn blocks_of(&self, kind: &str) -> Result<Vec<&SubjectBlock>> {
        let kind = kind.trim().to_lowercase();
        let blocks: Vec<_> = self.subjects.iter().filter(|block| block.kind == kind).collect();
        if blocks.is_empty() {
            // What was typed is not repeated, since the value may stand in the kind's place.
            let known = std::collections::BTreeSet::from_iter(
                self.subjects.iter().map(|block| &*block.kind),
            );
            let advice = match Vec::from_iter(known).join(", ") {
                known if known.is_empty() => {
                    "Add a [[subjects.KIND]] block for each table that knows a person.".to_owned()
                }
                known => format!("It has: {known}"),
            };
            let message = format!("{} has no such kind of subject", self.path.display());
            return Err(Error::refused(message).advise(advice));
        }
        Ok(blocks)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agent {
    pub listen: Option<SocketAddr>,
    /// How many policies run at once on one database.
    pub max_concurrent: usize,
}

#[derive(Debug)]
pub struct Database {
    pub name: String,
    pub url: Endpoint,
    pub replicas: Vec<Endpoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Parquet,
    Jsonl,
    Csv,
}

#[derive(Clone, Debug)]
pub struct Child {
    pub table: String,
    /// The join that the user named. Empty where a foreign key gives it.
    pub on: Join,
    /// With `on`: the table that it joins, if not the policy's own.
    pub parent: Option<String>,
    /// The `where` key: which of the joined rows belong to the parent.
    pub clause: Option<String>,
}

#[derive(Clone, Debug)]
pub struct IntoTable {
    pub database: Arc<Database>,
    pub table: String,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: String,
    pub database: Arc<Database>,
    /// The names of all the databases that this policy runs on.
    pub shards: Arc<[String]>,
    pub table: String,
    pub action: Action,
    pub age: Option<Age>,
    /// The `where` key.
    pub clause: Option<String>,
    pub children: Vec<Child>,
    pub allow_triggers: Vec<String>,
    pub keep_referenced_by: Vec<String>,
    /// As `table.column`: the references that are set to NULL in the rows that stay.
    pub unlink: Vec<String>,
    /// As `column` or `table.column`: the `oid` columns whose objects leave with their rows.
    pub large_objects: Vec<String>,
    /// What `action = "redact"` changes in the source, or what `archive` and `copy` change in the copy.
    pub redact: RedactRules,
    pub privacy_key_file: Option<Arc<Path>>,
    pub waive: Vec<String>,
    pub max_rows: Option<u64>,
    /// From 0 to 1.
    pub max_share: Option<f64>,
    pub keep_highest_id: bool,
    pub into: Option<IntoTable>,
    pub format: Format,
    /// Whether CSV cells that a spreadsheet would run as formulas get an apostrophe in front.
    pub guard_formulas: bool,
    pub drop_partitions: bool,
    /// Set when `age` is, unless that only orders the rows for `keep_newest`.
    pub expiry: Option<Expiry>,
    /// Whether `age` is an `expires_column`.
    pub has_own_expiry: bool,
    pub count_from: Option<CountFrom>,
    pub retain_from: Option<RetainFrom>,
    pub keep_newest: Option<KeepNewest>,
    pub keep_archive: Option<Retention>,
    pub keep_at_least: Option<Retention>,
    pub description: Option<String>,
    pub owner: Option<String>,
    pub legal_basis: Option<String>,
    pub schedule: Option<Schedule>,
    pub throttle: Arc<Throttle>,
    /// Set where the table is one of `tables`.
    pub matched: Option<Match>,
}

impl Policy {
    /// Rows whose age is before this have expired. It is in whole seconds, and never early.
    pub fn cutoff(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        let cutoff = self.expiry.map(|expiry| match expiry {
            Expiry::Retain(retention) => self.cutoff_of(retention, now),
            Expiry::Before(date) => Ok(date),
            Expiry::Past => Ok(date::whole_seconds(now)),
        });
        cutoff.transpose()
    }

    /// Whether each row that `where` allows expires when its age passes the cutoff.
    pub fn has_one_cutoff(&self) -> bool {
        self.expiry.is_some() && self.retain_from.is_none() && self.keep_newest.is_none()
    }

    /// Rows whose age is before this have been kept for the period, as the policy counts it.
    pub fn cutoff_of(&self, period: Retention, now: Timestamp) -> Result<Timestamp> {
        match &self.count_from {
            Some(count_from) => count_from.cutoff(period, now),
            None => period.cutoff(now),
        }
    }

    /// Whether a run leaves rows or values with no copy, and so obeys every `keep_at_least`.
    pub fn destroys(&self) -> bool {
        self.action.changes_source() && !(self.action.archives() && self.redact.is_empty())
    }

    pub fn minimum(&self) -> Option<Minimum> {
        self.counted(self.keep_at_least?)
    }

    /// A period, counted as this policy counts its own.
    pub fn counted(&self, period: Retention) -> Option<Minimum> {
        Some(Minimum::new(&self.name, period, self.count_from.as_ref(), self.age.as_ref()?))
    }

    /// A child's history table follows the pattern of its root's: `orders_old`, `items_old`.
    pub fn history_name(root: &str, into: &str, child: &str) -> String {
        match into.split_once(root) {
            Some((prefix, suffix)) => format!("{prefix}{child}{suffix}"),
            None => format!("{into}_{child}"),
        }
    }

    /// The history table of a child, as far as the file's own spellings give it.
    pub fn history_of(&self, child: &str) -> Option<String> {
        let bare = |name: &str| name.rsplit('.').next().unwrap_or(name).replace(['"', '`'], "");
        let into = &self.into.as_ref()?.table;
        let name = Self::history_name(&bare(&self.table), &bare(into), &bare(child));
        Some(into.rsplit_once('.').map_or(name.clone(), |(schema, _)| format!("{schema}.{name}")))
    }

    /// The table and its children, as the file spells them.
    pub fn tables(&self) -> impl Iterator<Item = &String> + Clone {
        [&self.table].into_iter().chain(self.children.iter().map(|child| &child.table))
    }

    /// The period with how it is counted, for people and for the log.
    pub fn describe_period(&self, period: Retention) -> String {
        self.count_from.as_ref().map_or(period.to_string(), |from| format!("{period} {from}"))
    }

    /// Whether the period never ends before one that [`Self::describe_period`] once gave.
    pub fn keeps_as_long(&self, period: Retention, described: &str) -> bool {
        let length = described.split(" from ").next().unwrap_or_default();
        Retention::parse(length).is_ok_and(|other| {
            let is_counted_alike = described == length || described == self.describe_period(other);
            is_counted_alike && (period == other || period.exceeds(other))
        })
    }

    /// The rule in force, for the log. Keys at their default are left out, so that a key added
    /// in a later release does not change the record of a policy that does not use it.
    pub fn record(&self) -> Value {
        let child = |child: &Child| {
            if child.on.is_empty() && child.clause.is_none() {
                return json!(child.table);
            }
            let on = (!child.on.is_empty()).then(|| child.on.iter().cloned().collect::<Value>());
            let Child { table, parent, clause, .. } = child;
            without_defaults(json!({ "table": table, "on": on, "parent": parent, "where": clause }))
        };
        let (retain, before) = match self.expiry {
            Some(Expiry::Retain(retention)) => (Some(retention.to_string()), None),
            Some(Expiry::Before(date)) => (None, Some(date)),
            Some(Expiry::Past) | None => (None, None),
        };
        let into =
            |into: &IntoTable| json!({ "database": into.database.name, "table": into.table });
        let age = self.age.as_ref();
        let mut record = without_defaults(json!({
            "database": self.database.name,
            "table": self.table,
            "pattern": self.pattern(),
            "action": self.action,
            "age_column": age.filter(|_| !self.has_own_expiry).map(|age| &age.column),
            "expires_column": age.filter(|_| self.has_own_expiry).map(|age| &age.column),
            "count_from": self.count_from.as_ref().map(CountFrom::name),
            "year_ends": self.count_from.as_ref().and_then(CountFrom::year_ends),
            "retain_from": self.retain_from.as_ref().map(RetainFrom::record),
            "keep_newest": self.keep_newest.as_ref().map(KeepNewest::record),
            "age_format": age.and_then(|age| age.format),
            "age_zone": age.and_then(|age| age.zone.as_ref()),
            "retain": retain,
            "before": before,
            "where": self.clause,
            "children": self.children.iter().map(child).collect::<Value>(),
            "allow_triggers": self.allow_triggers,
            "keep_referenced_by": self.keep_referenced_by,
            "unlink": self.unlink,
            "large_objects": self.large_objects,
            "redact": record_rules(&self.redact),
            "waive": self.waive,
            "max_rows": self.max_rows,
            "max_share": self.max_share,
            "keep_highest_id": self.keep_highest_id,
            "into": self.into.as_ref().map(into),
            "format": (self.action == Action::Copy).then_some(self.format),
            "drop_partitions": self.drop_partitions,
            "keep_archive": self.keep_archive.map(|period| period.to_string()),
            "keep_at_least": self.keep_at_least.map(|period| period.to_string()),
            "description": self.description,
            "owner": self.owner,
            "legal_basis": self.legal_basis,
        }));
        if !self.guard_formulas {
            record["guard_formulas"] = json!(false);
        }
        record
    }
}

/// The rules for the log, spelt as in the policy file. Null if there are none.
fn record_rules(rules: &RedactRules) -> Value {
    match rules.is_empty() {
        true => Value::Null,
        false => rules.iter().map(|(column, rule)| (column.clone(), json!(rule))).collect(),
    }
}

fn without_defaults(mut record: Value) -> Value {
    if let Some(keys) = record.as_object_mut() {
        keys.retain(|_, value| ![Value::Null, json!(false), json!([])].contains(value));
    }
    record
}
