//! One lot of rows in history tables, from finding them to the commit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::receipts::{HistoryName, Receipts, history_name};
use super::walk::{HistoryWalk, Listing, connect};
use crate::archive::{Cause, Event, Inventory, Log, NewReceipt, Revision, Segment, receipt_name};
use crate::db::history::{HistoryScan, HistoryWriter};
use crate::destination::table::amendment::{Amendment, ChangedRow, TableWork};
use crate::destination::table::{receipted, revised};
use crate::model::error::{Kind, Result};
use crate::model::failpoint;
use crate::model::row::{Key, Row, Rows};
use crate::model::schema::Table;
use crate::model::words::counted;
use crate::ops::destroy::judge::Judge;
use crate::ops::destroy::keepers::Keepers;
use crate::ops::destroy::order::{Erasure, Sighting};
use crate::ops::destroy::outcome::{Place, Swept};
use crate::policy::Config;

/// A lot ends with the block that reaches either.
const LOT_ROWS: usize = 20_000;
const LOT_BYTES: usize = 16 << 20;

pub struct HistorySweep<'a> {
    config: &'a Config,
    log: &'a Arc<Log>,
    cause: Option<Cause>,
    erasure: &'a Erasure<'a>,
    receipts: Receipts<'a>,
    /// By key, the digest of each match that no receipt has been seen to list. A row that was
    /// written under another definition is listed by another group, which takes it off.
    strangers: HashMap<HistoryName, HashMap<u64, Option<u64>>>,
    /// By history table and digest, those rows themselves, if the erasure has an observer.
    unlisted: HashMap<(HistoryName, u64), (Place, Table, Key)>,
    has_amended: bool,
}

/// The rows of one table that a lot holds, each once.
#[derive(Default)]
struct Gathered {
    rows: Rows,
    listings: Vec<(u64, Vec<Listing>)>,
}

/// What a lot does to one table.
#[derive(Default)]
struct Revised {
    /// By short digest, each row with its new values unless it goes.
    rows: HashMap<u64, (usize, Option<Vec<u8>>)>,
    listings: HashSet<(u64, Listing)>,
    count: u64,
}

impl<'a> HistorySweep<'a> {
    pub fn new(
        config: &'a Config,
        log: &'a Arc<Log>,
        cause: Option<Cause>,
        inventory: &Inventory,
        erasure: &'a Erasure<'a>,
    ) -> Self {
        let receipts = Receipts::new(config, log, inventory);
        Self {
            config,
            log,
            cause,
            erasure,
            receipts,
            strangers: HashMap::new(),
            unlisted: HashMap::new(),
            has_amended: false,
        }
    }

    /// `None` for tables that cannot be asked, which are then noted as left.
    pub async fn start<'s>(
        &self,
        segments: Vec<&'s Segment>,
        swept: &mut Swept,
    ) -> Result<Option<HistoryWalk<'s>>> {
        let info = segments[0].info.clone();
        let Some(member) = self.erasure.member_in(&info.family) else { return Ok(None) };
        match connect(self.config, &info, self.cause.is_some()).await {
            Ok(tables) => {
                HistoryWalk::new(segments, tables, member, self.erasure.selector).await.map(Some)
            }
            Err(error) if matches!(error.kind, Kind::Refused | Kind::Damage) => {
                swept.leave(format!("the rows in a history table: {}", error.message));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn lot(&mut self, walk: &mut HistoryWalk<'_>, keepers: &Keepers) -> Result<Place> {
        let (info, member) = (walk.info(), walk.member);
        let mut judge = Judge::new(self.erasure, &info, member, keepers)?;
        let mut tables: Vec<_> = walk.targets.iter().map(|_| Gathered::default()).collect();
        tables[member] = self.gather_matches(walk, &mut judge).await?;
        for other in judge.relatives() {
            if judge.matches() > 0 {
                tables[other] = self.gather_relatives(walk, &mut judge, other).await?;
            }
        }
        for (member, table) in tables.iter().enumerate() {
            let place = &Place::of(self.log, walk.segments[0], member);
            for (row, (_, listings)) in table.rows.iter().zip(&table.listings) {
                let stay =
                    |it: &&Listing| judge.stay_of(member, it.family(), row).map(|it| it.is_some());
                let listing = listings.iter().max_by_key(stay);
                listing.inspect(|listing| judge.show(place, member, listing.family(), row));
            }
        }
        let place = judge.tally(Place::of(self.log, walk.segments[0], member));
        if let Some(cause) = self.cause.clone().filter(|_| place.rows > 0) {
            let revised = tables.iter().enumerate().map(|(at, table)| revise(&judge, at, table));
            let revised: Vec<_> = revised.collect::<Result<_>>()?;
            self.amend(walk, &tables, &revised, cause).await?;
        }
        Ok(place)
    }

    async fn gather_matches(
        &mut self,
        walk: &mut HistoryWalk<'_>,
        judge: &mut Judge<'_>,
    ) -> Result<Gathered> {
        let (member, mut gathered, mut seen) = (walk.member, Gathered::default(), HashSet::new());
        let (narrowing, name) =
            (walk.narrowing(member, self.erasure.selector), history_name(&walk.info(), member));
        // An expiry is about what its policy archived, and an erasure about whatever matches.
        let name = name
            .filter(|_| self.erasure.narrow.is_some() || !self.erasure.selector.matches.is_empty());
        let (lot_rows, lot_bytes) =
            walk.connection.driver().platform().fitting(LOT_ROWS, LOT_BYTES);
        while gathered.rows.len() < lot_rows && gathered.rows.bytes() < lot_bytes {
            let Some(scan) = &mut walk.scan else { break };
            let (target, driver) = (&walk.targets[member], walk.connection.driver());
            let Some(rows) = scan.next(target, driver, narrowing.as_ref()).await? else {
                walk.scan = None;
                break;
            };
            for row in rows.iter() {
                let digest = walk.digest(member, row);
                if !judge.takes(row) || !seen.insert(digest) {
                    continue;
                }
                walk.read_receipts(member, &self.receipts).await?;
                let listings = walk.listings(member, digest);
                if let Some(name) = &name {
                    let key = walk.targets[member].key_digest(row) as u64;
                    let strangers = self.strangers.entry(name.clone()).or_default();
                    strangers.entry(key).or_insert(Some(digest)).take_if(|_| !listings.is_empty());
                    if listings.is_empty() && self.erasure.observe.is_some() {
                        let place = Place::of(self.log, walk.segments[0], member);
                        let (table, row) = judge.own(member, row);
                        self.unlisted
                            .insert((name.clone(), digest), (place, table.clone(), row.to_key()));
                    }
                }
                for listing in &listings {
                    judge.note_match(listing.family(), row, walk.archived_at(*listing))?;
                }
                if !listings.is_empty() {
                    gathered.rows.push(row);
                    gathered.listings.push((digest, listings));
                }
            }
        }
        Ok(gathered)
    }

    async fn gather_relatives(
        &self,
        walk: &mut HistoryWalk<'_>,
        judge: &mut Judge<'_>,
        member: usize,
    ) -> Result<Gathered> {
        walk.read_receipts(member, &self.receipts).await?;
        let (mut gathered, mut scan, mut seen) =
            (Gathered::default(), HistoryScan::default(), HashSet::new());
        let narrowing = walk.narrowing(member, self.erasure.selector);
        while let Some(rows) =
            scan.next(&walk.targets[member], walk.connection.driver(), narrowing.as_ref()).await?
        {
            for row in rows.iter() {
                let (digest, mut is_below) = (walk.digest(member, row), false);
                let listings = walk.listings(member, digest);
                for listing in listings.iter().filter(|_| !seen.contains(&digest)) {
                    let archived = walk.archived_at(*listing);
                    is_below |= judge.note_relative((member, listing.family()), row, archived)?;
                }
                if is_below {
                    seen.insert(digest);
                    gathered.rows.push(row);
                    gathered.listings.push((digest, listings));
                }
            }
        }
        Ok(gathered)
    }

    async fn amend(
        &mut self,
        walk: &mut HistoryWalk<'_>,
        tables: &[Gathered],
        revised: &[Revised],
        cause: Cause,
    ) -> Result<()> {
        let (info, step) =
            (walk.info(), if matches!(cause, Cause::Expire { .. }) { "expire" } else { "erase" });
        let mut work = vec![TableWork::default(); tables.len()];
        let without = self.new_receipts(&walk.segments, revised, &work).await?;
        let mut shared = Vec::new();
        for (member, table) in revised.iter().enumerate() {
            let digests = table.rows.keys().copied().collect();
            shared.push(match history_name(&info, member) {
                Some(name) => self.receipts.listed(&name, &digests, &without).await?,
                None => HashSet::new(),
            });
        }

        walk.connection.begin().await?;
        for (member, target) in walk.targets.iter().enumerate().rev() {
            let (driver, mut going) = (walk.connection.driver(), Rows::default());
            for (digest, (position, new)) in &revised[member].rows {
                let (old, is_shared) =
                    (tables[member].rows.row(*position), shared[member].contains(digest));
                if let Some(new) = new {
                    let now = target.change(driver, (old, Row(new)), is_shared).await?;
                    let to = (target.digest(now.row()) as u64, now.row());
                    work[member].changed.push(ChangedRow::new((*digest, old), to));
                } else if !is_shared {
                    going.push(old);
                    work[member].removed.push(*digest);
                }
            }
            target.erase(driver, &going).await?;
        }

        let is_edit = self.erasure.edit.is_some();
        let amended = if is_edit {
            self.new_receipts(&walk.segments, revised, &work).await?
        } else {
            without
        };
        let mut receipts = Vec::new();
        for (segment, bytes) in amended {
            let rows = receipted(&bytes, 0)?.count() as u64;
            let receipt = self.log.put_side(bytes, |hash| receipt_name(&segment, hash)).await?;
            receipts.push(NewReceipt { segment, receipt, rows });
        }
        let work = Amendment::new(&walk.segments[0].id, work).save(self.log).await?;
        failpoint::reach(&format!("{step}-rewritten")).await;
        let counts = info.family.tables().zip(revised).filter(|(_, it)| it.count > 0);
        let counts = counts.map(|(table, it)| (table.label.clone(), it.count)).collect();
        let (destroyed, changed) =
            if is_edit { (BTreeMap::new(), counts) } else { (counts, BTreeMap::new()) };
        let event = Event::Amend { cause, destroyed, changed, receipts: receipts.clone(), work };
        self.log.append(event).await?;
        self.has_amended = true;
        for new in receipts {
            if let Some(segment) = self.receipts.own.get_mut(&new.segment) {
                (segment.receipt, segment.taken) = (Some(new.receipt), new.rows);
            }
        }
        failpoint::reach(&format!("{step}-logged")).await;
        walk.connection.commit().await?;
        walk.connection.flush().await?;
        failpoint::reach(&format!("{step}-removed")).await;
        Amendment::forget(self.log).await
    }

    /// The receipts that list a revised row: with its new digest if `work` has one, or without it.
    async fn new_receipts(
        &self,
        segments: &[&Segment],
        tables: &[Revised],
        work: &[TableWork],
    ) -> Result<HashMap<String, Bytes>> {
        let pairs = |table: &TableWork| table.changed.iter().map(|it| (it.from, it.to)).collect();
        let new_digests: Vec<HashMap<u64, u64>> = work.iter().map(pairs).collect();
        let listings = tables.iter().flat_map(|table| &table.listings);
        let mut receipts = HashMap::new();
        for position in listings.map(|(_, listing)| listing.0).collect::<HashSet<_>>() {
            let segment = &segments[position as usize].id;
            let revise = |member: usize, digest, family| match tables[member]
                .listings
                .contains(&(digest, Listing(position, family)))
            {
                true => new_digests[member].get(&digest).copied(),
                false => Some(digest),
            };
            let receipt = revised(&self.receipts.read(segment).await?, tables.len(), revise)?;
            receipts.insert(segment.clone(), receipt);
        }
        Ok(receipts)
    }

    /// Removes the old receipts, and notes the matching rows that are not Ebbtide's.
    pub async fn finish(mut self, swept: &mut Swept) -> Result<()> {
        for (name, rows) in std::mem::take(&mut self.strangers) {
            let digests: HashSet<u64> = rows.into_values().flatten().collect();
            let listed = self.receipts.listed(&name, &digests, &HashMap::new()).await?;
            if let Some(observe) = self.erasure.observe {
                for digest in digests.difference(&listed) {
                    let Some((place, table, row)) = self.unlisted.get(&(name.clone(), *digest))
                    else {
                        continue;
                    };
                    let (row, unlisted_in) = (row.row(), Some(&name));
                    observe(Sighting {
                        place,
                        table,
                        row,
                        is_match: true,
                        retained: None,
                        unlisted_in,
                    });
                }
            } else if let rows @ 1.. = (digests.len() - listed.len()) as u64 {
                let (rows, table, database) = (counted(rows, "matching row"), name.1.name, name.0);
                swept.leave(format!(
                    "{rows} of the table {table} in {database} that no run wrote, or that somebody changed"
                ));
            }
        }
        if self.has_amended {
            Amendment::clear(self.log, &Inventory::read(self.log).await?).await?;
        }
        Ok(())
    }
}

fn revise(judge: &Judge<'_>, member: usize, table: &Gathered) -> Result<Revised> {
    let mut revised = Revised::default();
    for (position, (digest, listings)) in table.listings.iter().enumerate() {
        for listing in listings {
            let new = match judge.fate(member, listing.family(), table.rows.row(position))? {
                Revision::Stays => continue,
                Revision::Goes => None,
                Revision::Becomes(new) => Some(new),
            };
            revised.rows.insert(*digest, (position, new));
            revised.listings.insert((*digest, *listing));
            revised.count += 1;
        }
    }
    Ok(revised)
}
