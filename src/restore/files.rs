//! Reading archived rows back from a segment's files, parents before children.

use std::collections::HashSet;

use futures_util::TryStreamExt;

use super::loader::Loader;
use super::shape::Layout;
use crate::archive::Segment;
use crate::error::Result;
use crate::row::{Row, family_of_child, family_of_root};
use crate::selector::Selector;

pub(super) async fn restore(
    segment: &Segment,
    selector: &Selector,
    layout: &Layout,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let family = &segment.info.family;
    let (mut selected, mut left_out) = (HashSet::new(), HashSet::new());
    let id_of_root = |root: Row<'_>| family_of_root(family.root(), root, &mut Vec::new());
    let id_of_child = |child: Row<'_>| family_of_child(child).unwrap_or_default();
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
