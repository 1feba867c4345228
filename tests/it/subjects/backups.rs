//! An erased person stays erased, and nobody else is taken for them.

use std::process::Command;

use super::*;
use crate::support::{admin_password, each_engine, project_file, tool};

each_engine!(
    a_replay_erases_what_a_dump_brought_back_and_spares_whoever_has_the_id_now,
    a_row_that_cannot_be_told_is_listed_for_a_person_to_decide
);

fn client(s: &Sandbox, program: &str) -> Command {
    let mut command = Command::new(program);
    command.args([
        "--no-defaults",
        "-h",
        "127.0.0.1",
        "-u",
        "admin",
        "-P",
        &s.server().port.to_string(),
        &s.database,
    ]);
    command.env("MYSQL_PWD", admin_password());
    command
}

fn dump(s: &Sandbox) -> String {
    match s.engine {
        Engine::Postgres => tool(Command::new("pg_dump").args(["--clean", "--if-exists", &s.url])),
        Engine::Sqlite => tool(Command::new("sqlite3").arg(s.path("source.db")).arg(".dump")),
        _ => tool(client(s, "mariadb-dump").args(["--skip-lock-tables", "--no-tablespaces"])),
    }
}

fn load(s: &Sandbox, dump: &str) {
    s.write("dump.sql", dump);
    s.disconnect();
    let mut command = match s.engine {
        Engine::Postgres => Command::new("psql"),
        Engine::Sqlite => Command::new("sqlite3"),
        _ => client(s, "mariadb"),
    };
    if s.engine == Engine::Postgres {
        command.args(["-X", "-v", "ON_ERROR_STOP=1", &s.url]);
    } else if s.engine == Engine::Sqlite {
        fs::remove_file(s.path("source.db")).unwrap();
        command.arg(s.path("source.db"));
    }
    tool(command.stdin(fs::File::open(s.path("dump.sql")).unwrap()));
}

fn a_replay_erases_what_a_dump_brought_back_and_spares_whoever_has_the_id_now(engine: Engine) {
    let s = shop(engine, 4);
    s.ebbtide("run logins").exits(0);
    s.ebbtide("restore logins").exits(0);
    // Person 4 came after the backup, so their id is free again once it is restored.
    for (table, column) in [
        ("messages", "id / 100"),
        ("tickets", "id / 100"),
        ("invoices", "id / 100"),
        ("reviews", "id / 100"),
        ("logins", "id / 100"),
        ("logins_restored", "id / 100"),
    ] {
        s.sql(&format!("DELETE FROM {table} WHERE {column} >= 4"));
    }
    s.ebbtide(&format!("erase logins --match customer_id={} --reason r --yes", id(4))).exits(0);
    s.sql(&format!("DELETE FROM customers WHERE id = {}", id(4)));
    let backup = dump(&s);
    insert(&s, "customers", (id(4), 7), &name(4), 2);
    insert(&s, "tickets", (401, id(4)), &name(4), 1);
    s.ebbtide("run").exits(0);
    for person in [1, 2, 4] {
        s.ebbtide(&erasing(person)).exits(0);
    }
    s.ebbtide("subject replay").exits(0);

    load(&s, &backup);
    insert(&s, "customers", (id(4), 7), &name(5), -1);
    insert(&s, "tickets", (401, id(4)), &name(5), -1);
    insert(&s, "messages", (401, 401), &name(5), -1);
    let runs = s.ebbtide("run --json").exits(0).json_lines();
    let of = |policy: &str| runs.iter().find(|run| run["policy"] == policy).unwrap();
    assert_eq!(
        [
            &of("old")["archived"],
            &of("old")["kept"]["erased"],
            &of("csv")["copied"],
            &of("csv")["kept"]["erased"]
        ],
        [1, 2, 2, 2]
    );
    assert!(traces(&s, 2).keys().all(|place| place.starts_with("table ")), "{:#?}", traces(&s, 2));
    s.ebbtide("restore logins").exits(0);
    assert_eq!(s.count(&format!("logins_restored WHERE customer_id = {}", id(2))), 1);

    let spared = |s: &Sandbox| {
        let lines = everything(s)
            .into_iter()
            .flat_map(|(place, lines)| lines.into_iter().map(move |line| (place.clone(), line)));
        Vec::from_iter(lines.filter(|(_, line)| [3, 5].iter().any(|it| line.contains(&name(*it)))))
    };
    let before = spared(&s);
    let counted = s.ebbtide("subject replay --json").exits(5).json();
    s.command("subject replay --yes").crash_at("subject-table@2").run().exits(137);
    let replayed = s.ebbtide("subject replay --yes --json --receipt replay.json").exits(0).json();
    assert_eq!(
        (counted["replayed"].as_array().unwrap().len(), &replayed["undecided"]),
        (2, &serde_json::json!([]))
    );
    assert_eq!(traces(&s, 2), counts([]));
    assert_eq!(
        traces(&s, 1).into_keys().collect::<Vec<_>>(),
        ["archive/main/invoices/data", "table invoices"]
    );
    assert!(!is_about(&s.read("replay.json"), 1) && !is_about(&s.read("replay.json"), 2));
    assert_eq!(spared(&s), before);
    s.ebbtide("subject replay").exits(0);
    s.ebbtide("verify").exits(0);
}

fn a_row_that_cannot_be_told_is_listed_for_a_person_to_decide(engine: Engine) {
    let s = with_keys(engine);
    s.sql("CREATE TABLE signups (email varchar(40) PRIMARY KEY)");
    s.sql("CREATE TABLE profiles (id integer PRIMARY KEY, email varchar(40), name varchar(40))");
    s.configure("subjects.reader = [{ database = 'main', table = 'signups', column = 'email' }, { database = 'main', table = 'profiles', column = 'email' }]");
    s.policy_where("profiles", "id > 0");
    let sign_up = "INSERT INTO signups VALUES ('ann@example.org')";
    s.sql(sign_up);
    s.sql("INSERT INTO profiles VALUES (1, 'ann@example.org', 'Ann Lee')");
    s.ebbtide("subject erase reader=ann@example.org --reason r --yes").exits(0);

    s.sql(sign_up);
    s.sql("INSERT INTO profiles VALUES (1, 'ann@example.org', 'Ann Smith'), (2, 'ann@example.org', 'A. Lee')");
    assert_eq!(s.run()["kept"]["erased"], 2);
    let listed = s.ebbtide("subject replay --yes --json").exits(5).json();
    assert_eq!((s.count("signups"), s.count("profiles")), (1, 2));
    let ids: Vec<_> = listed["undecided"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["id"].as_str().unwrap())
        .collect();
    assert_eq!(listed["undecided"][1]["key"], serde_json::json!({ "id": "2" }));
    s.ebbtide("subject replay --yes --keep 000000000000").exits(2).says("no undecided row");
    s.ebbtide(&format!("subject replay --yes --keep {},{} --erase {}", ids[0], ids[2], ids[1]))
        .exits(0);

    s.sql("UPDATE profiles SET name = 'Ann Jones'");
    s.ebbtide("subject replay --yes").exits(0);
    assert_eq!(
        (s.count("signups"), s.run()["archived"].as_u64(), s.archived("main/profiles", "id")),
        (1, Some(1), vec![1])
    );
}

#[test]
fn restore_passes_over_the_rows_of_an_unfinished_erasure() {
    let s = shop(Engine::Sqlite, 2);
    s.ebbtide("run old logins").exits(0);
    s.command(&erasing(2)).crash_at("subject-remembered").run().exits(137);
    for policy in ["old", "logins"] {
        let report = s.ebbtide(&format!("restore {policy} --json")).exits(0).json();
        assert_eq!([&report["restored"], &report["erased"]], [1, 1]);
    }
    assert!(traces(&s, 2).keys().all(|place| !place.contains("restored")));
    let unkeyed = format!("restore main/tickets --archive archive --to {}", s.url);
    s.ebbtide(&unkeyed).exits(2).says("is unfinished");
    s.ebbtide("subject replay --yes").exits(0);
    s.ebbtide(&unkeyed).exits(0);
    assert_eq!(traces(&s, 2), counts([]));
}

#[test]
fn nothing_is_archived_without_the_key_or_with_a_damaged_record() {
    let s = shop(Engine::Sqlite, 2);
    s.ebbtide(&erasing(2)).exits(0);
    s.ebbtide("keygen --secret other.key").exits(0);
    s.configure("privacy_key = 'other.key'")
        .ebbtide("run old")
        .exits(2)
        .says("another privacy_key");
    s.unset("privacy_key").ebbtide("run old").exits(2).says("needs a privacy_key");
    let file = &s.files("archive/.erasures")[0];
    fs::write(
        file,
        fs::read_to_string(file).unwrap().replacen("\"version\":1", "\"version\":2", 1),
    )
    .unwrap();
    s.configure("privacy_key = 'privacy.key'")
        .ebbtide("run old")
        .exits(1)
        .says("from a later release");
    s.ebbtide("verify").exits(4).says(".erasures");
    fs::remove_dir_all(s.path("archive/.erasures")).unwrap();
    s.ebbtide("run old").exits(2).says("has lost .erasures/");
    s.ebbtide("subject replay").exits(2).says("has lost .erasures/");
    s.ebbtide("verify").exits(4).says("is gone");
    assert!(s.archived("main/tickets", "id").is_empty());
}

#[test]
fn the_records_of_many_erasures_are_merged_and_none_is_lost() {
    let s = with_keys(Engine::Sqlite);
    create(&s, "events", "customer_id", "");
    s.configure(
        "subjects.customer = [{ database = 'main', table = 'events', column = 'customer_id' }]",
    );
    (1..=9).for_each(|person| insert(&s, "events", (person, id(person)), &name(person), 400));
    s.sql("CREATE TABLE saved AS SELECT * FROM events");
    let crashes = (1..=8).filter(|person| {
        let output = s
            .command(&erasing(*person))
            .crash_at(if *person < 6 { "erasures-merged" } else { "never" })
            .run();
        output.code == 137 && s.ebbtide(&erasing(*person)).code == 0
    });
    assert!(crashes.count() > 0 && s.files("archive/.erasures").len() <= 8);
    s.sql("INSERT OR IGNORE INTO events SELECT * FROM saved");
    s.sql("ALTER TABLE events ADD COLUMN added text DEFAULT 'since the erasures'");
    assert_eq!(
        (s.run()["kept"]["erased"].as_u64(), s.archived("main/events", "id")),
        (Some(8), vec![9])
    );
    assert_eq!(s.ebbtide("subject replay --yes --json").exits(0).json()["erased"], 8);
}

#[test]
fn erasures_in_the_first_format_are_still_known() {
    let s = Sandbox::new(Engine::Sqlite);
    tool(
        Command::new("cp")
            .arg("-r")
            .arg(project_file("tests/fixtures/erasures-1/."))
            .arg(s.folder()),
    );
    s.configure("privacy_key = 'privacy.key'\nsubjects.customer = [{ database = 'main', table = 'events', column = 'email' }]");
    s.sql("CREATE TABLE events (id integer PRIMARY KEY, email text, body text, created_at text)");
    s.sql("INSERT INTO events VALUES (1, 'ann@example.org', 'hello', '2020-01-01 00:00:00'), (2, 'bob@example.org', 'hello', '2020-01-01 00:00:00')");
    s.ebbtide("subject verify receipt.json").exits(0);
    s.ebbtide("subject replay --yes").exits(0);
    assert_eq!(s.ints("SELECT id FROM events"), [2]);
}

#[test]
fn the_agent_reports_rows_that_came_back_and_erases_none() {
    let s = shop(Engine::Sqlite, 2);
    s.sql("CREATE TABLE saved AS SELECT * FROM logins");
    s.ebbtide(&erasing(2)).exits(0);
    s.sql("INSERT OR IGNORE INTO logins SELECT * FROM saved");
    let mut agent = crate::ops::Agent::start(&s);
    crate::support::wait_until("the check", || {
        agent.metric("ebbtide_erasure_pending_rows") == Some(3.0)
    });
    agent.process.wait_for_log("ebbtide subject replay");
    assert!(!is_about(&agent.process.stderr(), 2) && s.count("logins") == 6);
}
