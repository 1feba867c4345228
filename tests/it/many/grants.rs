//! The script of `plan --grants` is enough for a run.

use super::{counts, create, with_tables};
use crate::support::{Engine, Sandbox, each_server};

each_server!(a_new_account_runs_with_just_the_script, the_script_covers_dropping_partitions);

pub fn create_partitioned(sandbox: &Sandbox, table: &str) {
    let partitions = sandbox.engine.pick(
        format!(
            "RANGE (created_at); CREATE TABLE early PARTITION OF {table}
               FOR VALUES FROM (MINVALUE) TO ('2002-01-01');
             CREATE TABLE late PARTITION OF {table} FOR VALUES FROM ('2002-01-01') TO (MAXVALUE)"
        ),
        "RANGE COLUMNS (created_at) (PARTITION early VALUES LESS THAN ('2002-01-01'),
           PARTITION late VALUES LESS THAN (MAXVALUE))"
            .to_owned(),
        String::new(),
    );
    sandbox.sql(&format!(
        "CREATE TABLE {table} (id INT, created_at DATE, PRIMARY KEY (id, created_at))
           PARTITION BY {partitions};
         INSERT INTO {table} VALUES (1, '2001-01-01'), (2, '2999-01-01')"
    ));
}

/// The URL of a new account. On MySQL it could not connect without some grant on the database.
fn new_account(sandbox: &Sandbox) -> String {
    let user = sandbox.create_user();
    if sandbox.engine.speaks_mysql() {
        sandbox.sql(&format!("GRANT SELECT ON {}.* TO {}", sandbox.database, user.name));
    }
    user.url
}

fn a_new_account_runs_with_just_the_script(engine: Engine) {
    let (s, past) = (Sandbox::new(engine), Sandbox::new(engine));
    create(&s, &["log_a", "log_b"]);
    for (table, parent) in [("log_a_x", "log_a"), ("log_b_x", "log_b"), ("outsider", "log_a")] {
        s.sql(&format!(
            "CREATE TABLE {table} (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {parent} (id))"
        ));
    }
    s.sql("INSERT INTO log_a_x VALUES (1); INSERT INTO outsider VALUES (2)");
    past.sql("CREATE TABLE log_b_past (id INT, person INT, created_at DATE)");
    s.connect_by(&new_account(&s));
    s.configure(&format!("databases.past.url = '{}'", new_account(&past)));
    with_tables(&s, &["log_?"]).policy(
        "children = ['{table}_x']\ninto = { database = 'past', table = '{table}_past' }
        waive = ['durability']",
    );
    s.throttle("max_active_sessions = 1000\nmax_slowdown = 1000");
    s.ebbtide("plan").exits(2).says("`ebbtide plan --grants` prints");

    let script = s.ebbtide("plan --grants").exits(0).stdout;
    let (on_source, on_past) = script.split_at(script.find("-- On the database past").unwrap());
    let statements: Vec<_> = on_source.lines().collect();
    assert!(statements.iter().all(|it| on_source.lines().filter(|other| other == it).count() == 1));
    s.sql(on_source.trim_end());
    past.sql(on_past.trim_end());

    let plan = s.ebbtide("plan").exits(0);
    assert!(!plan.mentions("GRANT") && !plan.mentions("--grants"), "{script}{plan}");
    let run = s.ebbtide("run").exits(0);
    assert!(!run.mentions("GRANT"), "{script}{run}");
    assert_eq!(counts(&past, &["log_a_past", "log_a_x_past", "log_b_past"]), [1, 1, 2]);
}

fn the_script_covers_dropping_partitions(engine: Engine) {
    let s = Sandbox::new(engine);
    create_partitioned(&s, "events");
    s.connect_by(&new_account(&s)).policy("drop_partitions = true");
    s.ebbtide("run").exits(2);
    s.sql(s.ebbtide("plan --grants").exits(0).stdout.trim_end());
    assert_eq!(s.run()["partitions_dropped"], 1);
}

#[test]
fn on_mariadb_a_pattern_that_sees_no_table_takes_two_scripts() {
    let s = Sandbox::new(Engine::Mariadb);
    create(&s, &["log_a", "other"]);
    let user = s.create_user();
    s.sql(&format!("GRANT SELECT ON other TO {}", user.name));
    with_tables(&s, &["log_*"]).connect_by(&user.url);
    s.sql(&s.ebbtide("plan --grants").exits(0).says("again after this script").stdout);
    let second = s.ebbtide("plan --grants").exits(0);
    assert!(!second.mentions("again"), "{second}");
    s.sql(&second.stdout);
    assert_eq!(s.run()["archived"], 2);
}
