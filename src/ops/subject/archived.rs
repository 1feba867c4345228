//! One person's rows in Parquet files, exports and history tables.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use super::keeps::{under_hold, under_minimum};
use super::map::BlockMap;
use super::sight::SearchSite;
use crate::archive::{Cause, KeptRows, SubjectPlace, SubjectStore, Why};
use crate::db;
use crate::holds::erasures::{Mark, Marker, marked_columns};
use crate::model::error::Result;
use crate::model::privacy::{RedactRules, redact_row};
use crate::model::row::{Key, Row};
use crate::model::schema::{Table, TableName};
use crate::model::selector::Selector;
use crate::ops::destroy::archived::erase_archived;
use crate::ops::destroy::{Erasure, PlaceKind, RowEdit, RowTest, Sighting};
use crate::policy::Config;

pub struct ArchivedRow {
    pub place: SubjectPlace,
    pub table: Arc<Table>,
    pub row: Key,
    pub is_match: bool,
    pub kept: Option<KeptRows>,
    /// The database and history table of a row that no receipt lists, as after a restored backup.
    pub unlisted_in: Option<(String, TableName)>,
}

/// The selected rows with those below them, and the places that could not be looked into.
pub async fn look(
    config: &Config,
    map: &BlockMap,
    table: &str,
    selector: &Selector,
    skip_under: &[String],
    narrow: Option<&RowTest<'_>>,
) -> Result<(Vec<ArchivedRow>, Vec<String>)> {
    let found = Mutex::new((Vec::new(), HashMap::<String, Arc<Table>>::new()));
    let observe = |Sighting { place, table, row, is_match, retained, unlisted_in }: Sighting<
        '_,
    >| {
        let (rows, tables) = &mut *found.lock().unwrap_or_else(PoisonError::into_inner);
        let known = tables.entry(table.label.clone()).or_insert_with(|| Arc::new(table.clone()));
        if **known != *table {
            *known = Arc::new(table.clone());
        }
        let (store, name) = match place.kind {
            PlaceKind::Archive => (SubjectStore::Archive, ""),
            PlaceKind::Export => {
                (SubjectStore::Export, place.name.rsplit('/').next().unwrap_or_default())
            }
            PlaceKind::History => (SubjectStore::History, place.name.trim_start_matches("the ")),
        };
        let kept = retained.map(|retained| match &retained.why {
            Why::Hold { hold } => under_hold(hold, retained.until),
            Why::Minimum { policy, period } => under_minimum(policy, period, retained.until),
        });
        rows.push(ArchivedRow {
            place: map.place(&table.label, store, name.to_owned()),
            table: known.clone(),
            row: row.to_key(),
            is_match,
            kept,
            unlisted_in: unlisted_in.cloned(),
        });
    };
    // Under `redact`, what keeps a child that stays as it is does not keep its parent.
    let touch_own = |own: &Table, row: Row<'_>| match map
        .tables
        .iter()
        .find(|it| it.link.table == own.label && own.label == table)
    {
        Some(mapped) => redacted(&mapped.rules, None, own, row),
        None => Ok(None),
    };
    let edit = map.redacts().then_some(&touch_own as &RowEdit<'_>);
    let erasure = Erasure {
        narrow,
        edit,
        observe: Some(&observe),
        skip_under,
        ..Erasure::new(table, selector)
    };
    let reached = erase_archived(config, &map.database().name, &erasure, None).await?;
    let gaps = reached
        .into_iter()
        .flat_map(|it| it.swept.not_covered)
        .map(|gap| format!("not searched: {gap}"))
        .collect();
    Ok((found.into_inner().unwrap_or_else(PoisonError::into_inner).0, gaps))
}

/// The row after the rules. `None` if that is the same. An older row may lack some of the columns.
pub fn redacted(
    rules: &RedactRules,
    marker: Option<&Marker>,
    table: &Table,
    row: Row<'_>,
) -> Result<Option<Vec<u8>>> {
    let present: RedactRules =
        rules.iter().filter(|(name, _)| table.find(name).is_some()).cloned().collect();
    let mut changed = Vec::new();
    redact_row(
        &db::dialect::redaction::resolve(table, &present)?,
        marker.map(|it| &*it.key),
        row,
        &mut changed,
    );
    Ok(Some(changed).filter(|changed| changed != row.0))
}

/// Erases or redacts the site's rows that have these marks. Returns any warnings.
pub async fn erase(
    config: &Config,
    map: &BlockMap,
    marker: &Marker,
    site: &SearchSite,
    due: &HashSet<Mark>,
    cause: Cause,
) -> Result<Vec<String>> {
    let own = &map.tables[site.table];
    let is_due = |table: &Table, row: Row<'_>| {
        marker
            .row(&own.link.table, table, &marked_columns(table), row)
            .is_some_and(|it| due.contains(&it))
    };
    let redact = |table: &Table, row: Row<'_>| match table.label == own.link.table {
        true => redacted(&own.rules, Some(marker), table, row),
        false => Ok(None),
    };
    let edit = site.redacts.then_some(&redact as &RowEdit<'_>);
    let erasure = Erasure {
        narrow: Some(&is_due),
        edit,
        skip_under: &site.skip_under,
        ..Erasure::new(&own.link.table, &site.selector)
    };
    let reached = erase_archived(config, &map.database().name, &erasure, Some(cause)).await?;
    Ok(reached.into_iter().flat_map(|it| it.warnings).collect())
}
