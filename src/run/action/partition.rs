//! Removing a wholly expired partition as a unit: log, detach, check again, archive, drop.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::steps::{PartitionSegment, Removal};
use crate::archive::{Event, Log, PartitionStep, SegmentInfo, Unsealed};
use crate::db::source::{RowCounts, Source};
use crate::db::{Order, Partition, PartitionView, Range, Server, ServerId};
use crate::destination::counts::counts;
use crate::model::error::{Context, Kind, Result};
use crate::model::failpoint;
use crate::model::outcome::Reason;
use crate::model::row::{Fate, Rows};
use crate::model::schema::Table;
use crate::model::words::counted;
use crate::run::attempt::Attempt;
use crate::run::context::backoff;
use crate::run::context::stop::{Flow, Halt};
use crate::run::walk::recount::Recount;

/// Each try keeps the application waiting for as long as the lock timeout, so there are few.
const DETACH_TRIES: usize = 3;
const RETURN_TRIES: usize = 8;
/// How many archived rows are looked up, to tell a partition that came back from one that went.
const SAMPLE_ROWS: usize = 2_000;

/// The details of a partition's log entries.
#[derive(Serialize, Deserialize)]
struct Intent {
    server: ServerId,
    partition: Partition,
    /// How many rows it had just before it was detached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rows: Option<u64>,
    /// In place of that, where they were not counted until it was detached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    at_least: Option<u64>,
}

/// Returns whether it changed the table's fingerprint, as dropping a partition's own trigger does.
pub async fn drop_expired(
    attempt: &Attempt,
    removal: &dyn Removal,
    cutoff: Option<Timestamp>,
) -> Flow<bool> {
    let Some(at) = cutoff.filter(|_| attempt.selection.allows_ranges()) else {
        return Ok(false);
    };
    let candidates = attempt.leader.lock().await.expired_partitions(at).await?;
    let mut has_dropped = false;
    let (checkpoints, place) =
        (&attempt.run.logs.checkpoints, attempt.run.logs.place(attempt.table()));
    let unfinished = checkpoints.unfinished_partitions(&place).await;
    for partition in candidates {
        // A stop undoes all the work on a partition, so one that outlasts a run's time goes by batches.
        let is_unfinished = unfinished.contains(&partition.name.name);
        attempt.wait_out_pause().await?;
        attempt.reader.lock().await.set_scope(&attempt.scope(cutoff)).await?;
        let result = remove(attempt, removal, &partition, cutoff, is_unfinished).await;
        if let Err(Halt::Stop(Reason::TimeLimit | Reason::Window, _)) = result {
            checkpoints.save_unfinished_partition(&place, &partition.name.name).await;
        }
        attempt.reader.lock().await.look_at(PartitionView::Table);
        has_dropped |= result?;
    }
    let mut leader = attempt.leader.lock().await;
    if !has_dropped || !leader.partitions_are_tables() {
        return Ok(false);
    }
    let (Some(driver), root) = (leader.driver(), attempt.selection.family.root()) else {
        return Ok(false);
    };
    Ok(driver.fingerprint(&[&root.name]).await? != attempt.selection.fingerprint)
}

async fn remove(
    attempt: &Attempt,
    removal: &dyn Removal,
    partition: &Partition,
    cutoff: Option<Timestamp>,
    is_unfinished: bool,
) -> Flow<bool> {
    if is_unfinished && attempt.reader.lock().await.has_rows_in(partition).await? {
        return Ok(false);
    }
    // Looking first spares the application a partition that vanishes and comes back.
    let at_least = is_proved_by_bounds(attempt, partition).await?.then_some(SAMPLE_ROWS as u64);
    let rows = match at_least {
        Some(_) => None,
        None => removable_rows(attempt, PartitionView::Attached(partition), cutoff).await?,
    };
    if rows.or(at_least).is_none() {
        return Ok(false);
    }
    if attempt.reader.lock().await.holds_highest_id().await? {
        return Ok(false);
    }
    let prepared = attempt.reader.lock().await.prepare_return(partition).await?;
    let Some(partition) = &prepared else {
        tracing::warn!(
            "the partition {} goes by batches: putting it back would fire an insert trigger",
            partition.name.name
        );
        return Ok(false);
    };
    let server = attempt.server.identity.clone();
    let intent = Intent { server, partition: partition.clone(), rows, at_least };
    note(&attempt.log, &intent, PartitionStep::Detaching).await?;
    failpoint::reach("partition-logged").await;
    let mut segments = Vec::new();
    let dropped = take_and_drop(attempt, removal, partition, cutoff, &mut segments).await;

    let mut leader = attempt.leader.lock().await;
    let rows = match dropped {
        Ok(Some(rows)) => rows,
        kept => {
            // After a DROP with no answer, only settling can tell what became of the rows.
            if leader.is_detached(partition).await? || segments.is_empty() {
                let closed = close_tallies(&attempt.log, &partition.name.name).await;
                put_back(&mut **leader, partition).await?;
                closed?;
                seal(&attempt.log, removal, &segments, Fate::Spared).await?;
                note(&attempt.log, &intent, PartitionStep::Returned).await?;
            }
            return kept.map(|_| false);
        }
    };
    failpoint::reach("partition-dropped").await;
    attempt.run.stats.count_deleted(&attempt.selection.family, &[rows]);
    attempt.run.stats.totals(|totals| {
        totals.partitions_dropped += 1;
        totals.rows_in_partitions += rows;
    });
    // Noted first: once its segments are sealed, nothing would show that it was dropped.
    note(&attempt.log, &intent, PartitionStep::Dropped).await?;
    seal(&attempt.log, removal, &segments, Fate::Deleted).await?;
    tracing::info!("dropped the partition {}, with {}", partition.name.name, counted(rows, "row"));
    match leader.drop_if_empty(partition).await {
        Err(error) if error.kind == Kind::Disconnected => return Err(error.into()),
        Err(error) => {
            tracing::warn!("the emptied partition {} stays: {error}", partition.name.name)
        }
        Ok(()) => {}
    }
    Ok(true)
}

/// Returns how many rows were dropped, or `None` if the partition is to go by batches.
async fn take_and_drop(
    attempt: &Attempt,
    removal: &dyn Removal,
    partition: &Partition,
    cutoff: Option<Timestamp>,
    segments: &mut Vec<PartitionSegment>,
) -> Flow<Option<u64>> {
    if !detach(attempt, partition).await? {
        return Ok(None);
    }
    failpoint::reach("partition-detached").await;
    let Some(rows) = removable_rows(attempt, PartitionView::Private(partition), cutoff).await?
    else {
        return Ok(None);
    };
    let info = SegmentInfo {
        partition: Some(partition.name.name.clone()),
        ..attempt.segment_info(cutoff)
    };
    if !removal.open_partition(attempt, info, rows, segments).await? {
        return Ok(None);
    }
    failpoint::reach("partition-archived").await;
    for PartitionSegment { copies, rows, .. } in segments.iter() {
        if let Some(copies) = copies {
            copies.confirm(&Vec::from_iter(0..*rows as u32)).await?;
        }
    }
    attempt.stop.check()?;
    match attempt.leader.lock().await.drop_private(partition).await {
        Ok(()) => Ok(Some(rows)),
        Err(error) if matches!(error.kind, Kind::Disconnected | Kind::Interrupted) => {
            Err(error.into())
        }
        Err(error) => {
            tracing::warn!("the partition {} goes by batches: {error}", partition.name.name);
            Ok(None)
        }
    }
}

async fn detach(attempt: &Attempt, partition: &Partition) -> Flow<bool> {
    for failures in 0..DETACH_TRIES {
        let mut leader = attempt.leader.lock().await;
        match leader.detach(partition).await {
            // A column added just before the detach would otherwise be dropped unread.
            Ok(()) => {
                let private = leader.describe(&partition.private).await?;
                return Ok(private.is_some_and(|private| {
                    shape(&private) == shape(attempt.selection.family.root())
                }));
            }
            Err(error)
                if matches!(error.kind, Kind::LockTimeout | Kind::Deadlock | Kind::Interrupted) =>
            {
                put_back(&mut **leader, partition).await?
            }
            Err(error) if error.kind == Kind::Disconnected => return Err(error.into()),
            Err(error) => {
                tracing::warn!("the partition {} goes by batches: {error}", partition.name.name);
                return Ok(false);
            }
        }
        drop(leader);
        attempt.run.stop.unless_stopped(tokio::time::sleep(backoff::delay(failures + 1))).await?;
    }
    tracing::warn!(
        "the partition {} goes by batches: a long query is using the table",
        partition.name.name
    );
    Ok(false)
}

fn shape(table: &Table) -> BTreeSet<(&str, &str)> {
    table.columns.iter().map(|column| (column.name.as_str(), column.declared.as_str())).collect()
}

/// Whether a large partition can be detached unread. Every row is still checked before the drop.
async fn is_proved_by_bounds(attempt: &Attempt, partition: &Partition) -> Result<bool> {
    let mut reader = attempt.reader.lock().await;
    if attempt.budget.is_limited() || !reader.has_at_least(partition, SAMPLE_ROWS as u64).await? {
        return Ok(false);
    }
    reader.look_at(PartitionView::Attached(partition));
    reader.bounds_suffice().await
}

/// How many rows there are, if every one of them may go.
async fn removable_rows(
    attempt: &Attempt,
    view: PartitionView<'_>,
    cutoff: Option<Timestamp>,
) -> Flow<Option<u64>> {
    let table = match view {
        PartitionView::Table => &attempt.selection.family.root().name,
        PartitionView::Attached(partition) => &partition.name,
        PartitionView::Private(partition) => &partition.private,
    };
    let mut reader = attempt.reader.lock().await;
    reader.look_at(view);
    let windows = match reader.partitions_are_tables() {
        true => reader.page_windows(table).await?,
        false => None,
    };
    drop(reader);
    let RowCounts { seen: rows, removable, .. } = match windows {
        Some(windows) => count_by_pages(attempt, view, &windows, cutoff).await?,
        None => count_by_key(attempt).await?,
    };
    Ok((removable == rows && rows <= attempt.budget.left()).then_some(rows))
}

/// Counts until a row may not go. The first worker, which is idle, takes every other window of a
/// detached partition if the throttle allows a second one.
async fn count_by_pages(
    attempt: &Attempt,
    view: PartitionView<'_>,
    windows: &[Range],
    cutoff: Option<Timestamp>,
) -> Flow<RowCounts> {
    let mut sources = vec![&attempt.reader];
    if matches!(view, PartitionView::Private(_)) && !Arc::ptr_eq(&attempt.reader, &attempt.leader) {
        attempt.leader.lock().await.set_scope(&attempt.scope(cutoff)).await?;
        sources.push(&attempt.leader);
    }
    let (mut counts, mut left) = (RowCounts::default(), windows);
    while !left.is_empty() && counts.removable == counts.seen {
        let _turn = attempt.stop.read_turn().await?;
        let round;
        (round, left) =
            left.split_at(attempt.gate.workers().clamp(1, sources.len()).min(left.len()));
        let counting = sources.iter().zip(round).map(|(source, window)| async move {
            source.lock().await.count_pages(view, window).await
        });
        for more in join_all(counting).await {
            counts += more?;
        }
    }
    Ok(counts)
}

/// Counts the rows in the reader's view, until one of them may not go.
async fn count_by_key(attempt: &Attempt) -> Flow<RowCounts> {
    let mut recount = Recount::new(Order::Key, attempt.run.sizes.max_window * 4);
    while !recount.is_done() && recount.counts.removable == recount.counts.seen {
        let _turn = attempt.stop.read_turn().await?;
        recount.step(&mut **attempt.reader.lock().await).await?;
    }
    Ok(recount.counts)
}

async fn seal(
    log: &Arc<Log>,
    removal: &dyn Removal,
    opened: &[PartitionSegment],
    fate: Fate,
) -> Result<()> {
    for segment in log.unsealed() {
        let Some(own) = opened.iter().find(|own| own.id == segment.id()) else { continue };
        removal.seal_partition(segment, own.rows, fate).await?;
    }
    Ok(())
}

/// Puts back every partition that an earlier attempt left out. Its segments are settled afterwards.
pub async fn settle(log: &Arc<Log>, server: &Server, source: &mut dyn Source) -> Result<()> {
    for (name, details) in log.detached_partitions() {
        let intent: Intent = serde_json::from_value(details)
            .or_kind(Kind::Damage, format!("cannot read the entry of partition {name}"))?;
        let was_out = source.is_detached(&intent.partition).await?;
        // Another server, such as a clone, cannot say what became of it on the first.
        let is_here = intent.server == server.identity;
        let closed = if is_here && was_out { close_tallies(log, &name).await } else { Ok(()) };
        put_back(source, &intent.partition).await?;
        closed?;
        if is_here {
            let is_gone = !was_out && was_dropped(log, &intent, source).await?;
            note(
                log,
                &intent,
                if is_gone { PartitionStep::Dropped } else { PartitionStep::Returned },
            )
            .await?;
        }
    }
    Ok(())
}

fn open_segments(log: &Arc<Log>, partition: &str) -> Vec<Unsealed> {
    let mut segments = log.unsealed();
    segments.retain(|segment| segment.info().partition.as_deref() == Some(partition));
    segments
}

/// A purge keeps no keys to look up, so its segment is closed before the partition comes back.
async fn close_tallies(log: &Arc<Log>, partition: &str) -> Result<()> {
    for segment in open_segments(log, partition) {
        if !segment.info().action.archives() {
            let counts = counts(&segment.info().family, &[0]);
            segment.seal_counts(counts).await?;
        }
    }
    Ok(())
}

/// The private table is gone after a drop and after a return. Only its rows tell the two apart.
async fn was_dropped(log: &Arc<Log>, intent: &Intent, source: &mut dyn Source) -> Result<bool> {
    let name = &intent.partition.name;
    let Some(segment) = open_segments(log, &name.name).into_iter().next() else {
        let is_table = source.partitions_are_tables();
        // Only an empty partition is dropped with no segment.
        return Ok(intent.rows == Some(0) && is_table && source.describe(name).await?.is_none());
    };
    if segment.info().action.archives() {
        let keys: Rows = segment.roster().await?.keys.iter().take(SAMPLE_ROWS).collect();
        match source.present(&segment.info().family, &keys).await {
            // The columns have changed since.
            Err(error) if matches!(error.kind, Kind::SchemaChanged | Kind::Failed) => {}
            present => return Ok(present?.is_empty()),
        }
    }
    // A row or two may have arrived in the partition that MySQL's exchange left empty.
    let rows = intent.rows.or(intent.at_least).unwrap_or(1).min(SAMPLE_ROWS as u64);
    Ok(!source.has_at_least(&intent.partition, rows).await?)
}

async fn put_back(source: &mut dyn Source, partition: &Partition) -> Result<()> {
    let mut failures = 0;
    loop {
        match source.put_back(partition).await {
            Ok(()) => return Ok(()),
            Err(error)
                if matches!(error.kind, Kind::LockTimeout | Kind::Deadlock)
                    && failures < RETURN_TRIES =>
            {
                tokio::time::sleep(backoff::delay(failures)).await
            }
            Err(error) => {
                if let Err(error) = source.unfence(partition).await {
                    tracing::warn!(
                        "the default partition may reject rows of that range until the next run: {error}"
                    );
                }
                let advice = format!(
                    "Its rows are safe in the table {}. If the columns have changed since, change them there too, and run again.",
                    partition.private.name
                );
                return Err(error
                    .during(format!("cannot put the partition {} back", partition.name.name))
                    .advise(advice));
            }
        }
        failures += 1;
    }
}

async fn note(log: &Log, intent: &Intent, step: PartitionStep) -> Result<()> {
    let event = Event::Partition {
        partition: intent.partition.name.name.clone(),
        step,
        details: serde_json::json!(intent),
    };
    log.append(event).await.map(drop)
}
