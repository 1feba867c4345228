//! The row selector, applied to archived rows with no database at hand.

mod wanted;

use std::ops::Range;

use jiff::Timestamp;

pub use wanted::parse_decimal;

use self::wanted::Wanted;
use super::FileRecord;
use crate::error::Result;
use crate::row::{Row, Value};
use crate::schema::Table;
use crate::selector::{Age, AgeReader, DAY_MICROS, Selector};

/// A selector, fitted to a table as one segment knew it.
#[derive(Clone, Default)]
pub struct Filter {
    columns: Vec<Wanted>,
    ages: Option<(AgeReader, Range<i64>)>,
    missing: Option<String>,
}

impl Filter {
    pub fn new(table: &Table, age: Option<&Age>, selector: &Selector) -> Result<Self> {
        let mut filter = Self::default();
        for (name, values) in &selector.matches {
            match table.find(name) {
                Some(at) => {
                    filter.columns.push(Wanted::new(table.engine, at, &table.columns[at], values)?);
                }
                None => filter.missing = Some(format!("column {name}")),
            }
        }
        if selector.since.is_some() || selector.before.is_some() {
            let bound = |at: Option<Timestamp>, open| at.map_or(open, Timestamp::as_microsecond);
            let span = bound(selector.since, i64::MIN)..bound(selector.before, i64::MAX);
            match age.map(|age| AgeReader::new(table, age)).transpose()?.flatten() {
                Some(reader) => filter.ages = Some((reader, span)),
                None => filter.missing = Some("age column".to_owned()),
            }
        }
        Ok(filter)
    }

    /// What the selector needs and the table lacked: `column NAME` or `age column`.
    pub fn missing(&self) -> Option<&str> {
        self.missing.as_deref()
    }

    /// The columns that `takes` reads.
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        let age = self.ages.iter().map(|(reader, _)| reader.column);
        self.columns.iter().map(|wanted| wanted.column).chain(age)
    }

    pub fn takes(&self, row: Row<'_>) -> bool {
        let equal = |wanted: &Wanted| row.get(wanted.column).is_some_and(|v| wanted.equals(v));
        self.missing.is_none()
            && self.columns.iter().all(equal)
            && self.ages.as_ref().is_none_or(|(reader, span)| {
                reader.of_row(row).is_some_and(|age| span.contains(&age))
            })
    }

    /// For holds: false only where the row is surely not meant. A missing column may have been
    /// renamed since, so it rules nothing out.
    pub fn may_take(&self, row: Row<'_>) -> bool {
        let alike = |wanted: &Wanted| row.get(wanted.column).is_none_or(|v| wanted.may_equal(v));
        self.columns.iter().all(alike)
            && self.ages.as_ref().is_none_or(|(reader, span)| {
                reader.of_row(row).is_none_or(|age| span.contains(&age))
            })
    }

    /// Judges by the log's record alone, whose ages are of the segment's own age column.
    pub fn may_take_from_file(&self, file: &FileRecord) -> bool {
        self.missing.is_none()
            && self.ages.as_ref().zip(file.ages).is_none_or(|((_, span), (from, until))| {
                from.as_microsecond() < span.end && span.start < until.as_microsecond()
            })
    }

    /// Judges by each column's least and greatest value, where those are known.
    pub(super) fn may_take_within<'a>(
        &self,
        bounds: impl Fn(usize) -> Option<(Value<'a>, Value<'a>)>,
    ) -> bool {
        let within = |wanted: &Wanted| {
            bounds(wanted.column).is_none_or(|(least, most)| wanted.may_lie_within(least, most))
        };
        let overlaps = |(reader, span): &(AgeReader, Range<i64>)| {
            // Text with offsets does not sort by age, and wall clocks go back an hour or so.
            let bounds =
                bounds(reader.column).filter(|(least, _)| !matches!(least, Value::Text(_)));
            let Some((least, most)) = bounds else { return true };
            let slack = DAY_MICROS / 8;
            reader.of_value(least).is_none_or(|age| age.saturating_sub(slack) < span.end)
                && reader.of_value(most).is_none_or(|age| age.saturating_add(slack) >= span.start)
        };
        self.columns.iter().all(within) && self.ages.as_ref().is_none_or(overlaps)
    }
}
