//! The evidence: signatures, `verify`, holds, `find`, `erase`, `expire` and the report.

mod auditors;
mod bucket;
mod by_hand;
mod cold_storage;
mod dates;
mod destroying;
mod encryption;
mod finding;
mod format;
mod growth;
mod history_tables;
mod holds;
mod lost_holds;
mod minimums;
mod random_ages;
mod random_matches;
mod renamed;
mod replaced;
mod report;
mod store_faults;
mod tampering;
mod versioned;

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

const ANN: &str = "ann@example.org";

/// Orders 1 to 10 are from 2010, 11 to 20 from 2020, and 21 to 24 have not expired.
/// Every fourth is Ann's, and each has two items.
fn shop(engine: Engine) -> Sandbox {
    let s = Sandbox::new(engine);
    let moment = engine.pick("timestamptz", "timestamp NULL", "text");
    s.sql(&format!(
        "CREATE TABLE orders (id integer PRIMARY KEY, email varchar(40), placed {moment})"
    ));
    s.sql(
        "CREATE TABLE items (id integer PRIMARY KEY, order_id integer NOT NULL, note varchar(40),
         FOREIGN KEY (order_id) REFERENCES orders (id))",
    );
    s.sql("CREATE INDEX items_order ON items (order_id)");
    add_orders(&s, 1..=10, "2010-06-01 12:00:00");
    add_orders(&s, 11..=20, "2020-06-01 12:00:00");
    add_orders(&s, 21..=24, &jiff::Timestamp::now().strftime("%F %T").to_string());
    s.policy("table = 'orders'\nage_column = 'placed'\nchildren = ['items']");
    s
}

fn add_orders(s: &Sandbox, ids: impl IntoIterator<Item = i64>, placed: &str) {
    let (mut orders, mut items) = (Vec::new(), Vec::new());
    for id in ids {
        let email = if id % 4 == 0 { ANN.to_owned() } else { format!("user{id}@example.org") };
        orders.push(format!("({id}, '{email}', '{placed}')"));
        items.extend([0, 1].map(|item| format!("({}, {id}, 'for {email}')", id * 10 + item)));
    }
    s.sql(&format!("INSERT INTO orders VALUES {}", orders.join(",")));
    s.sql(&format!("INSERT INTO items VALUES {}", items.join(",")));
}

fn archived_shop() -> Sandbox {
    let s = shop(Engine::Sqlite);
    s.run();
    s
}

fn sign(s: &Sandbox, key: &str) {
    s.ebbtide(&format!("keygen {key}")).exits(0);
    s.configure(&format!("signing_key = '{key}'"));
}

fn add_hold(s: &Sandbox, arguments: &str) -> String {
    let added =
        s.ebbtide(&format!("hold add {arguments} --reason 'case 7' --json")).exits(0).json();
    added["id"].as_str().unwrap().to_owned()
}

fn found_ids(find: Command) -> Vec<i64> {
    let rows = find.arg("--json").run().exits(0).json_lines();
    let mut ids: Vec<_> = rows.iter().map(|row| row["id"].as_i64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn seeded() -> fastrand::Rng {
    let seed = std::env::var("EBBTIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("EBBTIDE_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

fn entry_path(s: &Sandbox, sequence: u64) -> PathBuf {
    s.path(&format!("archive/main/orders/log/{sequence:012}.json"))
}

fn entries(s: &Sandbox) -> Vec<Value> {
    let read = |path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    s.files("archive/main/orders/log").into_iter().map(read).collect()
}

/// Asserts that the archive has exactly these orders, each with its two items.
#[track_caller]
fn assert_archived(s: &Sandbox, ids: impl IntoIterator<Item = i64>) {
    let ids: Vec<_> = ids.into_iter().collect();
    assert_eq!(s.archived("main/orders", "id"), ids);
    let twice: Vec<_> = ids.iter().flat_map(|id| [*id; 2]).collect();
    assert_eq!(s.archived("main/items", "order_id"), twice);
}

/// A proxy to the bucket, which answers in its place wherever `reply` has an answer.
/// Returns the variable that sends a command through it.
fn in_front_of(
    bucket: &Bucket,
    reply: impl Fn(&http::Request) -> Option<http::Reply> + Send + Sync + 'static,
) -> (&'static str, String) {
    let port = bucket.port;
    bucket.endpoint(http::serve(move |it| reply(it).unwrap_or_else(|| it.forward(port))))
}

#[track_caller]
fn through(s: &Sandbox, (name, endpoint): &(&str, String), arguments: &str) -> Output {
    s.command(arguments).env(name, endpoint).run()
}

/// The entries of the log of orders, in a folder or a bucket, that have this event.
fn events(s: &Sandbox, event: &str) -> Vec<Value> {
    let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let all = s.files(s.archive().join("main/orders/log")).into_iter().map(read);
    all.filter(|entry| entry["event"] == event).collect()
}

fn not_anns() -> impl Iterator<Item = i64> {
    (1..=20).filter(|id| id % 4 != 0)
}

#[track_caller]
fn assert_settled(s: &Sandbox) {
    let verdict = s.ebbtide("verify --json").exits(0).json();
    let tables = verdict["tables"].as_array().unwrap();
    assert!(tables.iter().all(|table| table["unfinished"] == serde_json::json!([])), "{verdict}");
}

/// As a `keep_archive`, it ends between the two groups of expired orders.
fn years_since_2015() -> i16 {
    jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).year() - 2015
}
