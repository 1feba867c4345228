//! An age as it was read from a row.

use jiff::civil;
use jiff::civil::DateTime;

/// An age as it is stored, for comparing with a [`Limit`](super::limit::Limit).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Instant(i64),
    Clock(i64),
    Day(i32),
    /// An integer or a decimal in the age's format, in fixed point.
    Exact(i128),
    Float(f64),
}

pub const DAY_MICROS: i64 = 86_400_000_000;

pub const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

pub const JULIAN_EPOCH: f64 = 2_440_587.5;

/// The start of 1970, in .NET's tenths of a microsecond since the year 1.
pub const TICKS_EPOCH: i64 = 621_355_968_000_000_000;

/// Microseconds since 1970 on the same wall clock.
pub fn micros_of(local: DateTime) -> i64 {
    local.duration_since(EPOCH).as_micros() as i64
}
