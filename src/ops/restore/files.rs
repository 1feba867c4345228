//! Reading archived rows back from a segment's files, parents before children.

use std::collections::HashSet;

use futures_util::TryStreamExt;

use super::loader::Loader;
use super::shape::Layout;
use crate::archive::Segment;
use crate::model::error::Result;
use crate::model::row::{FamilyId, Row, family_of_child, family_of_root};
use crate::model::selector::Selector;

pub(super) async fn restore(
    segment: &Segment,
    selector: &Selector,
    layout: &Layout,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let family = &segment.info.family;
    let mut selected = HashSet::new();
    // For each member, the families that lack a row of it.
    let mut lacking: Vec<HashSet<FamilyId>> = Vec::new();
    let id_of_root = |root: Row<'_>| family_of_root(family.root(), root, &mut Vec::new());
    let id_of_child = |child: Row<'_>| family_of_child(child).unwrap_or_default();
    for (index, member) in family.members.iter().enumerate() {
        let mapping = layout.mapping(member)?;
        let orphaned: HashSet<_> =
            member.above().filter_map(|above| lacking.get(above)).flatten().copied().collect();
        lacking.push(orphaned.clone());
        loader.start_table(index == 0);
        let mut blocks = segment.read(index, Some(selector));
        while !loader.is_stopped()
            && let Some(mut rows) = blocks.try_next().await?
        {
            if index > 0 {
                let wanted = rows.iter().filter(|row| selected.contains(&id_of_child(*row)));
                let (orphans, others): (Vec<_>, Vec<_>) =
                    wanted.partition(|row| orphaned.contains(&id_of_child(*row)));
                loader.count_orphans(&mapping, orphans.len());
                rows = others.into_iter().collect();
            }
            let rejected = loader.load(&mapping, &rows).await?;
            if index == 0 && family.has_children() {
                selected.extend(rows.iter().map(id_of_root));
            }
            // Its children would otherwise attach to whichever row has its key now.
            let has_children = family.is_referenced(index);
            for row in rejected.iter().map(|position| rows.row(*position)).filter(|_| has_children)
            {
                let id = if index == 0 { id_of_root(row) } else { id_of_child(row) };
                lacking[index].insert(id);
            }
        }
    }
    Ok(())
}
