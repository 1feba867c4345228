//! Redaction rules against a table's columns: whether each fits, and its SQL.

use super::spelling::Dialect;
use super::typed;
use crate::model::error::{Error, Result};
use crate::model::privacy::{HASH_DIGITS, HASH_LENGTH, HASH_PREFIX, RedactRule, RedactedColumn};
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, Table, Type};

/// Finds each rule's column, and refuses a rule whose result the column's type cannot hold.
pub fn resolve(table: &Table, rules: &[(String, RedactRule)]) -> Result<Vec<RedactedColumn>> {
    let mut resolved: Vec<RedactedColumn> = Vec::new();
    for (name, rule) in rules {
        let found = table.find_qualified(name).filter(|it| !table.columns[*it].is_bookkeeping());
        let Some(position) = found else {
            let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
            return Err(Error::refused(format!("{} has no column {name} to redact", table.label))
                .advise(format!("Its columns are: {}.", names.join(", "))));
        };
        if resolved.iter().any(|other| other.column == position) {
            return Err(Error::refused(format!("redact names {}.{name} twice", table.label)));
        }
        resolved.push(fit(table, position, rule)?);
    }
    Ok(resolved)
}

/// The refusal of a rule whose result the column cannot hold.
pub fn misfit(table: &Table, column: &Column, rule: &RedactRule) -> Error {
    let (what, remedy) = match rule {
        RedactRule::Null => ("NULL".to_owned(), "Use { value = … }."),
        RedactRule::Value(text) => (format!("{text:?}"), "Give a value of the column's type."),
        RedactRule::Hash => (
            format!("a hash, which is a text of {HASH_LENGTH} characters"),
            "Use a text column that is wide enough, or use \"null\" or { value = … }.",
        ),
        RedactRule::KeepFirst(_) => {
            ("the start of a text".to_owned(), "Use \"null\" or { value = … }.")
        }
    };
    let (label, Column { name, declared, .. }) = (&table.label, column);
    Error::refused(format!("{label}.{name} is {declared}, which cannot hold {what}")).advise(remedy)
}

fn fit(table: &Table, position: usize, rule: &RedactRule) -> Result<RedactedColumn> {
    let (engine, column) = (table.engine, &table.columns[position]);
    let declared = column.declared_type();
    let padding = match engine {
        Engine::Postgres if declared.is(&["character"]) => declared.size().map(|it| it as usize),
        Engine::Mysql | Engine::Mariadb if declared.is(&["char"]) => Some(0),
        _ => None,
    };
    let mut redacted =
        RedactedColumn { column: position, rule: rule.clone(), constant: Vec::new(), padding };
    let fits = match rule {
        RedactRule::Null => true,
        RedactRule::Hash => is_textual(engine, column) && has_room(engine, column, HASH_LENGTH),
        RedactRule::KeepFirst(_) => is_textual(engine, column),
        RedactRule::Value(text) => {
            redacted.constant =
                constant(engine, column, &redacted.padded(text)).unwrap_or_default();
            !redacted.constant.is_empty()
        }
    };
    if fits { Ok(redacted) } else { Err(misfit(table, column, rule)) }
}

/// Whether the column takes any text. Only the server knows that of a PostgreSQL domain or enum.
fn is_textual(engine: Engine, column: &Column) -> bool {
    let declared = column.declared_type();
    match engine {
        Engine::Postgres => {
            let parsed = ["json", "jsonb", "xml", "uuid", "inet", "cidr", "macaddr", "numeric"];
            column.kind == Type::Text && !declared.is(&parsed) && !column.declared.ends_with("[]")
        }
        Engine::Mysql | Engine::Mariadb => {
            column.charset.is_some() && !declared.is(&["enum", "set", "uuid", "inet4", "inet6"])
        }
        Engine::Sqlite => column.kind == Type::Text,
    }
}

fn has_room(engine: Engine, column: &Column, length: usize) -> bool {
    let declared = column.declared_type();
    let is_limited =
        declared.is(&["char", "varchar", "character", "character varying", "varbinary"]);
    let width = declared.size().filter(|_| is_limited && !column.declared.ends_with("[]"));
    engine == Engine::Sqlite || width.is_none_or(|width| length as u64 <= width)
}

fn constant(engine: Engine, column: &Column, text: &str) -> Option<Vec<u8>> {
    let (declared, bytes) = (column.declared_type(), typed::hex_bytes(text));
    let value = match (column.kind, text.parse::<bool>()) {
        (Type::Text, _) if declared.is(&["enum"]) && engine.speaks_mysql() => {
            let label = format!("'{}'", text.replace('\'', "''"));
            column.declared.contains(&label).then_some(Value::Text(text))?
        }
        (Type::Text, _) => {
            has_room(engine, column, text.chars().count()).then_some(Value::Text(text))?
        }
        (Type::Bytes, _) => {
            let bytes = bytes.as_deref().unwrap_or(text.as_bytes());
            let fits = !engine.speaks_mysql()
                || declared.is_text_or_blob()
                || declared.is(&["varbinary"]) && has_room(engine, column, bytes.len())
                || declared.is(&["binary"]) && declared.size() == Some(bytes.len() as u64);
            fits.then_some(Value::Bytes(bytes))?
        }
        (kind, Ok(flag)) if kind.is_integer() => Value::Int(flag.into()),
        (kind, _) => typed::value(kind, text.trim())?,
    };
    let mut cell = Vec::new();
    value.encode(&mut cell);
    (!engine.speaks_mysql() || is_in_mysql_range(column, value)).then_some(cell)
}

/// Outside strict mode, MySQL would store the nearest number instead.
fn is_in_mysql_range(column: &Column, value: Value<'_>) -> bool {
    let declared = column.declared_type();
    let widths = [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32)];
    let bits = widths.iter().find(|(name, _)| *name == declared.first_word()).map(|it| it.1);
    match (value, bits, column.kind) {
        (Value::Int(number), Some(bits), _) if declared.mentions(&["unsigned"]) => {
            (0..1_i64 << bits).contains(&number)
        }
        (Value::Int(number), Some(bits), _) => {
            (-(1_i64 << (bits - 1))..1_i64 << (bits - 1)).contains(&number)
        }
        (Value::Decimal(digits, _), _, Type::Decimal { precision, .. }) => {
            digits.unsigned_abs() < 10_u128.pow(precision.into())
        }
        _ => true,
    }
}

/// The condition that some rule has yet to be applied to a row. It is never NULL. Its columns have
/// no table's name, so that it can also define an index.
pub fn pending(dialect: &dyn Dialect, table: &Table, columns: &[RedactedColumn]) -> String {
    let tests: Vec<_> = columns.iter().map(|it| pending_in(dialect, table, it)).collect();
    format!("({})", tests.join(" OR "))
}

/// The same for one column. Texts are compared exactly, whatever their collation.
pub fn pending_in(dialect: &dyn Dialect, table: &Table, redacted: &RedactedColumn) -> String {
    let column = &table.columns[redacted.column];
    let (name, declared) = (dialect.name(&column.name), column.declared_type());
    let (literal, hash) =
        (literal(dialect, column, redacted), format!("'^{HASH_PREFIX}[0-9a-f]{{{HASH_DIGITS}}}$'"));
    let utf8 = format!("CONVERT({name} USING utf8mb4)");
    let differs = match (&redacted.rule, table.engine) {
        (RedactRule::Null, _) => return format!("{name} IS NOT NULL"),
        (RedactRule::Value(_), Engine::Postgres) if column.kind == Type::Text => {
            format!("{name}::text COLLATE \"C\" <> {literal}::text")
        }
        (RedactRule::Value(_), Engine::Sqlite) => format!("{name} COLLATE BINARY <> {literal}"),
        (RedactRule::Value(_), Engine::Mysql) if declared.is(&["json"]) => {
            format!("{name} <> CAST({literal} AS JSON)")
        }
        (RedactRule::Value(_), engine) if is_textual(engine, column) => {
            format!("CAST({utf8} AS BINARY) <> X'{}'", hex::encode(redacted.constant().to_string()))
        }
        (RedactRule::Value(_), _) => format!("{name} <> {literal}"),
        (RedactRule::Hash, Engine::Postgres) => format!("{name}::text COLLATE \"C\" !~ {hash}"),
        (RedactRule::Hash, Engine::Sqlite) => format!(
            "(typeof({name}) <> 'text' OR length({name}) <> {HASH_LENGTH} OR {name} NOT GLOB '{HASH_PREFIX}*' \
             OR substr({name}, {}) GLOB '*[^0-9a-f]*')",
            HASH_PREFIX.len() + 1
        ),
        (RedactRule::Hash, _) => format!(
            "(CHAR_LENGTH({name}) <> {HASH_LENGTH} OR {utf8} COLLATE utf8mb4_bin NOT REGEXP {hash})"
        ),
        (RedactRule::KeepFirst(length), Engine::Postgres) => {
            format!("length({name}::text) > {length}")
        }
        // SQLite's length() stops at a NUL.
        (RedactRule::KeepFirst(length), Engine::Sqlite) => {
            format!("CAST({name} AS BLOB) <> CAST(substr({name}, 1, {length}) AS BLOB)")
        }
        (RedactRule::KeepFirst(length), _) => format!("CHAR_LENGTH({name}) > {length}"),
    };
    format!("({name} IS NOT NULL AND {differs})")
}

/// The assignments of an UPDATE, for every rule but `"hash"`, which the server cannot compute.
pub fn assignments(
    dialect: &dyn Dialect,
    table: &Table,
    columns: &[RedactedColumn],
) -> Vec<String> {
    let assign = |redacted: &RedactedColumn| {
        let column = &table.columns[redacted.column];
        let name = dialect.name(&column.name);
        let value = match (&redacted.rule, table.engine) {
            (RedactRule::Hash, _) => return None,
            (RedactRule::Null, _) => "NULL".to_owned(),
            (RedactRule::Value(_), _) => {
                format!(
                    "CASE WHEN {name} IS NOT NULL THEN {} END",
                    literal(dialect, column, redacted)
                )
            }
            (RedactRule::KeepFirst(length), Engine::Postgres) => {
                format!("left({name}::text, {length})")
            }
            (RedactRule::KeepFirst(length), Engine::Sqlite) => {
                format!("substr({name}, 1, {length})")
            }
            (RedactRule::KeepFirst(length), _) => format!("LEFT({name}, {length})"),
        };
        Some(format!("{name} = {value}"))
    };
    columns.iter().filter_map(assign).collect()
}

fn literal(dialect: &dyn Dialect, column: &Column, redacted: &RedactedColumn) -> String {
    let mut literal = String::new();
    dialect.literal(column, redacted.constant(), &mut literal);
    literal
}
