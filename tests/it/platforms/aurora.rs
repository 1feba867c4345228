//! Aurora's lag, on stand-ins whose table `instances` has the columns of Aurora's own view.

use super::*;

on_engines!([postgres, mysql]: a_lagging_reader_pauses_the_run, readers_can_be_listed_and_ignored);

/// The writer, a reader that is 5 s behind, and the row of a deleted reader.
fn aurora(engine: Engine) -> (Sandbox, Option<Proxy>) {
    let s = Sandbox::with_events(engine, 40);
    let columns = engine.pick(
        "replica_lag_in_msec real, last_update_timestamp timestamptz",
        "replica_lag_in_milliseconds DOUBLE, last_update_timestamp DATETIME(6)",
        "",
    );
    s.sql(&format!(
        "CREATE TABLE instances (server_id text, session_id text, {columns});
         INSERT INTO instances VALUES ('one', 'MASTER_SESSION_ID', NULL, now()),
           ('two', '3e3c5044', 5000, now()), ('gone', '1efd188f', 900000, '2020-01-01')"
    ));
    if engine.speaks_mysql() {
        let proxy = with_variables(&s, &[("aurora_version", "3.08.2")]);
        proxy.rewrite("information_schema.replica_host_status", "instances");
        return (s, Some(proxy));
    }
    s.sql(
        "CREATE FUNCTION pg_catalog.aurora_version() RETURNS text RETURN '16.8.1';
         CREATE FUNCTION pg_catalog.aurora_replica_status() RETURNS SETOF instances
           LANGUAGE sql AS 'TABLE instances'",
    );
    for name in ["pg_current_wal_flush_lsn", "pg_current_wal_lsn", "pg_last_wal_replay_lsn"] {
        let failure = "RAISE feature_not_supported USING MESSAGE = 'not supported for Aurora'";
        replace_function(&s, name, "pg_lsn", failure);
    }
    (s, None)
}

fn a_lagging_reader_pauses_the_run(engine: Engine) {
    let (s, _proxy) = aurora(engine);
    s.ebbtide("plan").exits(0).says("on Amazon Aurora").says("lag is watched on Aurora reader two");
    let mut run = s.command("run").spawn();
    let words = wait_for_pause(&s, &mut run, "lag");
    assert!(words.contains("Aurora reader two is 5s"), "{words}");

    s.sql("ALTER TABLE instances RENAME COLUMN session_id TO hidden");
    run.wait_until("the view is missed", || s.ebbtide("status").mentions("own view of its lag"));
    assert_eq!(s.count("events"), 40);
    s.sql("DELETE FROM instances WHERE server_id = 'two'; INSERT INTO instances VALUES ('new', '7', 18.5, now())");
    s.sql("ALTER TABLE instances RENAME COLUMN hidden TO session_id");
    run.wait().exits(0);
    assert_eq!(s.count("events"), 20);
}

fn readers_can_be_listed_and_ignored(engine: Engine) {
    let (s, proxy) = aurora(engine);
    let reader = proxy.as_ref().map_or(s.url.clone(), |proxy| proxy.url(&s.url));
    s.configure(&format!("databases.main.replicas = ['{reader}']"));
    s.throttle("max_lag = '1s'\nmax_pause = '1s'")
        .ebbtide("run")
        .exits(5)
        .says("Aurora reader two");
    assert_eq!(s.throttle("ignore_standbys = ['two']\nmax_pause = '1min'").run()["deleted"], 20);

    let stranger = Sandbox::new(engine);
    s.configure(&format!("databases.main.replicas = ['{}']", stranger.url));
    s.ebbtide("run").exits(2).says("Correct `replicas`");
}
