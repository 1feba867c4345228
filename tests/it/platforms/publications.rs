//! Tables that PostgreSQL publishes, with a real subscriber.

use super::*;

#[test]
fn a_published_history_table_gives_up_the_copy_of_a_row_that_stayed() {
    // The second is the table as the first release created it.
    for existing in
        ["", "CREATE TABLE history AS TABLE events WITH NO DATA; CREATE INDEX ON history (id)"]
    {
        let s = Sandbox::with_events(Engine::Postgres, 40);
        s.sql(&format!("CREATE PUBLICATION everything FOR ALL TABLES; {existing}"));
        let plan = s.policy(INTO_HISTORY).ebbtide("plan").exits(0);
        let application = s.session();
        application.sql("BEGIN; SELECT FROM events WHERE id = 7 FOR UPDATE");
        s.ebbtide("run").exits(5);
        assert_eq!((s.count("history"), s.count("history WHERE id = 7")), (19, 0));
        application.sql("COMMIT");
        s.run();
        assert_moved(&s, 40);
        let plan = plan.says("as an INSERT");
        assert_eq!(plan.mentions("Create it on each of them first"), existing.is_empty(), "{plan}");

        s.sql("ALTER TABLE history REPLICA IDENTITY DEFAULT");
        s.ebbtide("erase old --match id=7 --reason asked --yes").exits(0);
        assert_eq!(s.count("history"), 19);
    }
}

#[test]
fn one_that_belongs_to_somebody_else_is_refused_with_the_remedy() {
    let s = Sandbox::with_events(Engine::Postgres, 4);
    let User { name, url, .. } = s.create_user();
    s.sql(&format!(
        "CREATE TABLE history (LIKE events); GRANT ALL ON events, history TO {name};
         CREATE PUBLICATION cold FOR TABLE history"
    ));
    let remedy = "ALTER TABLE history REPLICA IDENTITY FULL;";
    for command in ["plan", "run"] {
        s.connect_by(&url).policy(INTO_HISTORY).ebbtide(command).exits(2).says(remedy);
    }
    s.sql(remedy);
    s.run();
    assert_moved(&s, 4);
}

#[test]
fn plan_says_what_a_subscriber_then_sees() {
    let server = Server::private(Engine::Postgres, &["wal_level=logical"]);
    let (s, subscriber) = (Sandbox::on(&server), Sandbox::on(&server));
    for database in [&s, &subscriber] {
        database.sql(
            "CREATE TABLE events (id int, created_at timestamptz, note text, PRIMARY KEY (id, created_at))
               PARTITION BY RANGE (created_at);
             CREATE TABLE p1 PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2002-01-01');
             CREATE TABLE p2 PARTITION OF events FOR VALUES FROM ('2002-01-01') TO (MAXVALUE)",
        );
    }
    s.sql("CREATE PUBLICATION feed FOR TABLE events; CREATE PUBLICATION arrivals FOR TABLE p2 WITH (publish = 'insert')");
    s.sql("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')");
    subscriber.sql(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION feed WITH (create_slot = false, copy_data = false)",
        s.url
    ));
    s.sql("INSERT INTO events VALUES (1, '2001-01-01'), (2, '2003-01-01'), (3, now())");
    wait_until("the subscriber has the rows", || subscriber.count("events") == 3);

    let plan =
        s.ebbtide("plan").exits(0).says("by feed, whose subscribers get a DELETE for each row");
    assert!(
        !plan.says("by arrivals, whose subscribers get no DELETE").mentions("dropped partition")
    );
    s.policy("drop_partitions = true")
        .ebbtide("plan")
        .exits(0)
        .says("subscribers of feed miss a dropped partition");
    assert_eq!(s.run()["partitions_dropped"], 1);
    wait_until("the subscriber has the DELETE", || subscriber.count("events") < 3);
    assert_eq!(subscriber.ints("SELECT id FROM events ORDER BY id"), [1, 3]);

    s.unset("policies.old.drop_partitions").policy("action = 'redact'\nredact.note = 'null'");
    s.ebbtide("plan").exits(0).says("as an UPDATE").says("keep the old values");
}
