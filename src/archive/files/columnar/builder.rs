//! One column of a batch being built.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{
    BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder,
    Float64Builder, Int32Builder, Int64Builder, StringBuilder, Time64MicrosecondBuilder,
    TimestampMicrosecondBuilder, UInt64Builder,
};
use arrow_schema::DataType;

use crate::model::row::Value;
use crate::model::selector::parse_decimal;
use crate::model::selector::{DAY_MICROS, Moment, parse_moment};

pub enum Builder {
    Bool(BooleanBuilder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Uint64(UInt64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    /// With the first number of too many digits, and the scale.
    Decimal(Decimal128Builder, u128, u8),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
}

impl Builder {
    pub fn new(kind: &DataType, rows: usize) -> Self {
        match kind {
            DataType::Boolean => Self::Bool(BooleanBuilder::with_capacity(rows)),
            DataType::Int32 => Self::Int32(Int32Builder::with_capacity(rows)),
            DataType::Int64 => Self::Int64(Int64Builder::with_capacity(rows)),
            DataType::UInt64 => Self::Uint64(UInt64Builder::with_capacity(rows)),
            DataType::Float32 => Self::Float32(Float32Builder::with_capacity(rows)),
            DataType::Float64 => Self::Float64(Float64Builder::with_capacity(rows)),
            DataType::Decimal128(precision, scale) => Self::Decimal(
                Decimal128Builder::with_capacity(rows).with_data_type(kind.clone()),
                10u128.pow((*precision).into()),
                scale.unsigned_abs(),
            ),
            DataType::Date32 => Self::Date(Date32Builder::with_capacity(rows)),
            DataType::Time64(_) => Self::Time(Time64MicrosecondBuilder::with_capacity(rows)),
            DataType::Timestamp(..) => Self::Timestamp(
                TimestampMicrosecondBuilder::with_capacity(rows).with_data_type(kind.clone()),
            ),
            DataType::Utf8 => Self::Text(StringBuilder::with_capacity(rows, rows * 16)),
            _ => Self::Bytes(BinaryBuilder::with_capacity(rows, rows * 16)),
        }
    }

    /// Returns false where the column got only the nearest value that it can hold, or NULL.
    #[inline]
    pub fn push(&mut self, value: Value<'_>) -> bool {
        match (&mut *self, value) {
            (Self::Int64(column), Value::Int(number)) => column.append_value(number),
            (Self::Text(column), Value::Text(text)) => column.append_value(text),
            (Self::Timestamp(column), Value::Timestamp(micros)) => column.append_value(micros),
            (Self::Int32(column), Value::Int(number)) if i32::try_from(number).is_ok() => {
                column.append_value(number as i32);
            }
            (Self::Float64(column), Value::Float(number)) => column.append_value(number),
            (Self::Decimal(column, limit, own), Value::Decimal(digits, scale))
                if scale == *own && digits.unsigned_abs() < *limit =>
            {
                column.append_value(digits);
            }
            (Self::Bool(column), Value::Bool(flag)) => column.append_value(flag),
            (Self::Uint64(column), Value::UInt(number)) => column.append_value(number),
            (Self::Float32(column), Value::Float(number))
                if f64::from(number as f32).to_bits() == number.to_bits() =>
            {
                column.append_value(number as f32);
            }
            (Self::Date(column), Value::Date(days)) => column.append_value(days),
            (Self::Time(column), Value::Time(micros)) => column.append_value(micros),
            (Self::Bytes(column), Value::Bytes(bytes)) => column.append_value(bytes),
            _ => {
                self.push_nearest(value);
                return matches!(value, Value::Null);
            }
        }
        true
    }

    fn push_nearest(&mut self, value: Value<'_>) {
        match self {
            Self::Bool(column) => column.append_option(whole(value).map(|number| number != 0)),
            Self::Int32(column) => column.append_option(whole(value).and_then(narrow)),
            Self::Int64(column) => column.append_option(whole(value).and_then(narrow)),
            Self::Uint64(column) => column.append_option(whole(value).and_then(narrow)),
            Self::Float32(column) => column.append_option(float(value).map(|wide| wide as f32)),
            Self::Float64(column) => column.append_option(float(value)),
            Self::Decimal(column, limit, scale) => column.append_option(
                scaled(value, *scale).filter(|digits| digits.unsigned_abs() < *limit),
            ),
            Self::Date(column) => {
                column.append_option(moment(value).map(|at| at.div_euclid(DAY_MICROS) as i32));
            }
            Self::Time(column) => column.append_null(),
            Self::Timestamp(column) => column.append_option(moment(value)),
            Self::Text(column) => match value {
                Value::Null => column.append_null(),
                Value::Bytes(bytes) => column.append_value(String::from_utf8_lossy(bytes)),
                _ => column.append_value(value.to_string()),
            },
            Self::Bytes(column) => match value {
                Value::Null => column.append_null(),
                _ => column.append_value(value.to_string()),
            },
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Bool(column) => Arc::new(column.finish()),
            Self::Int32(column) => Arc::new(column.finish()),
            Self::Int64(column) => Arc::new(column.finish()),
            Self::Uint64(column) => Arc::new(column.finish()),
            Self::Float32(column) => Arc::new(column.finish()),
            Self::Float64(column) => Arc::new(column.finish()),
            Self::Decimal(column, ..) => Arc::new(column.finish()),
            Self::Date(column) => Arc::new(column.finish()),
            Self::Time(column) => Arc::new(column.finish()),
            Self::Timestamp(column) => Arc::new(column.finish()),
            Self::Text(column) => Arc::new(column.finish()),
            Self::Bytes(column) => Arc::new(column.finish()),
        }
    }
}

fn narrow<T: TryFrom<i128>>(number: i128) -> Option<T> {
    number.try_into().ok()
}

fn whole(value: Value<'_>) -> Option<i128> {
    scaled(value, 0)
}

fn scaled(value: Value<'_>, scale: u8) -> Option<i128> {
    let (digits, own) = match value {
        Value::Bool(flag) => (flag.into(), 0),
        Value::Int(number) => (number.into(), 0),
        Value::UInt(number) => (number.into(), 0),
        Value::Decimal(digits, own) => (digits, own),
        Value::Float(number) => parse_decimal(&format!("{number:.*}", usize::from(scale)))?,
        _ => return None,
    };
    let factor = 10i128.checked_pow(own.abs_diff(scale).into())?;
    if own <= scale { digits.checked_mul(factor) } else { Some(digits / factor) }
}

fn float(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Int(number) => Some(number as f64),
        Value::UInt(number) => Some(number as f64),
        Value::Float(number) => Some(number),
        Value::Decimal(digits, scale) => Some(digits as f64 / 10f64.powi(scale.into())),
        _ => None,
    }
}

fn moment(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Timestamp(micros) => Some(micros),
        Value::Date(days) => i64::from(days).checked_mul(DAY_MICROS),
        Value::Text(text) => parse_moment(text).map(|(Moment::Instant(at) | Moment::Local(at))| at),
        _ => None,
    }
}
