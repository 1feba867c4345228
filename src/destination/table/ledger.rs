//! The keys and digests of a segment in a table, kept beside the log until it is sealed.

use bytes::Bytes;

use crate::archive::{Control, Log};
use crate::model::error::{Error, Result};
use crate::model::row::{Digest, Roster, Row, Rows, Value, Weight};

const HEADER: &[u8] = b"ebbtide ledger 1\n";

/// One row of one table of a family.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LedgerRow {
    pub(super) family: usize,
    pub(super) digest: Digest,
    /// How many identical rows the destination held before. `None` if this one was not written.
    pub(super) copies_before: Option<u32>,
}

/// The rows of one table, with the keys that find them in its destination.
#[derive(Debug, Default, PartialEq)]
pub(super) struct LedgerTable {
    pub(super) keys: Rows,
    pub(super) lines: Vec<LedgerRow>,
}

pub fn folder(log: &Log) -> Control {
    log.store().control(log.database(), log.table())
}

pub(super) fn file_name(segment: &str) -> String {
    format!("ledgers/{segment}")
}

/// Each record is one `Value::Bytes`: the sheet (-1 for the roster), the line's fields, the key.
pub(super) fn encode(roster: &Roster, sheets: &[LedgerTable]) -> Bytes {
    let (mut file, mut record) = (HEADER.to_vec(), Vec::new());
    let mut put = |sheet: i64, line: LedgerRow, key: Row<'_>| {
        record.clear();
        let before = line.copies_before.map_or(Value::Null, |copies| Value::Int(copies.into()));
        let digest = line.digest.to_be_bytes();
        [Value::Int(sheet), Value::Int(line.family as i64), Value::Bytes(&digest), before]
            .iter()
            .for_each(|value| value.encode(&mut record));
        record.extend_from_slice(key.0);
        Value::Bytes(&record).encode(&mut file);
    };
    for (family, (key, digest)) in roster.keys.iter().zip(&roster.digests).enumerate() {
        put(-1, LedgerRow { family, digest: *digest, copies_before: None }, key);
    }
    for (index, sheet) in sheets.iter().enumerate() {
        sheet
            .lines
            .iter()
            .zip(sheet.keys.iter())
            .for_each(|(line, key)| put(index as i64, *line, key));
    }
    let digest = Row(&file).digest();
    file.extend_from_slice(&digest.to_be_bytes());
    file.into()
}

pub(super) fn decode(file: &[u8], tables: usize) -> Result<(Roster, Vec<LedgerTable>)> {
    try_decode(file, tables).ok_or_else(|| {
        Error::damage("the ledger of an open segment is damaged, or from a later release")
    })
}

fn try_decode(file: &[u8], tables: usize) -> Option<(Roster, Vec<LedgerTable>)> {
    let (body, digest) = file.split_last_chunk()?;
    let records = body
        .strip_prefix(HEADER)
        .filter(|_| Row(body).digest() == Digest::from_be_bytes(*digest))?;
    let mut roster = Roster::default();
    let mut sheets: Vec<LedgerTable> =
        std::iter::repeat_with(LedgerTable::default).take(tables).collect();
    for record in Row(records).values() {
        let Value::Bytes(record) = record else { return None };
        let (fields, key) = Row(record).split(4);
        let fields: Vec<Value<'_>> = fields.values().collect();
        let [Value::Int(sheet), Value::Int(family), Value::Bytes(digest), before] = fields[..]
        else {
            return None;
        };
        let digest = Digest::from_be_bytes(digest.try_into().ok()?);
        let Ok(sheet) = usize::try_from(sheet) else {
            roster.keys.push(key);
            roster.digests.push(digest);
            roster.weights.push(Weight::default());
            continue;
        };
        let copies_before =
            if let Value::Int(copies) = before { Some(copies.try_into().ok()?) } else { None };
        let family = usize::try_from(family).ok().filter(|family| *family < roster.len())?;
        let sheet = sheets.get_mut(sheet)?;
        sheet.keys.push(key);
        sheet.lines.push(LedgerRow { family, digest, copies_before });
    }
    Some((roster, sheets))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = include_bytes!("../../../tests/fixtures/ledger-v1");

    #[test]
    fn the_first_format_opens_whole() {
        let (roster, sheets) = decode(VERSION_1, 1).unwrap();
        assert_eq!(roster.keys.row(0).get(0), Some(Value::Int(7)));
        assert_eq!(roster.digests, [0xabc]);
        assert_eq!(
            sheets[0].lines,
            [LedgerRow { family: 0, digest: 0xdef, copies_before: Some(2) }]
        );
        assert_eq!(encode(&roster, &sheets), VERSION_1);
    }

    #[test]
    fn any_cut_or_flipped_byte_is_damage() {
        for index in 0..VERSION_1.len() {
            let mut flipped = VERSION_1.to_vec();
            flipped[index] ^= 1;
            assert!(decode(&flipped, 1).is_err() && decode(&VERSION_1[..index], 1).is_err());
        }
    }
}
