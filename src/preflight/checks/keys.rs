//! The key to walk the table by, and the indexes that keep each batch short.

use super::references::label;
use super::waivers::CHILD_INDEX;
use crate::db::Reference;
use crate::db::driver::Index;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Family, Join, Member, Table, TableName, Type};
use crate::preflight::context::Checks;
use crate::preflight::mentions::mentions;
use crate::preflight::{Finding, Level};

/// A child with no index is read in full for each batch, which costs little up to this size.
const SMALL_CHILD_ROWS: u64 = 10_000;

/// Gives whether some child has no index for its join.
pub async fn check(
    checks: &mut Checks<'_>,
    family: &Family,
    references: &[Reference],
    readable: bool,
) -> Result<bool> {
    let mut scans_children = false;
    let mut indexes = Vec::new();
    for table in family.tables() {
        indexes.push(checks.indexes(&table.name).await?);
    }
    root_key(checks, family, &indexes[0]).await?;
    for (member, own) in family.members.iter().zip(&indexes) {
        let Some(parent) = member.parent else { continue };
        let (child, above) = (&member.table.label, &family.members[parent].table.label);
        let referenced: Vec<_> = member.join.iter().map(|(_, column)| column.as_str()).collect();
        if !indexes[parent].iter().any(|index| is_unique_within(index, &referenced)) {
            let columns = referenced.join(", ");
            let message = format!(
                "{child} joins {above} on {columns}, which is not unique, so its rows could also \
                 belong to a parent that stays"
            );
            let remedy = format!("Join on a key of {above}.");
            checks.add(Finding::refusal("join", message).remedy(remedy));
        }
        let condition = member.condition.as_ref().map(|it| it.on("_m")).unwrap_or_default();
        if !is_indexed(own, &member.join, &condition) {
            scans_children = true;
            unindexed_child(checks, member, above, readable).await?;
        }
    }
    for Reference { from, join, .. } in references {
        match checks.indexes(from).await {
            Ok(indexes) if !is_indexed(&indexes, join, "") => {
                let table = label(family.root(), from);
                let message = format!(
                    "{table} has no index on its foreign key, so it is scanned again and again"
                );
                let remedy = create_index(checks, from, join).await?;
                checks.add(Finding::warning("reference_index", message).remedy(remedy));
            }
            Err(error) if error.kind != Kind::Denied => return Err(error),
            _ => {}
        }
    }
    Ok(scans_children)
}

async fn unindexed_child(
    checks: &mut Checks<'_>,
    member: &Member,
    above: &str,
    readable: bool,
) -> Result<()> {
    let child = &member.table;
    let message =
        format!("{} has no index on its join to {above}, so each batch scans it", child.label);
    let remedy = create_index(checks, &child.name, &member.join).await?;
    let from = checks.driver.dialect().table(&child.name);
    let beyond = format!("SELECT 1 FROM {from} LIMIT 1 OFFSET {SMALL_CHILD_ROWS}");
    let finding = if readable && checks.driver.query(&beyond).await?.is_empty() {
        Finding::warning(CHILD_INDEX, message).remedy(remedy)
    } else if checks.policy.waive.iter().any(|name| name == CHILD_INDEX) {
        Finding::new(CHILD_INDEX, Level::Waived, message)
    } else {
        Finding::refusal(CHILD_INDEX, message)
            .remedy(format!("{remedy} Or accept the scans, and add: waive = [{CHILD_INDEX:?}]"))
    };
    checks.add(finding);
    Ok(())
}

async fn root_key(checks: &mut Checks<'_>, family: &Family, indexes: &[Index]) -> Result<()> {
    let root = family.root();
    let label = &root.label;

    if indexes.iter().any(|index| index.prefixed && Some(&index.name) == root.key_index.as_ref()) {
        let message =
            format!("the key of {label} holds only a column's prefix, so each batch sorts");
        checks.add(Finding::warning("key", message));
    }
    let instant =
        family.key_columns().find(|column| root.columns[*column].kind == Type::TimestampUtc);
    if let Some(column) = instant
        && repeats_hours(checks, root).await?
    {
        let message = format!(
            "the key of {label} holds the TIMESTAMP {}, and `where` needs the server's zone, \
             in which one reading can mean two instants",
            root.columns[column].name
        );
        let remedy =
            "Write `where` without functions and TIMESTAMP columns, or run the server in UTC.";
        checks.add(Finding::refusal("key", message).remedy(remedy));
    }
    Ok(())
}

/// Whether the policy's sessions will compare TIMESTAMPs by a wall clock that is sometimes set back.
pub async fn repeats_hours(checks: &mut Checks<'_>, root: &Table) -> Result<bool> {
    match &checks.policy.clause {
        Some(clause) => checks.driver.repeats_hours(root, clause).await,
        None => Ok(false),
    }
}

fn is_unique_within(index: &Index, columns: &[&str]) -> bool {
    index.unique && index.columns.iter().all(|(name, _)| columns.contains(&name.as_str()))
}

/// The last column of a composite join is the one that narrows it down, as in (tenant, order).
/// The columns of a child's `where` may come before it, as in (owner_type, owner_id).
fn is_indexed(indexes: &[Index], join: &Join, condition: &str) -> bool {
    let columns: Vec<_> = join.iter().map(|(column, _)| column.as_str()).collect();
    indexes.iter().any(|index| {
        let names = index.columns.iter().map(|(name, _)| name.as_str());
        let mut leading =
            names.take_while(|name| columns.contains(name) || mentions(condition, name));
        is_unique_within(index, &columns) || leading.any(|name| Some(&name) == columns.last())
    })
}

async fn create_index(checks: &mut Checks<'_>, table: &TableName, join: &Join) -> Result<String> {
    let columns: Vec<_> = join.iter().map(|(column, _)| column.as_str()).collect();
    checks.driver.how_to_index(table, &columns).await
}

/// The column whose highest value stays, under `keep_highest_id`.
pub fn highest_id(
    checks: &mut Checks<'_>,
    root: &Table,
    auto_increment: Option<&str>,
) -> Option<usize> {
    if !checks.policy.keep_highest_id {
        return None;
    }
    let sole_key = root.key_columns().next().filter(|_| root.key.len() == 1);
    let column = auto_increment.and_then(|name| root.find(name)).or(sole_key);
    let column = column.filter(|column| root.columns[*column].kind.is_integer());
    if column.is_none() {
        let message = format!("{} has no auto-increment column or integer key", root.label);
        checks.add(Finding::refusal("highest_id", message).remedy("Remove keep_highest_id."));
    }
    column
}
