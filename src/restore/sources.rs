//! Reading archived rows back, parents before children, from files or from an `into` table.

use std::collections::HashSet;

use futures_util::TryStreamExt;

use super::Restore;
use super::loader::Loader;
use super::shape::Layout;
use crate::archive::{IntoRecord, Segment, SegmentInfo};
use crate::db::source::target::{Tables, Walk, Writer};
use crate::error::{Error, Result};
use crate::row::{Digest, Row, Rows, Value, family_id};
use crate::run::into;
use crate::schema::{Member, Table};
use crate::selector::{Hold, Selector};

pub(super) async fn copy_all(
    restore: &Restore,
    segments: &[Segment],
    layout: &Layout,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let mut tables_read = Vec::new();
    for segment in segments {
        match &segment.info.into {
            None => from_files(segment, &restore.selector, layout, loader).await?,
            // The newest segment's definition reads all that the table holds.
            Some(record) if !tables_read.contains(&record) => {
                tables_read.push(record);
                from_table(restore, &segment.info, record, layout, loader).await?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

async fn from_files(
    segment: &Segment,
    selector: &Selector,
    layout: &Layout,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let family = &segment.info.family;
    let (mut selected, mut left_out) = (HashSet::new(), HashSet::new());
    let id_of_root = |root: Row<'_>| {
        let mut key = Vec::new();
        root.project(family.root().key_columns(), &mut key);
        family_id(Row(&key))
    };
    let id_of_child = |child: Row<'_>| match child.values().last() {
        Some(Value::Bytes(id)) => id.try_into().unwrap_or_default(),
        _ => [0; 16],
    };
    for (index, member) in family.members.iter().enumerate() {
        let mapping = layout.mapping(member)?;
        loader.start_table(index == 0);
        let mut blocks = segment.read(index, Some(selector));
        while !loader.is_stopped()
            && let Some(mut rows) = blocks.try_next().await?
        {
            if index > 0 {
                let before =
                    rows.iter().filter(|row| left_out.contains(&id_of_child(*row))).count();
                loader.count_orphans(&mapping, before);
                rows = rows.iter().filter(|row| selected.contains(&id_of_child(*row))).collect();
            }
            let rejected = loader.load(&mapping, &rows).await?;
            if index == 0 && family.has_children() {
                selected.extend(rows.iter().map(id_of_root));
            }
            // Its children would otherwise attach to whichever row has its key now.
            let has_children = family.members.iter().any(|other| other.parent == Some(index));
            for row in rejected.iter().map(|position| rows.row(*position)).filter(|_| has_children)
            {
                let id = if index == 0 { id_of_root(row) } else { id_of_child(row) };
                selected.remove(&id);
                left_out.insert(id);
            }
        }
    }
    Ok(())
}

async fn from_table(
    restore: &Restore,
    info: &SegmentInfo,
    record: &IntoRecord,
    layout: &Layout,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let database = restore.databases.get(&record.database).ok_or_else(|| {
        let message = format!(
            "some rows are in the table {} of the database {}",
            record.table.name, record.database
        );
        Error::refused(message).advise("Restore them through a policy file that has that database.")
    })?;
    let mut history = Writer::connect(&database.url).await?;
    let members = &info.family.members;
    let targets = into::targets_of(&mut history, &info.family, &record.table).await?;
    // For each member, the join values of the parents that were left out.
    let mut left_out: Vec<HashSet<Digest>> = vec![HashSet::new(); members.len()];
    for (index, member) in members.iter().enumerate() {
        let (mut ancestors, mut below) = (Vec::new(), member);
        while let Some(parent) = below.parent {
            ancestors.push((below.join.clone(), targets[parent].table.clone()));
            below = &members[parent];
        }
        let filter = Hold {
            id: String::new(),
            selector: restore.selector.clone(),
            age: info.age.clone(),
            ancestors,
        };
        let (mapping, mut walk) = (layout.mapping(member)?, Walk::default());
        loader.start_table(index == 0);
        while !loader.is_stopped()
            && let Some(rows) = walk.next(&targets[index], history.driver(), Some(&filter)).await?
        {
            let is_orphan = |row: &Row<'_>| {
                left_out[index].contains(&join_digest(
                    &member.table,
                    member.join.iter().map(|(own, _)| own),
                    *row,
                ))
            };
            let (orphans, rows): (Rows, Rows) = rows.iter().partition(is_orphan);
            loader.count_orphans(&mapping, orphans.len());
            let rejected = loader.load(&mapping, &rows).await?;
            for (child, Member { join, .. }) in
                members.iter().enumerate().filter(|(_, child)| child.parent == Some(index))
            {
                let parents =
                    rejected.iter().map(|position| rows.row(*position)).chain(orphans.iter());
                left_out[child].extend(parents.map(|row| {
                    join_digest(&member.table, join.iter().map(|(_, above)| above), row)
                }));
            }
        }
    }
    history.close().await;
    Ok(())
}

fn join_digest<'a>(
    table: &Table,
    columns: impl Iterator<Item = &'a String>,
    row: Row<'_>,
) -> Digest {
    let mut values = Vec::new();
    row.project(columns.filter_map(|name| table.find(name)), &mut values);
    Row(&values).digest()
}
