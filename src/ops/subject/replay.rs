//! Erasing again what has come back, and finishing what a hold or a minimum delayed.
//!
//! Only hashes of the erased values are known, so it first reads each linking column for values
//! with those hashes. From there on it works as an erasure does.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use tokio_util::sync::CancellationToken;

use super::live::LiveTable;
use super::map::{self, BlockMap};
use super::outcome::{self, SubjectReport, UndecidedRow};
use super::search::{Quest, Recurrence, Search, row_id};
use super::sight::{RowFate, Survey};
use super::work::{Work, note};
use super::{archived, receipt};
use crate::archive::{Archive, SubjectPlace, SubjectStore, random_hex};
use crate::holds::erasures::{ErasureNote, Erasures};
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::model::row::{Row, Value};
use crate::model::schema::Table;
use crate::model::selector::Selector;
use crate::policy::Config;

#[derive(Default)]
pub struct ReplayOrder<'a> {
    pub confirmed: bool,
    /// The ids of undecided rows that are the erased person's, and of those that are not.
    pub erase: Vec<String>,
    pub keep: Vec<String>,
    pub receipt: Option<&'a Path>,
    pub stop: CancellationToken,
}

const REASON: &str = "a replay of remembered erasures";

pub async fn replay(
    config: &Arc<Config>,
    order: &ReplayOrder<'_>,
) -> Result<(SubjectReport, Vec<UndecidedRow>)> {
    let store = Archive::for_reading(config)?.store;
    let plain = |ids: &[String]| ids.iter().map(|id| id.trim().to_lowercase()).collect::<Vec<_>>();
    let (to_erase, to_keep) = (plain(&order.erase), plain(&order.keep));
    if to_erase.iter().any(|id| to_keep.contains(id)) {
        return Err(Error::refused("one row is given to both --erase and --keep"));
    }
    order.receipt.filter(|_| order.confirmed).map_or(Ok(()), receipt::check_path)?;
    let Some(erasures) = Erasures::of(config, &store).await? else {
        for (database, table) in store.tables().await? {
            crate::holds::erasures::refuse_forgotten(&*store.log(&database, &table).await?)?;
        }
        let mut report = SubjectReport {
            replayed: Some(Vec::new()),
            ..SubjectReport::new(String::new(), REASON.to_owned(), Vec::new(), !order.confirmed)
        };
        report.notes.push("the archive remembers no erasure".to_owned());
        return Ok((report, Vec::new()));
    };
    let recall = erasures.recall()?;
    let kinds: BTreeSet<&String> = recall.erasures.iter().map(|it| &it.kind).collect();
    let blocks: Vec<_> =
        config.subjects.iter().filter(|block| kinds.contains(&block.kind)).collect();
    let maps = map::resolve(config, &blocks).await?;

    let (values, mut troubles) = discover(config, &erasures, &maps).await?;
    troubles.extend(without_kind(config, &erasures));
    let mut recurrence = Recurrence {
        erasures: &erasures,
        values,
        returned: HashSet::new(),
        reused: Mutex::default(),
        decided: &to_erase,
    };
    let glance = Search {
        config,
        maps: &maps,
        marker: &erasures.marker,
        quest: Quest::Replay(&recurrence),
        judges: false,
    }
    .run()
    .await?;
    recurrence.returned = recurrence.evidence_in(&glance, &maps)?;
    let search = Search {
        config,
        maps: &maps,
        marker: &erasures.marker,
        quest: Quest::Replay(&recurrence),
        judges: true,
    };
    let mut survey = search.run().await?;
    let is_listed =
        |id: &&String| survey.sights.iter().any(|it| it.is_match && row_id(&it.mark) == **id);
    if let Some(id) = to_erase.iter().chain(&to_keep).find(|id| !is_listed(id)) {
        let message = format!(
            "no undecided row has the id {:.12}, or the row has changed since it was listed",
            id
        );
        return Err(Error::refused(message)
            .advise("Nothing was changed. `ebbtide subject replay` lists them."));
    }

    let found =
        survey.sights.iter().filter(|it| it.fate != RowFate::Unchanged).filter_map(|it| it.erasure);
    let replayed = BTreeSet::from_iter(found.map(|it| recall.erasures[it].id.clone()));
    let mut notes = without_block(&erasures, &maps);
    let (mut report, last) = if order.confirmed {
        erasures.add_if_any(&store, spared(&erasures, &maps, &survey, &to_keep)?).await?;
        let (id, reason) = (random_hex::<6>()?, REASON.to_owned());
        let mut work = Work {
            config,
            search: &search,
            erasures: &erasures,
            id,
            reason,
            person: None,
            stop: &order.stop,
            planned: Vec::new(),
            notes: BTreeSet::new(),
            failures: HashMap::new(),
        };
        let (report, mut last) = work.carry_out(survey).await?;
        notes.extend(report.notes.iter().cloned());
        forget(&mut last, &to_keep);
        last.troubles.extend(troubles);
        let mut places = outcome::places(&last, Some(&work.planned), &work.failures);
        places
            .retain(|it| it.erased + it.redacted > 0 || !it.kept.is_empty() || !it.left.is_empty());
        let is_stopped = report.outcome == Outcome::Stopped;
        let mut whole = SubjectReport {
            heads: report.heads,
            ..SubjectReport::new(report.id, report.reason, places, false)
        };
        if is_stopped {
            whole.outcome = Outcome::Stopped;
        }
        (whole, last)
    } else {
        forget(&mut survey, &to_keep);
        survey.troubles.extend(troubles);
        let mut places = outcome::places(&survey, None, &HashMap::new());
        places
            .retain(|it| it.erased + it.redacted > 0 || !it.kept.is_empty() || !it.left.is_empty());
        let mut report = SubjectReport::new(String::new(), REASON.to_owned(), places, true);
        if survey.due() > 0 {
            report.outcome = Outcome::Stuck;
        }
        (report, survey)
    };
    (report.replayed, report.notes) = (Some(Vec::from_iter(replayed)), notes);

    if order.confirmed && (order.receipt.is_some() || !report.heads.is_empty()) {
        receipt::write(config, &store, &mut report, order.receipt).await?;
    }
    if order.confirmed && report.outcome == Outcome::Complete {
        let open = recall
            .erasures
            .iter()
            .filter(|it| !it.is_finished && maps.iter().any(|map| map.block.kind == it.kind));
        erasures
            .add_if_any(
                &store,
                open.map(|it| ErasureNote { is_finished: true, ..note(&it.id, &it.kind) })
                    .collect(),
            )
            .await?;
    }
    Ok((report, outcome::undecided(&last)))
}

/// Drops the undecided rows that are to be kept, with their children.
fn forget(survey: &mut Survey, to_keep: &[String]) {
    let is_kept: Vec<bool> =
        survey.sights.iter().map(|it| to_keep.contains(&row_id(&it.mark))).collect();
    for (at, sight) in survey.sights.iter_mut().enumerate() {
        if sight.fate == RowFate::Undecided && is_kept[sight.root.unwrap_or(at)] {
            sight.fate = RowFate::Unchanged;
        }
    }
}

fn spared(
    erasures: &Erasures,
    maps: &[BlockMap],
    survey: &Survey,
    to_keep: &[String],
) -> Result<Vec<ErasureNote>> {
    let mut notes = Vec::new();
    for sight in
        survey.sights.iter().filter(|it| it.is_match && to_keep.contains(&row_id(&it.mark)))
    {
        let Some(erasure) = sight.erasure.filter(|_| sight.fate == RowFate::Undecided) else {
            continue;
        };
        let (site, past) = (&survey.sites[sight.site], &erasures.recall()?.erasures[erasure]);
        let link = &maps[site.map].tables[site.table].link;
        let identity =
            erasures.marker.identity(&link.table, &sight.table, &link.column, sight.row.row());
        notes.push(ErasureNote { spared: Vec::from_iter(identity), ..note(&past.id, &past.kind) });
    }
    Ok(notes)
}

/// With no block of their kind, the erased people cannot be looked for anywhere.
fn without_kind(config: &Config, erasures: &Erasures) -> Vec<(SubjectPlace, String)> {
    let links = erasures.links.iter().map(|it| &it.link).filter(|link| link.is_subject);
    let lost = links.filter(|link| config.subjects.iter().all(|block| block.kind != link.kind));
    lost.map(|link| {
        let place = SubjectPlace {
            database: link.databases.first().cloned().unwrap_or_default(),
            table: link.table.clone(),
            place: SubjectStore::Live,
            name: String::new(),
        };
        (place, format!("not searched: the policy file has no [[subjects.{}]] block", link.kind))
    })
    .collect()
}

fn without_block(erasures: &Erasures, maps: &[BlockMap]) -> Vec<String> {
    let is_mapped = |table: &String| {
        maps.iter()
            .any(|map| map.trouble.is_some() || map.tables.iter().any(|it| it.link.table == *table))
    };
    let tables = BTreeSet::from_iter(
        erasures.links.iter().map(|it| &it.link.table).filter(|table| !is_mapped(table)),
    );
    tables.into_iter().map(|table| format!("people were erased from {table}, which no [[subjects]] block names now, so it was not searched")).collect()
}

type Discovered = (HashMap<(usize, usize), BTreeSet<String>>, Vec<(SubjectPlace, String)>);

async fn discover(config: &Config, erasures: &Erasures, maps: &[BlockMap]) -> Result<Discovered> {
    let (mut found, mut troubles) = Discovered::default();
    for (position, map) in maps.iter().enumerate() {
        for (at, own) in map.tables.iter().enumerate() {
            // A block that was added later has no link of its own, and knows the same people.
            let links = erasures.links.iter().filter(|it| {
                it.link.kind == own.link.kind
                    && it.link.is_subject == (at == 0)
                    && (at == 0 || it.link.table == own.link.table)
            });
            let hashes: HashSet<u64> =
                links.flat_map(|it| &it.values).copied().map(u64::from_be_bytes).collect();
            if hashes.is_empty() {
                continue;
            }
            let values = Mutex::new((BTreeSet::new(), Vec::new()));
            let see = |value: Option<Value<'_>>| {
                let (values, scratch) = &mut *values.lock().unwrap_or_else(PoisonError::into_inner);
                values.extend(
                    value
                        .filter(|it| hashes.contains(&erasures.marker.value(*it, scratch)))
                        .map(|it| it.to_string()),
                );
            };

            let live =
                own.is_live.then(|| (SubjectStore::Live, map.database(), &own.member.table.name));
            let restored = own
                .restored
                .iter()
                .map(|(database, name)| (SubjectStore::Restored, database, name));
            for (store, database, name) in live.into_iter().chain(restored).collect::<Vec<_>>() {
                let scan = async {
                    let Some(mut opened) = LiveTable::alone(map, at, database, name).await? else {
                        return Ok(());
                    };
                    let column = opened.family.root().find(&own.link.column);
                    let column = column.ok_or_else(|| {
                        Error::failed(format!("{} has no column {}", name.name, own.link.column))
                    })?;
                    opened.session.scan_column(column, &mut |row| see(row.get(0))).await?;
                    opened.close().await;
                    Ok::<_, Error>(())
                };
                if let Err(error) = scan.await {
                    let name = if store == SubjectStore::Live {
                        String::new()
                    } else {
                        format!("{}/{}", database.name, name.name)
                    };
                    troubles.push((map.place(&own.link.table, store, name), error.message));
                }
            }
            let note_value = |table: &Table, row: Row<'_>| {
                see(table.find(&own.link.column).and_then(|column| row.get(column)));
                false
            };
            let place = map.place(&own.link.table, SubjectStore::Archive, String::new());
            match archived::look(
                config,
                map,
                &own.link.table,
                &Selector::default(),
                &[],
                Some(&note_value),
            )
            .await
            {
                Ok((_, gaps)) => troubles.extend(gaps.into_iter().map(|gap| (place.clone(), gap))),
                Err(error) => troubles.push((place, error.message)),
            }
            let (values, _) = values.into_inner().unwrap_or_else(PoisonError::into_inner);
            found.extend((!values.is_empty()).then_some(((position, at), values)));
        }
    }
    Ok((found, troubles))
}
