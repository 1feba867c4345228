//! `plan --grants`: all that the accounts need for their runs, as one script.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use crate::db::driver::Account;
use crate::db::history::name_for;
use crate::db::{self, Driver, Role};
use crate::destination::table::name_of;
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Engine, Family};
use crate::monitor;
use crate::policy::{Config, Database, IntoTable, MatchState, Policy};
use crate::preflight::{self, Level};

/// What an administrator runs on one database, in order.
#[derive(Default, Serialize)]
pub struct Script {
    pub database: String,
    pub grants: Vec<String>,
    /// What the statements cannot cover.
    pub notes: Vec<String>,
    #[serde(skip)]
    seen: HashSet<String>,
}

#[derive(Default)]
pub struct Scripts {
    pub by_database: BTreeMap<String, Script>,
    /// The policies that could not be looked at, whose grants are therefore missing.
    pub failures: Vec<Error>,
    /// The databases and throttles whose signals are covered already.
    watched: HashSet<String>,
}

impl Scripts {
    pub async fn gather(config: &Config, policies: &[Arc<Policy>]) -> Self {
        let mut scripts = Self::default();
        for policy in policies {
            if let Err(error) = scripts.add_policy(config, policy).await {
                let activity = format!("policy {} on {}", policy.name, policy.database.name);
                scripts.note(&policy.database, format!("Policy {} is not covered.", policy.name));
                scripts.failures.push(error.during(activity));
            }
        }
        scripts
    }

    fn script(&mut self, database: &Database) -> &mut Script {
        let new = || Script { database: database.name.clone(), ..Script::default() };
        self.by_database.entry(database.name.clone()).or_insert_with(new)
    }

    fn add(&mut self, database: &Database, statements: impl IntoIterator<Item = String>) {
        let Script { grants, seen, .. } = self.script(database);
        grants.extend(statements.into_iter().filter(|statement| seen.insert(statement.clone())));
    }

    fn note(&mut self, database: &Database, note: String) {
        let Script { notes, seen, .. } = self.script(database);
        notes.extend(seen.insert(note.clone()).then_some(note));
    }

    async fn add_policy(&mut self, config: &Config, policy: &Policy) -> Result<()> {
        let (database, name) = (&policy.database, policy.section_name());
        let inspection = preflight::inspect(config, policy).await?;
        let engine = inspection.server.engine;
        let is_stand_in = policy.state().is_some_and(MatchState::is_stand_in);
        let refusals = || inspection.findings.iter().filter(|it| it.level == Level::Refusal);
        let unseen = refusals().find(|it| ["table", "children", "table_kind"].contains(&it.check));
        if let Some(finding) = unseen.filter(|_| !engine.speaks_mysql()) {
            return Err(Error {
                advice: finding.remedy.clone(),
                ..Error::refused(&finding.message)
            });
        }
        for finding in refusals().filter(|it| it.check == "row_security") {
            let remedy = finding.remedy.as_deref().unwrap_or_default();
            self.note(database, format!("No grant is enough, since {}. {remedy}", finding.message));
        }
        if unseen.is_some()
            || refusals().any(|it| it.check == "foreign_keys")
            || inspection.draft.is_none() && !policy.large_objects.is_empty()
        {
            let again = "Run `ebbtide plan --grants` again after this script";
            self.note(
                database,
                format!("{again}: the account cannot yet see all that {name} needs."),
            );
        }
        if policy.pattern().is_some() && engine != Engine::Sqlite {
            self.note(
                database,
                format!("A table that matches {name} later needs the same grants."),
            );
        }
        if policy.throttle.probe.as_ref().is_some_and(|probe| probe.prometheus.is_none()) {
            self.note(database, format!("The probe of {name} also needs SELECT on what it reads."));
        }
        self.add(database, inspection.grants.iter().filter(|_| !is_stand_in).cloned());

        if is_stand_in || policy.into.is_some() {
            let mut driver = db::connect(&database.url, Role::Read).await?;
            let found = match is_stand_in {
                true => on_hidden_tables(&mut *driver, policy).await.map(|it| (it, None)),
                false => family_if_seen(&mut *driver, policy).await.map(|it| (Vec::new(), it)),
            };
            driver.close().await;
            let (statements, family) = found?;
            self.add(database, statements);
            if let Some(into) = policy.into.as_ref().filter(|_| !is_stand_in) {
                // MySQL will not even plan an INSERT in a session that cannot write.
                let mut driver = db::connect(&into.database.url, Role::Write).await?;
                let statements = on_destination(&mut *driver, policy, into, family.as_ref()).await;
                driver.close().await;
                self.add(&into.database, statements?);
            }
        }
        let into = policy.into.as_ref().map(|into| &into.database.name);
        let watch =
            format!("{:?}", (&database.name, into, policy.action, Arc::as_ptr(&policy.throttle)));
        if self.watched.insert(watch) {
            for (database, statements) in monitor::grants(policy).await? {
                self.add(&database, [statements]);
            }
        }
        Ok(())
    }
}

async fn family_if_seen(driver: &mut dyn Driver, policy: &Policy) -> Result<Option<Family>> {
    match preflight::family(driver, policy).await {
        Err(error) if matches!(error.kind, Kind::Refused | Kind::Denied) => Ok(None),
        family => family.map(Some),
    }
}

/// MySQL shows no table that an account has no grant on, and a grant has no pattern for tables.
/// So all that can be granted is the right to read every table of the schemas.
async fn on_hidden_tables(driver: &mut dyn Driver, policy: &Policy) -> Result<Vec<String>> {
    let Some(Account { quoted, dialect }) = driver.account().await? else { return Ok(Vec::new()) };
    let own = driver.current_schema().await?.unwrap_or_default();
    let patterns = policy.matched.iter().flat_map(|matched| &matched.set.patterns);
    let grant = |schema: Option<&str>| {
        let literal = schema.unwrap_or(&own).replace('_', "\\_").replace('%', "\\%");
        let like = literal.replace('*', "%").replace('?', "_");
        let has_bound = !like.contains('[') && !like.starts_with('%');
        has_bound.then(|| format!("GRANT SELECT ON {}.* TO {quoted};", dialect.name(&like)))
    };
    Ok(patterns.filter_map(|pattern| grant(pattern.schema())).collect())
}

async fn on_destination(
    driver: &mut dyn Driver,
    policy: &Policy,
    into: &IntoTable,
    family: Option<&Family>,
) -> Result<Vec<String>> {
    let Some(account) = driver.account().await? else { return Ok(Vec::new()) };
    let root = name_for(driver, &into.table).await?;
    let mut names = vec![root.clone()];
    match family {
        Some(family) => {
            names.extend((1..family.members.len()).map(|at| name_of(family, &root, at)))
        }
        None => {
            for spelling in policy.children.iter().flat_map(|child| policy.history_of(&child.table))
            {
                names.push(name_for(driver, &spelling).await?);
            }
        }
    }
    let (rules, mut statements) = (driver.grant_rules(), Vec::new());
    for name in &names {
        if driver.describe(name).await?.is_some() {
            statements.extend(rules.needs_schema_usage.then(|| account.grant_schema(&name.schema)));
            statements.extend(account.grant_missing(&["SELECT", "INSERT", "DELETE"], name));
        } else if rules.needs_schema_usage {
            // The account will own the table. This also creates a schema that is missing.
            let lacking = driver.missing_grant_to_create(name, true).await?;
            let (schema, to) = (account.dialect.name(&name.schema), &account.quoted);
            statements.push(
                lacking.unwrap_or(format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {to};")),
            );
        } else {
            statements
                .extend(account.grant_missing(&["SELECT", "INSERT", "DELETE", "CREATE"], name));
        }
    }
    // MySQL shows how far its log is flushed only with this.
    statements
        .extend((driver.dialect().engine() == Engine::Mysql).then(|| account.grant_process()));
    Ok(statements)
}
