//! Rows that an erasure must not take, and rows that it could miss.

use super::*;

const ERASE: &str = "subject erase customer=2 --reason r --yes";

#[test]
fn a_hold_keeps_the_rows_in_which_the_value_was_hashed() {
    let s = with_keys(Engine::Sqlite);
    s.sql("CREATE TABLE logins (id integer PRIMARY KEY, email text); INSERT INTO logins VALUES (1, 'ann@example.org')");
    s.policy_where("logins", "id > 0");
    s.policy("action = 'redact'\nredact = { email = 'hash' }").run();
    s.configure("subjects.reader = [{ database = 'main', table = 'logins', column = 'email' }]");
    s.ebbtide("subject hold reader=ann@example.org --reason case").exits(0);
    let erased = s.ebbtide("subject erase reader=ann@example.org --reason r --yes --json").exits(0);
    assert_eq!((&erased.json()["kept"], s.count("logins")), (&1.into(), 1));
    erased.says("spelt exactly");
}

#[test]
fn a_history_table_is_not_emptied_behind_a_hold_on_its_source() {
    let s = shop(Engine::Sqlite, 2);
    s.ebbtide("run logins").exits(0);
    s.ebbtide(&format!("hold add logins --match customer_id={} --reason case", id(2))).exits(0);
    s.configure("policies.tidy = { database = 'main', table = 'logins_history', action = 'purge', where = 'id > 0' }");
    s.ebbtide("run tidy").exits(2).says("policy logins moves to logins_history");
    s.configure("subjects.customer = [{ database = 'main', table = 'logins_history', column = 'customer_id' }]");
    s.ebbtide(&erasing(2)).exits(2).says("is a history table");
    assert_eq!(s.count("logins_history"), 2);
}

#[test]
fn unlink_does_not_change_rows_under_a_minimum() {
    let s = shop(Engine::Sqlite, 1);
    s.sql("DELETE FROM messages; DELETE FROM tickets; DROP TABLE invoices");
    create(&s, "invoices", "customer_id", ", FOREIGN KEY (customer_id) REFERENCES customers (id)");
    insert(&s, "invoices", (1, id(1)), "young", 30);
    s.configure(
        "policies.leavers = { database = 'main', table = 'customers', action = 'purge', where = 'id > 0', \
         children = ['tickets', 'messages'], unlink = ['invoices.customer_id'] }",
    );
    s.ebbtide("run leavers").exits(2).says("`unlink` would change rows of invoices");
    assert_eq!(s.ints("SELECT customer_id FROM invoices"), [id(1)]);
}

#[test]
fn a_newcomers_row_that_equals_an_erased_one_is_listed() {
    let s = with_keys(Engine::Sqlite);
    create(&s, "customers", "region", "");
    s.sql("CREATE TABLE plans (id integer PRIMARY KEY, customer_id integer, name text)");
    s.configure(
        "subjects.customer = [{ database = 'main', table = 'customers', column = 'id' }, \
         { database = 'main', table = 'plans', column = 'customer_id' }]",
    );
    for (person, days) in [(2, 30), (5, -1)] {
        insert(&s, "customers", (2, 7), &name(person), days);
        s.sql("INSERT INTO plans VALUES (1, 2, 'free')");
        if person == 2 {
            s.ebbtide(ERASE).exits(0);
        }
    }
    let listed = s.ebbtide("subject replay --yes --json").exits(5).json();
    let row = listed["undecided"][0]["id"].as_str().unwrap();
    s.ebbtide(&format!("subject replay --yes --keep {row}")).exits(0);
    s.ebbtide("subject replay --yes").exits(0);
    assert_eq!((s.count("customers"), s.count("plans")), (1, 1));

    s.configure(
        "subjects.client = [{ database = 'main', table = 'plans', column = 'customer_id' }]",
    );
    s.unset("subjects.customer")
        .ebbtide("subject replay")
        .exits(5)
        .says("no [[subjects.customer]]");
}

/// Customer 2 has been erased. Then `rows` take the place of all that the tables have.
fn tickets_after_a_restore(redact: &str, rows: &str) -> Sandbox {
    let s = with_keys(Engine::Sqlite);
    s.sql(
        "CREATE TABLE tickets (id integer PRIMARY KEY, customer_id integer, subject text);
         CREATE TABLE messages (id integer PRIMARY KEY, ticket_id integer REFERENCES tickets, body text, is_read integer);
         INSERT INTO tickets VALUES (1, 2, 'A parcel is late'); INSERT INTO messages VALUES (1, 1, 'Hello', 1)",
    );
    s.policy_where("tickets", "id > 0");
    s.policy("children = ['messages']").configure(&format!(
        "subjects.customer = [{{ database = 'main', table = 'tickets', column = 'customer_id', children = ['messages'] {redact} }}]"
    ));
    s.ebbtide(ERASE).exits(0);
    s.sql(&format!("DELETE FROM messages; DELETE FROM tickets; {rows}"));
    s
}

const REDACT: &str = ", redact = { subject = 'null', 'messages.body' = 'null' }";
const ANOTHERS: &str =
    "INSERT INTO tickets VALUES (1, 99, 'Another'); INSERT INTO messages VALUES (1, 1, 'Hello', 1)";

#[test]
fn a_child_under_somebody_elses_parent_is_neither_redacted_nor_withheld() {
    let s = tickets_after_a_restore(REDACT, ANOTHERS);
    s.ebbtide("subject replay --yes").exits(5);
    assert_eq!(s.count("messages WHERE body = 'Hello'"), 1);
    assert_eq!(tickets_after_a_restore("", ANOTHERS).run()["archived"], 1);
}

#[test]
fn older_children_are_redacted_with_the_parent_that_came_back() {
    let s = tickets_after_a_restore(
        REDACT,
        "INSERT INTO tickets VALUES (1, 2, 'A parcel is late');
         INSERT INTO messages VALUES (1, 1, 'Hello', 0), (2, 1, 'Deleted since', 1)",
    );
    assert_eq!(s.ebbtide("subject replay --yes --json").exits(0).json()["redacted"], 3);
    assert_eq!(s.count("messages WHERE body IS NULL"), 2);
}

#[test]
fn the_value_is_taken_out_of_a_reason_in_any_letter_case() {
    let s = with_keys(Engine::Sqlite);
    s.sql("CREATE TABLE letters (id integer PRIMARY KEY, sender text)");
    s.configure("subjects.sender = [{ database = 'main', table = 'letters', column = 'sender' }]");
    let erasure = "subject erase 'sender=Jörg' --reason 'from JÖRG, not Jö' --yes --json";
    assert_eq!(s.ebbtide(erasure).exits(0).json()["reason"], "from […], not Jö");
}
