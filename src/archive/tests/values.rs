use super::*;
use crate::archive::files::columnar::{FileLayout, Footer};
use crate::archive::*;
use crate::model::row::{Chunk, Value};
use crate::model::schema::{Family, Type};
use crate::model::selector::Selector;
use crate::model::selector::age_column::Age;

const TYPES: [Type; 15] = [
    Type::Int64,
    Type::Bool,
    Type::Int32,
    Type::Uint64,
    Type::Float32,
    Type::Float64,
    Type::Decimal { precision: 1, scale: 0 },
    Type::Decimal { precision: 12, scale: 2 },
    Type::Decimal { precision: 38, scale: 10 },
    Type::Date,
    Type::Time,
    Type::Timestamp,
    Type::TimestampUtc,
    Type::Text,
    Type::Bytes,
];

#[tokio::test]
async fn every_value_comes_back_from_every_type() {
    let values = [
        Value::Null,
        Value::Bool(true),
        Value::Int(7),
        Value::Int(i64::MIN),
        Value::UInt(u64::MAX),
        Value::Float(-0.0),
        Value::Float(1.2345678),
        Value::Float(1.2345678f32.into()),
        Value::Float(f64::NEG_INFINITY),
        Value::Float(f64::from_bits(0xfff8_0000_0000_0123)),
        Value::Decimal(-5, 2),
        Value::Decimal(9, 0),
        Value::Decimal(10i128.pow(12), 2),
        Value::Decimal(1 - 10i128.pow(38), 10),
        Value::Decimal(i128::MIN, 40),
        Value::Date(-719_162),
        Value::Time(86_399_999_999),
        Value::Timestamp(253_402_300_799_999_999),
        Value::Text(""),
        Value::Text("0000-00-00"),
        Value::Text("\\N\t\0\"🌊\n"),
        Value::Bytes(b""),
        Value::Bytes(b"\xff\x00"),
    ];
    let mut names: Vec<_> = (0..TYPES.len()).map(|position| format!("c.{position}")).collect();
    names[1] = "_ebbtide_exact".into();
    let columns: Vec<_> = names.iter().map(String::as_str).zip(TYPES).collect();
    let written = rows(values.map(|value| [value; TYPES.len()]));
    let log = claimed(&memory()).await;
    let chunk = Chunk { tables: vec![written.clone()] };
    archive(&log, info(Family::lone(table("orders", &columns))), chunk).await;
    assert_eq!(archived(&log, 0, None).await, written);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_files_go_in_parts_and_searches_skip_row_groups() {
    let (_folder, store) = folder();
    let log = claimed(&store).await;
    let mut noise = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let table = table("orders", &[("id", Type::Int64), ("blob", Type::Bytes)]);
    let written = rows((0..20).map(|id| [Value::Int(id), Value::Bytes(&noise[id as usize..])]));
    archive(&log, info(Family::lone(table.clone())), Chunk { tables: vec![written] }).await;

    let selector = matching("id", "19");
    assert_eq!(ids(&archived(&log, 0, Some(&selector)).await), [19]);
    let inventory = Inventory::read(&log).await.unwrap();
    let segment = inventory.segments().next().unwrap();
    let file = &segment.files[0];
    let footer = file.bytes - file.footer.as_ref().unwrap().bytes..file.bytes;
    let footer = log.files.get_range(&file.path, footer).await.unwrap();
    let footer = Footer::parse(FileLayout::new(&table, false), &footer, None).unwrap();
    let filter = segment.filter(&selector).unwrap();
    assert_eq!(footer.groups(None, file.bytes).unwrap().len(), 2);
    assert_eq!(footer.groups(Some(&filter), file.bytes).unwrap().len(), 1);
}

fn matching(column: &str, value: &str) -> Selector {
    Selector { matches: vec![(column.into(), vec![value.into()])], ..Selector::default() }
}

#[tokio::test]
async fn selectors_compare_as_the_source_would() {
    let price = Type::Decimal { precision: 12, scale: 2 };
    let columns = [("id", Type::Int64), ("price", price), ("mail", Type::Text), ("at", Type::Text)];
    let mut table = table("orders", &columns);
    table.columns[2].collation = Some("NOCASE".into());
    let age = Age { column: "at".into(), format: None, zone: Some("Europe/Berlin".into()) };
    let row = |id, price, mail, at| [Value::Int(id), price, Value::Text(mail), Value::Text(at)];
    let written = rows([
        row(1, Value::Decimal(150, 2), "Ann@x", "2020-01-01 00:30:00"),
        row(2, Value::Text("free"), "bob@x", "2020-01-01T00:30:00Z"),
        row(3, Value::Int(2), "cy@x", "junk"),
    ]);
    let log = claimed(&memory()).await;
    let info = SegmentInfo { age: Some(age), ..info(Family::lone(table)) };
    archive(&log, info, Chunk { tables: vec![written] }).await;

    let midnight = "2020-01-01T00:00:00Z".parse().ok();
    for (selector, expected) in [
        (matching("PRICE", "1.5"), vec![1]),
        (matching("price", "free"), vec![2]),
        (matching("price", "2.00"), vec![3]),
        (matching("mail", "ann@X"), vec![1]),
        (matching("id", "4"), vec![]),
        (Selector { before: midnight, ..Selector::default() }, vec![1]),
        (Selector { since: midnight, ..Selector::default() }, vec![2]),
    ] {
        assert_eq!(ids(&archived(&log, 0, Some(&selector)).await), expected, "{selector:?}");
    }
    let refusal = Inventory::read(&log).await.unwrap().check(&matching("male", "x")).unwrap_err();
    assert_eq!(refusal.message, "the archive of orders has no column male");
}

#[test]
fn floats_have_an_order_that_older_readers_know() {
    use parquet::basic::ColumnOrder;
    use parquet::file::metadata::ParquetMetaDataReader;

    // Thrift writes a list of 15 or more with a longer header.
    for width in [2, 20] {
        let names: Vec<_> = (0..width).map(|position| format!("c{position}")).collect();
        let kinds = [Type::Float32, Type::Float64].into_iter().cycle();
        let columns: Vec<_> = names.iter().map(String::as_str).zip(kinds).collect();
        let layout = FileLayout::new(&table("readings", &columns), false);
        let mut written = Rows::default();
        written.push_with(|out| (0..width).for_each(|_| Value::Float(f64::NAN).encode(out)));
        let mut encoder =
            files::columnar::ParquetEncoder::new(layout, &written, 1 << 20, None).unwrap();
        encoder.write(&written).unwrap();
        let file = bytes::Bytes::from(encoder.finish().unwrap().0);
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
        let orders = metadata.file_metadata().column_orders().unwrap();
        assert!(orders.iter().all(|order| matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_))));
        assert!(metadata.row_group(0).column(0).statistics().is_none());
    }
}
