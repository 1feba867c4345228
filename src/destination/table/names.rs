//! Which history table each table of a family goes to.

use crate::db::history::{HistoryTable, HistoryWriter};
use crate::model::error::{Error, Result};
use crate::model::schema::{Family, Member, Table, TableName};
use crate::policy::Policy;

/// The root's is named by the policy. A child's follows its pattern.
pub fn name_of(family: &Family, root: &TableName, member: usize) -> TableName {
    let own = &family.members[member].table.name.name;
    let name = match member {
        0 => root.name.clone(),
        _ => Policy::history_name(&family.root().name.name, &root.name, own),
    };
    TableName { schema: root.schema.clone(), name }
}

/// The destination table of each member of a family that was archived earlier.
pub async fn targets_of(
    tables: &mut dyn HistoryWriter,
    family: &Family,
    root: &TableName,
) -> Result<Vec<HistoryTable>> {
    targets_by(HistoryTable::written_earlier, tables, family, root).await
}

pub async fn targets_by(
    mapping: fn(&Member, &Table) -> Result<HistoryTable>,
    tables: &mut dyn HistoryWriter,
    family: &Family,
    root: &TableName,
) -> Result<Vec<HistoryTable>> {
    let mut targets = Vec::new();
    for (index, member) in family.members.iter().enumerate() {
        let name = name_of(family, root, index);
        let gone = || {
            Error::damage(format!("the destination table {}.{} is gone", name.schema, name.name))
        };
        targets.push(mapping(member, &tables.describe(&name).await?.ok_or_else(gone)?)?);
    }
    Ok(targets)
}
