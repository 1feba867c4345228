//! What a sealed segment left in its destination, as digests, so that `verify` can look for it.

use bytes::Bytes;

use super::destination::targets_of;
use crate::db::source::target::{Tables, Walk, Writer};
use crate::error::{Error, Kind, Result};
use crate::policy::Endpoint;
use crate::row::{Digest, Row, Value};
use crate::schema::{Family, TableName};

const HEADER: &[u8] = b"ebbtide receipt 1\n";

/// For each table of the family, one `Value::Bytes` of the low 64 bits of its rows' digests.
pub(super) fn encode(tables: &[Vec<Digest>]) -> Bytes {
    let mut receipt = HEADER.to_vec();
    for digests in tables {
        let short: Vec<u8> =
            digests.iter().flat_map(|digest| (*digest as u64).to_be_bytes()).collect();
        Value::Bytes(&short).encode(&mut receipt);
    }
    receipt.into()
}

/// The short digests of one table's rows. A segment that wrote nothing lists no table.
pub fn receipted(receipt: &[u8], member: usize) -> Result<impl Iterator<Item = u64>> {
    let tables = receipt.strip_prefix(HEADER);
    let tables = tables.ok_or_else(|| Error::failed("a receipt is from a later release"))?;
    let short = if let Some(Value::Bytes(short)) = Row(tables).get(member) { short } else { &[] };
    Ok(short.as_chunks().0.iter().map(|digest| u64::from_be_bytes(*digest)))
}

/// Reads the destination, and returns how many of the receipts' rows each table lacks.
pub async fn missing_rows(
    destination: &Endpoint,
    family: &Family,
    root: &TableName,
    receipts: &[Bytes],
) -> Result<Vec<(String, u64)>> {
    let mut tables = Writer::connect(destination).await?;
    let targets =
        targets_of(&mut tables, family, root).await.map_err(|error| match error.kind {
            Kind::Refused => Error::damage(error.message),
            _ => error,
        })?;
    let mut missing = Vec::new();
    for (member, target) in targets.iter().enumerate() {
        let mut wanted: Vec<u64> = Vec::new();
        for receipt in receipts {
            wanted.extend(receipted(receipt, member)?);
        }
        wanted.sort_unstable();
        wanted.dedup();
        let (mut is_found, mut walk) = (vec![false; wanted.len()], Walk::default());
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
