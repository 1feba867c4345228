//! Costs that must not grow faster than the work: many holds, many values, and daily expiry.

use jiff::{SignedDuration, Timestamp};

use super::*;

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
