//! Where a person's rows are found: other databases, tables that are gone, and children apart
//! from their parents.

use super::*;
use crate::support::{each_engine, each_server};

each_engine!(
    find_and_export_give_each_row_of_the_person_and_no_other,
    rows_are_erased_after_their_tables_are_gone,
    children_that_were_archived_apart_go_unless_their_parents_key_was_reused,
    a_block_with_redact_changes_children_and_every_copy
);
each_server!(a_table_with_no_key_and_no_index_loses_only_the_person);

fn find_and_export_give_each_row_of_the_person_and_no_other(engine: Engine) {
    let s = shop(engine, 3);
    s.ebbtide("run").exits(0);
    s.ebbtide("restore old").exits(0);
    let rows = s
        .unset("privacy_key")
        .ebbtide(&format!("subject find ' customer = {} ' --json", id(2)))
        .exits(0)
        .json_lines();
    assert_eq!(rows.len(), traces(&s, 2).values().sum::<usize>());
    assert!(rows.iter().all(|row| row["body"].as_str().unwrap().contains(&name(2))));
    for sort in ["live", "restored", "archive", "history", "export"] {
        assert!(rows.iter().any(|row| row["_place"] == sort), "{sort}");
    }
    s.ebbtide(&format!("subject find customer={}", id(2)))
        .exits(0)
        .says("main/logins, history")
        .says(&name(2));

    let export = format!("subject export customer={} --out out --json", id(2));
    assert_eq!(s.ebbtide(&export).exits(0).json()["rows"], rows.len());
    let files = s.files("out").into_iter().filter(|file| !file.ends_with("manifest.json"));
    let text: String = files.map(|file| fs::read_to_string(file).unwrap()).collect();
    assert_eq!((text.lines().count(), text.matches(&name(2)).count()), (rows.len(), rows.len()));
    s.ebbtide(&export).exits(2).says("new or empty");
    if engine != Engine::Sqlite {
        assert!(!s.ebbtide("subject find customer=nonsense").exits(2).mentions("nonsense"));
    }
}

fn rows_are_erased_after_their_tables_are_gone(engine: Engine) {
    let s = shop(engine, 3);
    s.ebbtide("run").exits(0);
    for table in ["messages", "tickets", "logins"] {
        s.sql(&format!("DROP TABLE {table}"));
    }
    let before = others(&s, 2);
    let hold =
        s.ebbtide(&format!("subject hold customer={} --reason case --json", id(3))).exits(0).json();
    assert_eq!(
        place(&s.ebbtide(&erasing(3)).exits(0).json(), "messages", "archive")["kept"][0]["hold"],
        hold["id"]
    );
    assert_eq!(place(&s.ebbtide(&erasing(2)).exits(0).json(), "messages", "archive")["erased"], 1);
    assert_eq!((traces(&s, 2), others(&s, 2)), (counts([]), before));
    s.ebbtide("verify").exits(0);
}

fn children_that_were_archived_apart_go_unless_their_parents_key_was_reused(engine: Engine) {
    let s = with_keys(engine);
    create(&s, "tickets", "customer_id", "");
    create(&s, "messages", "ticket_id", "");
    s.configure(
        "policies.old.table = 'tickets'
        policies.messages = { database = 'main', table = 'messages', action = 'archive', age_column = 'created_at', retain = '1 year' }
        subjects.customer = [{ database = 'main', table = 'tickets', column = 'customer_id', children = [{ table = 'messages', on = { ticket_id = 'id' } }] }]",
    );
    for person in 1..=3 {
        insert(&s, "tickets", (person, id(person)), &name(person), 500);
        insert(&s, "messages", (person, person), &name(person), 500);
    }
    insert(&s, "messages", (11, 1), &name(1), 100);
    s.ebbtide("run").exits(0);
    insert(&s, "tickets", (2, id(4)), &name(4), 1);
    insert(&s, "messages", (12, 2), &name(4), 1);

    s.ebbtide(&erasing(1)).exits(0);
    assert_eq!((traces(&s, 1), s.archived("main/messages", "id")), (counts([]), vec![2, 3]));
    assert!(!s.ebbtide(&format!("subject find customer={}", id(4))).exits(0).mentions(&name(2)));
    s.ebbtide(&erasing(4)).exits(5).says("somebody else's too");
    s.ebbtide("subject replay --yes").exits(0);
    assert_eq!((traces(&s, 4), s.archived("main/messages", "id")), (counts([]), vec![2, 3]));
}

fn a_block_with_redact_changes_children_and_every_copy(engine: Engine) {
    let s = shop(engine, 2);
    s.configure(
        "subjects.customer = [{ database = 'main', table = 'tickets', column = 'customer_id', children = ['messages'], \
        redact = { body = 'hash', 'messages.body' = { keep_first = 4 } } }]",
    );
    s.ebbtide("run old jsonl").exits(0);
    s.ebbtide("restore old").exits(0);
    let before = others(&s, 2);
    let report = s.ebbtide(&erasing(2)).exits(0).json();
    assert_eq!((&report["erased"], &report["redacted"]), (&0.into(), &14.into()), "{report}");
    let all = everything(&s);
    let mut places =
        all.iter().filter(|(place, _)| place.contains("tickets") || place.contains("messages"));
    assert!(places.all(|(_, lines)| lines.iter().all(|line| !line.contains(&name(2)))));
    assert_eq!(
        (
            s.count("tickets WHERE body LIKE 'h1:%'"),
            s.count("messages WHERE body = 'from'"),
            others(&s, 2)
        ),
        (2, 2, before)
    );

    s.ebbtide("subject replay").exits(0);
    assert_eq!(
        s.policy("retain = '1 day'").ebbtide("run old --json").exits(0).json()["archived"],
        4
    );
    assert_eq!(s.ebbtide(&erasing(2)).exits(0).json()["redacted"], 0);
    s.ebbtide("verify").exits(0);
}

fn a_table_with_no_key_and_no_index_loses_only_the_person(engine: Engine) {
    let s = with_keys(engine);
    s.sql("CREATE TABLE visits (day integer NOT NULL, email varchar(40))");
    s.sql("CREATE INDEX visits_day ON visits (day)");
    s.sql("INSERT INTO visits VALUES (1, 'ann@example.org'), (1, 'ann@example.org'), (1, 'bob@example.org'), (2, 'ann@example.org')");
    s.configure("subjects.visitor = [{ database = 'main', table = 'visits', column = 'email' }]");
    let report =
        s.ebbtide("subject erase visitor=ann@example.org --reason r --yes --json").exits(0).json();
    assert_eq!(
        (&report["erased"], s.rows("SELECT * FROM visits")),
        (&3.into(), vec![vec!["1".to_owned(), "bob@example.org".to_owned()]])
    );
}

#[test]
fn shards_and_a_restore_into_another_database_are_reached() {
    let [s, second, spare] =
        [with_keys(Engine::Postgres), Sandbox::new(Engine::Mariadb), Sandbox::new(Engine::Sqlite)];
    for shard in [&s, &second] {
        create(shard, "events", "customer_id", "");
        for (row, person, days) in [(1, 1, 400), (2, 1, 5), (3, 2, 400), (4, 2, 5)] {
            insert(shard, "events", (row, id(person)), &name(person), days);
        }
    }
    s.configure(&format!(
        "databases.second.url = '{}'\ndatabases.spare.url = '{}'\npolicies.old.database = ['main', 'second']
        subjects.customer = [{{ database = ['main', 'second'], table = 'events', column = 'customer_id' }}]",
        second.url, spare.url
    ));
    s.ebbtide("run").exits(0);
    s.command("restore old --database second --to spare").crash_at("restored").run().exits(137);
    assert_eq!(traces(&spare, 1), counts([("table events_restored", 1)]));

    s.configure("databases.spare.url = 'sqlite:missing.db'")
        .ebbtide(&erasing(1))
        .exits(5)
        .says("spare/events_restored");
    s.configure(&format!("databases.spare.url = '{}'", spare.url));
    assert_eq!(s.ebbtide(&erasing(1)).exits(0).json()["erased"], 5);
    for database in [&s, &second, &spare] {
        assert!(traces(database, 1).is_empty() && !traces(database, 2).is_empty());
    }
}

#[test]
fn an_erasure_in_s3_is_remembered() {
    let s = shop(Engine::Sqlite, 2);
    s.archive_to_s3();
    s.ebbtide("run old").exits(0);
    s.sql("CREATE TABLE saved AS SELECT * FROM customers");
    s.ebbtide(&erasing(2)).exits(0).says("may keep old copies");
    assert_eq!(s.archived("main/tickets", "id"), [101]);
    s.sql("INSERT OR IGNORE INTO customers SELECT * FROM saved");
    assert_eq!(s.ebbtide("subject replay --yes --json").exits(0).json()["erased"], 1);
}

#[test]
fn a_family_that_no_run_wrote_to_the_history_tables_is_erased_too() {
    for engine in [Engine::Sqlite, Engine::Postgres] {
        let s = shop(engine, 2);
        s.policy("into = { database = 'main', table = 'tickets_history' }\nwaive = ['durability']");
        s.ebbtide("run old").exits(0);
        for (table, link) in [("tickets", "customer_id"), ("messages", "ticket_id")] {
            let columns = format!("id, {link}, body, created_at");
            s.sql(&format!(
                "INSERT INTO {table}_history ({columns}) SELECT {columns} FROM {table} WHERE id IN (102, 202)"
            ));
        }
        s.sql("DELETE FROM messages WHERE id = 202; DELETE FROM tickets WHERE id = 202");
        let before = others(&s, 2);
        let report = s.ebbtide(&erasing(2)).exits(0).json();
        assert_eq!(place(&report, "messages", "history")["erased"], 2);
        assert_eq!((traces(&s, 2), others(&s, 2)), (counts([]), before));
        s.ebbtide("verify").exits(0);
    }
}
