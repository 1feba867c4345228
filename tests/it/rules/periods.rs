//! `retain_from`: a period for each tenant.

use serde_json::json;

use super::*;
use crate::support::*;

each_engine!(
    each_row_stays_for_its_tenants_period,
    any_number_of_periods_applies_to_any_kind_of_age,
    a_period_that_grows_during_the_run_keeps_its_rows,
    periods_work_with_families_holds_crashes_and_restores,
);
each_server!(
    a_run_neither_waits_for_the_settings_nor_locks_them,
    plan_prints_the_grant_on_the_settings
);

const RULE: &str = "age_column = 'at'\nretain_from = { table = 'tenants', on = { tenant_id = 'id' }, days = 'retention_days' }";

/// Tenants count from 1. Each row is a tenant and an age in days.
fn messages(engine: Engine, kind: &str, days: &[&str], rows: &[(&str, i64)]) -> Sandbox {
    let rows: Vec<_> =
        rows.iter().map(|(tenant, age)| format!("{tenant}, {}", days_ago(*age))).collect();
    let s = table(engine, &format!("tenant_id INTEGER, at {}", time_type(engine)), &rows);
    add_tenants(&s, kind, days);
    s
}

fn add_tenants(s: &Sandbox, kind: &str, days: &[impl AsRef<str>]) {
    let rows: Vec<_> =
        days.iter().zip(1..).map(|(days, id)| format!("({id}, {})", days.as_ref())).collect();
    s.sql(&format!("CREATE TABLE tenants (id INTEGER PRIMARY KEY, retention_days {kind})"));
    s.sql(&format!("INSERT INTO tenants VALUES {}", rows.join(", ")));
    s.policy(RULE);
}

fn two_tenants(engine: Engine) -> Sandbox {
    messages(
        engine,
        "INTEGER",
        &["30", "90"],
        &[("1", 50), ("1", 50), ("2", 100), ("2", 100), ("2", 50)],
    )
}

fn each_row_stays_for_its_tenants_period(engine: Engine) {
    for (kind, junk) in [("DECIMAL(12,1)", "0.5"), ("VARCHAR(20)", "'30 years'")] {
        let days = ["30", "90", "1", "NULL", "0", "-1", "2592000", junk];
        let valid = [("1", 31), ("1", 29), ("2", 91), ("2", 89), ("3", 8), ("3", 6)];
        let unset = [("4", 400), ("99", 400), ("NULL", 400), ("4", 300)];
        let absurd = [("5", 9000), ("6", 9000), ("7", 9000), ("8", 9000)];
        let s = messages(engine, kind, &days, &[&valid[..], &unset, &absurd].concat());
        assert!(draft(&s).contains(r#"retain_from = { table = "tenants", on = { "tenant_id" = "id" }, days = "retention_days" }"#));
        let periods = json!({ "7 days": 1, "30 days": 1, "90 days": 1 });
        let plan = s.policy("retain = '7 days'").ebbtide("plan --json").exits(0).json();
        assert_eq!((&plan["periods"], &plan["kept"]["no_period"]), (&periods, &json!(8)), "{kind}");
        assert_eq!(s.run()["periods"], periods);
        assert_eq!(s.archived("main/t", "id"), [1, 3, 5]);

        s.policy("retain_from.otherwise = '1 year'")
            .ebbtide("plan")
            .exits(0)
            .says("3 after 1 year");
        assert_eq!(s.run()["kept"]["no_period"], 4);
        assert_eq!(left(&s), [2, 4, 6, 10, 11, 12, 13, 14]);
        let report = s.ebbtide("report --json").exits(0).json();
        let all = json!({ "7 days": 1, "30 days": 1, "90 days": 1, "1 year": 3 });
        assert_eq!(report["policies"][0]["rows_by_period"], all);
    }
}

fn any_number_of_periods_applies_to_any_kind_of_age(engine: Engine) {
    let ago = |days: i64| jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
    type Spelling = fn(jiff::Timestamp) -> String;
    let kinds: [(_, _, Spelling); 5] = [
        ("DATE", "", |at| at.strftime("'%F'").to_string()),
        (engine.pick("timestamptz", "TIMESTAMP NULL", "TEXT"), "", |at| {
            at.strftime("'%F %T'").to_string()
        }),
        ("VARCHAR(40)", "age_format = 'iso8601'", |at| format!("'{at}'")),
        ("CHAR(14)", "age_format = 'yyyymmddhhmmss'", |at| {
            at.strftime("'%Y%m%d%H%M%S'").to_string()
        }),
        ("CHAR(26)", "age_format = 'ulid'", |at| {
            format!("'{}'", ids::ulid(at.as_millisecond(), 0))
        }),
    ];
    for (kind, format, spell) in kinds {
        let row =
            |n: i64| format!("{}, {}", n / 2 + 1, spell(ago((n / 2 + 1) * 10 + 2 - 4 * (n % 2))));
        let s = table(
            engine,
            &format!("tenant_id INTEGER, at {kind}"),
            &Vec::from_iter((0..50).map(row)),
        );
        s.sql("CREATE INDEX by_age ON t (at)");
        add_tenants(&s, "INTEGER", &Vec::from_iter((1..=25).map(|n| (n * 10).to_string())));
        let summary = s.policy(format).policy("action = 'purge'").run();
        assert_eq!(left(&s), Vec::from_iter((2..=50).step_by(2)), "{kind}");
        assert_eq!(summary["periods"].as_object().unwrap().len(), 25);
    }
}

fn a_period_that_grows_during_the_run_keeps_its_rows(engine: Engine) {
    for (action, days) in
        [("archive", "90"), ("purge", "60"), ("purge", "3650"), ("archive", "NULL")]
    {
        let s = two_tenants(engine);
        let mut run = s
            .policy(&format!("action = '{action}'"))
            .command("run --json")
            .hold_at("before-batch")
            .spawn();
        run.wait_at("before-batch");
        s.sql(&format!("UPDATE tenants SET retention_days = {days} WHERE id = 1"));
        run.release("before-batch");
        assert_eq!(run.wait().exits(0).json()["periods"], json!({ "90 days": 2 }));
        assert_eq!(left(&s), [1, 2, 5], "{action} {days}");
        assert_eq!(s.archived("main/t", "id").len(), if action == "archive" { 2 } else { 0 });
    }
}

fn periods_work_with_families_holds_crashes_and_restores(engine: Engine) {
    for is_into in [false, true] {
        assert_works_with_the_rest(&two_tenants(engine), is_into, &[1, 2, 3, 4]);
    }
}

fn a_run_neither_waits_for_the_settings_nor_locks_them(engine: Engine) {
    let s = two_tenants(engine);
    let application = s.session();
    application.sql("BEGIN; UPDATE tenants SET retention_days = 31 WHERE id = 1");
    let mut run =
        s.policy("action = 'purge'").command("run --json").hold_at("before-commit").spawn();
    run.wait_at("before-commit");
    application.rows("SELECT id FROM tenants FOR UPDATE NOWAIT");
    run.release("before-commit");
    assert_eq!(run.wait().exits(0).json()["deleted"], 4);
}

fn plan_prints_the_grant_on_the_settings(engine: Engine) {
    let s = two_tenants(engine);
    run_with_least_grants(&s);
    assert_eq!(left(&s), [5]);
}

#[test]
fn each_period_counts_from_the_end_of_the_year() {
    let this_year = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).day_of_year();
    let s = messages(
        Engine::Sqlite,
        "INTEGER",
        &["366"],
        &[("1", i64::from(this_year) + 362), ("1", 1100)],
    );
    s.policy("count_from = 'end of year'").run();
    assert_eq!(left(&s), [1]);
}

#[test]
fn settings_that_could_give_a_wrong_period_are_refused() {
    let refused = |change: &str, keys: &str, cause: &str| {
        let s = two_tenants(Engine::Postgres);
        s.sql(change);
        s.policy(keys).ebbtide("run").exits(2).says(cause);
        assert_eq!(s.count("t"), 5);
    };
    refused("ALTER TABLE tenants DROP CONSTRAINT tenants_pkey", "", "several periods");
    refused("ALTER TABLE tenants ALTER id TYPE text", "", "differ in type");
    refused("ALTER TABLE tenants ALTER retention_days TYPE date USING NULL", "", "number of days");
    refused("SELECT 1", "retain_from.days = 'dais'", "has no column dais");
    refused("SELECT 1", "retain_from.table = 't'", "cannot also leave");
    refused("SELECT 1", "drop_partitions = true", "while its partition");
    refused("SELECT 1", "before = '2020-01-01'", "cannot be combined");

    let s = two_tenants(Engine::Postgres);
    let user = s.create_user();
    s.sql(&format!(
        "GRANT ALL ON t, tenants TO {}; ALTER TABLE tenants ENABLE ROW LEVEL SECURITY",
        user.name
    ));
    s.connect_by(&user.url)
        .policy("retain_from.otherwise = '1 day'")
        .ebbtide("run")
        .exits(2)
        .says("row security");
}
