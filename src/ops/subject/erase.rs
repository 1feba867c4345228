//! Erasing one person everywhere.

use std::path::Path;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::map::{self, BlockMap};
use super::outcome::{self, SubjectReport};
use super::person::Person;
use super::receipt;
use super::search::{Quest, Search};
use super::sight::Survey;
use super::work::{Work, note};
use crate::archive::{Archive, SubjectStore, random_hex};
use crate::holds::erasures::{ErasureNote, Erasures, Marker};
use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::model::privacy::PrivacyKey;
use crate::model::row::Value;
use crate::ops::checked_reason;
use crate::policy::Config;

pub struct EraseOrder<'a> {
    pub reason: &'a str,
    /// Otherwise the rows are only counted.
    pub confirmed: bool,
    pub receipt: Option<&'a Path>,
    pub stop: CancellationToken,
}

/// For a command that stores no hash, and so works without a privacy key too.
pub(super) fn any_marker(config: &Config) -> Result<Marker> {
    Ok(Marker::new(match config.privacy_key_file {
        Some(_) => config.privacy_key("a subject")?,
        None => Arc::new(PrivacyKey::new(random_hex::<32>()?.as_bytes())?),
    }))
}

pub async fn erase(
    config: &Arc<Config>,
    person: &Person,
    order: &EraseOrder<'_>,
) -> Result<SubjectReport> {
    let (blocks, given) = (config.blocks_of(&person.kind)?, checked_reason(order.reason)?);
    let reason = person.scrub(&given);
    let marker = match order.confirmed {
        true => Marker::new(config.privacy_key("remembering an erasure")?),
        false => any_marker(config)?,
    };
    let store = Archive::for_reading(config)?.store;
    order.receipt.filter(|_| order.confirmed).map_or(Ok(()), receipt::check_path)?;

    let maps = map::resolve(config, &blocks).await?;
    let search =
        Search { config, maps: &maps, marker: &marker, quest: Quest::Person(person), judges: true };
    let survey = search.run().await.map_err(|error| person.scrub_error(error))?;
    let mut notes = unreached(&maps, &survey);
    notes.extend(maps.iter().flat_map(|map| map.blind_spots(config)));
    notes.extend(
        (reason != given)
            .then(|| format!("the log may not hold the value, so its reason is: {reason}")),
    );
    if !order.confirmed {
        let places = outcome::places(&survey, None, &Default::default());
        notes.extend(
            config.privacy_key_file.is_none().then(|| {
                "--yes needs a privacy_key, with which the erasure is remembered".to_owned()
            }),
        );
        return Ok(SubjectReport {
            kind: person.kind.clone(),
            notes,
            ..SubjectReport::new(String::new(), reason, places, true)
        });
    }

    let erasures = Erasures::read(&store, marker.key.clone()).await?;
    let (recall, hash) =
        (erasures.recall()?, marker.value(Value::Text(&person.value), &mut Vec::new()));
    let unfinished = recall
        .newest_of(&person.kind, hash)
        .map(|it| &recall.erasures[it])
        .filter(|it| !it.is_finished);
    let mut work = Work {
        config,
        search: &search,
        erasures: &erasures,
        id: unfinished.map_or_else(random_hex::<6>, |it| Ok(it.id.clone()))?,
        reason,
        person: Some((
            person.kind.clone(),
            vec![
                hash,
                marker.value(
                    Value::Text(&marker.key.pseudonym(person.value.as_bytes())),
                    &mut Vec::new(),
                ),
            ],
        )),
        stop: &order.stop,
        planned: unfinished.map(|it| it.rows.clone()).unwrap_or_default(),
        notes: notes.into_iter().collect(),
        failures: Default::default(),
    };
    let (mut report, _) = work.carry_out(survey).await.map_err(|error| {
        person.scrub_error(error).advise("Run the same command again to finish the erasure.")
    })?;
    receipt::write(config, &store, &mut report, order.receipt).await?;
    if report.outcome == Outcome::Complete {
        erasures
            .add(
                &store,
                &[],
                &[ErasureNote { is_finished: true, ..note(&report.id, &person.kind) }],
            )
            .await?;
    }
    Ok(report)
}

/// A restore can have copied only rows that the archive has.
fn unreached(maps: &[BlockMap], survey: &Survey) -> Vec<String> {
    let is_archived = |position: usize| {
        let mut sights = survey.sights.iter().filter(|it| survey.sites[it.site].map == position);
        sights.any(|it| matches!(it.place.place, SubjectStore::Archive | SubjectStore::History))
    };
    let places = maps
        .iter()
        .enumerate()
        .filter(|(position, _)| is_archived(*position))
        .flat_map(|(_, map)| &map.unreached);
    places.map(|place| format!("the person may also be in {place}")).collect()
}
