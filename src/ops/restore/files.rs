//! Reading archived rows back from a segment's files, parents before children.

use std::collections::HashSet;

use futures_util::TryStreamExt;

use super::loader::Loader;
use super::shape::Layout;
use super::sieve::Sieve;
use crate::archive::Segment;
use crate::model::error::Result;
use crate::model::row::FamilyId;
use crate::model::selector::Selector;
use crate::ops::archived::Part;

pub(super) async fn restore(
    segment: &Segment,
    selector: &Selector,
    layout: &Layout,
    sieve: &mut Sieve,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let (family, Some(root)) = (&segment.info.family, Part::in_files(segment).next()) else {
        return Ok(());
    };
    let (mut selected, whole) = (HashSet::new(), Selector::default());
    // For each member, the families that lack a row of it.
    let mut lacking: Vec<HashSet<FamilyId>> = Vec::new();
    for (index, member) in family.members.iter().enumerate() {
        if index > 0 && selected.is_empty() && !sieve.has_passed_over() {
            break;
        }
        let mapping = layout.mapping(member)?;
        let orphaned: HashSet<_> =
            member.above().filter_map(|above| lacking.get(above)).flatten().copied().collect();
        lacking.push(orphaned.clone());
        loader.start_table(index == 0);
        let mut blocks =
            root.relative(index).read(if index == 0 { selector } else { &whole }, None);
        while !loader.is_stopped()
            && let Some(mut found) = blocks.try_next().await?
        {
            if index == 0 {
                found = sieve.sift_roots(&root, found).await?;
                selected.extend(found.families.iter().copied().filter(|_| family.has_children()));
            } else {
                found = found.filtered(|found, at| {
                    selected.contains(&found.families[at])
                        || sieve.has_newer_root(&found.families[at])
                });
                found = sieve.sift_children(&root.relative(index), found).await?;
                let wanted = found.rows.len();
                found = found.filtered(|found, at| !orphaned.contains(&found.families[at]));
                loader.count_orphans(&mapping, wanted - found.rows.len());
            }
            let rejected = loader.load(&mapping, &found).await?;
            if index == 0 {
                sieve.note_roots(&member.table, &found, &rejected);
            }
            if !loader.is_stopped() {
                sieve.note_returned(&mapping, loader.whole(&mapping, &found, &rejected)).await?;
            }
            // Its children would otherwise attach to whichever row has its key now.
            if family.is_referenced(index) {
                lacking[index].extend(rejected.iter().map(|position| found.families[*position]));
            }
        }
    }
    Ok(())
}
