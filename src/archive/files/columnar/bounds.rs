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
