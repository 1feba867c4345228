//! Hashes that say whether two versions have the same key or the same values, across schema changes.

use xxhash_rust::xxh3::xxh3_64;

use crate::model::row::{Row, Value};
use crate::model::schema::{Table, Type};
use crate::model::selector::{DAY_MICROS, parse_decimal};

/// Hashes some columns by value, so that a wider type changes nothing.
#[derive(Clone)]
pub struct ValueHasher {
    /// Each with whether it is a decimal that travels as text.
    columns: Vec<(usize, bool)>,
    folds_text: bool,
}

impl ValueHasher {
    pub fn new(table: &Table, columns: impl IntoIterator<Item = usize>) -> Self {
        let is_wide = |at: usize| {
            table.columns[at].kind == Type::Text && table.columns[at].declared_type().is_decimal()
        };
        Self {
            columns: columns.into_iter().map(|at| (at, is_wide(at))).collect(),
            folds_text: false,
        }
    }

    pub fn named<'a>(table: &Table, names: impl IntoIterator<Item = &'a String>) -> Self {
        Self::new(table, names.into_iter().filter_map(|name| table.find(name)))
    }

    /// Ignores letter case and trailing spaces, as many collations do.
    pub fn folding_text(self) -> Self {
        Self { folds_text: true, ..self }
    }

    pub fn columns(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        self.columns.iter().map(|(column, _)| *column)
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn hash(&self, row: Row<'_>, scratch: &mut Vec<u8>) -> u64 {
        scratch.clear();
        let (mut cells, mut next) = (row.cells(), 0);
        for (column, is_wide) in &self.columns {
            // Columns nearly always ascend, and are then found in one pass.
            if *column < next {
                (cells, next) = (row.cells(), 0);
            }
            let cell = cells.nth(column - next).unwrap_or_default();
            next = column + 1;
            let number = match Row(cell).get(0) {
                Some(Value::Int(number)) => Some((number.into(), 0)),
                Some(Value::UInt(number)) => Some((number.into(), 0)),
                Some(Value::Decimal(digits, scale)) => Some((digits, scale)),
                Some(Value::Text(text)) if *is_wide => parse_decimal(text),
                Some(Value::Text(text)) if self.folds_text => {
                    Value::Text(&text.trim_end().to_lowercase()).encode(scratch);
                    continue;
                }
                Some(Value::Date(days)) => {
                    Value::Timestamp(i64::from(days).saturating_mul(DAY_MICROS)).encode(scratch);
                    continue;
                }
                _ => None,
            };
            let Some((mut digits, mut scale)) = number else {
                scratch.extend_from_slice(cell);
                continue;
            };
            while scale > 0 && digits % 10 == 0 {
                (digits, scale) = (digits / 10, scale - 1);
            }
            Value::Decimal(digits, scale).encode(scratch);
        }
        xxh3_64(scratch)
    }
}

/// The columns by which all definitions of one table are compared.
pub(super) struct Identity {
    /// Empty if the table has no key, or the definitions share none.
    pub key: Vec<String>,
    /// Those that every definition has.
    pub shared: Vec<String>,
}

/// What the rules need to know of one version.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint {
    /// With no key, this is `values`.
    pub key: u64,
    pub values: u64,
    /// Of a root's age, or of a child's reference to its parent. Zero if there is neither.
    pub anchor: u64,
}

impl Identity {
    /// `declared` is the key that a restore found, for a table that is archived by its rowid.
    pub fn new(newest_first: &[&Table], declared: Option<&Vec<String>>) -> Self {
        let is_shared = |name: &String| {
            newest_first.iter().all(|table| {
                table
                    .find(name)
                    .map(|at| &table.columns[at])
                    .is_some_and(|it| !it.implicit && it.derived.is_none())
            })
        };
        let key_of = |table: &&Table| {
            table.key_columns().map(|at| table.columns[at].name.clone()).collect::<Vec<_>>()
        };
        // Earlier records give the columns by which rows with no key were looked up.
        let has_rowid = newest_first.iter().any(|table| table.columns.iter().any(|it| it.implicit));
        let declared = declared.filter(|_| has_rowid).cloned();
        let mut keys = newest_first.iter().map(key_of).chain(declared);
        let key = keys.find(|key| !key.is_empty() && key.iter().all(is_shared)).unwrap_or_default();
        let columns = newest_first.iter().take(1).flat_map(|table| &table.columns);
        Self { key, shared: columns.map(|column| column.name.clone()).filter(is_shared).collect() }
    }

    pub fn key_hasher(&self, table: &Table) -> ValueHasher {
        ValueHasher::named(table, if self.key.is_empty() { &self.shared } else { &self.key })
    }

    pub fn fingerprints<'a>(
        &self,
        table: &Table,
        anchor: &[String],
        rows: impl Iterator<Item = Row<'a>>,
    ) -> Vec<Fingerprint> {
        let (key, values) = (self.key_hasher(table), ValueHasher::named(table, &self.shared));
        let (anchor, mut scratch) = (ValueHasher::named(table, anchor), Vec::new());
        let fingerprint = |row| Fingerprint {
            key: key.hash(row, &mut scratch),
            values: values.hash(row, &mut scratch),
            anchor: if anchor.is_empty() { 0 } else { anchor.hash(row, &mut scratch) },
        };
        rows.map(fingerprint).collect()
    }
}
