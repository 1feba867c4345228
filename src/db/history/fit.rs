//! Whether a destination column can hold every value of a source column.

use super::convert::{capacity, integers};
use crate::model::schema::{Column, DeclaredType, Engine, Type};

/// Errs on the side of refusing. Each row is also read back after it is written.
pub fn would_lose(engine: Engine, source: &Column, destination: &Column) -> bool {
    let (from, to) = (source.declared_type(), destination.declared_type());
    let same_charset =
        source.charset == destination.charset || destination.charset.as_deref() == Some("utf8mb4");
    let (usual_precision, is_text_unbounded) = match engine {
        Engine::Postgres => (6, true),
        Engine::Mysql | Engine::Mariadb => (0, false),
        Engine::Sqlite => {
            return source.kind != destination.kind && !destination.declared.is_empty();
        }
    };
    let fits = match (source.kind, destination.kind) {
        _ if from.is_exactly(&[&destination.declared]) => same_charset,
        // MariaDB spells it `year(4)`.
        (Type::Int32, Type::Int32) if from.is(&["year"]) => to.is_exactly(&["year", "year(4)"]),
        (Type::Int32 | Type::Int64 | Type::Uint64, Type::Int32 | Type::Int64 | Type::Uint64) => {
            integers(from)
                .zip(integers(to))
                .is_some_and(|(from, to)| to.0 <= from.0 && from.1 <= to.1)
        }
        (Type::Decimal { precision, scale }, Type::Decimal { precision: wide, scale: fine }) => {
            scale <= fine
                && i16::from(precision) - i16::from(scale) <= i16::from(wide) - i16::from(fine)
        }
        (Type::Decimal { .. }, Type::Text) => to.is_exactly(&["numeric"]),
        (Type::Float32 | Type::Float64, Type::Float64) => to.size().is_none(),
        (Type::Time, Type::Time)
        | (Type::Timestamp, Type::Timestamp)
        | (Type::TimestampUtc, Type::TimestampUtc) => {
            from.size().unwrap_or(usual_precision) <= to.size().unwrap_or(usual_precision)
        }
        (Type::Text, Type::Text) | (Type::Bytes, Type::Bytes) => {
            let lengths = lengths(from, is_text_unbounded).zip(lengths(to, is_text_unbounded));
            same_charset
                && lengths.is_some_and(|((_, most), (least, _))| {
                    most <= least
                        || from.name == to.name && from.size() <= to.size() && from.size().is_some()
                })
        }
        _ => false,
    };
    !fits
}

/// The longest value that always fits, and the longest that can, for types that do not pad.
fn lengths(declared: DeclaredType<'_>, is_text_unbounded: bool) -> Option<(u64, u64)> {
    let bytes: u64 = match declared.name {
        "varchar" | "character varying" | "varbinary" => {
            return Some(declared.size().map_or((u64::MAX, u64::MAX), |size| (size, size)));
        }
        "text" if is_text_unbounded => return Some((u64::MAX, u64::MAX)),
        // Only one of MySQL and MariaDB has each of these, and the other keeps it as text.
        "uuid" if !is_text_unbounded => return Some((0, 36)),
        "inet4" | "inet6" if !is_text_unbounded => return Some((0, 45)),
        "json" if !is_text_unbounded => return Some((0, (1 << 30) - 1)),
        _ => capacity(declared)?,
    };
    // MySQL's TEXT types count bytes, and a character may take four.
    Some(if declared.name.ends_with("text") { (bytes / 4, bytes) } else { (bytes, bytes) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_column_at_least_as_wide_is_accepted() {
        let decimal = |precision, scale| Type::Decimal { precision, scale };
        let cases = [
            (("int(11)", Type::Int32), ("bigint", Type::Int64)),
            (("int unsigned", Type::Int64), ("bigint", Type::Int64)),
            (("decimal(12,2)", decimal(12, 2)), ("decimal(14,4)", decimal(14, 4))),
            (("varchar(16)", Type::Text), ("varchar(17)", Type::Text)),
            (("varchar(255)", Type::Text), ("text", Type::Text)),
            (("text", Type::Text), ("mediumtext", Type::Text)),
            (("datetime", Type::Timestamp), ("datetime(3)", Type::Timestamp)),
            (("float", Type::Float32), ("double", Type::Float64)),
        ];
        for (narrow, wide) in cases {
            let (narrow, wide) =
                (Column::new("c", narrow.0, narrow.1), Column::new("c", wide.0, wide.1));
            assert!(!would_lose(Engine::Mysql, &narrow, &wide), "{narrow:?}");
            assert!(would_lose(Engine::Mysql, &wide, &narrow), "{wide:?}");
        }
    }
}
