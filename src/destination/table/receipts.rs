//! What a sealed segment left in its destination, as digests, so that `verify` can look for it.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::ledger::{self, LedgerRow};
use super::names::targets_of;
use crate::archive::{Inventory, Log, Segment};
use crate::db::history::{HistoryConnection, HistoryScan, HistoryWriter};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Row, Value};
use crate::model::schema::{Family, TableName};
use crate::policy::Endpoint;

const HEADER: &[u8] = b"ebbtide receipt 1\n";

/// Two `Value::Bytes` for each table: the low 64 bits of its rows' digests, and then, unless the
/// table is alone, the numbers of their families.
pub(super) fn encode(tables: &[Vec<LedgerRow>]) -> Bytes {
    let mut receipt = HEADER.to_vec();
    for lines in tables {
        let digests = lines.iter().flat_map(|line| (line.digest as u64).to_be_bytes());
        let related = lines.iter().filter(|_| tables.len() > 1);
        let families = related.flat_map(|line| (line.family as u32).to_be_bytes());
        Value::Bytes(&digests.collect::<Vec<_>>()).encode(&mut receipt);
        Value::Bytes(&families.collect::<Vec<_>>()).encode(&mut receipt);
    }
    receipt.into()
}

/// The receipt with each row's short digest replaced, or left out for `None`.
pub fn revised(
    receipt: &[u8],
    tables: usize,
    revise: impl Fn(usize, u64, u32) -> Option<u64>,
) -> Result<Bytes> {
    let mut lines = Vec::new();
    for member in 0..tables {
        let line = |(digest, family): (u64, u32)| {
            let digest = revise(member, digest, family)?.into();
            Some(LedgerRow { family: family as usize, digest, copies_before: None })
        };
        lines.push(receipted(receipt, member)?.filter_map(line).collect());
    }
    Ok(encode(&lines))
}

/// A segment's receipt. While it is open, its ledger stands in for that.
pub async fn receipt_so_far(log: &Arc<Log>, segment: &Segment) -> Result<Option<Bytes>> {
    if segment.sealed {
        return segment.read_receipt(log).await;
    }
    if let Some(file) = log.control.get_side(&ledger::file_name(&segment.id)).await? {
        let (_, tables) = ledger::decode(&file.bytes, segment.info.family.members.len())?;
        return Ok(Some(encode(&tables.into_iter().map(|table| table.lines).collect::<Vec<_>>())));
    }
    // It has no ledger yet, so nothing was deleted; or it has been sealed since.
    log.refresh().await?;
    match Inventory::read(log).await?.segments().find(|now| now.id == segment.id) {
        Some(now) => now.read_receipt(log).await,
        None => Ok(None),
    }
}

/// The short digest and the family of each row of one table.
pub fn receipted(receipt: &[u8], member: usize) -> Result<impl Iterator<Item = (u64, u32)>> {
    let tables = receipt.strip_prefix(HEADER);
    let tables = Row(tables.ok_or_else(|| Error::failed("a receipt is from a later release"))?);
    // A segment that wrote nothing lists no table.
    let part = |index| if let Some(Value::Bytes(part)) = tables.get(index) { part } else { &[] };
    let digests = part(2 * member).as_chunks().0.iter().copied().map(u64::from_be_bytes);
    let families = part(2 * member + 1).as_chunks().0.iter().copied().map(u32::from_be_bytes);
    Ok(digests.zip(families.chain(std::iter::repeat(0))))
}

/// Reads the destination, and returns how many of the receipts' rows each table lacks.
pub async fn missing_rows(
    destination: &Endpoint,
    family: &Family,
    root: &TableName,
    receipts: &[Bytes],
    excused: &HashSet<u64>,
) -> Result<Vec<(String, u64)>> {
    let mut tables = HistoryConnection::connect(destination).await?;
    let targets =
        targets_of(&mut tables, family, root).await.map_err(|error| match error.kind {
            Kind::Refused => error.with_kind(Kind::Damage),
            _ => error,
        })?;
    let mut missing = Vec::new();
    for (member, target) in targets.iter().enumerate() {
        let mut wanted: Vec<u64> = Vec::new();
        for receipt in receipts {
            wanted.extend(receipted(receipt, member)?.map(|(digest, _)| digest));
        }
        wanted.retain(|digest| !excused.contains(digest));
        wanted.sort_unstable();
        wanted.dedup();
        let (mut is_found, mut walk) = (vec![false; wanted.len()], HistoryScan::default());
        while let Some(rows) = walk.next(target, tables.driver(), None).await? {
            for index in rows
                .iter()
                .filter_map(|row| wanted.binary_search(&(target.digest(row) as u64)).ok())
            {
                is_found[index] = true;
            }
        }
        missing.push((
            target.table.label.clone(),
            is_found.iter().filter(|is_found| !**is_found).count() as u64,
        ));
    }
    tables.close().await;
    Ok(missing)
}
