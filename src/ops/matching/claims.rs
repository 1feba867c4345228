//! What the policy file already says of a table, which keeps a pattern from taking it.

use std::collections::HashMap;
use std::fmt;

use crate::db;
use crate::db::driver::ListedTable;
use crate::model::error::Error;
use crate::policy::{Config, MatchState, Policy};

/// Each but the first has the name of the policy that makes it.
#[derive(Clone)]
pub enum Claim {
    History,
    /// That policy names it in full, and removes its rows.
    Named(String),
    Child(String),
    Settings(String),
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::History => write!(f, "it is a history table that `into` fills"),
            Self::Named(policy) => write!(f, "policy {policy} names it"),
            Self::Child(policy) => write!(f, "it is a child in policy {policy}"),
            Self::Settings(policy) => write!(f, "policy {policy} reads its periods from it"),
        }
    }
}

#[derive(Default)]
pub struct Claims {
    /// By the name of a database, its address. Two names may mean one database.
    places: HashMap<String, String>,
    /// By place and spelling, each with whether its policy removes rows.
    claims: HashMap<(String, String), Vec<(Claim, bool)>>,
}

fn plain(spelling: &str) -> String {
    spelling.replace(['"', '`'], "").to_lowercase()
}

impl Claims {
    pub fn of<'a>(
        config: &Config,
        explicit: impl Iterator<Item = &'a Policy>,
        matched: impl Iterator<Item = &'a Policy>,
    ) -> Self {
        let places = config.databases.values().map(|it| (it.name.clone(), db::place(&it.url)));
        let places = places.filter_map(|(name, place)| Some((name, place?))).collect();
        let mut claims = Self { places, ..Self::default() };
        for policy in explicit {
            let claim = Claim::Named(policy.section_name().to_owned());
            claims.add(&policy.database.name, &policy.table, claim, policy);
            claims.add_others(policy);
        }
        matched.for_each(|policy| claims.add_others(policy));
        claims
    }

    pub fn of_children<'a>(policies: impl Iterator<Item = &'a Policy>) -> Self {
        let mut claims = Self::default();
        policies.for_each(|policy| claims.add_others(policy));
        claims
    }

    fn add_others(&mut self, policy: &Policy) {
        let (database, name) = (&policy.database.name, policy.section_name());
        for child in &policy.children {
            self.add(database, &child.table, Claim::Child(name.to_owned()), policy);
        }
        if let Some(from) = &policy.retain_from {
            self.add(database, &from.table, Claim::Settings(name.to_owned()), policy);
        }
        let Some(into) = &policy.into else { return };
        self.add(&into.database.name, &into.table, Claim::History, policy);
        for child in &policy.children {
            let spelling = policy.history_of(&child.table).unwrap_or_default();
            self.add(&into.database.name, &spelling, Claim::History, policy);
        }
    }

    fn key(&self, database: &str, spelling: &str) -> (String, String) {
        (self.places.get(database).map_or(database, String::as_str).to_owned(), plain(spelling))
    }

    fn add(&mut self, database: &str, spelling: &str, claim: Claim, by: &Policy) {
        let key = self.key(database, spelling);
        self.claims.entry(key).or_default().push((claim, by.action.removes_rows()));
    }

    fn on(&self, policy: &Policy, table: &ListedTable) -> impl Iterator<Item = &(Claim, bool)> {
        let qualified = format!("{}.{}", table.name.schema, table.name.name);
        let spellings = [Some(&qualified), Some(&table.name.name).filter(|_| table.is_visible)];
        let keys = spellings.into_iter().flatten().map(|it| self.key(&policy.database.name, it));
        Vec::from_iter(keys).into_iter().filter_map(|key| self.claims.get(&key)).flatten()
    }

    pub fn is_history(&self, policy: &Policy, table: &ListedTable) -> bool {
        self.on(policy, table).any(|(claim, _)| matches!(claim, Claim::History))
    }

    /// Why a pattern of this policy must leave the table alone.
    pub fn against(&self, policy: &Policy, table: &ListedTable) -> Option<&Claim> {
        let (removes, own) = (policy.action.removes_rows(), policy.section_name());
        let binds = |(claim, they_remove): &&(Claim, bool)| match claim {
            Claim::History => true,
            Claim::Named(_) => removes && *they_remove,
            Claim::Child(name) => name == own || removes && *they_remove,
            Claim::Settings(name) => name == own || removes,
        };
        self.on(policy, table).find(binds).map(|(claim, _)| claim)
    }

    /// Refuses a table that two patterns would each empty by its own period, and tables that
    /// would share one history table.
    pub fn add_objections(&self, all: &mut [Policy]) {
        let mut rivals: HashMap<_, Vec<usize>> = HashMap::new();
        let mut sharers: HashMap<_, Vec<usize>> = HashMap::new();
        for (position, policy) in all.iter().enumerate() {
            let is_live = matches!(policy.state(), Some(MatchState::Live { .. }));
            if is_live && policy.action.removes_rows() && policy.clause.is_none() {
                let table = policy.state().and_then(MatchState::table);
                let place = self.key(&policy.database.name, "").0;
                rivals.entry((place, table)).or_default().push(position);
            }
            if let Some(into) = &policy.into
                && (is_live || policy.state() == Some(&MatchState::Named))
            {
                let children = policy.children.iter().flat_map(|it| policy.history_of(&it.table));
                for table in children.chain([into.table.clone()]) {
                    sharers.entry((policy.section_name(), table)).or_default().push(position);
                }
            }
        }
        let mut objections = Vec::new();
        for group in rivals.values().filter(|group| group.len() > 1) {
            let (one, other) = (&all[group[0]], &all[group[1]]);
            let (table, one, other) = (&one.table, one.section_name(), other.section_name());
            let error = Error::refused(format!("policies {one} and {other} both match {table}"))
                .advise(
                    "The shorter period would win. Leave it out of one of them with `exclude`.",
                );
            objections.extend(group.iter().map(|position| (*position, error.clone())));
        }
        for ((_, history), group) in sharers.iter().filter(|(_, group)| group.len() > 1) {
            let (one, other) = (&all[group[0]].table, &all[group[1]].table);
            let error = Error::refused(format!("{one} and {other} would both fill {history}"))
                .advise("Put both {schema} and {table} in the name that `into` gives.");
            objections.extend(group.iter().map(|position| (*position, error.clone())));
        }
        for (position, error) in objections {
            if let Some(matched) = &mut all[position].matched {
                matched.objection = Some(error);
            }
        }
    }
}
