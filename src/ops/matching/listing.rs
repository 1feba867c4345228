//! The tables of one database, and which of them a policy's patterns match.

use std::collections::HashSet;
use std::sync::Arc;

use super::claims::{Claim, Claims};
use crate::archive::Store;
use crate::db::driver::{ListedTable, choose_table};
use crate::db::{self, Role};
use crate::destination::table::register;
use crate::model::error::{Error, Result};
use crate::model::schema::TableName;
use crate::policy::{LeftOut, Match, MatchState, Policy, Remarks, TablePattern};

const LEFT_OUT_SHOWN: usize = 5;

pub struct Listing {
    /// In order of their labels.
    pub tables: Result<Vec<ListedTable>>,
    /// The schema of a table whose label has none.
    pub plain_schema: Option<String>,
    history: HashSet<TableName>,
    pub folders: Result<Vec<String>>,
}

/// What the patterns of one policy give on one database, before other policies have their say.
pub struct Matches<'a> {
    stand_in: &'a Policy,
    live: Vec<(Policy, &'a ListedTable)>,
    pub archived: Vec<Policy>,
    remarks: Remarks,
    failure: Option<&'a Error>,
}

fn patterns_of(stand_in: &Policy) -> &[TablePattern] {
    stand_in.matched.as_ref().map_or(&[], |matched| &matched.set.patterns)
}

/// The policy of one table that a pattern gave.
pub fn member(
    stand_in: &Policy,
    pattern: &TablePattern,
    (spelling, name): (&str, &TableName),
    state: MatchState,
) -> Option<Policy> {
    let matched = Match { state, entry: pattern.to_string(), ..stand_in.matched.clone()? };
    let schema = pattern.schema().map(|_| &*name.schema).filter(|schema| !schema.is_empty());
    Some(stand_in.for_table(spelling, (schema, &name.name), matched))
}

impl Listing {
    /// The policies are all on one database, and there is at least one.
    pub async fn read(store: &Store, stand_ins: &[&Policy]) -> Self {
        let database = &stand_ins[0].database;
        let patterns: Vec<_> = stand_ins.iter().flat_map(|policy| patterns_of(policy)).collect();
        let read = async {
            let mut driver = db::connect(&database.url, Role::Read).await?;
            let tables = driver.list_tables(patterns.iter().any(|it| it.schema().is_some())).await;
            driver.close().await;
            let mut tables = tables?;
            tables.sort_by(|one, other| one.label.cmp(&other.label));
            let names: Vec<_> = tables.iter().map(|table| &*table.name.name).collect();
            let history = register::among(store, database, &names).await?;
            Ok::<_, Error>((tables, history))
        };
        let (tables, history) = match read.await {
            Ok((tables, history)) => (Ok(tables), history),
            Err(error) => {
                let activity = format!("cannot list the tables of {}", database.name);
                (Err(error.during(activity)), HashSet::new())
            }
        };
        let plain = tables.iter().flatten().find(|table| table.label == table.name.name);
        let plain_schema = plain.map(|table| table.name.schema.clone());
        Self { tables, plain_schema, history, folders: store.table_folders(&database.name).await }
    }

    pub fn matches<'a>(&'a self, stand_in: &'a Policy) -> Matches<'a> {
        let mut found = Matches {
            stand_in,
            live: Vec::new(),
            archived: Vec::new(),
            remarks: Remarks::default(),
            failure: self.tables.as_ref().err(),
        };
        let (Ok(tables), Some(Match { set, .. })) = (&self.tables, &stand_in.matched) else {
            return found;
        };
        let fits = |pattern: &TablePattern, table: &ListedTable| {
            pattern.matches(&table.name.schema, &table.name.name, table.is_visible)
        };
        // A name with no schema is excluded in every schema.
        let excludes = |pattern: &TablePattern, table: &ListedTable| {
            pattern.matches(&table.name.schema, &table.name.name, true)
        };
        let matching: Vec<_> =
            tables.iter().filter(|table| set.patterns.iter().any(|it| fits(it, table))).collect();
        let names: Vec<_> = matching.iter().map(|it| (it.name.clone(), it.is_visible)).collect();
        let named = set.named.iter().filter_map(|it| choose_table(it, &names).ok().flatten());
        let named: HashSet<_> = named.collect();
        for table in matching.iter().filter(|table| !named.contains(&table.name)) {
            let own: Vec<_> = set.patterns.iter().filter(|it| fits(it, table)).collect();
            let ours: Option<Vec<_>> = own.iter().map(|it| it.why_ours(&table.name.name)).collect();
            let why = if let Some(pattern) = set.exclude.iter().find(|it| excludes(it, table)) {
                format!("`exclude` has {pattern}")
            } else if let Some(parent) = &table.parent {
                format!("its rows are part of {parent}")
            } else if let Some(why) = ours {
                why[0].to_owned()
            } else if self.history.contains(&table.name) {
                Claim::History.to_string()
            } else {
                let (name, label) = (table.name.clone(), table.label.clone());
                let state = MatchState::Live { name, label };
                let policy = member(stand_in, own[0], (&table.spelling(), &table.name), state);
                found.live.extend(policy.map(|policy| (policy, *table)));
                continue;
            };
            found.remarks.left_out.push(LeftOut { table: table.label.clone(), why });
        }
        for pattern in set.patterns.iter().filter(|it| !matching.iter().any(|one| fits(it, one))) {
            found.remarks.unused.push(("tables", pattern.to_string()));
        }
        for pattern in set.exclude.iter().filter(|it| !matching.iter().any(|t| excludes(it, t))) {
            found.remarks.unused.push(("exclude", pattern.to_string()));
        }
        found
    }
}

impl Matches<'_> {
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.live.iter().map(|(policy, _)| policy).chain(&self.archived)
    }

    /// Adds the policies that stand. `all` ends with those that the same policy names in full.
    pub fn settle(mut self, claims: &Claims, all: &mut Vec<Policy>) {
        let (mut own, stand_in) = (Vec::new(), self.stand_in);
        for (mut policy, table) in self.live {
            let Some(claim) = claims.against(&policy, table) else {
                own.push(policy);
                continue;
            };
            let (name, label, why) = (table.name.clone(), table.label.clone(), claim.to_string());
            let objection = Error::refused(format!("{label} is left out, since {why}"));
            self.remarks.left_out.push(LeftOut { table: label.clone(), why });
            // Another policy must not be a way around this one's minimum.
            if let Some(matched) = &mut policy.matched
                && policy.keep_at_least.is_some()
                && matches!(claim, Claim::Named(_) | Claim::Child(_))
            {
                (matched.state, matched.objection) =
                    (MatchState::MinimumOnly { name, label }, Some(objection));
                own.push(policy);
            }
        }
        let is_sibling = |it: &&mut Policy| {
            it.section_name() == stand_in.name && it.database.name == stand_in.database.name
        };
        let named: Vec<_> = all.iter_mut().rev().take_while(is_sibling).collect();
        let is_live = |it: &Policy| matches!(it.state(), Some(MatchState::Live { .. }));
        if self.failure.is_some() || named.is_empty() && !own.iter().any(is_live) {
            own.push(refused(stand_in, self.failure, &self.remarks));
        }
        own.extend(self.archived);
        let remarks = Arc::new(self.remarks);
        for matched in named.into_iter().chain(&mut own).flat_map(|policy| &mut policy.matched) {
            matched.remarks = remarks.clone();
        }
        all.extend(own);
    }

    /// A person's rows are looked for in a table whatever policies it has.
    pub fn settle_for_subject(self, claims: &Claims, all: &mut Vec<Policy>) {
        let own = Claims::of_children(self.policies());
        let is_free = |(policy, table): &&(Policy, &ListedTable)| {
            !claims.is_history(policy, table) && own.against(policy, table).is_none()
        };
        all.extend(self.live.iter().filter(is_free).map(|(policy, _)| policy.clone()));
        all.extend(self.archived);
        let has_named = self.stand_in.matched.as_ref().is_some_and(|it| !it.set.named.is_empty());
        if self.failure.is_some() || all.is_empty() && !has_named {
            all.push(refused(self.stand_in, self.failure, &self.remarks));
        }
    }
}

/// The stand-in, with why it has no tables.
fn refused(stand_in: &Policy, failure: Option<&Error>, remarks: &Remarks) -> Policy {
    let (database, patterns) = (&stand_in.database.name, &stand_in.table);
    let shown = remarks.left_out.iter().take(LEFT_OUT_SHOWN);
    let left_out: String =
        shown.map(|it| format!(" {} is left out, since {}.", it.table, it.why)).collect();
    let (state, objection) = match failure {
        Some(error) => (MatchState::Unlisted, error.clone()),
        None => (
            MatchState::Empty,
            Error::refused(format!("no table of {database} matches {patterns}")).advise(format!(
                "Check the pattern, and that this account can see the tables.{left_out}"
            )),
        ),
    };
    let objection = Some(objection);
    let matched = stand_in.matched.clone().map(|matched| Match { state, objection, ..matched });
    Policy { matched, ..stand_in.clone() }
}
