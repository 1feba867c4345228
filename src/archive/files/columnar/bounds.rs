//! A row group's statistics, as values.

use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use super::FileLayout;
use crate::archive::Filter;
use crate::model::row::Value;
use crate::model::schema::Type;

pub fn may_hold(layout: &FileLayout, group: &RowGroupMetaData, filter: &Filter) -> bool {
    let statistics = |column: usize| group.columns().get(column)?.statistics();
    // The statistics know nothing of the values in the exact column.
    let without_exact = statistics(layout.columns.len()).and_then(Statistics::null_count_opt);
    without_exact != u64::try_from(group.num_rows()).ok()
        || filter
            .may_take_within(|column| bounds(layout.columns.get(column)?.1, statistics(column)?))
}

/// The least and greatest value of a column that has no NULL.
#[derive(Clone)]
pub struct Extent {
    kind: Type,
    least: Sortable,
    most: Sortable,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Sortable {
    Number(i128),
    Bytes(Vec<u8>),
}

impl Extent {
    /// False only if no value can be in both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let is_comparable =
            self.kind == other.kind || self.kind.is_integer() && other.kind.is_integer();
        !is_comparable || (self.least <= other.most && other.least <= self.most)
    }
}

pub fn extent(layout: &FileLayout, groups: &[RowGroupMetaData], column: usize) -> Option<Extent> {
    let kind = layout.columns.get(column)?.1;
    let sortable = |value: Value<'_>| match value {
        Value::Int(number) | Value::Timestamp(number) => Some(Sortable::Number(number.into())),
        Value::UInt(number) => Some(Sortable::Number(number.into())),
        Value::Date(days) => Some(Sortable::Number(days.into())),
        Value::Text(text) => Some(Sortable::Bytes(text.into())),
        Value::Bytes(bytes) => Some(Sortable::Bytes(bytes.into())),
        _ => None,
    };
    let mut ends = Vec::new();
    for group in groups {
        let statistics = group.columns().get(column)?.statistics()?;
        // A value that only the exact column can hold is NULL here, or the nearest value.
        let (least, most) =
            bounds(kind, statistics).filter(|_| statistics.null_count_opt() == Some(0))?;
        ends.extend([sortable(least)?, sortable(most)?]);
    }
    Some(Extent { kind, least: ends.iter().min()?.clone(), most: ends.into_iter().max()? })
}

fn bounds(kind: Type, statistics: &Statistics) -> Option<(Value<'_>, Value<'_>)> {
    let number = |number: i64| match kind {
        Type::Int32 | Type::Int64 => Some(Value::Int(number)),
        Type::Uint64 => Some(Value::UInt(number.cast_unsigned())),
        Type::Decimal { scale, .. } => Some(Value::Decimal(number.into(), scale)),
        Type::Date => Some(Value::Date(number.try_into().ok()?)),
        Type::Timestamp | Type::TimestampUtc => Some(Value::Timestamp(number)),
        _ => None,
    };
    let bytes = |bytes| match kind {
        Type::Text => std::str::from_utf8(bytes).ok().map(Value::Text),
        Type::Bytes => Some(Value::Bytes(bytes)),
        _ => None,
    };
    match statistics {
        Statistics::Int32(of) => {
            number((*of.min_opt()?).into()).zip(number((*of.max_opt()?).into()))
        }
        Statistics::Int64(of) => number(*of.min_opt()?).zip(number(*of.max_opt()?)),
        Statistics::ByteArray(of) => bytes(of.min_bytes_opt()?).zip(bytes(of.max_bytes_opt()?)),
        _ => None,
    }
}
