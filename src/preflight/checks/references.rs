//! Foreign keys into the family that are not its joins. None may ever fire.

use super::{join_types, waivers};
use crate::db::driver::{ForeignKey, OnDelete, Privilege};
use crate::db::{Clearing, Reference};
use crate::model::error::Result;
use crate::model::schema::{Engine, Family, Join, Table, TableName};
use crate::preflight::Finding;
use crate::preflight::context::Checks;
use crate::preflight::family::{self, Resolved};

pub async fn check(checks: &mut Checks<'_>, resolved: &Resolved) -> Result<Vec<Reference>> {
    if !checks.deletes() {
        return Ok(Vec::new());
    }
    let family = &resolved.family;
    if let (false, Some(account)) = (resolved.sees_all_keys, checks.driver.account().await?) {
        let label = &family.root().label;
        let message =
            format!("this account cannot see every foreign key that cascades from {label}");
        waivers::refuse(checks, waivers::FOREIGN_KEYS, message, account.grant_process());
    }
    let keepers = keepers(checks, resolved).await?;
    let mut references = Vec::new();
    for (member, (table, keys)) in family.tables().zip(&resolved.inbound).enumerate() {
        for key in keys {
            let kin = family.members.iter().find(|other| other.table.name == key.from);
            let clearing = clearing(checks, resolved, member, key).await?;
            let is_unlinked = clearing.as_ref().is_some_and(|it| it.is_unlinked);
            let cascades = key.action.is_some()
                && kin.is_none()
                && !keepers.contains(&key.from)
                && !is_unlinked;
            if key.join.is_empty() && !cascades {
                unseen_columns(checks, table, key).await?;
                continue;
            }
            if kin.is_some() || is_unlinked || key.action.is_some() && keepers.contains(&key.from) {
                join_types::check(checks, table, key).await?;
            }
            // A row that a child's `where` leaves out still uses the key, and keeps its parent.
            let whole = kin.filter(|kin| kin.condition.is_none());
            if whole.is_some_and(|kin| kin.parent == Some(member) && same(&kin.join, &key.join)) {
                continue;
            }
            let from = label(family.root(), &key.from);
            if let Some(rule) = key.action.filter(|_| cascades).map(OnDelete::sql) {
                let (to, name) = (&table.label, &key.name);
                let message = format!("{from} references {to} with ON DELETE {rule} ({name})");
                let remedy = cascade_remedy(checks, family, &from).await?;
                checks.add(Finding::refusal("cascade", message).remedy(remedy));
                continue;
            }
            let to = &table.label;
            let message = match &clearing {
                Some(Clearing { columns, is_unlinked: true, .. }) => format!(
                    "{from}.{} is set to NULL in the rows that stay, when its row of {to} leaves",
                    columns.join(", ")
                ),
                Some(_) => {
                    format!("a row of {to} stays while {from} references it from another family")
                }
                None => format!("a row of {to} stays while {from} references it"),
            };
            checks.add(Finding::note("references", message));
            let has_action = key.action.is_some();
            references.push(Reference {
                from: key.from.clone(),
                member,
                join: key.join.clone(),
                has_action,
                clearing,
            });
        }
    }
    Ok(references)
}

/// How a batch clears a key into a member, if `unlink` names it or it points down the family.
async fn clearing(
    checks: &mut Checks<'_>,
    resolved: &Resolved,
    member: usize,
    key: &ForeignKey,
) -> Result<Option<Clearing>> {
    let is_in_key = |name: &&String| key.join.iter().any(|(own, _)| own == *name);
    let named = resolved.unlinked.iter().filter(|(table, _)| table.name == key.from);
    let mut columns: Vec<_> = named.map(|(_, column)| column).filter(is_in_key).cloned().collect();
    let is_unlinked = !columns.is_empty();
    if let Some(from) =
        resolved.family.position_of(&key.from).filter(|from| *from < member && !is_unlinked)
    {
        columns.extend(resolved.family.members[from].pointers.iter().filter(is_in_key).cloned());
    }
    if columns.is_empty() {
        return Ok(None);
    }
    let mut self_updating = checks.driver.self_updating_columns(&key.from).await?;
    self_updating.retain(|name| !columns.contains(name));
    let spares_heirs = resolved.family.root().engine == Engine::Postgres
        && !checks.properties(&key.from).await?.is_partitioned;
    Ok(Some(Clearing { columns, self_updating, spares_heirs, is_unlinked }))
}

/// A table with no key can have neither `children` nor `keep_referenced_by`.
async fn cascade_remedy(checks: &mut Checks<'_>, family: &Family, from: &str) -> Result<String> {
    let (root, label) = (family.root(), &family.root().label);
    Ok(if family.keyless().is_none() {
        format!(
            "To remove its rows with their parents, add: children = [{from:?}]. \
             To keep the parents that it references: keep_referenced_by = [{from:?}]"
        )
    } else if checks.properties(&root.name).await?.heirs.is_empty() {
        format!("Give {label} a primary key first. A table with no key can have no children.")
    } else {
        format!(
            "{label} has heirs, so it can have no children. Replace this policy with one for each \
             inheriting table, and make {from} a child of the one that it references."
        )
    })
}

/// MySQL and MariaDB show a key's columns only to an account that has a grant on its table.
async fn unseen_columns(checks: &mut Checks<'_>, table: &Table, key: &ForeignKey) -> Result<()> {
    let (from, to) = (label(table, &key.from), &table.label);
    let message = format!("this account lacks a grant on {from}, which references {to}");
    let account = checks.driver.account().await?;
    let grant = account.map(|account| account.grant(&[Privilege::Select], &key.from));
    let remedy = grant.map(|grant| format!("Run: {grant}"));
    checks.add(Finding { remedy, ..Finding::refusal("grants", message) });
    Ok(())
}

/// The tables of `keep_referenced_by`.
async fn keepers(checks: &mut Checks<'_>, resolved: &Resolved) -> Result<Vec<TableName>> {
    let (policy, root) = (checks.policy, resolved.family.root());
    let referencing = || resolved.inbound.iter().flatten().map(|key| &key.from);
    let mut keepers = Vec::new();
    for spelling in &policy.keep_referenced_by {
        // MySQL can show a table's key, and hide the table until it is granted.
        let name = match referencing().find(|from| label(root, from) == *spelling) {
            Some(name) => name.clone(),
            None => {
                let table = family::find(checks.driver, policy, spelling).await;
                let Some(table) = checks.unless_refused("references", table)? else { continue };
                table.name
            }
        };
        let fault = if resolved.family.tables().skip(1).any(|child| child.name == name) {
            "is also in children"
        } else if referencing().all(|from| *from != name) {
            "has no foreign key to the policy's tables, so it would keep nothing"
        } else {
            keepers.push(name);
            continue;
        };
        let message = format!("{spelling} is in keep_referenced_by, but {fault}");
        checks.add(Finding::refusal("references", message).remedy("Take it out of that list."));
    }
    Ok(keepers)
}

/// A table as the policy can spell it.
pub fn label(root: &Table, table: &TableName) -> String {
    if root.label == root.name.name && table.schema == root.name.schema {
        table.name.clone()
    } else {
        format!("{}.{}", table.schema, table.name)
    }
}

fn same(left: &Join, right: &Join) -> bool {
    left.len() == right.len() && left.iter().all(|pair| right.contains(pair))
}
