//! The archive through its own interface, over a temporary folder or memory.

mod log;
mod segments;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;

use super::*;
use crate::model::row::{Chunk, Fate, Row, Rows, Value, family_id};
use crate::model::schema::{Column, Engine, Family, KeyPart, Member, Table, TableName, Type};
use crate::model::selector::Selector;
use crate::policy::{Action, Location};

fn table(label: &str, columns: &[(&str, Type)]) -> Table {
    Table {
        engine: Engine::Sqlite,
        name: TableName { schema: "main".into(), name: label.into() },
        label: label.into(),
        columns: columns.iter().map(|(name, kind)| Column::new(name, "any", *kind)).collect(),
        key: vec![KeyPart { column: 0, descending: false }],
        key_index: None,
    }
}

fn info(family: Family) -> SegmentInfo {
    SegmentInfo {
        run: None,
        policy: "old".into(),
        rule: serde_json::json!({}),
        action: Action::Archive,
        cutoff: None,
        age: None,
        server: "server".into(),
        fingerprint: "f".into(),
        family: Arc::new(family),
        partition: None,
        into: None,
    }
}

fn orders() -> SegmentInfo {
    let mut family = Family::lone(table("orders", &[("id", Type::Int64), ("note", Type::Text)]));
    let items = table("../items", &[("order_id", Type::Int64)]);
    let join = vec![("order_id".into(), "id".into())];
    family.members.push(Member::new(items, Some(0), join));
    info(family)
}

fn rows<'a>(all: impl IntoIterator<Item = impl AsRef<[Value<'a>]>>) -> Rows {
    let mut rows = Rows::default();
    for values in all {
        rows.push_with(|out| values.as_ref().iter().for_each(|value| value.encode(out)));
    }
    rows
}

/// Orders with two items each.
fn chunk(ids: impl IntoIterator<Item = i64>) -> Chunk {
    let mut tables = vec![Rows::default(), Rows::default()];
    for id in ids {
        let family = family_id(rows([[Value::Int(id)]]).row(0));
        tables[0].extend(rows([[Value::Int(id), Value::Text("note")]]).iter());
        tables[1].extend(rows([[Value::Int(id), Value::Bytes(&family)]; 2]).iter());
    }
    Chunk { tables }
}

fn folder() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::Folder(folder.path().join("new/../archive"))).unwrap();
    (folder, store)
}

fn memory() -> Store {
    Store::over(Arc::new(object_store::memory::InMemory::new()))
}

async fn claimed(store: &Store) -> Arc<Log> {
    let log = store.log("shop", "orders").await.unwrap();
    log.claim();
    log
}

async fn open_segment(log: &Arc<Log>, info: SegmentInfo, chunk: Chunk) -> OpenSegment {
    let mut writer = SegmentWriter::start(log, info).await.unwrap();
    writer.write(chunk).await.unwrap();
    writer.finish().await.unwrap()
}

async fn archive(log: &Arc<Log>, info: SegmentInfo, chunk: Chunk) {
    let fates = vec![Fate::Deleted; chunk.tables[0].len()];
    open_segment(log, info, chunk).await.seal(&fates, 0).await.unwrap();
}

async fn archived(log: &Arc<Log>, member: usize, selector: Option<&Selector>) -> Rows {
    let mut all = Rows::default();
    for segment in Inventory::read(log).await.unwrap().segments() {
        let blocks: Vec<Rows> = segment.read(member, selector).try_collect().await.unwrap();
        all.extend(blocks.iter().flat_map(Rows::iter));
    }
    all
}

fn ids(rows: &Rows) -> Vec<i64> {
    let id = |row: Row<'_>| match row.get(0) {
        Some(Value::Int(id)) => id,
        other => panic!("{other:?} is no id"),
    };
    rows.iter().map(id).collect()
}

/// Every file under a `data` folder, half-written ones too.
fn data_files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(data_files(&path));
        } else if path.components().any(|part| part.as_os_str() == "data") {
            found.push(path);
        }
    }
    found
}
