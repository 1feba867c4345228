//! The least grants with which a policy runs, and which of them the account lacks.

use std::collections::BTreeSet;

use super::references::label;
use super::waivers;
use crate::db::Reference;
use crate::db::driver::{Account, Privilege};
use crate::model::error::Result;
use crate::model::schema::{Family, TableName};
use crate::preflight::Finding;
use crate::preflight::context::Checks;

/// Gives the GRANT statements, and whether the account can read the family.
pub async fn check(
    checks: &mut Checks<'_>,
    family: &Family,
    references: &[Reference],
    settings: Option<&TableName>,
) -> Result<(Vec<String>, bool)> {
    let Some(account) = checks.driver.account().await? else { return Ok((Vec::new(), true)) };
    let rules = checks.driver.grant_rules();
    let locks = rules.needs_lock_privilege
        && checks.deletes()
        && (family.has_children()
            || !references.is_empty()
            || checks.policy.keep_newest.is_some()
            || !checks.policy.large_objects.is_empty());
    let mut needs: Vec<(&TableName, Vec<Privilege>)> = Vec::new();
    for table in family.tables() {
        let mut privileges = on_members(checks);
        let column = &table.columns[table.key_columns().next().unwrap_or(0)];
        privileges.extend(locks.then(|| Privilege::Lock(column.name.clone())));
        let redacted = family.members[0].redacted.iter().filter(|_| checks.updates());
        let settable = redacted.map(|it| &table.columns[it.column]).filter(|it| !it.generated);
        let updated: Vec<_> = settable.map(|column| column.name.clone()).collect();
        privileges.extend((!updated.is_empty()).then_some(Privilege::Update(updated)));
        needs.push((&table.name, privileges));
    }
    for read in references.iter().map(|reference| &reference.from).chain(settings) {
        if needs.iter().all(|(table, _)| *table != read) {
            needs.push((read, vec![Privilege::Select]));
        }
    }
    for reference in references {
        let own = needs.iter_mut().find(|(table, _)| **table == reference.from);
        if let Some(((_, privileges), clearing)) = own.zip(reference.clearing.as_ref()) {
            let sees_triggers = looks_at(checks, waivers::TRIGGERS).then_some(Privilege::Trigger);
            for privilege in
                sees_triggers.into_iter().chain([Privilege::Update(clearing.columns.clone())])
            {
                if !privileges.contains(&privilege) {
                    privileges.push(privilege);
                }
            }
        }
    }

    let (mut statements, mut readable) = (server_wide(checks, &account), true);
    for (table, privileges) in &needs {
        let schema = rules.needs_schema_usage.then(|| account.grant_schema(&table.schema));
        statements.extend(schema.clone().filter(|grant| !statements.contains(grant)));
        statements.push(account.grant(privileges, table));
        let mut missing = Vec::new();
        for privilege in privileges {
            // Triggers have their own check.
            let tested = *privilege == Privilege::Select
                || (*privilege != Privilege::Trigger && checks.can_plan_writes());
            if tested && !checks.driver.has_privilege(privilege, table).await? {
                missing.push(privilege.clone());
            }
        }
        if !missing.is_empty() {
            let unread = missing.contains(&Privilege::Select);
            readable &= !unread;
            let schema = schema.filter(|_| unread).map(|grant| grant + " ").unwrap_or_default();
            let message = format!("this account lacks a grant on {}", label(family.root(), table));
            let remedy = format!("Run: {schema}{}", account.grant(&missing, table));
            checks.add(Finding::refusal("grants", message).remedy(remedy));
        }
    }
    let columns = family.tables().flat_map(|table| &table.columns);
    for schema in BTreeSet::from_iter(columns.filter_map(|column| column.operator_schema.as_ref()))
    {
        let grant = account.grant_schema(schema);
        if statements.contains(&grant) {
            continue;
        }
        if !checks.driver.may_use_schema(schema).await? {
            let message =
                format!("this account may not use {schema}, whose operators compare its columns");
            checks.add(Finding::refusal("grants", message).remedy(format!("Run: {grant}")));
            readable = false;
        }
        statements.push(grant);
    }
    let drops_partitions = checks.policy.drop_partitions && checks.deletes();
    if drops_partitions && checks.driver.is_multi_primary().await? {
        let message = "partitions go by batches, since on a cluster DDL aborts the application's open transactions";
        checks.add(Finding::note("partitions", message));
    } else if drops_partitions {
        let root = family.root();
        for need in checks.driver.partition_needs(&account, &root.name).await? {
            if !need.is_met {
                let message = format!("this account may not drop partitions of {}", root.label);
                let remedy = match &need.statements {
                    Some(statements) => format!("Run: {statements}"),
                    None => "Connect as the table's owner, or remove drop_partitions.".to_owned(),
                };
                checks.add(Finding::refusal("grants", message).remedy(remedy));
            }
            statements.extend(need.statements);
        }
    }
    Ok((statements, readable))
}

/// The grants as far as the policy's own words give them, since MySQL hides an ungranted table.
pub async fn for_unseen(checks: &mut Checks<'_>) -> Result<Vec<String>> {
    let hides_tables = checks.driver.grant_rules().hides_ungranted;
    let Some(account) = checks.driver.account().await?.filter(|_| hides_tables) else {
        return Ok(Vec::new());
    };
    let database = checks.driver.current_schema().await?.unwrap_or_default();
    let children = checks.policy.children.iter().map(|child| &child.table);
    let mut statements = server_wide(checks, &account);
    for spelling in [&checks.policy.table].into_iter().chain(children) {
        let (schema, name) = spelling.split_once('.').unwrap_or((&database, spelling));
        let table = TableName { schema: schema.to_owned(), name: name.to_owned() };
        let mut privileges = on_members(checks);
        privileges.extend(checks.updates().then_some(Privilege::Update(Vec::new())));
        statements.push(account.grant(&privileges, &table));
    }
    for (spelling, column) in checks.policy.unlink.iter().filter_map(|name| name.rsplit_once('.')) {
        let (schema, name) = spelling.split_once('.').unwrap_or((&database, spelling));
        let table = TableName { schema: schema.to_owned(), name: name.to_owned() };
        let privileges = [Privilege::Select, Privilege::Update(vec![column.to_owned()])];
        statements.push(account.grant(&privileges, &table));
    }
    Ok(statements)
}

fn looks_at(checks: &Checks<'_>, check: &str) -> bool {
    checks.writes()
        && checks.driver.grant_rules().hides_ungranted
        && checks.policy.waive.iter().all(|name| name != check)
}

fn on_members(checks: &Checks<'_>) -> Vec<Privilege> {
    let mut privileges = vec![Privilege::Select];
    privileges.extend(checks.deletes().then_some(Privilege::Delete));
    privileges.extend(looks_at(checks, waivers::TRIGGERS).then_some(Privilege::Trigger));
    privileges
}

fn server_wide(checks: &Checks<'_>, account: &Account) -> Vec<String> {
    looks_at(checks, waivers::FOREIGN_KEYS).then(|| account.grant_process()).into_iter().collect()
}
