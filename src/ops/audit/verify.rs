//! Whether an archive is what its logs say.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::archive::{Archive, Examined, Examiner, Findings, Inventory, Segment, Store, Trust};
use crate::checkpoint::LogReader;
use crate::destination::table::amendment::Amendment;
use crate::holds::HoldIndex;
use crate::model::error::{Error, Kind, Result};
use crate::model::words::counted;
use crate::ops::hold::shared_id;
use crate::policy::{Config, Policy};
use crate::run;

/// Receipts go to a destination in lots of about this size.
const RECEIPT_BYTES: usize = 16 << 20;

pub struct Request<'a> {
    pub store: Store,
    /// Databases and tables. `None` is the whole archive.
    pub only: Option<Vec<(String, String)>>,
    pub trust: Trust,
    /// Gives the way to destination tables.
    pub config: Option<&'a Config>,
}

#[derive(Serialize)]
pub struct Verdict {
    pub archive: String,
    pub intact: bool,
    /// Whether entries were checked against public keys that the caller gave.
    pub signatures_checked: bool,
    pub heads_checked: usize,
    pub tables: Vec<Examined>,
    #[serde(flatten)]
    pub findings: Findings,
    pub not_covered: Vec<String>,
}

pub async fn tables_of(config: &Config, policies: &[Arc<Policy>]) -> Result<Vec<(String, String)>> {
    let (store, mut tables) = (Archive::for_reading(config)?.store, Vec::new());
    for policy in policies {
        tables.push((policy.database.name.clone(), run::locate_in(&store, policy).await?));
    }
    Ok(tables)
}

/// `progress` is told of rows that were checked, and of rows that were found to be waiting.
pub async fn verify(
    request: &Request<'_>,
    progress: &(dyn Fn(u64, u64) + Sync),
) -> Result<Verdict> {
    let Request { store, only, trust, config } = request;
    let mut findings = Findings::default();
    // Read before and after the logs, since a hold may be added or released in between.
    let mut indexed = indexed_holds(request, &mut findings).await?;
    let mut examiner = Examiner { trust, findings: &mut findings, progress, reads_files: true };
    let mut tables = examiner.examine(store, only.as_deref()).await?;
    if let Some(indexed) = &mut indexed {
        indexed.extend(indexed_holds(request, &mut findings).await?.into_iter().flatten());
        let holds = tables.iter().flat_map(|table| &table.holds).map(|id| shared_id(id));
        for hold in holds.filter(|hold| indexed.insert(hold.to_string())) {
            let problem =
                format!("lacks hold {hold}, which a renamed database or table would escape");
            findings.damage(store.describe(".holds"), problem);
        }
    }
    check_lost_holds(request, &mut tables, &mut findings).await?;
    let mut verdict = Verdict {
        archive: store.describe(""),
        intact: false,
        signatures_checked: !trust.keys.is_empty(),
        heads_checked: trust.heads.len(),
        tables: Vec::new(),
        findings,
        not_covered: Vec::new(),
    };
    if only.is_none() {
        let loose = store.loose_files().await?.into_iter();
        verdict
            .not_covered
            .extend(loose.map(|file| format!("{file}, which is in no table's folder")));
    }
    check_trust(trust, &mut tables, &mut verdict.findings);
    for table in &mut tables {
        verdict.not_covered.extend(unread(store, table));
        let found = verdict.findings.count();
        check_history(request, table, &mut verdict).await?;
        table.is_damaged |= verdict.findings.count() > found;
    }
    verdict.tables = tables;
    if let Some(config) = config {
        check_known_logs(config, only.as_deref(), &mut verdict).await?;
        check_erasures(store, &mut verdict).await?;
    }
    verdict.intact = verdict.findings.damage.is_empty();
    Ok(verdict)
}

fn unread(store: &Store, table: &Examined) -> Vec<String> {
    let (unread, name) = (&table.unread, name(table));
    let keys = table.encryption_keys.iter().filter(|id| !store.keys().has(id));
    let cause = format!("for want of encryption key {}", Vec::from_iter(keys.cloned()).join(", "));
    let data = (unread.files_without_key > 0).then(|| {
        let files = counted(unread.files_without_key, "file");
        format!("the rows inside {files} of {name}, {cause}. The hashes are right")
    });
    let side = (unread.side_files_without_key > 0).then(|| {
        let files = counted(unread.side_files_without_key, "side file");
        format!("{files} of {name} against the log, {cause}. The checksums are right")
    });
    let cold =
        unread.cold.iter().map(|file| format!("{file}, until it is thawed from cold storage"));
    data.into_iter().chain(side).chain(cold).collect()
}

/// What only all the logs together can show of the heads and the keys that were given.
pub(super) fn check_trust(trust: &Trust, tables: &mut [Examined], findings: &mut Findings) {
    for head in &trust.heads {
        if !tables.iter().any(|table| table.heads_met.contains(head)) {
            let problem = "is in no log: that entry was removed or changed, with any after it";
            findings.damage(format!("the expected head {head}"), problem);
        }
    }
    for table in tables {
        if !trust.keys.is_empty() && trust.unsigned_start && table.keys.is_empty() {
            findings.damage(name(table), "has no signed entry at all");
            table.is_damaged = true;
        }
    }
}

/// Remembered erasures are no evidence either, and are checked only with a policy file.
async fn check_erasures(store: &Store, verdict: &mut Verdict) -> Result<()> {
    use crate::holds::erasures::{Erasures, refuse_forgotten};
    let place = store.describe(".erasures");
    match Erasures::check(store).await {
        Err(error) if error.kind == Kind::Damage => {
            verdict.findings.damage(place, format!("cannot be used: {}", error.message))
        }
        Err(error) if error.kind == Kind::Refused => {
            verdict.not_covered.push(format!("{place}, for want of its encryption key"));
        }
        Err(error) => return Err(error),
        Ok(true) => {}
        Ok(false) => {
            for table in verdict.tables.iter().filter(|table| !table.is_damaged) {
                if store
                    .log(&table.database, &table.table)
                    .await
                    .is_ok_and(|log| refuse_forgotten(&log).is_err())
                {
                    verdict.findings.damage(
                        place,
                        format!("is gone, though people were erased from {}", name(table)),
                    );
                    break;
                }
            }
        }
    }
    Ok(())
}

/// The index is no evidence, so it is checked only for those who run the archive.
async fn indexed_holds(
    request: &Request<'_>,
    findings: &mut Findings,
) -> Result<Option<HashSet<String>>> {
    if request.config.is_none() {
        return Ok(None);
    }
    match HoldIndex::read(&request.store, Timestamp::now()).await {
        Err(error) if error.kind == Kind::Damage => {
            findings
                .damage(request.store.describe(".holds"), format!("is damaged: {}", error.message));
            Ok(None)
        }
        index => Ok(Some(index?.holds())),
    }
}

/// A hold that only the index still lists shows that a log has lost its end.
async fn check_lost_holds(
    request: &Request<'_>,
    tables: &mut [Examined],
    findings: &mut Findings,
) -> Result<()> {
    let is_wanted = |database: &str, table: &str| {
        request
            .only
            .as_ref()
            .is_none_or(|only| only.iter().any(|it| it.0 == database && it.1 == table))
    };
    let lost =
        async { HoldIndex::read(&request.store, Timestamp::now()).await?.lost(is_wanted).await };
    let lost = match lost.await {
        // A damaged index or log is reported in its own right.
        Err(error) if matches!(error.kind, Kind::Damage | Kind::Refused) => return Ok(()),
        lost => lost?,
    };
    for lost in lost {
        let log = format!("{}/{}", lost.database, lost.table);
        tables
            .iter_mut()
            .filter(|table| name(table) == log)
            .for_each(|table| table.is_damaged = true);
        findings.damage(log, format!("has lost hold {}, which .holds/ lists", lost.hold));
    }
    Ok(())
}

fn name(table: &Examined) -> String {
    format!("{}/{}", table.database, table.table)
}

/// A log that is wholly gone leaves no trace in the archive, but this host may remember it.
async fn check_known_logs(
    config: &Config,
    only: Option<&[(String, String)]>,
    verdict: &mut Verdict,
) -> Result<()> {
    // A host that cannot read the signing key has run nothing.
    if !config.state.exists() || Archive::for_writing(config).is_err() {
        return Ok(());
    }
    let seen: HashSet<_> =
        verdict.tables.iter().map(|it| (it.database.clone(), it.table.clone())).collect();
    let logs = match LogReader::new(config).await {
        Ok(logs) => logs,
        // An auditor need not be able to open the state folder.
        Err(_) => return Ok(()),
    };
    let spelt = config.policies.iter().map(|one| (one.database.name.clone(), one.table.clone()));
    for (database, table) in only.map_or_else(|| spelt.collect(), <[_]>::to_vec) {
        if seen.contains(&(database.clone(), table.clone())) {
            continue;
        }
        if let Err(error) = logs.open(&database, &table).await
            && error.kind == Kind::Refused
        {
            verdict
                .findings
                .damage(format!("{database}/{table}"), format!("is gone: {}", error.message));
        }
    }
    Ok(())
}

/// An erasure or an expiry may take rows out of a history table while it is being read. The log
/// then has new receipts, and the table is compared with those.
async fn check_history(
    request: &Request<'_>,
    table: &mut Examined,
    verdict: &mut Verdict,
) -> Result<()> {
    if table.in_tables.is_empty() {
        return Ok(());
    }
    let read = async || {
        let log = request.store.log(&table.database, &table.table).await?;
        let inventory = Inventory::read(&log).await?;
        Ok::<_, Error>((Amendment::unfinished(&log, &inventory).await?, inventory))
    };
    let (findings, gaps) = (verdict.findings.clone(), verdict.not_covered.len());
    let mut segments = table.in_tables.clone();
    let mut unfinished = read().await.map(|(unfinished, _)| unfinished).unwrap_or_default();
    loop {
        let awaited = Amendment::awaited(&unfinished);
        let outcome = check_destinations(request, (table, &segments), &awaited, verdict).await;
        if outcome.is_ok() && verdict.findings.count() == findings.count() {
            break;
        }
        let Ok((now_unfinished, inventory)) = read().await else { return outcome };
        let mut has_changed = false;
        for now in inventory.segments() {
            if let Some(old) =
                segments.iter_mut().find(|it| it.id == now.id && it.receipt != now.receipt)
            {
                (*old, has_changed) = (now.clone(), true);
            }
        }
        if !has_changed {
            outcome?;
            break;
        }
        (verdict.findings, unfinished) = (findings.clone(), now_unfinished);
        verdict.not_covered.truncate(gaps);
    }
    if !unfinished.is_empty() {
        table.unfinished.push("an erasure or an expiry has not finished in a history table".into());
    }
    Ok(())
}

/// `awaited` are the digests of changed rows that the tables may not have yet.
async fn check_destinations(
    request: &Request<'_>,
    (table, in_tables): (&Examined, &[Segment]),
    awaited: &HashSet<u64>,
    verdict: &mut Verdict,
) -> Result<()> {
    let alike = |one: &Segment, other: &Segment| {
        one.info.into == other.info.into && one.info.family == other.info.family
    };
    for segments in in_tables.chunk_by(alike) {
        let (Some(into), family) = (&segments[0].info.into, &segments[0].info.family) else {
            continue;
        };
        let place = format!("the table {} in {}", into.table.name, into.database);
        let Some(database) = request.config.and_then(|config| config.databases.get(&into.database))
        else {
            let rows = counted(segments.iter().map(|segment| segment.taken).sum(), "row");
            verdict.not_covered.push(format!(
                "{rows} of {} went into {place}, which only a policy file with that database can reach",
                name(table)
            ));
            continue;
        };
        let log = match request.store.log(&table.database, &table.table).await {
            Err(error) if error.kind == Kind::Damage => {
                verdict.not_covered.push(format!("{place}, since its log is damaged"));
                continue;
            }
            log => log?,
        };
        if log.check_keys().is_err() {
            verdict.not_covered.push(format!("{place}, since its receipts are encrypted"));
            continue;
        }
        let (mut receipts, mut bytes) = (Vec::new(), 0);
        for (position, segment) in segments.iter().enumerate() {
            receipts.extend(segment.read_receipt(&log).await?.inspect(|one| bytes += one.len()));
            if bytes < RECEIPT_BYTES && position + 1 < segments.len() {
                continue;
            }
            match crate::destination::table::missing_rows(
                &database.url,
                family,
                &into.table,
                &receipts,
                awaited,
            )
            .await
            {
                Ok(missing) => {
                    for (table, rows) in missing.into_iter().filter(|(_, rows)| *rows > 0) {
                        verdict.findings.damage(
                            format!("the table {table} in {}", into.database),
                            format!("has lost or changed {}", counted(rows, "archived row")),
                        );
                    }
                }
                Err(error) if error.kind == Kind::Damage => {
                    verdict
                        .findings
                        .damage(&place, format!("cannot hold its rows: {}", error.message));
                }
                Err(error) => return Err(error.during(format!("cannot check {place}"))),
            }
            (receipts, bytes) = (Vec::new(), 0);
        }
    }
    Ok(())
}
