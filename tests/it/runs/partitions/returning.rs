//! Putting a partition back: it blocks no write for long, and the log says that it came back.

use super::*;

each_server!(a_partition_that_is_back_is_not_logged_as_dropped);
on_engines!([mysql, mariadb]: a_returning_partition_is_not_checked_under_the_exchange_lock);

/// Notes each ALTER TABLE that reads rows, with its time limit.
const NOTE_SCANS: &str = "
    CREATE SCHEMA watch; CREATE TABLE watch.scans (statement text, time_limit text);
    CREATE FUNCTION watch.note() RETURNS event_trigger LANGUAGE plpgsql AS $$
    DECLARE so_far text := (SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
                            WHERE relnamespace = 'public'::regnamespace);
    BEGIN
      IF TG_EVENT = 'ddl_command_start' THEN PERFORM set_config('watch.rows', so_far, true);
      ELSIF so_far <> current_setting('watch.rows') THEN
        INSERT INTO watch.scans VALUES (current_query(), current_setting('statement_timeout'));
      END IF;
    END $$;
    CREATE EVENT TRIGGER starts ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION watch.note();
    CREATE EVENT TRIGGER ends ON ddl_command_end WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION watch.note()";

fn with_a_default_partition() -> Sandbox {
    let sandbox = partitioned(Engine::Postgres);
    sandbox.sql(
        "ALTER TABLE events DETACH PARTITION p3; ALTER TABLE events ATTACH PARTITION p3 DEFAULT",
    );
    sandbox
}

/// Stops a run while the n-th partition is out, after this change.
fn stop_while_out(sandbox: &Sandbox, nth: usize, change: &str) {
    let step = format!("partition-detached@{nth}");
    let mut run = held_at(sandbox, &step);
    sandbox.sql(change);
    run.signal("TERM");
    run.wait_for_log("finishing the batch");
    run.release(&step);
    run.wait().exits(3);
}

fn steps(sandbox: &Sandbox) -> Vec<&'static str> {
    let step = |file| {
        let entry: String = std::fs::read_to_string(file).unwrap().split_whitespace().collect();
        ["returned", "dropped"].into_iter().find(|it| entry.contains(&format!(r#""step":"{it}""#)))
    };
    sandbox.files("archive/main/events/log").into_iter().filter_map(step).collect()
}

#[test]
fn postgres_reads_a_returning_partition_only_where_that_blocks_no_write() {
    for nth in [1, 2] {
        let sandbox = with_a_default_partition();
        sandbox.sql(NOTE_SCANS);
        stop_while_out(&sandbox, nth, "SELECT 1");
        assert_eq!(parts(&sandbox), ["p1", "p2", "p3"][nth - 1..]);
        sandbox.assert_each_event_once(40);
        let scans = sandbox.rows("SELECT statement LIKE '%VALIDATE%', time_limit FROM watch.scans");
        assert_eq!(scans, [["t", "12h"], ["t", "12h"]]);
        assert_eq!(sandbox.count("pg_constraint WHERE conname LIKE '%ebbtide%'"), 0);
    }
}

#[test]
fn postgres_returns_rows_whose_range_the_default_partition_has_taken() {
    let sandbox = with_a_default_partition();
    stop_while_out(&sandbox, 1, "INSERT INTO events VALUES (41, '2001-07-07', 'late')");
    assert_eq!((parts(&sandbox).len(), steps(&sandbox)), (2, vec!["returned"]));
    sandbox.sql("INSERT INTO events VALUES (42, '2001-07-07', 'later')");
    sandbox.assert_each_event_once(42);
}

fn a_returning_partition_is_not_checked_under_the_exchange_lock(engine: Engine) {
    let sandbox = partitioned(engine);
    sandbox.sql("UPDATE events SET id = id + 2500");
    let rows: Vec<_> = (1..=2500).map(|id| format!("({id}, '2001-05-05', 'old')")).collect();
    sandbox.sql(&format!("INSERT INTO events VALUES {}", rows.join(",")));
    let proxy = Proxy::to(sandbox.server().port);
    let checked = || proxy.count("EXCHANGE PARTITION") - proxy.count("WITHOUT VALIDATION");
    checked();
    stop_while_out(sandbox.connect_by(&proxy.url(&sandbox.url)), 1, "DO 1");
    assert_eq!(checked(), 1, "only the empty table that takes the partition's place is checked");
    assert_eq!(parts(&sandbox), ["p1", "p2", "p3"]);
    assert_eq!(sandbox.count("events PARTITION (p1)"), 2510);
    sandbox.assert_each_event_once(2540);
}

fn a_partition_that_is_back_is_not_logged_as_dropped(engine: Engine) {
    for action in ["archive", "purge"] {
        let sandbox = partitioned(engine);
        sandbox.policy(&format!("action = '{action}'"));
        sandbox.command("run").crash_at("partition-archived").run().exits(137);
        // This leaves what a crash just after putting it back would.
        let private = parts(&sandbox).into_iter().find(|name| name.starts_with('_')).unwrap();
        sandbox.sql(&match engine {
            Engine::Postgres => format!(
                "ALTER TABLE {private} RENAME TO p1;
                 ALTER TABLE events ATTACH PARTITION p1 FOR VALUES FROM (MINVALUE) TO ('2002-01-01')"
            ),
            _ => format!(
                "ALTER TABLE events EXCHANGE PARTITION p1 WITH TABLE {private}; DROP TABLE {private}"
            ),
        });
        sandbox.command("run").crash_at("partition-dropped").run().exits(137);
        assert_eq!(steps(&sandbox), ["returned"], "{action}");
        sandbox.command("run").crash_at("settled").run().exits(137);
        assert_eq!(steps(&sandbox), ["returned", "dropped"], "{action}");
        sandbox.ebbtide("verify").exits(0);
    }
}
