//! Rows as runs of encoded values, alone and in blocks.

use serde::{Deserialize, Serialize};

use super::value::{Value, split_cell};

/// XXH3-128 of a row's encoding.
pub type Digest = u128;

/// A borrowed row or key: values written one after another by [`Value::encode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row<'a>(pub &'a [u8]);

impl<'a> Row<'a> {
    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || Value::decode(&mut rest))
    }

    /// Each value's encoding, which is cheaper than its value where it is only copied.
    #[inline]
    pub fn cells(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || split_cell(&mut rest))
    }

    pub fn get(self, column: usize) -> Option<Value<'a>> {
        Value::decode(&mut self.cells().nth(column)?)
    }

    /// Appends the given columns to `out`, in the given order.
    #[inline]
    pub fn project(self, columns: impl IntoIterator<Item = usize>, out: &mut Vec<u8>) {
        for column in columns {
            out.extend_from_slice(self.cells().nth(column).unwrap_or_default());
        }
    }

    /// The first `columns` values, and the rest.
    pub fn split(self, columns: usize) -> (Row<'a>, Row<'a>) {
        let (front, back) = self.0.split_at(self.cells().take(columns).map(<[u8]>::len).sum());
        (Row(front), Row(back))
    }

    #[inline]
    pub fn digest(self) -> Digest {
        xxhash_rust::xxh3::xxh3_128(self.0)
    }

    pub fn to_key(self) -> Key {
        Key(self.0.to_vec())
    }
}

/// An owned key or position in a walk. It has no order: only the server orders keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] pub Vec<u8>);

impl Key {
    pub fn row(&self) -> Row<'_> {
        Row(&self.0)
    }
}

/// A block of rows in one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    data: Vec<u8>,
    ends: Vec<usize>,
}

impl Rows {
    #[inline]
    pub fn push(&mut self, row: Row<'_>) {
        self.push_with(|out| out.extend_from_slice(row.0));
    }

    /// Adds the row that `build` appends to the buffer.
    #[inline]
    pub fn push_with(&mut self, build: impl FnOnce(&mut Vec<u8>)) {
        build(&mut self.data);
        self.ends.push(self.data.len());
    }

    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        Row(&self.data[start..self.ends[index]])
    }

    /// The given columns of every row.
    pub fn project(&self, columns: impl Iterator<Item = usize> + Clone) -> Rows {
        let mut projected = Rows::default();
        self.iter().for_each(|row| projected.push_with(|out| row.project(columns.clone(), out)));
        projected
    }

    pub fn last(&self) -> Option<Row<'_>> {
        self.len().checked_sub(1).map(|index| self.row(index))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        (0..self.len()).map(|index| self.row(index))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.data.len()
    }
}

impl<'a> Extend<Row<'a>> for Rows {
    fn extend<I: IntoIterator<Item = Row<'a>>>(&mut self, rows: I) {
        rows.into_iter().for_each(|row| self.push(row));
    }
}

impl<'a> FromIterator<Row<'a>> for Rows {
    fn from_iter<I: IntoIterator<Item = Row<'a>>>(rows: I) -> Self {
        let mut block = Rows::default();
        block.extend(rows);
        block
    }
}
