//! Costs that must not grow faster than the work: many holds, many values, and daily expiry.

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

use super::*;

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// Writes what `hold add` would for the numbers in a range, in far less time than it takes.
/// The model is the only entry of `events`' log, a hold on the value 1000000.
fn repeat_hold(s: &Sandbox, numbers: std::ops::RangeInclusive<u64>) {
    let read = |folder| fs::read_to_string(&s.files(folder)[0]).unwrap();
    let model = read("archive/main/events/log");
    let mut entry: Value = serde_json::from_str(&model).unwrap();
    let id = entry["hold"].as_str().unwrap().to_owned();
    let side_file = read("archive/main/events/control/holds");
    entry.as_object_mut().unwrap().remove("checksum");
    let mut previous = sha256(&model);
    for number in numbers {
        let own_id = format!("{number:012x}");
        let side_file =
            side_file.replace(&id, &own_id).replace("\"1000000\"", &format!("\"{number}\""));
        let hash = sha256(&side_file);
        s.write(&format!("archive/main/events/control/holds/{own_id}-{hash:.8}.json"), side_file);
        (entry["hold"], entry["sha256"]) = (own_id.into(), hash.into());
        (entry["sequence"], entry["previous"]) = (number.into(), previous.into());
        let body = format!("{},", entry.to_string().strip_suffix('}').unwrap());
        let file = format!("{body}\n\"checksum\":\"{}\"}}\n", sha256(&body));
        previous = sha256(&file);
        s.write(&format!("archive/main/events/log/{number:012}.json"), file);
    }
}

each_engine!(a_table_takes_holds_up_to_a_stated_limit);

fn a_table_takes_holds_up_to_a_stated_limit(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql("CREATE TABLE events (id INTEGER PRIMARY KEY, kind INTEGER)");
    s.sql("INSERT INTO events VALUES (1, 1), (2, 1), (3, 2), (2000, 1), (2001, 1)");
    // Holds on two columns cannot be joined into one list.
    add_hold(s.policy_where("events", "id > 0"), "old --match id=1000000 --match kind=1");
    repeat_hold(&s, 2..=2_000);
    s.run();
    assert_eq!(s.ints("SELECT id FROM events ORDER BY id"), [2, 2000]);
    s.ebbtide("hold add old --match id=1 --reason r").exits(2).says("2000 holds in force");
}

/// Makes `t` with one row for each hour since `hours` ago, in no order, and a child for each.
fn shuffled_hours(hours: i64) -> Sandbox {
    let s = Sandbox::new(Engine::Sqlite);
    let newest = (Timestamp::now() - SignedDuration::from_mins(30)).as_second();
    s.sql(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, hours INTEGER, created_at INTEGER);
         CREATE TABLE c (id INTEGER PRIMARY KEY, t INTEGER REFERENCES t); CREATE INDEX c_t ON c (t);
         WITH RECURSIVE n (i) AS (SELECT 2400 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {hours})
         INSERT INTO t SELECT i * 7919 % 100003, i, {newest} - i * 3600 FROM n;
         INSERT INTO c SELECT hours, id FROM t"
    ));
    s.policy("table = 't'\nage_format = 'unix_seconds'\nchildren = ['c']").run();
    s
}

#[test]
fn daily_expiry_rewrites_a_small_multiple_of_what_expires() {
    let s = shuffled_hours(24 * 300);
    add_hold(&s, "old --match hours=7199");
    let rows_written = || -> u64 {
        let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
        let entries = s.files("archive/main/t/log").into_iter().map(read);
        let files = entries.filter_map(|entry| entry["files"].as_array().cloned()).flatten();
        files.filter(|file| file["member"] == 0).map(|file| file["rows"].as_u64().unwrap()).sum()
    };
    let expire = |days: i64| {
        s.policy(&format!("keep_archive = '{days} days'")).ebbtide("expire --yes").exits(0)
    };
    expire(299);
    let sorted = rows_written();
    (289..299).rev().for_each(|days| _ = expire(days).says("destroyed 24 archived rows"));
    let written = rows_written() - sorted;
    assert!(written < 5 * 10 * 24, "{written}");

    let left: Vec<_> = (2400..289 * 24).chain([7199]).collect();
    assert_eq!((&s.archived("main/t", "hours"), &s.archived("main/c", "id")), (&left, &left));
    assert_settled(&s);
    let report = s.ebbtide("report --json").exits(0).json();
    assert_eq!(report["policies"][0]["expiries"][0]["destroyed"]["t"], 23);
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!(s.ints("SELECT c.id FROM t JOIN c ON c.t = t.id AND c.id = hours ORDER BY 1"), left);
}

#[test]
fn a_kill_while_files_are_split_by_age_loses_nothing() {
    for step in ["rewrite-announced@2", "expire-rewritten", "expire-logged"] {
        let s = shuffled_hours(24 * 130);
        s.policy("keep_archive = '129 days'")
            .command("expire --yes")
            .crash_at(step)
            .run()
            .exits(137);
        s.ebbtide("verify").exits(0);
        s.lose_state();
        s.ebbtide("expire").exits(0);
        assert_eq!(s.archived("main/t", "hours"), Vec::from_iter(2400..129 * 24), "{step}");
        assert!(s.files("archive/main/t/data").len() > 1);
        assert_settled(&s);
    }
}
