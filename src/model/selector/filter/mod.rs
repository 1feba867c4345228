//! The row selector, applied to archived rows with no database at hand.

mod alike;
mod case;
mod wanted;

use jiff::Timestamp;
pub use wanted::parse_decimal;

use self::alike::Alike;
use self::wanted::Wanted;
use crate::model::error::Result;
use crate::model::row::{Row, Value};
use crate::model::schema::Table;
use crate::model::selector::age_column::Age;
use crate::model::selector::{AgeReader, DAY_MICROS, IntegerRanges, Period, Selector};

/// A selector, fitted to a table as one segment knew it.
#[derive(Clone, Default)]
pub struct Filter {
    columns: Vec<Wanted>,
    within: Option<(usize, IntegerRanges)>,
    ages: Option<(AgeReader, Period)>,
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
        if let Some(ranges) = &selector.within {
            filter.within = table.find(&ranges.column).map(|column| (column, ranges.clone()));
        }
        if selector.is_dated() {
            match age.map(|age| AgeReader::new(table, age)).transpose()?.flatten().zip(age) {
                Some((reader, age)) => {
                    let column = &table.columns[reader.column];
                    filter.ages = Some((reader, Period::new(table.engine, column, age, selector)?));
                }
                None => filter.missing = Some("age column".to_owned()),
            }
        }
        Ok(filter)
    }

    /// For [`Self::may_take`].
    pub fn for_hold(table: &Table, age: Option<&Age>, selector: &Selector) -> Result<Self> {
        let mut filter = Self::new(table, age, selector)?;
        let present = selector.matches.iter().filter(|(name, _)| table.find(name).is_some());
        for (wanted, (_, values)) in filter.columns.iter_mut().zip(present) {
            wanted.alike = Alike::for_column(table.engine, &table.columns[wanted.column], values);
        }
        // A redacted copy does not show whether its row was meant.
        filter.columns.retain(|wanted| !table.columns[wanted.column].is_redacted);
        Ok(filter)
    }

    /// What the selector needs and the table lacked: `column NAME` or `age column`.
    pub fn missing(&self) -> Option<&str> {
        self.missing.as_deref()
    }

    /// The columns that `takes` reads.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        let age = self.ages.iter().map(|(reader, _)| reader.column);
        self.columns
            .iter()
            .map(|wanted| wanted.column)
            .chain(age)
            .chain(self.within.iter().map(|(column, _)| *column))
    }

    pub fn takes(&self, row: Row<'_>) -> bool {
        let equal = |wanted: &Wanted| row.get(wanted.column).is_some_and(|v| wanted.equals(v));
        self.missing.is_none()
            && self.columns.iter().all(equal)
            && self.may_be_in_ranges(row)
            && self.is_in_period(row) == Some(true)
    }

    /// For holds: false only where the row is surely not meant. A missing column may have been
    /// renamed since, so it rules nothing out.
    pub fn may_take(&self, row: Row<'_>) -> bool {
        let alike = |wanted: &Wanted| row.get(wanted.column).is_none_or(|v| wanted.may_equal(v));
        self.columns.iter().all(alike)
            && self.may_be_in_ranges(row)
            && self.is_in_period(row) != Some(false)
    }

    /// Ranges only ever rule out integers.
    fn may_be_in_ranges(&self, row: Row<'_>) -> bool {
        self.within.as_ref().is_none_or(|(column, ranges)| match row.get(*column) {
            Some(Value::Int(number)) => ranges.meets(number, number),
            Some(Value::UInt(number)) => i64::try_from(number).is_ok_and(|it| ranges.meets(it, it)),
            _ => true,
        })
    }

    /// `None` if there are bounds, and the row has no age.
    fn is_in_period(&self, row: Row<'_>) -> Option<bool> {
        let Some((reader, period)) = &self.ages else { return Some(true) };
        Some(period.contains(reader.read(row.get(reader.column)?)?))
    }

    /// Judges by the ages that the log records for a file, which are of the segment's own age column.
    pub fn may_take_ages(&self, ages: Option<(Timestamp, Timestamp)>) -> bool {
        self.missing.is_none()
            && self.ages.as_ref().zip(ages).is_none_or(|((reader, period), (from, until))| {
                // The record has a date as its first instant, in the zone of that time.
                let slack = if reader.reads_instants() { 0 } else { 3 * DAY_MICROS };
                let (from, until) = (from.as_microsecond() - slack, until.as_microsecond() + slack);
                period.before.as_ref().is_none_or(|before| from < before.instant)
                    && period.since.as_ref().is_none_or(|since| since.instant < until)
            })
    }

    /// Judges by each column's least and greatest value, where those are known.
    pub fn may_take_within<'a>(
        &self,
        bounds: impl Fn(usize) -> Option<(Value<'a>, Value<'a>)>,
    ) -> bool {
        let within = |wanted: &Wanted| {
            bounds(wanted.column).is_none_or(|(least, most)| wanted.may_lie_within(least, most))
        };
        let overlaps = |(reader, period): &(AgeReader, Period)| {
            // Text with offsets does not sort by age.
            let bounds =
                bounds(reader.column).filter(|(least, _)| !matches!(least, Value::Text(_)));
            let Some((least, most)) = bounds else { return true };
            reader.read(least).is_none_or(|age| period.ends_after(age))
                && reader.read(most).is_none_or(|age| !period.starts_after(age))
        };
        let meets = |(column, ranges): &(usize, IntegerRanges)| match bounds(*column) {
            Some((Value::Int(least), Value::Int(most))) => ranges.meets(least, most),
            _ => true,
        };
        self.columns.iter().all(within)
            && self.within.as_ref().is_none_or(meets)
            && self.ages.as_ref().is_none_or(overlaps)
    }
}
