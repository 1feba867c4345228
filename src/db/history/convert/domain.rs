//! Which values a column holds, whatever its engine calls the type.

use crate::model::schema::{Column, DeclaredType, Engine, Type};

/// How many digits a number has in all, and how many of them follow the point.
pub type Digits = (u16, u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Bool,
    /// The least and the greatest.
    Integer(i128, i128),
    Year,
    /// MySQL's BIT, of this width.
    Bits(u32),
    Decimal(Option<Digits>),
    Float(Option<Digits>),
    Date,
    /// In steps of this many microseconds.
    Time(i64),
    Moment(i64),
    Text {
        characters: Option<u64>,
        bytes: Option<u64>,
        is_padded: bool,
    },
    Uuid,
    /// Any JSON, kept as it is spelt.
    Json,
    /// Text that the server reads, and spells in its own way. Only it knows what fits.
    Parsed,
    Bytes {
        most: Option<u64>,
        is_padded: bool,
    },
    /// SQLite's, which holds anything, after turning it into the preferred class where it can.
    Loose(Affinity),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affinity {
    Numeric,
    Real,
    Text,
    None,
}

impl Domain {
    pub fn of(engine: Engine, column: &Column) -> Self {
        let (declared, is_mysql) = (column.declared_type(), engine.speaks_mysql());
        let step = || {
            let digits = declared.size().unwrap_or(if is_mysql { 0 } else { 6 });
            10i64.pow(6 - digits.min(6) as u32)
        };
        let integer = |bits: u32| {
            let (least, most) = integers(declared).unwrap_or((-(1 << bits), (1 << bits) - 1));
            Self::Integer(least, most)
        };
        match column.kind {
            _ if engine == Engine::Sqlite => Self::Loose(affinity(declared)),
            Type::Bool => Self::Bool,
            Type::Int32 if is_mysql && declared.is(&["year"]) => Self::Year,
            Type::Int32 => integer(31),
            Type::Int64 | Type::Uint64 => integer(63),
            Type::Float32 | Type::Float64 => Self::Float(digits(declared)),
            Type::Decimal { precision, scale } => {
                Self::Decimal(Some((precision.into(), scale.into())))
            }
            Type::Date => Self::Date,
            Type::Time => Self::Time(step()),
            Type::Timestamp | Type::TimestampUtc => Self::Moment(step()),
            Type::Bytes if declared.is(&["bit"]) => {
                Self::Bits(declared.size().unwrap_or(1).min(64) as u32)
            }
            Type::Bytes => Self::Bytes {
                most: declared.size().or(capacity(declared)),
                is_padded: declared.is(&["binary"]),
            },
            Type::Text if column.declared.ends_with("[]") => Self::Parsed,
            Type::Text => Self::of_text(declared, is_mysql),
        }
    }

    fn of_text(declared: DeclaredType<'_>, is_mysql: bool) -> Self {
        let text = |characters, bytes, is_padded| Self::Text { characters, bytes, is_padded };
        match declared.name {
            "numeric" | "decimal" if declared.arguments.is_none() => Self::Decimal(None),
            "numeric" | "decimal" => {
                digits(declared).map_or(Self::Parsed, |it| Self::Decimal(Some(it)))
            }
            "uuid" => Self::Uuid,
            "json" if !is_mysql => Self::Json,
            "char" | "character" => text(declared.size(), None, true),
            "varchar" | "character varying" => text(declared.size(), None, false),
            "text" if !is_mysql => text(None, None, false),
            _ if is_mysql && declared.is_text_or_blob() => text(None, capacity(declared), false),
            _ => Self::Parsed,
        }
    }
}

/// The least and the greatest value of an integer type.
pub fn integers(declared: DeclaredType<'_>) -> Option<(i128, i128)> {
    let bits = match declared.first_word() {
        "tinyint" => 8,
        "smallint" => 16,
        "mediumint" => 24,
        "int" | "integer" => 32,
        "bigint" => 64,
        _ => return None,
    };
    let half = 1i128 << (bits - 1);
    Some(if declared.mentions(&["unsigned"]) { (0, 2 * half - 1) } else { (-half, half - 1) })
}

/// The bytes that one of MySQL's TEXT and BLOB types holds.
pub fn capacity(declared: DeclaredType<'_>) -> Option<u64> {
    Some(match declared.name {
        "tinytext" | "tinyblob" => 255,
        "text" | "blob" => 65_535,
        "mediumtext" | "mediumblob" => 16_777_215,
        "longtext" | "longblob" => 4_294_967_295,
        _ => return None,
    })
}

fn digits(declared: DeclaredType<'_>) -> Option<Digits> {
    let (precision, scale) = declared.arguments?.split_once(')')?.0.split_once(',')?;
    let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    (scale <= precision).then_some((precision, scale))
}

fn affinity(declared: DeclaredType<'_>) -> Affinity {
    match declared {
        _ if declared.mentions(&["int"]) => Affinity::Numeric,
        _ if declared.has_text_affinity() => Affinity::Text,
        _ if declared.mentions(&["blob"]) || declared.is_exactly(&[""]) => Affinity::None,
        _ if declared.mentions(&["real", "floa", "doub"]) => Affinity::Real,
        _ => Affinity::Numeric,
    }
}
