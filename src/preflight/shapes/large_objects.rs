//! A PostgreSQL large object lives outside its row, which holds only its number.

use crate::db::LargeObjects;
use crate::db::driver::{OidColumn, Privilege};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Derived, Engine, Family, Type};
use crate::policy::{Action, Policy};
use crate::preflight::Finding;
use crate::preflight::checks::references::label;
use crate::preflight::context::Checks;

const CHECK: &str = "large_objects";

/// The member and the column that an entry of `large_objects` names.
fn find(family: &Family, spelling: &str) -> Option<(usize, usize)> {
    let spelling = spelling.trim();
    family.root().find(spelling).map(|column| (0, column)).or_else(|| {
        let (label, column) = spelling.rsplit_once('.')?;
        let member = family.tables().position(|table| table.label.eq_ignore_ascii_case(label))?;
        Some((member, family.members[member].table.find(column)?))
    })
}

/// Adds a column for the bytes of each object, where the action keeps them.
pub fn add_columns(policy: &Policy, family: &mut Family) {
    for spelling in policy.large_objects.iter().filter(|_| policy.action.reads_rows()) {
        let Some((member, column)) = find(family, spelling) else { continue };
        let table = &mut family.members[member].table;
        let name = table.columns[column].name.clone();
        let derived = Derived::LargeObject(name.clone());
        if table.columns.iter().all(|column| column.derived.as_ref() != Some(&derived)) {
            table.derive(&format!("_{name}_bytes"), "bytea", Type::Bytes, derived);
        }
    }
}

/// Gives the objects that each batch unlinks, and the GRANT statements that this takes.
pub async fn check(
    checks: &mut Checks<'_>,
    family: &Family,
) -> Result<(Option<LargeObjects>, Vec<String>)> {
    let (policy, mut columns) = (checks.policy, Vec::new());
    let sharers = match policy.large_objects.is_empty() {
        true => Vec::new(),
        false => checks.driver.oid_columns().await?,
    };
    for spelling in &policy.large_objects {
        let found = find(family, spelling).filter(|(member, column)| {
            let table = &family.members[*member].table;
            let is_it =
                |it: &OidColumn| it.table == table.name && it.name == table.columns[*column].name;
            sharers.iter().any(|it| is_it(it) && !it.is_array)
        });
        if found.is_none() {
            let message = match family.root().engine {
                Engine::Postgres => format!(
                    "large_objects names {spelling}, which is no oid column of the policy's tables"
                ),
                engine => format!("large_objects is set, and {engine} has no such objects"),
            };
            let remedy = "Name a column as COLUMN, or a child's as TABLE.COLUMN.";
            checks.add(Finding::refusal(CHECK, message).remedy(remedy));
        }
        columns.extend(found);
    }
    unlisted(checks, family, &columns).await?;
    for (member, column) in columns.iter().copied() {
        ownership(checks, family, member, column).await?;
    }
    if columns.is_empty() || !checks.deletes() {
        return Ok((None, Vec::new()));
    }
    let mut grants = Vec::new();
    for sharer in &sharers {
        grants.extend(sharing(checks, family, sharer).await?);
    }
    Ok((Some(LargeObjects { columns, sharers }), grants))
}

async fn unlisted(
    checks: &mut Checks<'_>,
    family: &Family,
    listed: &[(usize, usize)],
) -> Result<()> {
    for (member, table) in family.tables().enumerate() {
        for column in checks.driver.large_object_columns(&table.name).await? {
            let position = table.find(&column);
            if position.is_some_and(|position| listed.contains(&(member, position))) {
                continue;
            }
            let names = format!("{}.{column} names large objects", table.label);
            let is_array = position.is_some_and(|it| table.columns[it].declared.ends_with(']'));
            let spelling = if member == 0 { column } else { format!("{}.{column}", table.label) };
            let remedy = match is_array {
                true => "An array of them cannot leave with its row. Move their bytes to a bytea column first, with lo_get.".to_owned(),
                false => format!("To take them with their rows, add: large_objects = [{spelling:?}]"),
            };
            let finding = match checks.policy.action {
                Action::Redact => {
                    if family.members[0].redacted.iter().any(|it| Some(it.column) == position) {
                        let message =
                            format!("{names}, and redacting it leaves their bytes in the database");
                        let remedy = "Remove the objects that nothing names with vacuumlo.";
                        checks.add(Finding::warning(CHECK, message).remedy(remedy));
                    }
                    continue;
                }
                Action::Archive => Finding::refusal(
                    CHECK,
                    format!("{names}, and an archive would hold only their numbers"),
                ),
                Action::Copy => {
                    Finding::warning(CHECK, format!("{names}, and a copy holds only their numbers"))
                }
                Action::Purge => Finding::warning(
                    CHECK,
                    format!("{names}, and a purge leaves their bytes in the database"),
                ),
            };
            checks.add(finding.remedy(remedy));
        }
    }
    Ok(())
}

/// Only an object's owner may unlink it. This looks at the table's first rows.
async fn ownership(
    checks: &mut Checks<'_>,
    family: &Family,
    member: usize,
    column: usize,
) -> Result<()> {
    let (table, dialect) = (&family.members[member].table, checks.driver.dialect());
    let (name, from) = (dialect.name(&table.columns[column].name), dialect.table(&table.name));
    let sql = format!(
        "SELECT pg_get_userbyid(lomowner) FROM pg_largeobject_metadata
         WHERE oid IN (SELECT _t.{name} FROM {from} AS _t WHERE _t.{name} IS NOT NULL LIMIT 1000)
           AND NOT pg_has_role(lomowner, 'USAGE') AND NOT current_setting('lo_compat_privileges')::bool
         LIMIT 1"
    );
    let owner = match checks.driver.first_cell(&sql).await {
        Err(error) if error.kind == Kind::Interrupted => String::new(),
        owner => owner?,
    };
    if !owner.is_empty() && checks.deletes() {
        let message = format!(
            "the large objects of {} belong to {owner}, and only their owner can unlink them",
            table.label
        );
        let remedy = format!("Connect as {owner}, or as a member of that role.");
        checks.add(Finding::refusal(CHECK, message).remedy(remedy));
    }
    Ok(())
}

/// Each batch must see every row that could share an object. Gives the grant for that.
async fn sharing(
    checks: &mut Checks<'_>,
    family: &Family,
    sharer: &OidColumn,
) -> Result<Option<String>> {
    let (table, column) = (label(family.root(), &sharer.table), &sharer.name);
    let account =
        checks.driver.account().await?.filter(|_| family.position_of(&sharer.table).is_none());
    let grant = account.map(|account| account.grant(&[Privilege::Select], &sharer.table));
    let is_hidden = checks.properties(&sharer.table).await?.hides_rows;
    if is_hidden || !checks.driver.has_privilege(&Privilege::Select, &sharer.table).await? {
        let message = format!(
            "this account cannot read all of {table}.{column}, which may name the same large objects"
        );
        let remedy = match grant.as_ref().filter(|_| !is_hidden) {
            Some(grant) => format!("Run: {grant}"),
            None => "Connect as its owner.".to_owned(),
        };
        checks.add(Finding::refusal("grants", message).remedy(remedy));
        return Ok(grant);
    }
    let indexes = checks.indexes(&sharer.table).await?;
    if indexes.iter().all(|index| index.columns.first().is_none_or(|(first, _)| first != column)) {
        let message = format!(
            "{table}.{column} has no index, so each batch scans it for rows that share an object"
        );
        let remedy = checks.driver.how_to_index(&sharer.table, &[column]).await?;
        let remedy = Some(remedy).filter(|_| !sharer.is_array);
        checks.add(Finding { remedy, ..Finding::warning(CHECK, message) });
    }
    Ok(grant)
}
