//! Erasing a person: under kills, beside holds and minimums, and with a receipt.

use super::*;
use crate::support::each_engine;

each_engine!(
    an_erasure_that_is_killed_at_each_step_leaves_the_person_only_where_the_receipt_says,
    a_hold_is_placed_and_released_as_one_and_a_replay_finishes_the_erasure,
    a_referenced_row_is_kept_with_a_kept_row_and_left_by_any_other,
);

const STEPS: [&str; 12] = [
    "subject-remembered",
    "before-commit",
    "committed@2",
    "before-seal",
    "subject-table@3",
    "rewrite-announced",
    "erase-rewritten",
    "erase-logged@2",
    "subject-archive@4",
    "erase-swept@5",
    "subject-logged@2",
    "subject-receipt",
];

fn an_erasure_that_is_killed_at_each_step_leaves_the_person_only_where_the_receipt_says(
    engine: Engine,
) {
    let s = shop(engine, STEPS.len() as i64 + 1);
    s.ebbtide("run").exits(0);
    s.ebbtide("restore old").exits(0);
    s.ebbtide("restore logins").exits(0);
    for (person, step) in (1..).zip(STEPS) {
        let (before, found) = (others(&s, person), traces(&s, person));
        assert_eq!(found.len(), if person == 1 { 17 } else { 16 }, "{found:#?}");
        let killed = s.command(&erasing(person)).crash_at(step).run().exits(137);
        let finished = s.ebbtide(&erasing(person)).exits(0);
        assert!(
            ![&killed.to_string(), &finished.to_string(), &s.read("receipt.json")]
                .iter()
                .any(|text| is_about(text, person))
        );

        let receipt =
            s.ebbtide("subject verify receipt.json --key signing.key.pub --json").exits(0).json();
        let mut expected = BTreeMap::new();
        for place in
            receipt["places"].as_array().unwrap().iter().filter(|it| it["kept"][0].is_object())
        {
            let table = place["table"].as_str().unwrap();
            let name = if place["place"] == "live" {
                format!("table {table}")
            } else {
                format!("archive/main/{table}/data")
            };
            expected.insert(name, place["kept"][0]["rows"].as_u64().unwrap() as usize);
        }
        assert_eq!(traces(&s, person), expected, "{step}");
        assert_eq!(expected.len(), if person == 1 { 2 } else { 0 });
        let done =
            ["erased", "redacted", "kept"].map(|total| receipt[total].as_u64().unwrap() as usize);
        assert_eq!(done.iter().sum::<usize>(), found.values().sum::<usize>(), "{step}: {receipt}");
        assert_eq!(others(&s, person), before, "{step}");
        s.ebbtide("verify").exits(0);
    }
    assert_eq!(
        s.count("reviews WHERE body = 'removed' AND customer_id IS NULL"),
        STEPS.len() as i64
    );
    s.ebbtide("subject replay").exits(0);
}

fn a_hold_is_placed_and_released_as_one_and_a_replay_finishes_the_erasure(engine: Engine) {
    let s = shop(engine, 3);
    s.ebbtide("run").exits(0);
    s.ebbtide("restore old").exits(0);
    let (before, found) = (others(&s, 2), traces(&s, 2));
    let hold = s
        .ebbtide(&format!(
            "subject hold Customer={} --reason 'case of {0}' --until 2099-01-01 --json",
            id(2)
        ))
        .exits(0)
        .json();
    assert_eq!(s.ebbtide("hold list --json").exits(0).json()["id"], hold["id"]);

    let report = s.ebbtide(&erasing(2)).exits(0).json();
    assert_eq!(
        (&report["erased"], &report["kept"]),
        (&0.into(), &found.values().sum::<usize>().into()),
        "{report}"
    );
    let kept = &place(&report, "messages", "restored")["kept"][0];
    assert_eq!(
        (&kept["hold"], kept["until"].as_str().map(|it| &it[..7])),
        (&hold["id"], Some("2099-01"))
    );
    s.ebbtide("subject replay").exits(0).says("legal hold");
    // Somebody else is erased in spite of it.
    assert_eq!(s.ebbtide(&erasing(3).replace(" --yes", "")).exits(0).json()["kept"], 0);

    s.ebbtide(&format!(
        "hold release {} --reason 'closed for {}'",
        hold["id"].as_str().unwrap(),
        id(2)
    ))
    .exits(0);
    s.ebbtide("hold list").exits(0).says("No holds");
    assert_eq!(traces(&s, 2), found);
    s.ebbtide("subject replay").exits(5).says("would erase");
    s.ebbtide("subject replay --yes").exits(0);
    assert_eq!((traces(&s, 2), others(&s, 2)), (counts([]), before));
    s.ebbtide("subject replay").exits(0);
    s.ebbtide("verify").exits(0);
}

fn a_referenced_row_is_kept_with_a_kept_row_and_left_by_any_other(engine: Engine) {
    let s = shop(engine, 2);
    s.sql("DROP TABLE invoices");
    create(
        &s,
        "invoices",
        "customer_id",
        ", FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE",
    );
    create(
        &s,
        "notes",
        "customer_id",
        ", FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE",
    );
    s.sql(&format!(
        "INSERT INTO invoices VALUES (1, {}, 'an invoice', '2025-03-10 12:00:00')",
        id(1)
    ));
    insert(&s, "notes", (1, id(2)), "no block knows this table", 5);

    let counted = s.ebbtide(&erasing(1).replace(" --yes", "")).exits(0).json();
    assert_eq!(s.count("tickets"), 6);
    let report = s.ebbtide(&erasing(1)).exits(0).json();
    assert_eq!(counted["places"], report["places"]);
    for (table, why) in [("invoices", "keep_at_least"), ("customers", "invoices reference")] {
        let kept = &place(&report, table, "live")["kept"][0];
        assert!(
            kept["why"].as_str().unwrap().contains(why)
                && kept["until"].as_str().unwrap().starts_with("2035-03-1"),
            "{kept}"
        );
    }

    let report = s.ebbtide(&erasing(2)).exits(5).says("rows of notes reference them").json();
    assert_eq!((&report["left"], s.count("notes"), s.count("tickets")), (&1.into(), 1, 0));
    s.sql("DELETE FROM notes");
    let again = s.ebbtide(&erasing(2)).exits(0).json();
    assert_eq!(
        (&again["id"], again["erased"].as_u64()),
        (&report["id"], report["erased"].as_u64().map(|rows| rows + 1))
    );
}

#[test]
fn only_the_files_that_hold_the_person_are_rewritten() {
    let s = shop(Engine::Sqlite, 2);
    s.ebbtide("run old").exits(0);
    let first = s.files("archive/main/tickets/data");
    insert(&s, "customers", (id(3), 7), &name(3), 900);
    for person in [1, 3] {
        insert(&s, "tickets", (9_000 + person, id(person)), "archived before", 800);
    }
    s.ebbtide("run old").exits(0);
    let second = s.files("archive/main/tickets/data");
    s.ebbtide(&erasing(3)).exits(0);
    let now = s.files("archive/main/tickets/data");
    assert_eq!(Vec::from_iter(second.iter().filter(|file| now.contains(file)).cloned()), first);
    assert_eq!(now.len(), second.len());
    s.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    assert!(!String::from_utf8_lossy(&fs::read(s.path("source.db")).unwrap()).contains(&name(3)));
}

#[test]
fn an_erasure_obeys_the_throttle_and_stops_at_a_signal() {
    let s = shop(Engine::Sqlite, 2);
    s.batches_of(1);
    let mut erasure = s.command(&erasing(2)).hold_at("committed@2").spawn();
    erasure.wait_at("committed@2");
    assert_eq!(s.count("tickets"), 4);
    erasure.signal("TERM");
    erasure.wait_for_log("finishing the batch");
    erasure.release("committed@2");
    erasure.wait().exits(3).says("run the same command again");
    assert_eq!(place(&s.ebbtide(&erasing(2)).exits(0).json(), "tickets", "live")["erased"], 3);
}

#[test]
fn a_changed_receipt_or_another_signer_is_noticed() {
    let s = shop(Engine::Sqlite, 2);
    s.ebbtide(&erasing(2)).exits(0);
    let receipt = s.read("receipt.json");
    assert_eq!(fs::read_to_string(&s.files("archive/.receipts")[0]).unwrap(), receipt);
    s.write("mailed.json", receipt.replace('\n', "\r\n"));
    s.ebbtide("subject verify mailed.json").exits(0);
    s.ebbtide("keygen other.key").exits(0);
    s.ebbtide("subject verify receipt.json --key other.key.pub").exits(4).says("another key");
    s.write("receipt.json", receipt.replace("\"kept\":0", "\"kept\":1"));
    s.ebbtide("subject verify receipt.json").exits(4).says("was changed");
}

#[test]
fn mistakes_are_refused_before_anything_changes_and_without_the_value() {
    let s = shop(Engine::Sqlite, 1);
    let (before, person) = (everything(&s), id(1));
    for (arguments, message) in [
        (format!("{person} --reason r --yes"), "KIND=VALUE"),
        (format!("{person}=customer --reason r --yes"), "It has: customer"),
        (format!("customer={person} --yes"), "--reason"),
        (format!("customer={person} --reason ' ' --yes"), "--reason is empty"),
        (format!("customer={person} --reason r --yes --receipt ebbtide.toml"), "is no receipt"),
        (format!("customer={person} --reason r --yes --receipt no/such.json"), "does not exist"),
    ] {
        assert!(
            !s.ebbtide(&format!("subject erase {arguments}"))
                .exits(2)
                .says(message)
                .mentions(&person.to_string())
        );
    }
    s.unset("privacy_key").ebbtide(&erasing(1)).exits(2).says("needs a privacy_key");
    let sound = s.read("ebbtide.toml");
    for (right, wrong, message) in [
        ("column = \"id\"", "column = \"di\"", "has no column di"),
        ("column = \"id\"", "colum = \"id\"", "nearest known key"),
        ("table = \"customers\"", "table = \"custmers\"", "has no table custmers"),
    ] {
        s.write("ebbtide.toml", sound.replace(right, wrong));
        s.ebbtide(&format!("subject find customer={person}")).exits(2).says(message);
    }
    assert_eq!(everything(&s), before);
}
