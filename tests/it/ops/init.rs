use crate::support::{Engine, Sandbox, admin_password, each_engine, each_server};

fn draft(sandbox: &Sandbox) -> String {
    sandbox.command("init").arg(&sandbox.url).run().exits(0).stdout
}

each_engine!(a_draft_runs_only_once_its_retention_is_filled_in);
fn a_draft_runs_only_once_its_retention_is_filled_in(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    sandbox.sql(
        "ALTER TABLE events ADD updated_at timestamp NULL;
         CREATE TABLE items (id bigint PRIMARY KEY, event bigint,
             FOREIGN KEY (event) REFERENCES events (id) ON DELETE CASCADE);
         CREATE TABLE notes (id bigint PRIMARY KEY, item bigint, FOREIGN KEY (item) REFERENCES items (id));
         CREATE TABLE pins (id bigint PRIMARY KEY, event bigint,
             FOREIGN KEY (event) REFERENCES events (id) ON DELETE SET NULL);
         CREATE INDEX items_event ON items (event);
         CREATE INDEX notes_item ON notes (item);
         CREATE INDEX pins_event ON pins (event);
         INSERT INTO items VALUES (1, 1), (2, 200);
         INSERT INTO notes VALUES (1, 1), (2, 2);
         INSERT INTO pins VALUES (1, 50)",
    );
    let text = draft(&sandbox);
    assert!(!text.contains(&admin_password()), "{text}");
    assert!(text.contains("The age could also be: updated_at"), "{text}");
    assert!(text.contains("Take care with notes:"), "{text}");
    let variable = format!("EBBTIDE_{}_URL", sandbox.database.to_uppercase());
    let run = || sandbox.command("run --json").env(&variable, &sandbox.url).run();

    sandbox.write("ebbtide.toml", &text);
    run().exits(2).says("retain");
    assert_eq!(sandbox.count("events"), 200);

    sandbox.write("ebbtide.toml", text.replace("retain = \"\"", "retain = \"90 days\""));
    assert_eq!(run().exits(0).json()["archived"], 99);
    assert_eq!((sandbox.count("items"), sandbox.count("notes")), (1, 1));
    assert_eq!(sandbox.int("SELECT event FROM pins"), 50);
}

each_engine!(a_numeric_age_is_known_by_its_values);
fn a_numeric_age_is_known_by_its_values(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    sandbox.sql(
        "CREATE TABLE visits (id bigint PRIMARY KEY, created_by int, seen_at bigint);
         INSERT INTO visits VALUES (1, 7, 1700000000000)",
    );
    let file: toml::Table = draft(&sandbox).parse().unwrap();
    let policy = &file["policies"]["old-visits"];
    assert_eq!(policy["age_column"].as_str(), Some("seen_at"));
    assert_eq!(policy["age_format"].as_str(), Some("unix_millis"));
}

#[test]
fn a_table_s_name_cannot_add_keys_to_the_draft() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    let name = "订单 \"x\"\nretain = '1 day'";
    sandbox.sql(&format!("CREATE TABLE `{name}` (id INTEGER PRIMARY KEY, created_at DATETIME)"));
    let file: toml::Table = draft(&sandbox).parse().unwrap();
    let policy = file["policies"].as_table().unwrap().values().next().unwrap();
    assert_eq!((policy["table"].as_str(), policy["retain"].as_str()), (Some(name), Some("")));
    assert!(!file["databases"]["source"].as_table().unwrap().contains_key("retain"));
}

#[test]
fn an_empty_database_is_named_as_the_cause() {
    let sandbox = Sandbox::new(Engine::Postgres);
    let refusal = sandbox.command("init").arg(&sandbox.url).run().exits(2).says("sees no table");
    assert!(!refusal.mentions(&admin_password()));
}

/// The policies of a draft, after each was given a retention and run.
fn drafted_and_run(sandbox: &Sandbox, options: &str) -> (serde_json::Value, String) {
    let text = sandbox.command(&format!("init {options}")).arg(&sandbox.url).run().exits(0).stdout;
    sandbox.write("ebbtide.toml", text.replace("retain = \"\"", "retain = \"90 days\""));
    let variable = format!("EBBTIDE_{}_URL", sandbox.database.to_uppercase());
    sandbox.command("run").env(&variable, &sandbox.url).run().exits(0);
    (toml::from_str::<serde_json::Value>(&text).unwrap()["policies"].take(), text)
}

each_engine!(no_table_is_in_two_policies_of_a_draft);
fn no_table_is_in_two_policies_of_a_draft(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    sandbox.sql(
        "CREATE TABLE orders (id int PRIMARY KEY, created_at date);
         CREATE TABLE products (id int PRIMARY KEY, created_at date);
         CREATE TABLE order_items (id int PRIMARY KEY, created_at date, o int NOT NULL, p int NOT NULL,
             FOREIGN KEY (o) REFERENCES orders (id), FOREIGN KEY (p) REFERENCES products (id));
         CREATE TABLE notes (id int PRIMARY KEY, order_id bigint);
         INSERT INTO orders VALUES (1, '2999-01-01');
         INSERT INTO products VALUES (1, '2001-01-01');
         INSERT INTO order_items VALUES (1, '2001-01-01', 1, 1), (2, '2001-01-01', 1, 1)",
    );
    let (policies, text) = drafted_and_run(&sandbox, "");
    assert_eq!(policies.as_object().unwrap().len(), 2, "{text}");
    assert_eq!(policies["old-orders"]["children"][0], "order_items", "{text}");
    assert_eq!(policies["old-products"]["keep_referenced_by"][0], "order_items", "{text}");
    assert!(text.contains(r#"{ table = "notes", on = { "order_id" = "id" } }"#), "{text}");
    assert_eq!((sandbox.count("order_items"), sandbox.count("products")), (2, 1));
}

each_engine!(named_tables_are_drafted_and_a_pattern_becomes_one_policy);
fn named_tables_are_drafted_and_a_pattern_becomes_one_policy(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    crate::many::create(&sandbox, &["log_a", "log_b", "other"]);
    sandbox.sql(
        "CREATE TABLE log_kinds (id int PRIMARY KEY);
         CREATE TABLE hits (id int PRIMARY KEY, phone bigint, points bigint, seen bigint);
         INSERT INTO hits VALUES (1, 1555123456, 1555123456, 1700000000), (2, 1555123457, 5, 0)",
    );
    let (policies, text) = drafted_and_run(&sandbox, "--table HITS --table 'log_*'");
    assert_eq!(policies.as_object().unwrap().len(), 2, "{text}");
    assert_eq!(policies["old-log"]["tables"][0], "log_*", "{text}");
    assert_eq!(policies["old-hits"]["age_column"], "seen", "{text}");
    assert_eq!(policies["old-hits"]["age_format"], "unix_seconds", "{text}");
    assert!(!text.contains("could also be"), "{text}");
    assert_eq!(["log_a", "log_b", "other", "hits"].map(|it| sandbox.count(it)), [1, 1, 3, 1]);
    let misspelt = sandbox.command("init --table hit").arg(&sandbox.url).run();
    misspelt.exits(2).says("The nearest is hits");
}

each_server!(a_draft_mentions_triggers_and_partitions);
fn a_draft_mentions_triggers_and_partitions(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    crate::many::create_partitioned(&sandbox, "events");
    sandbox.sql(engine.pick(
        "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
         CREATE TRIGGER watcher AFTER DELETE ON events FOR EACH ROW EXECUTE FUNCTION pass()",
        "CREATE TRIGGER watcher AFTER DELETE ON events FOR EACH ROW SET @seen = 1",
        "",
    ));
    let text = draft(&sandbox);
    assert!(text.contains("\n# allow_triggers = [\"watcher\"]\n"), "{text}");
    assert!(text.contains("\n# drop_partitions = true\n"), "{text}");
}
