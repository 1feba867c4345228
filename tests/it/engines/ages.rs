//! Ages in every format and zone. What cannot be read is kept, and nothing expires early.

use super::{ids, refused};
use crate::support::*;

each_engine!(
    null_and_zero_ages_are_kept_and_counted,
    text_ages_are_compared_as_instants,
    numbers_in_another_unit_are_refused,
    a_repeated_hour_in_the_age_zone_never_expires_early,
    a_day_expires_only_when_all_of_it_has,
    a_column_with_no_readable_age_is_refused,
    a_run_warns_when_every_expired_row_is_referenced,
);
each_server!(
    a_zoneless_age_needs_its_zone_where_the_server_is_not_in_utc,
    instants_in_a_repeated_hour_are_told_apart,
    the_cutoff_stays_when_the_servers_zone_changes,
    a_database_clock_that_is_ahead_is_refused,
);

/// Its zone has Berlin's offsets and changes of 2021.
pub fn server_in_berlin(engine: Engine) -> Server {
    if engine == Engine::Postgres {
        return Server::private(engine, &["timezone=Europe/Berlin", "log_timezone=Europe/Berlin"]);
    }
    let server = Server::private(engine, &[]);
    server.admin().sql(
        "INSERT INTO time_zone VALUES (1, 'N'); INSERT INTO time_zone_name VALUES ('Berlin', 1);
         INSERT INTO time_zone_transition_type VALUES (1, 0, 3600, 0, 'CET'), (1, 1, 7200, 1, 'CEST');
         INSERT INTO time_zone_transition VALUES (1, 1616893200, 1), (1, 1635642000, 0);
         SET GLOBAL time_zone = 'Berlin'",
    );
    server
}

/// Makes `t`, whose ids count from 1, with or without an index on its age.
fn with_ages(s: Sandbox, kind: &str, ages: &[&str], indexed: bool) -> Sandbox {
    s.sql(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, created_at {kind})"));
    if indexed {
        s.sql("CREATE INDEX by_age ON t (created_at)");
    }
    if s.engine.speaks_mysql() {
        s.sql("SET sql_mode = ''");
    }
    let rows: Vec<_> = ages.iter().zip(1..).map(|(age, id)| format!("({id}, {age})")).collect();
    s.sql(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
    s.policy("table = 't'");
    s
}

fn before<'a>(s: &'a Sandbox, instant: &str) -> &'a Sandbox {
    s.unset("policies.old.retain").policy(&format!("before = '{instant}'"))
}

fn local_type(engine: Engine) -> &'static str {
    engine.pick("timestamp", "DATETIME", "TEXT")
}

fn null_and_zero_ages_are_kept_and_counted(engine: Engine) {
    let zero = engine.pick("NULL", "'0000-00-00'", "'0000-00-00'");
    let mut cases = vec![
        (local_type(engine), "", vec!["'2001-01-01'", "NULL", zero]),
        ("BIGINT", "age_format = 'unix_seconds'", vec!["1000000000", "NULL", "0"]),
    ];
    if engine.speaks_mysql() {
        cases.push(("TIMESTAMP NULL", "", vec!["'2001-01-01'", "NULL", "0"]));
        cases.push(("DATE NOT NULL", "", vec!["'2001-01-01'", "'2001-00-00'", "0"]));
    }
    for (kind, format, ages) in cases {
        for indexed in [false, true] {
            let s = with_ages(Sandbox::new(engine), kind, &ages, indexed);
            assert_eq!(s.policy(format).run()["kept"]["no_age"], 2, "{kind} {indexed}");
            assert_eq!(ids(&s), [2, 3], "{kind}");
        }
    }
}

fn text_ages_are_compared_as_instants(engine: Engine) {
    let old = [
        "'2019-12-31T23:59:59'",
        "'2019-12-31 23:59:59.5Z'",
        "'2020-01-01T01:59:00+02:00'",
        "'2020-01-01 05:00+0530'",
        "'2019-12-31'",
    ];
    let young =
        ["'2020-01-01 00:00:00'", "'2019-12-31T23:00:00-01:00'", "'2019-12-31 22:00:00-03'"];
    let junk = ["12345", "'now'", "''", "'31/12/2001'", "'2001-13-01'"];
    for indexed in [false, true] {
        let ages = [&old[..], &young, &junk].concat();
        let kind = engine.pick("text", "VARCHAR(40)", "DATETIME");
        let s = with_ages(Sandbox::new(engine), kind, &ages, indexed);
        let summary = before(&s, "2020-01-01").policy("age_format = 'iso8601'").run();
        assert_eq!(s.archived("main/t", "id"), [1, 2, 3, 4, 5]);
        assert_eq!(summary["kept"]["no_age"], junk.len());
    }
}

fn numbers_in_another_unit_are_refused(engine: Engine) {
    let formats = [
        ("unix_seconds", ["1577836799", "1577836800"]),
        ("unix_millis", ["1577836799999", "1577836800000"]),
        ("unix_micros", ["1577836799999999", "1577836800000000"]),
        ("unix_nanos", ["1577836799999999999", "1577836800000000000"]),
        ("dotnet_ticks", ["637134335999999999", "637134336000000000"]),
        ("yyyymmdd", ["20191231", "20200101"]),
        ("yyyymmddhhmmss", ["20191231235959", "20200101000000"]),
        ("julian", ["2458849.4999", "2458849.5"]),
    ];
    for (format, ages) in formats {
        let kind = if format == "julian" { "DOUBLE PRECISION" } else { "BIGINT" };
        let s = with_ages(Sandbox::new(engine), kind, &ages, true);
        refused(before(&s, "2020-01-01")).says("age_format");
        let wrong = match format {
            "unix_seconds" => "unix_millis",
            "dotnet_ticks" => "unix_nanos",
            _ => "unix_seconds",
        };
        refused(s.policy(&format!("age_format = '{wrong}'"))).says(&format!("only as {format}"));
        s.policy(&format!("age_format = '{format}'")).run();
        assert_eq!(ids(&s), [2], "{format}");
    }
}

fn a_repeated_hour_in_the_age_zone_never_expires_early(engine: Engine) {
    let ages = ["'2021-10-31 01:59:00'", "'2021-10-31 02:10:00'", "'2021-10-31 02:40:00'"];
    let s = with_ages(Sandbox::new(engine), local_type(engine), &ages, true);
    before(&s, "2021-10-31T00:30:00Z").policy("age_zone = 'Europe/Berlin'").run();
    assert_eq!(ids(&s), [2, 3]);
    s.policy("before = '2021-10-31T01:30:00Z'").run();
    assert_eq!(ids(&s), [3]);
}

fn a_day_expires_only_when_all_of_it_has(engine: Engine) {
    let s = with_ages(Sandbox::new(engine), "DATE", &["'2020-01-01'", "'2020-01-02'"], true);
    before(&s, "2020-01-02T12:00:00Z").run();
    assert_eq!(ids(&s), [2]);
}

fn a_column_with_no_readable_age_is_refused(engine: Engine) {
    // Preflight samples a hundred rows at each end of the table.
    let between = |ends, middle| [vec![ends; 120], vec![middle], vec![ends; 120]].concat();
    let table = |ages: &[&str], indexed| {
        let s = with_ages(Sandbox::new(engine), "VARCHAR(40)", ages, indexed);
        s.policy("age_format = 'iso8601'");
        s
    };
    refused(&table(&["'31/12/2001'", "NULL"], false)).says("no value of created_at");
    for indexed in [false, true] {
        refused(&table(&between("NULL", "'31/12/2001'"), indexed)).says("ISO 8601");
    }
    assert_eq!(table(&between("'31/12/2001'", "'2001-12-31'"), false).run()["deleted"], 1);
    assert_eq!(table(&["''", "'0000-00-00'", "NULL"], false).run()["kept"]["no_age"], 3);
}

fn a_run_warns_when_every_expired_row_is_referenced(engine: Engine) {
    let s = with_ages(Sandbox::new(engine), "DATE", &["'2001-01-01'", "'2001-01-02'"], true);
    s.sql(
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, t INTEGER, FOREIGN KEY (t) REFERENCES t (id))",
    );
    s.sql("INSERT INTO notes VALUES (1, 1), (2, 2)");
    for command in ["plan", "run"] {
        s.ebbtide(command).exits(0).says("every expired row").says("children = [\"notes\"]");
    }
    s.sql("DELETE FROM notes WHERE id = 1");
    for command in ["plan", "run"] {
        assert!(!s.ebbtide(command).exits(0).mentions("every expired row"));
    }
}

fn a_zoneless_age_needs_its_zone_where_the_server_is_not_in_utc(engine: Engine) {
    let server = server_in_berlin(engine);
    let ages = ["'2020-01-01 00:30:00'", "'2020-01-01 01:00:00'"];
    let s = with_ages(Sandbox::on(&server), local_type(engine), &ages, false);
    refused(before(&s, "2020-01-01T00:00:00Z")).says("age_zone").says("Berlin");
    s.policy("age_zone = 'Europe/Berlin'").run();
    assert_eq!(ids(&s), [2]);
}

fn instants_in_a_repeated_hour_are_told_apart(engine: Engine) {
    let server = server_in_berlin(engine);
    let ages = [
        "'2021-10-31 01:10:00'",
        "'2021-10-31 01:40:00'",
        "'2021-10-31 00:10:00'",
        "'2021-10-31 00:40:00'",
    ];
    // The second clause needs the server's zone, and is true only there.
    let local_hour = engine.pick("extract(hour FROM created_at) = 2", "HOUR(created_at) = 2", "");
    for clause in ["id > 0", local_hour] {
        let kind = engine.pick("timestamptz", "TIMESTAMP NULL", "");
        let s = with_ages(Sandbox::on(&server), kind, &ages, true);
        s.policy(&format!("where = '{clause}'")).batches_of(1);
        before(&s, "2021-10-31T00:30:00Z").run();
        assert_eq!(ids(&s), [1, 2, 4], "{clause}");
        s.policy("before = '2021-10-31T01:30:00Z'").run();
        assert_eq!((ids(&s), s.archived("main/t", "id")), (vec![2], vec![1, 3, 4]), "{clause}");
    }
}

fn the_cutoff_stays_when_the_servers_zone_changes(engine: Engine) {
    let server = Server::private(engine, &[]);
    let ages = ["'2019-12-31 22:00:00'", "'2019-12-31 23:00:00'", "'2020-01-01 01:00:00'"];
    let s = with_ages(Sandbox::on(&server), local_type(engine), &ages, false);
    let proxy = Proxy::to(server.port);
    before(&s, "2020-01-01").policy("age_zone = 'UTC'").batches_of(1);
    let mut run = s.connect_by(&proxy.url(&s.url)).command("run").hold_at("before-batch@2").spawn();
    run.wait_at("before-batch@2");
    let alter = format!("ALTER DATABASE {} SET timezone = 'Asia/Tokyo'", s.database);
    s.sql(engine.pick(&alter, "SET GLOBAL time_zone = '+09:00'", ""));
    proxy.cut_all();
    run.release("before-batch@2");
    run.wait().exits(0);
    assert_eq!(ids(&s), [3]);
}

fn a_database_clock_that_is_ahead_is_refused(engine: Engine) {
    let server = engine.speaks_mysql().then(|| Server::private(engine, &[]));
    let s = server.as_ref().map_or_else(|| Sandbox::new(engine), Sandbox::on);
    let s = with_ages(s, local_type(engine), &["'2001-01-01'"], false);
    let user = s.create_user();
    if engine == Engine::Postgres {
        s.sql(&format!(
            "CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz
               LANGUAGE sql AS $$ SELECT now() + interval '1 year' $$;
             ALTER ROLE {0} SET search_path = public, pg_catalog; GRANT ALL ON t TO {0}",
            user.name
        ));
    } else {
        s.sql("SET GLOBAL init_connect = 'SET timestamp = UNIX_TIMESTAMP() + 31536000'");
        s.sql(&format!("GRANT ALL ON t TO {0}; GRANT PROCESS ON *.* TO {0}", user.name));
    }
    refused(s.connect_by(&user.url)).says("clock is ahead");
}

crate::support::on_engines!([mariadb, sqlite]: rows_with_no_age_are_counted_once_among_many_that_stay);

/// The old rows take more than one window, and an unreadable age lies before, among and after them.
fn rows_with_no_age_are_counted_once_among_many_that_stay(engine: Engine) {
    let s = Sandbox::with_events(engine, 60_000);
    s.sql(engine.pick("", "SET sql_mode = ''", "SELECT 1"));
    s.sql("UPDATE events SET created_at = '2010-05-05 00:00:00'");
    let before = engine.pick("", "0000-00-00", "");
    for (id, age) in [(1, before), (2, "2001-00-01"), (3, "2015-00-01")] {
        s.sql(&format!("UPDATE events SET created_at = '{age}' WHERE id = {id}"));
    }
    s.ebbtide("hold add old --reason all").exits(0);
    let kept = s.run()["kept"].clone();
    assert_eq!([&kept["no_age"], &kept["held"]], [3, 59_997]);
}
