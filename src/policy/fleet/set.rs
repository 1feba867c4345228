//! A policy with `tables`, and the policy that it becomes for each of them.

use std::sync::Arc;

use super::pattern::TablePattern;
use crate::model::error::{Error, Result};
use crate::model::schema::TableName;
use crate::policy::document::{Field, Section, shown};
use crate::policy::{Child, IntoTable, Policy};

const MAX_ENTRIES: usize = 10_000;
const MAX_PATTERNS: usize = 100;
const TABLE: &str = "{table}";
const SCHEMA: &str = "{schema}";

#[derive(Debug)]
pub struct TableSet {
    /// The policy's name in the file.
    pub name: String,
    /// The entries with no wildcard.
    pub named: Vec<String>,
    pub patterns: Vec<TablePattern>,
    pub exclude: Vec<TablePattern>,
}

/// How one table came under a policy with `tables`.
#[derive(Clone, Debug)]
pub struct Match {
    pub set: Arc<TableSet>,
    pub state: MatchState,
    /// The entry of `tables` that gave it.
    pub entry: String,
    /// Why it may not run.
    pub objection: Option<Error>,
    pub remarks: Arc<Remarks>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MatchState {
    /// `tables` names it in full.
    Named,
    Live {
        name: TableName,
        label: String,
    },
    /// Another policy removes its rows, so only this one's `keep_at_least` applies.
    MinimumOnly {
        name: TableName,
        label: String,
    },
    /// Only the archive has it.
    Gone {
        label: String,
    },
    /// The archive has it, and the database could not be asked.
    Unconfirmed {
        label: String,
    },
    /// It stands for the patterns, since the database has not listed its tables.
    Unlisted,
    /// It stands for the patterns, since they match no table.
    Empty,
}

/// What else the patterns of one policy met on one database.
#[derive(Debug, Default)]
pub struct Remarks {
    pub left_out: Vec<LeftOut>,
    /// The entries of `tables` and `exclude` that match nothing, each with its key.
    pub unused: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct LeftOut {
    pub table: String,
    pub why: String,
}

impl MatchState {
    /// The table's name in the archive.
    pub fn label(&self) -> Option<&str> {
        match self {
            Self::Live { label, .. }
            | Self::MinimumOnly { label, .. }
            | Self::Gone { label }
            | Self::Unconfirmed { label } => Some(label),
            Self::Named | Self::Unlisted | Self::Empty => None,
        }
    }

    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::Live { name, .. } | Self::MinimumOnly { name, .. } => Some(name),
            _ => None,
        }
    }

    pub fn is_stand_in(&self) -> bool {
        matches!(self, Self::Unlisted | Self::Empty)
    }
}

/// Reads `tables` and `exclude`. `None` for a section with `table`.
pub fn read(section: &Section<'_>) -> Result<Option<Arc<TableSet>>> {
    let Some(field) = section.get("tables") else {
        return section.forbid(&["exclude"], "needs `tables`").map(|()| None);
    };
    let count = field.names::<Vec<_>>()?.len();
    if !(1..=MAX_ENTRIES).contains(&count) {
        return Err(field.must_be(format!("a list of 1 to {MAX_ENTRIES} names and patterns")));
    }
    let (mut named, mut patterns) = (Vec::new(), Vec::new());
    let mut seen = std::collections::HashSet::new();
    for item in field.items() {
        match item.text()? {
            text if text.starts_with('!') => {
                let error = item.refuse(format!("{} cannot leave tables out here", shown(&text)));
                return Err(error.advise("List them under `exclude`, without the !."));
            }
            text if TablePattern::has_wildcard(&text) => patterns.push(read_pattern(item)?),
            text if seen.insert(text.clone()) => named.push(text),
            _ => {}
        }
    }
    let exclude = section.fields().filter(|field| field.key == "exclude");
    let exclude: Vec<_> = exclude.flat_map(Field::items).collect();
    if patterns.len().max(exclude.len()) > MAX_PATTERNS {
        return Err(field.refuse(format!("a policy takes at most {MAX_PATTERNS} patterns")));
    }
    let exclude: Vec<_> = exclude.into_iter().map(read_pattern).collect::<Result<_>>()?;
    let is_excluded = |spelling: &&String| {
        let (schema, name) = split(spelling);
        exclude.iter().any(|it| it.matches(schema.unwrap_or_default(), name, true))
    };
    if let Some(spelling) = named.iter().find(is_excluded) {
        let message = format!("{} is both named in `tables` and excluded", shown(spelling));
        return Err(field.refuse(message));
    }
    Ok(Some(Arc::new(TableSet { name: section.header.key.to_owned(), named, patterns, exclude })))
}

fn read_pattern(item: Field<'_>) -> Result<TablePattern> {
    TablePattern::parse(&item.text()?).map_err(|error| item.blame(error))
}

/// Refuses `{schema}` where there may be none, and one history table for several tables.
pub fn check(section: &Section<'_>, policy: &Policy, set: Option<&TableSet>) -> Result<()> {
    let is_qualified = match set {
        Some(set) => {
            set.named.iter().all(|name| name.contains('.'))
                && set.patterns.iter().all(|pattern| pattern.schema().is_some())
        }
        None => policy.table.contains('.'),
    };
    let into = policy.into.as_ref().map(|into| &into.table);
    let settings = policy.retain_from.as_ref().map(|from| &from.table);
    let names = policy.tables().skip(1).chain(&policy.keep_referenced_by).chain(&policy.unlink);
    if !is_qualified && names.chain(into).chain(settings).any(|name| name.contains(SCHEMA)) {
        let message = "{schema} needs each table to be written with its schema, as in public.log_*";
        return Err(section.header.refuse(message));
    }
    let is_several = set.is_some_and(|set| set.named.len() > 1 || !set.patterns.is_empty());
    if is_several && into.is_some_and(|name| !name.contains(TABLE) && !name.contains(SCHEMA)) {
        section.forbid(
            &["into"],
            "would mix several tables in one. Put {table} in its name, as in \"{table}_history\"",
        )?;
    }
    Ok(())
}

/// One policy for each table that is named in full, and one that stands for the patterns.
pub fn declare(policy: Policy, set: Option<&Arc<TableSet>>) -> Vec<Policy> {
    let Some(set) = set else {
        let (schema, name) = split(&policy.table);
        return vec![policy.with_names(|text| fill(text, schema, name), None)];
    };
    let matched = |state, entry: &str| {
        let (set, entry) = (set.clone(), entry.to_owned());
        Match { set, state, entry, objection: None, remarks: Arc::default() }
    };
    let named = set.named.iter().map(|spelling| {
        policy.for_table(spelling, split(spelling), matched(MatchState::Named, spelling))
    });
    let patterns = Vec::from_iter(set.patterns.iter().map(ToString::to_string)).join(", ");
    let stand_in = (!set.patterns.is_empty()).then(|| Policy {
        matched: Some(matched(MatchState::Unlisted, &patterns)),
        table: patterns,
        ..policy.clone()
    });
    named.chain(stand_in).collect()
}

fn split(spelling: &str) -> (Option<&str>, &str) {
    let (schema, name) = spelling.split_once('.').unzip();
    let quotes = ['"', '`'];
    (schema.map(|it| it.trim_matches(quotes)), name.unwrap_or(spelling).trim_matches(quotes))
}

/// A name that is put in is not searched for placeholders again.
fn fill(text: &str, schema: Option<&str>, name: &str) -> String {
    let parts = text.split(TABLE).map(|part| part.replace(SCHEMA, schema.unwrap_or(SCHEMA)));
    Vec::from_iter(parts).join(name)
}

impl Policy {
    /// This policy's rule on one table. With a schema, the other tables that the rule names
    /// without one are those of that schema, so that one tenant's rows never take another's.
    pub fn for_table(
        &self,
        spelling: &str,
        (schema, name): (Option<&str>, &str),
        matched: Match,
    ) -> Self {
        Self {
            name: format!("{}/{}", matched.set.name, matched.state.label().unwrap_or(spelling)),
            table: spelling.to_owned(),
            matched: Some(matched),
            ..self.with_names(|text| fill(text, schema, name), schema)
        }
    }

    fn with_names(&self, fill: impl Fn(&str) -> String, schema: Option<&str>) -> Self {
        let beside = |text: &str, dots: usize| match schema {
            Some(schema) if text.matches('.').count() == dots => format!("{schema}.{}", fill(text)),
            _ => fill(text),
        };
        let child = |child: &Child| Child {
            table: beside(&child.table, 0),
            parent: child.parent.as_deref().map(|parent| beside(parent, 0)),
            ..child.clone()
        };
        let into = |into: &IntoTable| IntoTable { table: fill(&into.table), ..into.clone() };
        let mut policy = Self {
            children: self.children.iter().map(child).collect(),
            keep_referenced_by: self.keep_referenced_by.iter().map(|it| beside(it, 0)).collect(),
            unlink: self.unlink.iter().map(|it| beside(it, 1)).collect(),
            allow_triggers: self.allow_triggers.iter().map(|it| fill(it)).collect(),
            into: self.into.as_ref().map(into),
            ..self.clone()
        };
        if let Some(from) = &mut policy.retain_from {
            from.table = beside(&from.table, 0);
        }
        policy
    }

    pub fn state(&self) -> Option<&MatchState> {
        self.matched.as_ref().map(|matched| &matched.state)
    }

    /// Its name in the file, which all the tables of `tables` share.
    pub fn section_name(&self) -> &str {
        self.matched.as_ref().map_or(&self.name, |matched| &matched.set.name)
    }

    /// The entry of `tables` that gave its table, if that has a wildcard.
    pub fn pattern(&self) -> Option<&str> {
        self.matched.as_ref().filter(|it| it.state.label().is_some()).map(|it| &*it.entry)
    }

    /// What is said of a pattern's table when it is first met.
    pub fn announcement(&self) -> Option<String> {
        let (table, database, policy) = (&self.table, &self.database.name, self.section_name());
        Some(format!("{table} in {database} newly matches {} of policy {policy}", self.pattern()?))
    }

    /// Whether a pattern's table was dropped, and only its archive is left.
    pub fn is_gone(&self) -> bool {
        matches!(self.state(), Some(MatchState::Gone { .. }))
    }

    /// False only where the table is surely not among this policy's. It spares a look in the
    /// catalog for each other table of a pattern.
    pub fn may_reach(&self, table: &TableName) -> bool {
        let is_spelt = |spelling: &String| {
            let (spelling, name) = (spelling.to_lowercase(), table.name.to_lowercase());
            let (schema, own) = split(&spelling);
            spelling == name
                || own == name && schema.is_none_or(|it| it == table.schema.to_lowercase())
        };
        match self.state() {
            None => true,
            Some(state) if let Some(own) = state.table() => {
                own == table || self.tables().skip(1).any(is_spelt)
            }
            Some(_) => self.tables().any(is_spelt),
        }
    }
}
