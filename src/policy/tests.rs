use std::path::Path;
use std::time::Duration;

use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;

use super::*;
use crate::model::error::Kind;

pub fn seeded() -> proptest::test_runner::Config {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(7), None);
    proptest::test_runner::Config {
        cases: 3000,
        rng_seed,
        failure_persistence,
        ..Default::default()
    }
}

const HEAD: &str = r#"archive = "archive"
[databases.shop]
url = "postgres://ebbtide:hunter2@db1/shop"
[databases.local]
url = "sqlite:data/app.db"
[policies.old]
database = "shop"
table = "orders"
"#;
const ARCHIVE: &str = "action = 'archive'\nage_column = 'at'\nretain = '1 year'\n";

fn parse(text: &str) -> Result<Config> {
    Config::parse(text, Path::new("/etc/app/ebbtide.toml"))
}

fn policy(keys: &str) -> Arc<Policy> {
    parse(&format!("{HEAD}{keys}")).unwrap().policies.remove(0)
}

fn refusal(text: &str) -> String {
    let error = parse(text).unwrap_err();
    assert_eq!(error.kind, Kind::Refused);
    error.to_string()
}

#[test]
fn relative_paths_start_at_the_files_folder() {
    let config = parse(&format!("state = 'state'\n{HEAD}{ARCHIVE}")).unwrap();
    assert_eq!(config.archive.to_string(), "/etc/app/archive");
    assert_eq!(config.state, Path::new("/etc/app/state"));
    let url = config.databases["local"].url.resolve().unwrap();
    assert_eq!(url.expose_secret(), "sqlite:/etc/app/data/app.db");
}

#[test]
fn an_unknown_key_shows_its_line_and_the_nearest_known_one() {
    let message = refusal(&format!("{HEAD}retian = '1 year'"));
    assert!(message.contains("line 9") && message.contains("9 | retian = '1 year'"), "{message}");
    assert!(message.contains("nearest known key is `retain`"), "{message}");
    let config = parse(&format!("{HEAD}{ARCHIVE}")).unwrap();
    assert!(config.select(&["odl".into()]).unwrap_err().to_string().contains("`old`"));
}

#[test]
fn no_error_shows_a_password() {
    for line in [
        "url = \"postgres://u:hunter2@h/d",
        "url = postgres://u:hunter2@h/d",
        "postgres://u:hunter2=@h/d",
        "ulr = 'mysql://u:hunter2@h/d'",
        "url = 'u:hunter2@h/d'",
        "url = 'host=h password=hunter2'",
        "url_env = 'mysql://u:hunter2@h/d'",
        "url_file = 'mysql://u:hunter2@h/d'",
        "url = 'sqlite:a'\npassword = 'hunter2'",
        "url = 'sqlite:a'\nreplicas = [\n'mysql://u:hunter2@h/d']",
        "url = 'sqlite:a'\nreplicas = [\n'host=h user=u hunter2']",
        "url = 'sqlite:a'\n[policies.p]\ndatabase = 'mysql://u:hunter2@h/d'",
    ] {
        let message = refusal(&format!("archive = 'a'\n[databases.x]\n{line}"));
        assert!(message.contains("line ") && !message.contains("hunter2"), "{message}");
    }
    assert!(!format!("{:?}", parse(&format!("{HEAD}{ARCHIVE}"))).contains("hunter2"));
}

#[test]
fn keys_that_contradict_each_other_or_the_action_are_refused() {
    let copy = "action = 'copy'\n";
    let purge = "action = 'purge'\nwhere = 'done'\n";
    for (rule, key, cause) in [
        ("action = 'purge'\n", "", "every row"),
        (purge, "retain = '1 day'", "needs an `age_column`"),
        (purge, "age_column = 'at'", "needs `retain` or `before`"),
        (purge, "into = { database = 'local', table = 't' }", "only to action = \"archive\""),
        (purge, "schedule_zone = 'UTC'", "needs a `schedule`"),
        (copy, "max_rows = 5", "deletes nothing"),
        (copy, "guard_formulas = false", "only to format = \"csv\""),
        (ARCHIVE, "before = 2020-01-01", "not both"),
        (ARCHIVE, "format = 'csv'", "only to action = \"copy\""),
        (ARCHIVE, "keep_archive = '12 months'", "longer than `retain`"),
        (ARCHIVE, "keep_archive = '366 days'", "longer than `retain`"),
        (ARCHIVE, "drop_partitions = true\nchildren = ['a']", "cannot be combined"),
        (ARCHIVE, "into = { database = 'shop', table = 'orders' }", "source table itself"),
        (ARCHIVE, "children = ['a']\nkeep_referenced_by = ['a']", "removes with its parent"),
        (ARCHIVE, "children = [{ table = 'a', parent = 'b' }]", "needs a join"),
        (ARCHIVE, "max_share = 50", "not a share"),
        (ARCHIVE, "where = 'a) OR (b'", "bracket"),
        (ARCHIVE, "where = 'a\u{a0}= 1'", "no-break space"),
        (ARCHIVE, "where\u{a0}= 'a'", "no-break space"),
        (ARCHIVE, "where = “a”", "curly quote"),
        (ARCHIVE, "age_zone = 'Mars/Olympus'", "unknown time zone"),
        (ARCHIVE, "throttle = { min_batch = 9, max_batch = 8 }", "larger than `max_batch`"),
        (ARCHIVE, "throttle = { workers = 9 }", "from 1 to 8"),
        (ARCHIVE, "throttle = { max_lag = 1 }", "not a duration"),
        (ARCHIVE, "throttle = { probe = 'SELECT 1' }", "needs `max_probe`"),
        (ARCHIVE, "throttle = { max_probe = 1 }", "need a `probe`"),
        (ARCHIVE, "[[throttle.windows]]\npause = true", "needs `days`"),
    ] {
        let message = refusal(&format!("{HEAD}{rule}{key}"));
        assert!(message.contains(cause) && message.contains("line "), "{key}: {message}");
    }
}

#[test]
fn the_record_has_the_rule_and_nothing_else() {
    let keys = "action = 'Archive'\nage_column = ' at '\nage_zone = 'europe/berlin'\nbefore = 2023-01-01
        max_share = '25%'\nschedule = 'every 1h'\nchildren = ['a', { table = 'b', on = { a_id = 'id' }, parent = 'a' }]";
    let record = json!({
        "database": "shop", "table": "orders", "action": "archive", "age_column": "at",
        "age_zone": "Europe/Berlin", "before": "2022-12-31T23:00:00Z", "max_share": 0.25,
        "children": ["a", { "table": "b", "on": { "a_id": "id" }, "parent": "a" }],
    });
    assert_eq!(policy(keys).record(), record);
}

#[test]
fn each_shard_merges_its_own_throttle_key_by_key() {
    let text = HEAD.replace("database = \"shop\"", "database = ['shop', 'local']")
        + ARCHIVE
        + "throttle.max_batch = 30
        [throttle]\nmax_batch = 10\nmax_lag = '2 S'\nmax_rows_per_second = 5
        [databases.local.throttle]\nmax_batch = 20\nmax_rows_per_second = 'off'";
    let policies = parse(&text).unwrap().select(&[]).unwrap();
    let limits: Vec<Limits> = policies.iter().map(|policy| policy.throttle.limits).collect();
    let common = Limits {
        max_batch: 30,
        max_lag: Duration::from_secs(2),
        lag_required: true,
        ..Limits::default()
    };
    assert_eq!(limits, [Limits { max_rows_per_second: Some(5), ..common }, common]);
    assert_eq!(policies[1].database.name, "local");
}

#[test]
fn windows_follow_the_wall_clock_across_midnight_and_clock_changes() {
    let windows =
        "[[throttle.windows]]\ndays = 'Fri - Sat'\nhours = '22:00-3:00'\nzone = 'Europe/Berlin'
        pause = true\n[[throttle.windows]]\ndays = 'sat-mon'\nworkers = 2";
    let throttle = policy(&format!("{ARCHIVE}{windows}")).throttle.clone();
    let at = |time: &str| throttle.at(time.parse().unwrap()).0;
    for (time, paused) in [
        ("2025-03-28T02:00:00+01:00", false),
        ("2025-03-28T21:59:59+01:00", false),
        ("2025-03-28T22:00:00+01:00", true),
        ("2025-03-30T01:59:59+01:00", true),
        ("2025-03-30T03:00:00+02:00", false),
        ("2025-03-30T22:00:00+02:00", false),
        ("2025-10-26T02:30:00+02:00", true),
        ("2025-10-26T02:59:59+01:00", true),
        ("2025-10-26T03:00:00+01:00", false),
    ] {
        assert_eq!(at(time).pause, paused, "{time}");
    }
    assert_eq!(at("2025-03-29T23:00:00Z").workers, 1, "the first window that matches wins");
    assert_eq!(at("2025-03-31T23:59:59Z").workers, 2);
}

#[test]
fn a_file_saved_on_windows_reads_the_same_and_a_huge_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        std::fs::write(folder.path().join("p.toml"), text).unwrap();
        Config::load(Some(&folder.path().join("p.toml")))
    };
    let text = format!("{HEAD}{ARCHIVE}where = '''a\nOR b'''\n[databases.far]\nurl_file = 'url'");
    std::fs::write(folder.path().join("url"), "\u{feff}MariaDB://u@h/d\r\n").unwrap();
    let windows = load(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(windows.policies[0].record(), load(&text).unwrap().policies[0].record());
    assert_eq!(windows.databases["far"].url.resolve().unwrap().expose_secret(), "mysql://u@h/d");
    assert!(load(&"#".repeat(2 << 20)).unwrap_err().message.contains("1024 KiB"));
    assert!(load(&format!("a = {}", "[".repeat(100_000))).unwrap_err().message.contains("TOML"));
}
