//! `expires_column` and `count_from`.

use jiff::tz::TimeZone;

use super::*;
use crate::support::*;

each_engine!(
    a_row_goes_once_its_own_expiry_has_passed,
    an_expiry_that_is_extended_during_the_run_keeps_its_row,
    a_fiscal_year_goes_as_a_whole,
);

fn cache(engine: Engine) -> Sandbox {
    let rows = [days_ago(10), days_ago(1), days_ago(-1), "NULL".to_owned()];
    let s = table(engine, &format!("expires_at {}", time_type(engine)), &rows);
    s.policy("expires_column = 'expires_at'");
    s
}

fn a_row_goes_once_its_own_expiry_has_passed(engine: Engine) {
    let s = cache(engine);
    assert!(draft(&s).contains("expires_column = \"expires_at\""));
    s.policy("retain = '7 days'").run();
    assert_eq!(left(&s), [2, 3, 4]);
    assert_eq!(s.unset("policies.old.retain").run()["kept"]["no_age"], 1);
    assert_eq!((left(&s), s.archived("main/t", "id")), (vec![3, 4], vec![1, 2]));
    s.ebbtide("report --json").exits(0).says("whose expiry date in “expires_at” has passed");
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!(s.run()["kept"]["held"], 2);
}

fn an_expiry_that_is_extended_during_the_run_keeps_its_row(engine: Engine) {
    let s = cache(engine);
    let mut run = s.policy("action = 'purge'").command("run").hold_at("before-batch").spawn();
    run.wait_at("before-batch");
    s.sql(&format!("UPDATE t SET expires_at = {} WHERE id = 1", days_ago(-5)));
    run.release("before-batch");
    run.wait().exits(0);
    assert_eq!(left(&s), [1, 3, 4]);
}

#[test]
fn a_lifetime_is_not_taken_for_an_expiry() {
    let s = table(Engine::Sqlite, "expires INTEGER", &["3600", "0", "86400"]);
    s.policy("expires_column = 'expires'\nage_format = 'unix_seconds'");
    s.ebbtide("run").exits(2).says("durations");
    s.sql("INSERT INTO t VALUES (4, 4000000000)");
    s.run();
    assert_eq!(left(&s), [2, 4]);
}

/// The year in which the last fiscal year that is over ended, if they end on 31 March in Tokyo.
fn last_fiscal_year() -> i16 {
    let today = jiff::Timestamp::now().to_zoned_datetime(TimeZone::get("Asia/Tokyo").unwrap());
    today.year() - i16::from(today.month() <= 3)
}

fn invoices(engine: Engine, years_ago: i16) -> Sandbox {
    let year = last_fiscal_year() - years_ago;
    let rows = [format!("'{year}-03-31 23:59:59'"), format!("'{year}-04-01 00:00:00'")];
    let s = table(engine, &format!("issued {}", time_type(engine)), &rows);
    s.policy("age_column = 'issued'\nage_zone = 'Asia/Tokyo'\ncount_from = 'end of year'\nyear_ends = '03-31'");
    s
}

fn a_fiscal_year_goes_as_a_whole(engine: Engine) {
    let s = invoices(engine, 10);
    let year = last_fiscal_year() - 10;
    let last = format!("the year from {}-04-01 to {year}-03-31", year - 1);
    s.policy("retain = '10 years'").ebbtide("plan").exits(0).says(&last);
    assert_eq!(s.run()["cutoff"], format!("{year}-03-31T15:00:00Z"));
    assert_eq!(left(&s), [2]);
    s.ebbtide("report --json").exits(0).says("in a year that ended more than 10 years ago");
}

#[test]
fn the_archive_counts_from_the_same_end_and_another_needs_approval() {
    let s = invoices(Engine::Sqlite, 6);
    s.policy("retain = '1 year'\nkeep_archive = '6 years'").run();
    s.ebbtide("expire --yes").exits(0);
    assert_eq!(s.archived("main/t", "id"), [2]);
    let is_waiting = || s.ebbtide("expire --json").json()["waiting"] == true;
    s.policy("keep_archive = '7 years'");
    assert!(!is_waiting());
    s.unset("policies.old.year_ends");
    assert!(is_waiting());
    s.unset("policies.old.count_from");
    assert!(is_waiting());
}

#[test]
fn keys_that_do_not_fit_together_are_refused() {
    for (keys, cause) in [
        ("expires_column = 'a'\nage_column = 'b'", "not both"),
        ("expires_column = 'a'\nbefore = '2020-01-01'", "cannot be combined"),
        ("expires_column = 'a'\ncount_from = 'end of year'", "needs a period"),
        ("expires_column = 'a'\nyear_ends = '03-31'", "needs a `count_from`"),
        ("age_column = 'a'\nretain = '1y'\ncount_from = 'end of week'", "end of quarter"),
        (
            "age_column = 'a'\nretain = '1y'\ncount_from = 'end of year'\nyear_ends = '31-03'",
            "month first",
        ),
        (
            "age_column = 'a'\nretain = '1y'\ncount_from = 'end of month'\nyear_ends = '03-31'",
            "no effect",
        ),
    ] {
        table(Engine::Sqlite, "a TEXT", &["NULL"])
            .policy(keys)
            .ebbtide("check")
            .exits(2)
            .says(cause);
    }
}
