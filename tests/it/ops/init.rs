use crate::support::{Engine, Sandbox, admin_password, each_engine};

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
