use super::Obstacle::{self, *};
use super::{Conversion, table_on};
use crate::model::row::{Row, Value};
use crate::model::schema::Engine::{self, *};
use crate::model::schema::{Column, Table, TableName, Type};

type Declared = (Engine, &'static str, Type);

fn table((engine, declared, kind): Declared) -> Table {
    let name = TableName { schema: "s".to_owned(), name: "t".to_owned() };
    let columns = vec![Column::new("c", declared, kind)];
    Table { engine, name, label: "t".to_owned(), columns, key: Vec::new(), key_index: None }
}

fn convert(conversion: &Conversion, value: Value<'_>) -> Result<String, Obstacle> {
    let (mut row, mut out) = (Vec::new(), Vec::new());
    value.encode(&mut row);
    conversion.forward(Row(&row), 0..1, &mut out).map_err(|misfit| misfit.reason)?;
    Ok(Row(&out).get(0).unwrap().to_string())
}

#[test]
fn an_existing_column_takes_only_an_equal_value() {
    let money = (Mysql, "decimal(5,2)", Type::Decimal { precision: 5, scale: 2 });
    let (real, text) = ((Sqlite, "REAL", Type::Float64), (Sqlite, "TEXT", Type::Text));
    let (numeric, pg_text) = ((Postgres, "numeric", Type::Text), (Postgres, "text", Type::Text));
    let (big, instant) =
        ((Postgres, "bigint", Type::Int64), (Postgres, "timestamptz", Type::TimestampUtc));
    let double = (Postgres, "double precision", Type::Float64);
    let cases = [
        (real, Value::Float(0.99), money, Ok("0.99")),
        (real, Value::Float(0.1 + 0.2), money, Err(Rounded)),
        (real, Value::Float(1000.0), money, Err(OutOfRange)),
        (numeric, Value::Text("1.5"), money, Ok("1.50")),
        (numeric, Value::Text("NaN"), money, Err(NotFinite)),
        (numeric, Value::Text("0.1000000000000000000001"), real, Err(Rounded)),
        (big, Value::Int((1 << 53) + 1), real, Err(Rounded)),
        (big, Value::Int(1_152_921_504_606_847_000), real, Err(Rounded)),
        (big, Value::Int(-1), (Mysql, "int unsigned", Type::Int64), Err(OutOfRange)),
        (big, Value::Int(69), (Mysql, "year", Type::Int32), Err(OutOfRange)),
        (double, Value::Float(0.1), (Mysql, "float", Type::Float32), Err(Rounded)),
        (double, Value::Float(0.125), (Mysql, "double(5,2)", Type::Float64), Err(Rounded)),
        (double, Value::Float(-0.0), real, Err(NegativeZero)),
        (text, Value::Text("2020-01-01T02:00:00+02:00"), instant, Ok("2020-01-01 00:00:00")),
        (text, Value::Text("2020-01-01 00:00:00.0000001"), instant, Err(NotADate)),
        (text, Value::Text("2020-02-30"), instant, Err(NotADate)),
        (text, Value::Text("007"), big, Err(WrongType)),
        (instant, Value::Timestamp(1), (Mysql, "datetime(3)", Type::Timestamp), Err(Rounded)),
        (instant, Value::Timestamp(0), (Mysql, "timestamp", Type::TimestampUtc), Err(OutOfRange)),
        (instant, Value::Timestamp(1_000_000), (Mysql, "date", Type::Date), Err(Rounded)),
        (pg_text, Value::Text("a "), (Mysql, "char(3)", Type::Text), Err(TrailingSpaces)),
        (pg_text, Value::Text("abc "), (Mysql, "varchar(3)", Type::Text), Err(TooLong)),
        (pg_text, Value::Text("äöü"), (Mysql, "varchar(3)", Type::Text), Ok("äöü")),
        (pg_text, Value::Text("1e3"), (Sqlite, "DATETIME", Type::Text), Err(WrongType)),
        (
            (Mysql, "char(3)", Type::Text),
            Value::Text("a"),
            (Postgres, "character(3)", Type::Text),
            Ok("a  "),
        ),
        (
            (Mysql, "bit(1)", Type::Bytes),
            Value::Bytes(&[1]),
            (Postgres, "boolean", Type::Bool),
            Ok("true"),
        ),
        ((Sqlite, "", Type::Text), Value::Int(5), pg_text, Err(WrongType)),
        (
            (Sqlite, "BLOB", Type::Bytes),
            Value::Bytes(b"a"),
            (Mysql, "binary(2)", Type::Bytes),
            Err(TrailingSpaces),
        ),
    ];
    for (from, value, to, expected) in cases {
        let converted = convert(&Conversion::new(&table(from), &table(to), |_| true), value);
        assert_eq!(converted, expected.map(str::to_owned), "{value:?} to {to:?}");
    }
    let exact = Conversion::new(&table(numeric), &table(money), |_| true).exact();
    assert_eq!(convert(&exact, Value::Text("1.5")), Err(Respelt));
}

#[test]
fn any_ordinary_value_goes_into_a_created_column_and_returns() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let micros = random.i64(-62_135_596_800_000_000..253_402_300_800_000_000);
        let (text, scale) =
            (String::from_iter((0..4).map(|_| random.char('\x01'..))), random.u8(..=30));
        let float = f64::from_bits(random.u64(1..0x7ff << 52));
        let cases = [
            ((Postgres, "boolean", Type::Bool), Value::Bool(random.bool())),
            ((Postgres, "bigint", Type::Int64), Value::Int(random.i64(..))),
            ((Mysql, "bigint unsigned", Type::Uint64), Value::UInt(random.u64(..1 << 63))),
            ((Mysql, "float", Type::Float32), Value::Float(random.f32().into())),
            ((Sqlite, "REAL", Type::Float64), Value::Float(float)),
            ((Sqlite, "NUMERIC", Type::Float64), Value::Float(random.i32(..).into())),
            (
                (Postgres, "numeric", Type::Decimal { precision: 38, scale }),
                Value::Decimal(random.i128(..) % 10i128.pow(38), scale),
            ),
            ((Mysql, "date", Type::Date), Value::Date(micros.div_euclid(86_400_000_000) as i32)),
            ((Mysql, "time(6)", Type::Time), Value::Time(micros.rem_euclid(86_400_000_000))),
            ((Postgres, "timestamptz", Type::TimestampUtc), Value::Timestamp(micros)),
            ((Sqlite, "TEXT", Type::Text), Value::Text(&text)),
            ((Postgres, "bytea", Type::Bytes), Value::Bytes(b"\xffebbtide\xffT")),
        ];
        for (from, value) in cases {
            let source = table(from);
            for engine in
                [Postgres, Mysql, Mariadb, Sqlite].into_iter().filter(|it| !it.is_kin_of(from.0))
            {
                let conversion =
                    Conversion::new(&source, &table_on(engine, &source), |_| true).exact();
                assert_eq!(convert(&conversion, value).err(), None, "{value:?} on {engine}");
            }
        }
    }
}
