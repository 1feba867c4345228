//! The type that a column gets in a table that is created on another engine.
//! docs/across-engines.md has the same table.

use super::domain::Domain;
use crate::db::mysql::exact_collation;
use crate::model::schema::{Column, Engine, Table, Type};

/// InnoDB's longest index entry, in characters of four bytes, less room for small columns.
const INDEX_CHARACTERS: usize = 700;

/// The table as the engine would describe it, had it been created there.
pub fn table_on(engine: Engine, model: &Table) -> Table {
    if engine == model.engine {
        return model.clone();
    }
    let is_string =
        |column: &usize| matches!(model.columns[*column].kind, Type::Text | Type::Bytes);
    let share = INDEX_CHARACTERS / model.key_columns().filter(is_string).count().max(1);
    let translate = |(position, own): (usize, &Column)| {
        let is_mariadbs_own = own.declared_type().is(&["uuid", "inet4", "inet6"]);
        if engine.is_kin_of(model.engine) && !is_mariadbs_own {
            return own.clone();
        }
        let room = model.key_columns().any(|key| key == position).then_some(share as u64);
        let [postgres, mysql, sqlite] = types(model.engine, own, room);
        let (declared, kind) = match engine {
            Engine::Postgres => postgres,
            Engine::Mysql | Engine::Mariadb => mysql,
            Engine::Sqlite => sqlite,
        };
        let mut column = Column::new(&own.name, &declared, kind);

        if engine.speaks_mysql() && kind == Type::Text && !column.declared_type().is_decimal() {
            column.charset = Some("utf8mb4".to_owned());
            column.collation = Some(exact_collation(engine).to_owned());
        }
        column
    };
    Table {
        engine,
        columns: model.columns.iter().enumerate().map(translate).collect(),
        ..model.clone()
    }
}

/// On PostgreSQL, on MySQL and MariaDB, and on SQLite. A column of the key has `room` characters
/// in MySQL's index, which must hold all of it to give rows in order.
fn types(origin: Engine, column: &Column, room: Option<u64>) -> [(String, Type); 3] {
    use Type::*;
    let named = |name: &str, kind: Type| (name.to_owned(), kind);
    let (integer, real, text) =
        (named("INTEGER", Int64), named("REAL", Float64), named("TEXT", Text));
    let string = |most: Option<u64>, short: &str, long: &str, kind: Type| match room {
        Some(room) => (format!("{short}({})", most.unwrap_or(room).clamp(1, room)), kind),
        None => named(long, kind),
    };
    let mysql_text = |most| string(most, "varchar", "longtext", Text);
    let decimal = |name: &str, (precision, scale): (u16, u16)| {
        let narrow = Decimal { precision: precision as u8, scale: scale as u8 };
        (format!("{name}({precision},{scale})"), if precision <= 38 { narrow } else { Text })
    };
    let datetime = named("datetime(6)", Timestamp);
    match (column.kind, Domain::of(origin, column)) {
        (Bool, _) => [named("boolean", Bool), named("tinyint(1)", Int32), integer],
        (Int32, _) => [named("integer", Int32), named("int", Int32), integer],
        (Int64, _) => [named("bigint", Int64), named("bigint", Int64), integer],
        (Uint64, _) => [decimal("numeric", (20, 0)), named("bigint unsigned", Uint64), integer],
        (Float32, _) => [named("real", Float32), named("float", Float32), real],
        (Float64, _) => [named("double precision", Float64), named("double", Float64), real],
        (_, Domain::Decimal(Some(size @ (..=65, ..=30)))) => {
            [decimal("numeric", size), decimal("decimal", size), text]
        }
        (_, Domain::Decimal(_)) | (Decimal { .. }, _) => {
            [named("numeric", Text), mysql_text(None), text]
        }
        (Date, _) => [named("date", Date), named("date", Date), text],
        (Time, _) => [named("time", Time), named("time(6)", Time), text],
        (Timestamp, _) => [named("timestamp", Timestamp), datetime, text],
        (TimestampUtc, _) => [named("timestamptz", TimestampUtc), datetime, text],
        (Text, Domain::Uuid) => [named("uuid", Text), named("varchar(36)", Text), text],
        (Text, _) if origin == Engine::Mysql && column.declared == "json" => {
            [named("json", Text), mysql_text(None), text]
        }
        (Text, Domain::Text { characters, .. }) => {
            [named("text", Text), mysql_text(characters), text]
        }
        (Text, _) => [named("text", Text), mysql_text(None), text],
        (Bytes, _) => [
            named("bytea", Bytes),
            string(None, "varbinary", "longblob", Bytes),
            named("BLOB", Bytes),
        ],
    }
}
