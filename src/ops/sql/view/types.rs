//! One type for a column that has had several, or whose values need another than the stored one.

use crate::archive::files::columnar::Observed;
use crate::model::schema::{Column, Engine, Type};

const MAX_PRECISION: usize = 38;
/// Leaves a product of two such decimals room beyond the 18 digits at which DuckDB would keep it.
const MIN_PRECISION: usize = 20;
/// A double gives back every decimal of this many digits.
const DOUBLE_DIGITS: usize = 15;
const DOUBLE_WHOLE_DIGITS: usize = 308;

/// A column as one definition of the table has it, and what its files hold.
#[derive(Clone, Copy)]
pub struct StoredColumn<'a> {
    pub column: &'a Column,
    pub engine: Engine,
    pub observed: Observed,
    /// Whether it is text that was read as numbers.
    pub is_measured: bool,
}

/// What a view cannot show of some values in its column's own type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Rounded,
    Nulled,
    Garbled,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Typed(Type),
    /// The digits before the point, and after it.
    Digits(usize, usize),
}

/// A decimal that Parquet cannot hold, and which is therefore stored as text.
pub fn is_wide_decimal(column: &Column) -> bool {
    column.kind == Type::Text
        && column.declared_type().is_decimal()
        && !column.declared.ends_with(']')
}

impl StoredColumn<'_> {
    /// `None` where any type will do.
    fn need(&self) -> Option<Need> {
        let Self { column, observed: seen, .. } = *self;
        let is_untyped =
            self.engine == Engine::Sqlite && !column.declared_type().has_text_affinity();
        Some(Need::Typed(match column.kind {
            Type::Text if self.is_measured && seen.not_numbers == 0 => match seen.non_finite {
                _ if seen.whole_digits > DOUBLE_WHOLE_DIGITS => Type::Text,
                0 => return Some(Need::Digits(seen.whole_digits, seen.scale)),
                _ => Type::Float64,
            },
            Type::Text if is_untyped && seen.values == seen.integers + seen.floats => {
                match (seen.integers, seen.floats) {
                    (0, 0) => return None,
                    (_, 0) => Type::Int64,
                    _ => Type::Float64,
                }
            }
            Type::Decimal { .. } if seen.non_finite > 0 => Type::Float64,
            kind if kind.is_integer() && seen.floats > 0 => Type::Float64,
            // MySQL's TIME is also a duration, of up to 838 hours.
            Type::Time if seen.misfits > 0 => Type::Text,
            kind => kind,
        }))
    }

    /// `has_infinite_dates` says whether the engine that reads the view has them.
    pub fn loss(&self, target: Type, has_infinite_dates: bool) -> Option<Loss> {
        let Self { column, observed: seen, .. } = *self;
        let kept = match column.kind {
            Type::Bytes => return None,
            _ if matches!(target, Type::Text | Type::Bytes) => {
                return (seen.bytes > 0).then_some(Loss::Garbled);
            }
            Type::Text => seen.misfits,
            Type::Decimal { .. } => seen.non_finite,
            kind if kind.is_number() => seen.integers + seen.floats,
            _ => seen.endless * u64::from(has_infinite_dates),
        };
        let digits = match column.kind {
            Type::Text => seen.whole_digits + seen.scale,
            kind => digits(Need::Typed(kind)).map_or(0, |(whole, scale)| whole + scale),
        };
        // Sums of doubles are inexact, however short the decimals were.
        let is_rounded = digits > DOUBLE_DIGITS || seen.huge_integers > 0 || seen.non_finite > 0;
        match seen.misfits > kept {
            true => Some(Loss::Nulled),
            false => (target == Type::Float64 && is_rounded).then_some(Loss::Rounded),
        }
    }
}

/// The narrowest type that holds the values of every definition.
pub fn common_type(stored: &[StoredColumn<'_>]) -> Option<Type> {
    Some(match stored.iter().filter_map(StoredColumn::need).reduce(wider)? {
        Need::Typed(kind) => kind,
        Need::Digits(whole, scale) if whole + scale > MAX_PRECISION => Type::Float64,
        Need::Digits(whole, scale) => Type::Decimal {
            precision: (whole + scale).max(MIN_PRECISION) as u8,
            scale: scale as u8,
        },
    })
}

fn wider(one: Need, other: Need) -> Need {
    use Type::*;
    let both = |kinds: &[Type]| {
        [one, other].iter().all(|need| matches!(need, Need::Typed(kind) if kinds.contains(kind)))
    };
    let either = |kind| [one, other].contains(&Need::Typed(kind));
    let is_number = |need| digits(need).is_some() || matches!(need, Need::Typed(Float32 | Float64));
    Need::Typed(match (digits(one), digits(other)) {
        _ if one == other => return one,
        _ if both(&[Bool, Int32]) => Int32,
        _ if both(&[Bool, Int32, Int64]) => Int64,
        (Some(one), Some(other)) => return Need::Digits(one.0.max(other.0), one.1.max(other.1)),
        _ if is_number(one) && is_number(other) => Float64,
        _ if both(&[Date, Timestamp]) => Timestamp,
        _ if both(&[Date, Timestamp, TimestampUtc]) => TimestampUtc,
        _ if either(Bytes) => Bytes,
        _ => Text,
    })
}

fn digits(need: Need) -> Option<(usize, usize)> {
    match need {
        Need::Digits(whole, scale) => Some((whole, scale)),
        Need::Typed(Type::Bool) => Some((1, 0)),
        Need::Typed(Type::Int32) => Some((10, 0)),
        Need::Typed(Type::Int64) => Some((19, 0)),
        Need::Typed(Type::Uint64) => Some((20, 0)),
        Need::Typed(Type::Decimal { precision, scale }) => {
            Some((precision.saturating_sub(scale).into(), scale.into()))
        }
        Need::Typed(_) => None,
    }
}
