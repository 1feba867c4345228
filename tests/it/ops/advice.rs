//! What `plan` advises fits the cause, and is safe to paste into production.

use crate::support::*;

each_server!(a_clause_that_reads_a_forbidden_table_gets_its_grant);
on_engines!([mysql, mariadb]:
    a_grant_on_a_database_takes_no_right_away,
    a_clause_that_reads_its_own_table_gets_a_form_that_works,
);

fn remedies(sandbox: &Sandbox, check: &str) -> Vec<String> {
    let plan = sandbox.ebbtide("plan --json").json();
    let findings = plan["findings"].as_array().unwrap().iter();
    let remedies = findings.filter(|finding| finding["check"] == check);
    let remedies: Vec<_> = remedies.map(|it| it["remedy"].as_str().unwrap().to_owned()).collect();
    assert!(!remedies.is_empty(), "no finding named {check} in {plan}");
    remedies
}

/// Runs the statements one by one, as a client does with pasted text.
fn paste(session: &Session, remedies: &[String]) {
    for remedy in remedies {
        let statements = remedy.strip_prefix("Run: ").unwrap_or_else(|| panic!("{remedy}"));
        statements.split_terminator(';').for_each(|statement| _ = session.sql(statement));
    }
}

fn partitioned_table(engine: Engine) -> String {
    format!(
        "CREATE TABLE events (id INT, created_at DATE, PRIMARY KEY (id, created_at)) PARTITION BY {};
         INSERT INTO events VALUES (1, '2001-01-01'), (2, '2999-01-01')",
        engine.pick(
            "RANGE (created_at);
             CREATE TABLE early PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2002-01-01');
             CREATE TABLE late PARTITION OF events FOR VALUES FROM ('2002-01-01') TO (MAXVALUE)",
            "RANGE COLUMNS (created_at) (PARTITION early VALUES LESS THAN ('2002-01-01'),
               PARTITION late VALUES LESS THAN (MAXVALUE))",
            ""
        )
    )
}

fn a_grant_on_a_database_takes_no_right_away(engine: Engine) {
    for pattern in ["_shop", r"\_shop", "%"] {
        let sandbox = Sandbox::new(engine);
        let (user, stem) = (sandbox.create_user(), &sandbox.database);
        let (name, database) = (&user.name, format!("{stem}_shop"));
        sandbox.sql(&format!(
            "CREATE DATABASE {database}; USE {database}; {}; GRANT PROCESS ON *.* TO {name};
             GRANT SELECT, UPDATE, DELETE, TRIGGER ON `{stem}{pattern}`.* TO {name}",
            partitioned_table(engine)
        ));
        let url = sandbox.server().url_as(name, &user.password, &database);
        sandbox.connect_by(&url).policy("drop_partitions = true");
        paste(&sandbox, &remedies(&sandbox, "grants"));
        Session::new(&url).sql("UPDATE events SET id = 3 WHERE id = 2");
        assert_eq!(sandbox.run()["partitions_dropped"], 1, "{pattern}");
        sandbox.sql(&format!("DROP DATABASE {database}"));
    }
}

#[test]
fn a_postgres_account_gets_the_owners_rights_over_one_table_only() {
    for is_superuser in [true, false] {
        let sandbox = Sandbox::new(Engine::Postgres);
        let (owner, user) = (sandbox.create_user(), sandbox.create_user());
        let attribute = if is_superuser { "SUPERUSER" } else { "NOSUPERUSER" };
        sandbox.sql(&format!(
            "ALTER ROLE {0} {attribute}; GRANT CREATE ON SCHEMA public TO {0}",
            owner.name
        ));
        let application = Session::new(&owner.url);
        application.sql(&format!(
            "{}; CREATE TABLE salaries (id int); GRANT SELECT, DELETE ON events TO {}",
            partitioned_table(Engine::Postgres),
            user.name
        ));
        sandbox.connect_by(&user.url).policy("drop_partitions = true");
        paste(&sandbox, &remedies(&sandbox, "grants"));

        let ours = Session::new(&user.url);
        ours.try_sql(&format!("SET ROLE {}", owner.name)).unwrap_err();
        ours.try_sql("TABLE salaries").unwrap_err();
        application.sql("UPDATE events SET id = 3 WHERE id = 2; ALTER TABLE events ADD note text");
        assert_eq!(sandbox.run()["partitions_dropped"], 1);
    }
}

fn a_clause_that_reads_a_forbidden_table_gets_its_grant(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    let user = sandbox.create_user();
    sandbox.sql(&format!(
        "CREATE TABLE closed (id INT); INSERT INTO closed VALUES (1); GRANT ALL ON events TO {}",
        user.name
    ));
    if engine.speaks_mysql() {
        sandbox.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
    }
    sandbox.connect_by(&user.url).policy_where("events", "id IN (SELECT id FROM closed)");
    paste(&sandbox, &remedies(&sandbox, "where"));
    assert_eq!(sandbox.run()["deleted"], 1);
}

fn a_clause_that_reads_its_own_table_gets_a_form_that_works(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    sandbox.policy_where("events", "id IN (SELECT id FROM events WHERE id < 3)");
    // MariaDB takes the clause as it is.
    if engine == Engine::Mysql {
        let remedy = remedies(&sandbox, "where").remove(0);
        let (_, form) = remedy.split_once("anew: ").unwrap_or_else(|| panic!("{remedy}"));
        sandbox.policy_where("events", &form.replace('…', "id < 3"));
    }
    assert_eq!(sandbox.run()["deleted"], 2);
}

#[test]
fn an_unknown_key_is_named_and_only_a_near_one_is_suggested() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    let file = sandbox.read("ebbtide.toml");
    for (key, suggestion) in [
        ("policies.old.retian", Some("`retain`")),
        ("policies.old.MAX-ROWS", Some("`max_rows`")),
        ("policies.old.colour", None),
        ("databases.main.password_fiel", Some("`password_file`")),
        ("databases.main.password", None),
    ] {
        sandbox.write("ebbtide.toml", &file);
        let name = key.rsplit('.').next().unwrap();
        let refusal = sandbox.configure(&format!("{key} = 'hunter2'")).ebbtide("check").exits(2);
        let refusal = refusal.says(&format!("unknown key `{name}`")).says(suggestion.unwrap_or(""));
        assert_eq!(refusal.mentions("nearest"), suggestion.is_some(), "{refusal}");
        assert!(!name.starts_with("password") || !refusal.mentions("hunter2"), "{refusal}");
    }
}

#[test]
fn a_name_in_an_advised_command_stays_one_word() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy("keep_archive = '1 year'");
    let file = sandbox.read("ebbtide.toml").replace("policies.old", "policies.'old events'");
    sandbox.write("ebbtide.toml", file);
    sandbox.run();
    sandbox.sql("CREATE TRIGGER \"note it\" AFTER INSERT ON events BEGIN SELECT 1; END");
    let advised = |arguments: &str, start: &str, end: char| {
        let said = sandbox.ebbtide(arguments).exits(2).stderr;
        said.split_once(start).unwrap().1.split(end).next().unwrap().to_owned()
    };
    let restore = "restore 'old events' --in-place";
    let option = advised(restore, "To accept that, add ", ',');
    sandbox.ebbtide(&format!("{restore} {option}")).exits(0);
    sandbox.ebbtide(&advised("expire", "once: ebbtide ", '\n')).exits(0);
}

each_engine!(the_advised_index_is_built_beside_the_application);
fn the_advised_index_is_built_beside_the_application(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    sandbox.sql(&match engine {
        Engine::Sqlite => {
            "CREATE TABLE events (id INTEGER PRIMARY KEY, created_at DATE)".to_owned()
        }
        _ => partitioned_table(engine),
    });
    // An index of another column has the obvious name.
    sandbox.sql("CREATE INDEX events_created_at ON events (id)");
    let remedy = remedies(&sandbox, "age_index").remove(0);
    let (statements, caution) = remedy.rsplit_once(';').unwrap();
    let safeguard = engine.pick("CONCURRENTLY", "LOCK = NONE", "quiet time");
    assert!(
        remedy.contains(safeguard) && caution.is_empty() != (engine == Engine::Sqlite),
        "{remedy}"
    );
    paste(&sandbox.session(), &[statements.to_owned()]);
    let plan = sandbox.ebbtide("plan").exits(0);
    assert!(!plan.mentions("has no index"), "{plan}");
}

#[test]
fn a_postgres_index_on_a_child_lets_writes_through() {
    let sandbox = Sandbox::with_events(Engine::Postgres, 20);
    sandbox.sql("CREATE TABLE notes (id int PRIMARY KEY, event_id bigint REFERENCES events)");
    let remedies = remedies(sandbox.policy("children = ['notes']"), "child_index");
    let open = sandbox.session();
    open.sql("BEGIN; INSERT INTO notes VALUES (1, 1)");
    std::thread::scope(|scope| {
        let building = sandbox.session();
        scope.spawn(move || paste(&building, &remedies));
        wait_until("the build to wait for the open transaction", || {
            let waiting =
                "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
            sandbox.count(waiting) > 0
        });
        let write = sandbox.try_sql("SET lock_timeout = '5s'; INSERT INTO notes VALUES (2, 2)");
        open.sql("COMMIT");
        write.unwrap();
    });
    assert_eq!(sandbox.run()["deleted"], 10);
}
