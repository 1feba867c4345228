use crate::support::{Engine, Sandbox, each_engine};

fn data_bytes(sandbox: &Sandbox, folder: &str) -> u64 {
    let files = sandbox.files(format!("archive/main/events/{folder}"));
    files.iter().map(|file| file.metadata().unwrap().len()).sum()
}

each_engine!(a_run_its_metrics_and_the_status_give_the_same_space);
fn a_run_its_metrics_and_the_status_give_the_same_space(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 6000);
    let space =
        sandbox.ebbtide("run --json --metrics-file run.prom").exits(0).json()["space"].clone();
    let figure = |key: &str| space[key].as_u64().unwrap_or_else(|| panic!("{space}"));
    assert_eq!(figure("archive_added_bytes"), data_bytes(&sandbox, "data"));
    assert!((1 << 20..16 << 20).contains(&figure("table_bytes")), "{space}");
    let share = figure("reusable_bytes") as f64 / figure("table_bytes") as f64;
    // InnoDB extends so small a file far ahead of its rows.
    assert!(engine.pick(0.35..0.55, 0.1..0.9, 0.35..0.55).contains(&share), "{space}");
    for (name, key) in [
        ("table_bytes", "table_bytes"),
        ("table_reusable_bytes", "reusable_bytes"),
        ("archive_added_bytes_total", "archive_added_bytes"),
    ] {
        let series = format!(r#"ebbtide_{name}{{policy="old",database="main"}} {}"#, figure(key));
        assert!(sandbox.read("run.prom").contains(&series), "{series}");
    }

    sandbox.ebbtide("run").exits(0).says("in the database").says("0 B added to the archive");
    let status = sandbox.ebbtide("status --json").exits(0).json();
    assert_eq!(status["space"]["reusable_bytes"], space["reusable_bytes"]);
    sandbox.ebbtide("status").exits(0).says("of it reusable").says("after the last run");
}

#[test]
fn the_archive_grows_by_what_stays_in_it() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 400);
    let mut run = sandbox.command("run --json").hold_at("opened").spawn();
    run.wait_at("opened");
    sandbox.sql("UPDATE events SET created_at = datetime('now') WHERE id <= 150");
    run.release("opened");
    let summary = run.wait().exits(0).json();
    assert_eq!(summary["archived"], 50);
    assert_eq!(summary["space"]["archive_added_bytes"], data_bytes(&sandbox, "data"));

    sandbox.policy("action = 'purge'\nretain = '1 day'");
    assert!(sandbox.run()["space"]["archive_added_bytes"].is_null());
}

#[test]
fn partitions_children_and_a_plain_account_are_measured() {
    let sandbox = Sandbox::new(Engine::Postgres);
    sandbox.sql(
        "CREATE TABLE t (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000);
         CREATE TABLE high PARTITION OF t DEFAULT;
         CREATE TABLE kid (id int PRIMARY KEY REFERENCES t, body text);
         INSERT INTO t SELECT n, repeat('x', 300) FROM generate_series(1, 2000) n;
         INSERT INTO kid TABLE t;
         ALTER TABLE low SET (autovacuum_enabled = off); ALTER TABLE high SET (autovacuum_enabled = off);
         ALTER TABLE kid SET (autovacuum_enabled = off)",
    );
    let user = sandbox.create_user();
    sandbox.sql(&format!("GRANT SELECT, UPDATE, DELETE ON t, kid TO {}", user.name));
    sandbox.connect_by(&user.url).policy_where("t", "id <= 1000").policy("children = ['kid']");
    let space = sandbox.run()["space"].clone();
    let bytes = sandbox.int(
        "SELECT sum(pg_total_relation_size(it))::int8 FROM unnest('{low,high,kid}'::regclass[]) it",
    );
    assert_eq!(space["table_bytes"], bytes);
    assert!((bytes / 3..bytes / 2).contains(&space["reusable_bytes"].as_i64().unwrap()), "{space}");
}
