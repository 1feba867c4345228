//! Dates outside UTC, and clocks that disagree.

use jiff::{SignedDuration, Timestamp};

use super::*;

each_engine!(
    a_hold_keeps_its_days_in_the_policys_zone,
    a_midnight_that_the_clocks_skipped_belongs_to_its_own_day,
    erase_find_and_restore_take_the_days_that_were_named,
    an_archived_day_is_destroyed_only_when_all_of_it_has_expired,
);

const DAYS: [&str; 5] = ["2013-02-28", "2013-03-01", "2013-03-15", "2013-03-31", "2013-04-01"];

/// Makes `t`, whose ids count from 1.
fn with_days(engine: Engine, kind: &str, zone: &str, days: &[impl AsRef<str>]) -> Sandbox {
    let s = Sandbox::new(engine);
    s.sql(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, created_at {kind})"));
    fill(&s, days);
    s.policy(&format!("table = 't'\nage_zone = '{zone}'"));
    s
}

fn fill(s: &Sandbox, days: &[impl AsRef<str>]) {
    let rows: Vec<_> =
        days.iter().zip(1..).map(|(day, id)| format!("({id}, '{}')", day.as_ref())).collect();
    s.sql(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
}

fn a_midnight_that_the_clocks_skipped_belongs_to_its_own_day(engine: Engine) {
    let times = ["2017-10-14 12:00:00", "2017-10-15 00:00:00", "2017-10-15 12:00:00"];
    let s = with_days(
        engine,
        engine.pick("timestamp", "DATETIME", "DATETIME"),
        "America/Sao_Paulo",
        &times,
    );
    s.run();
    s.ebbtide("erase old --since 2017-10-14 --before 2017-10-15 --reason r --yes").exits(0);
    assert_eq!(s.archived("main/t", "id"), [2, 3]);
    fill(&s, &times);
    s.ebbtide("hold add old --since 2017-10-15 --before 2017-10-16 --reason r").exits(0);
    s.run();
    assert_eq!(s.ints("SELECT id FROM t ORDER BY id"), [2, 3]);
}

fn a_hold_keeps_its_days_in_the_policys_zone(engine: Engine) {
    for (zone, kind, time) in [
        ("America/New_York", "DATE", ""),
        ("Europe/Berlin", "DATE", ""),
        ("America/New_York", engine.pick("timestamp", "DATETIME", "DATETIME"), " 23:30:00"),
    ] {
        let days = DAYS.map(|day| format!("{day}{time}"));
        let s = with_days(engine, kind, zone, &days);
        s.policy("keep_archive = '1 year'").run();
        fill(&s, &days);
        let added =
            s.ebbtide("hold add old --since 2013-03-01 --before 2013-04-01 --reason r").exits(0);
        s.ebbtide("erase old --since 2013-01-01 --before 2013-03-20 --reason r --yes").exits(0);
        s.ebbtide("expire --yes").exits(0);
        assert_eq!(s.archived("main/t", "id"), [2, 3, 4], "{zone} {kind}");
        s.unset("policies.old.keep_archive").policy("action = 'purge'").run();
        assert_eq!(s.ints("SELECT id FROM t ORDER BY id"), [2, 3, 4], "{zone} {kind}");
        added.says(&format!("in {zone} (the days 2013-03-01 to 2013-03-31)"));
    }
}

fn erase_find_and_restore_take_the_days_that_were_named(engine: Engine) {
    let s = with_days(engine, "DATE", "Europe/Berlin", &["2019-04-30", "2019-05-01", "2019-05-02"]);
    s.run();
    let may_day = "--since 2019-05-01 --before 2019-05-02";
    assert_eq!(found_ids(s.command(&format!("find old {may_day}"))), [2]);
    assert_eq!(found_ids(s.command(&format!("find --archive archive main/t {may_day}"))), [2]);
    s.ebbtide(&format!("restore old {may_day}")).exits(0);
    assert_eq!(s.ints("SELECT id FROM t_restored"), [2]);
    s.ebbtide(&format!("erase old {may_day} --reason r --yes")).exits(0);
    assert_eq!(s.archived("main/t", "id"), [1, 3]);
}

fn an_archived_day_is_destroyed_only_when_all_of_it_has_expired(engine: Engine) {
    // The test must not run into midnight, so it takes a zone in which the day is under way.
    let hour = jiff::tz::TimeZone::UTC.to_datetime(Timestamp::now()).hour();
    let zone = if (3..21).contains(&hour) { "UTC" } else { "Asia/Tokyo" };
    let day = |ago: i64| {
        (Timestamp::now() - SignedDuration::from_hours(24 * ago))
            .in_tz(zone)
            .unwrap()
            .date()
            .to_string()
    };
    let s = with_days(engine, "DATE", zone, &[day(101), day(100), day(99)]);
    s.policy("keep_archive = '100 days'").run();
    s.ebbtide("expire --yes").exits(0);
    assert_eq!(s.archived("main/t", "id"), [2, 3]);
}

#[test]
fn a_host_clock_that_is_ahead_ends_no_hold() {
    let s = shop(Engine::Postgres);
    s.policy("keep_archive = '1 year'").run();
    let soon = Timestamp::now() + SignedDuration::from_secs(3);
    add_hold(&s, &format!("old --match id=4 --until {soon}"));
    s.sql(&format!(
        "CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz
           LANGUAGE sql AS $$ SELECT now() - interval '1 hour' $$;
         ALTER DATABASE {} SET search_path = public, pg_catalog",
        s.database
    ));
    wait_until("the host's clock has passed the hold's end", || Timestamp::now() > soon);
    for command in [
        "erase old --match id=4 --reason r",
        "erase old --match id=4 --reason r --yes",
        "expire --yes",
    ] {
        s.ebbtide(command).exits(0).says("legal hold: 1 row");
    }
    assert_archived(&s, [4]);
}

/// Each policy of the fixture has `--since 2013-03-01 --before 2013-04-01`, and its archive.
#[test]
fn a_dated_hold_in_the_first_format_keeps_what_its_author_meant() {
    let s = Sandbox::new(Engine::Sqlite);
    let fixture = project_file("tests/fixtures/dated-holds-1/.");
    tool(std::process::Command::new("cp").arg("-r").arg(fixture).arg(s.folder()));
    s.sql(&s.read("source.sql"));
    s.ebbtide("verify").exits(0);
    s.ebbtide("expire --yes").exits(0);
    // Its author may have meant UTC, so the hold also keeps the one day that only UTC reaches.
    let kept = [("west", [1, 2, 3, 4]), ("east", [2, 3, 4, 5])];
    for (table, ids) in kept {
        assert_eq!(s.archived(&format!("main/{table}"), "id"), ids);
    }
    s.ebbtide("run").exits(0);
    for (table, ids) in kept {
        assert_eq!(s.ints(&format!("SELECT id FROM {table} ORDER BY id")), ids);
    }
}

/// The fixture's table has an id for each day from 1 January 2013, and lost its first to expiry.
#[test]
fn a_split_and_a_dated_hold_in_the_second_format_still_open() {
    let s = Sandbox::new(Engine::Sqlite);
    std::os::unix::fs::symlink(project_file("tests/fixtures/archive-2"), s.path("archive"))
        .unwrap();
    s.ebbtide("verify --archive archive").exits(0);
    assert_eq!(found_ids(s.command("find --archive archive main/days")), Vec::from_iter(2..=200));
    s.ebbtide("hold list --archive archive")
        .says("Europe/Berlin (the days 2013-03-01 to 2013-03-31)");
}
