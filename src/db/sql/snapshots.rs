//! Compares the statements of each engine with the files in `tests/snapshots`.

use std::fmt::Write;
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;

use super::builder::SqlBuilder;
use super::delete::Deletion;
use super::range::{Order, Range, Span};
use crate::db::dialect::Dialect;
use crate::db::mysql::MysqlDialect;
use crate::db::postgres::PostgresDialect;
use crate::db::selection::{Reference, Selection};
use crate::db::sqlite::{SqliteDialect, TextEncoding};
use crate::model::error::Result;
use crate::model::row::{Key, Rows, Value};
use crate::model::schema::{Column, Engine, Family, KeyPart, Member, Table, TableName, Type};
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::model::selector::{Hold, Selector};

#[test]
fn statements_match_their_snapshots() {
    let dialects: [(&str, Arc<dyn Dialect>); 4] = [
        ("postgres", Arc::new(PostgresDialect)),
        ("mysql", Arc::new(MysqlDialect { engine: Engine::Mysql })),
        ("mariadb", Arc::new(MysqlDialect { engine: Engine::Mariadb })),
        ("sqlite", Arc::new(SqliteDialect { encoding: TextEncoding::Utf8 })),
    ];
    for (name, dialect) in dialects {
        let path = format!("{}/tests/snapshots/{name}.sql", env!("CARGO_MANIFEST_DIR"));
        let built =
            [false, true].map(|is_family| script(&orders(&dialect, is_family)).unwrap()).join("\n");
        if std::env::var_os("EBBTIDE_UPDATE_SNAPSHOTS").is_some() {
            std::fs::write(&path, &built).unwrap();
        }
        let stored = std::fs::read_to_string(&path).unwrap();
        assert_eq!(built, stored, "to accept this in {path}, set EBBTIDE_UPDATE_SNAPSHOTS=1");
    }
}

/// Orders that expire by a Unix time. The family adds a child, a reference and a hold.
fn orders(dialect: &Arc<dyn Dialect>, is_family: bool) -> SqlBuilder {
    let name = |name: &str| TableName { schema: "shop".into(), name: name.into() };
    let column =
        |name: &&str| Column { nullable: false, ..Column::new(name, "bigint", Type::Int64) };
    let table = |label: &str, columns: &[&str]| Table {
        engine: dialect.engine(),
        name: name(label),
        label: label.into(),
        columns: columns.iter().map(column).collect(),
        key: vec![KeyPart { column: 0, descending: false }],
        key_index: Some("PRIMARY".into()),
    };
    let join = vec![("order_id".to_owned(), "id".to_owned())];
    let mut family = Family::lone(table("orders", &["id", "customer", "placed"]));
    let (mut references, mut holds) = (Vec::new(), Vec::new());
    if is_family {
        family.members.push(Member::new(
            table("items", &["id", "order_id"]),
            Some(0),
            join.clone(),
        ));
        references.push(Reference {
            from: name("refunds"),
            member: 0,
            join,
            has_action: false,
            clearing: None,
        });
        let selector = Selector {
            matches: vec![("customer".into(), vec!["7".into()])],
            ..Selector::default()
        };
        holds.push(vec![Hold { id: "case".into(), selector, ..Hold::default() }]);
    }
    let age = Age { column: "placed".into(), format: Some(AgeFormat::UnixSeconds), zone: None };
    let selection = Selection {
        age: Some(age),
        age_index: Some("by_age".into()),
        references,
        ..Selection::everything(Arc::new(family))
    };
    let mut sql = SqlBuilder::new(dialect.clone(), Arc::new(selection));
    sql.set_scope(Timestamp::from_second(1_700_000_000).ok(), &holds, None).unwrap();
    sql
}

fn key(values: &[i64]) -> Key {
    let mut key = Vec::new();
    values.iter().for_each(|value| Value::Int(*value).encode(&mut key));
    Key(key)
}

fn script(sql: &SqlBuilder) -> Result<String> {
    let family = &sql.selection.family;
    let mut out = match family.has_children() {
        true => {
            "-- ORDERS WITH THEIR ITEMS. Refunds reference orders, and customer 7 is on hold.\n"
        }
        false => "-- ORDERS ALONE. They expire when `placed` is before 1700000000.\n",
    }
    .to_owned();
    let mut show = |title: &str, statements: Vec<String>| {
        writeln!(out, "\n-- {title}").unwrap();
        statements.iter().for_each(|statement| writeln!(out, "{};", wrapped(statement)).unwrap());
    };
    let range =
        Range { order: Order::Key, start: Bound::Excluded(key(&[10])), end: Some(key(&[12])) };
    let by_age =
        Range { order: Order::Age, start: Bound::Excluded(key(&[1_600_000_000, 10])), end: None };
    let keys: Rows = [key(&[11]), key(&[12])].iter().map(Key::row).collect();

    show(
        "Find the end of a window, by key and by age",
        vec![sql.boundary(&range, 2)?.sql, sql.boundary(&by_age, 2)?.sql],
    );
    let mut reads = vec![sql.removable_rows(&range)?.sql];
    reads.extend(family.has_children().then(|| sql.read_children(family, 1, &keys, "").sql));
    show("Read a window", reads);
    show("Count a window", vec![sql.count(&range, 2)?]);

    let span = match sql.selection.allows_ranges() {
        true => Span::Range(&range, keys.len()),
        false => Span::Keys(&keys),
    };
    for (title, needs_rows) in [("Delete an archived batch", true), ("Purge a batch", false)] {
        show(
            title,
            match sql.deletion(span, needs_rows)? {
                Deletion::Returning(delete) => vec![delete.sql],
                Deletion::LockFirst(lock) => vec![lock.sql, sql.delete_locked(span, &keys)?],
                Deletion::Blind { lock, delete } => lock.into_iter().chain([delete]).collect(),
                Deletion::Difference { read, delete } => vec![read.sql, delete],
                Deletion::Families(lock) => vec![
                    lock.sql,
                    sql.lock_children(1, &keys).sql,
                    sql.judge_roots(&keys)?.sql,
                    sql.delete_children(1, &keys),
                    sql.delete_roots(&keys),
                ],
            },
        );
    }
    Ok(out)
}

/// Starts each clause on a line of its own.
fn wrapped(statement: &str) -> String {
    let words = [" WHERE ", " AND CASE ", " THEN CASE ", " WHEN (", " ORDER BY ", " RETURNING "];
    words.iter().fold(statement.to_owned(), |text, word| text.replace(word, &format!("\n {word}")))
}
