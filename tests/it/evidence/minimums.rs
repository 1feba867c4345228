//! `keep_at_least`.

use serde_json::json;

use super::*;

const ERASE: &str = "erase old --match email=ann@example.org --reason 'request 12' --yes";

/// It keeps the orders of 2020, and not those of 2010.
fn minimum() -> String {
    format!("keep_at_least = '{} years'", years_since_2015())
}

fn purge(name: &str, table: &str) -> String {
    format!(
        "[policies.{name}]\ndatabase = 'main'\ntable = '{table}'\naction = 'purge'\nwhere = 'id > 0'"
    )
}

each_engine!(
    no_policy_purges_a_young_row_its_child_or_its_parent,
    young_rows_are_archived_and_neither_erased_nor_expired,
);

fn no_policy_purges_a_young_row_its_child_or_its_parent(engine: Engine) {
    let s = shop(engine);
    s.policy(&minimum()).configure(&purge("lines", "items"));
    s.ebbtide("check").exits(0).says("policy lines conflicts with keep_at_least");
    s.ebbtide("plan lines").exits(0).says("of policy old").says("28 under keep_at_least");
    let summary = s.ebbtide("run lines --json").exits(0).json();
    assert_eq!((&summary["deleted"], &summary["kept"]["minimum"]), (&json!(20), &json!(28)));

    // Another file that leaves the key out, and reaches the orders through their customers.
    s.unset("policies").configure(&purge("people", "customers"));
    s.configure("policies.people.children = [{ table = 'orders', on = { id = 'id' } }, 'items']");
    s.sql("CREATE TABLE customers (id integer PRIMARY KEY)");
    s.sql("INSERT INTO customers VALUES (1), (2), (11), (12), (50)");
    s.sql("UPDATE orders SET placed = NULL WHERE id = 2");
    s.ebbtide("run").exits(0).says("which this file shortens or leaves out");
    assert_eq!(s.ints("SELECT id FROM customers ORDER BY id"), [2, 11, 12]);
    assert_eq!((s.count("orders"), s.count("items")), (23, 28));
}

fn young_rows_are_archived_and_neither_erased_nor_expired(engine: Engine) {
    let s = shop(engine);
    s.policy(&minimum()).policy("count_from = 'end of year'\nkeep_archive = '1 year'");
    s.ebbtide("plan").exits(0).says("keep_archive of policy old conflicts");
    assert_eq!(s.run()["deleted"], 20);
    let erased = s.ebbtide(&format!("{ERASE} --json")).exits(0).json();
    let until = format!("{}-01-01T00:00:00Z", 2021 + years_since_2015());
    assert_eq!((&erased["rows"], &erased["kept"][0]["rows"]), (&json!(2), &json!(3)));
    assert_eq!(erased["kept"][0]["until"], until);
    s.unset("policies.old.keep_at_least");
    s.ebbtide("expire --yes").exits(0).says("destroyed 8").says("10 rows under keep_at_least");
    assert_archived(&s, 11..=20);
    assert_settled(&s);
}

#[test]
fn shortening_takes_a_logged_approval_and_lengthening_none() {
    let s = shop(Engine::Sqlite);
    s.policy("action = 'purge'\nkeep_at_least = '80 years'").run();
    s.policy("keep_at_least = '90 years'").run();
    s.ebbtide("approve").exits(0).says("No keep_at_least waits");
    assert_eq!(s.policy(&minimum()).run()["kept"]["minimum"], 20);
    s.ebbtide("approve").exits(0).says("\"90 years\" binds orders, items").says("--yes");
    s.ebbtide("approve --reason r --yes").exits(2);
    s.ebbtide("approve new --reason r --yes").exits(2).says("no keep_at_least of policy new");
    let approve = "approve old --reason 'the law changed' --yes";
    s.command(approve).crash_at("minimum-lifted").run().exits(137);
    assert_eq!(s.run()["deleted"], 0);
    s.ebbtide(approve).exits(0).says("no longer binds");
    assert!(
        entries(&s).iter().any(|it| it["event"] == "lift" && it["reason"] == "the law changed")
    );

    // The shorter period is on record in its turn.
    assert_eq!(s.unset("policies.old.keep_at_least").run()["deleted"], 10);
    s.ebbtide(approve).exits(0);
    assert_eq!(s.run()["deleted"], 10);
    assert_settled(&s);
}

#[test]
fn the_record_binds_a_new_name_and_is_in_every_summary_that_an_old_release_would_start_from() {
    let s = shop(Engine::Sqlite);
    s.policy(&minimum()).policy("retain = '99 years'").run();
    s.unset("policies.old.keep_at_least");
    while entries(&s).len() < 33 {
        s.run();
    }
    let versions: Vec<_> = entries(&s).iter().map(|it| it["version"].as_u64().unwrap()).collect();
    assert_eq!((versions[0], versions[30], versions[31]), (3, 1, 3));
    assert_settled(&s);

    s.sql("ALTER TABLE orders RENAME TO sales");
    s.policy("table = 'sales'\naction = 'purge'\nretain = '1 day'\ndatabase = 'other'");
    s.configure(&format!("databases.other.url = '{}'", s.url));
    s.unset("policies.old.children").policy("keep_referenced_by = ['items']");
    s.sql("DELETE FROM items");
    assert_eq!(s.run()["kept"]["minimum"], 10);
    assert_eq!(s.count("sales"), 14);
}

#[test]
fn a_child_that_was_archived_alone_is_kept_from_then_on() {
    let s = shop(Engine::Sqlite);
    s.policy(&minimum()).configure(&purge("lines", "items").replace("purge", "archive"));
    s.ebbtide("run lines").exits(0);
    s.ebbtide("erase lines --match order_id=12 --reason r --yes")
        .exits(0)
        .says("kept: 2 rows under");
    assert_eq!(s.archived("main/items", "id").len(), 48);
}

#[test]
fn a_partition_with_a_young_row_is_not_dropped_under_either_name() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql("CREATE TABLE events (id int, created_at date, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at)");
    for year in [2010, 2020] {
        let range = format!("FROM ('{year}-01-01') TO ('{}-01-01')", year + 1);
        s.sql(&format!("CREATE TABLE events_{year} PARTITION OF events FOR VALUES {range}"));
        s.sql(&format!("INSERT INTO events VALUES (1, '{year}-06-01')"));
    }
    let summary = s.policy(&minimum()).policy("action = 'purge'\ndrop_partitions = true").run();
    assert_eq!(
        (&summary["partitions_dropped"], &summary["kept"]["minimum"]),
        (&json!(1), &json!(1))
    );
    s.unset("policies").configure(&purge("part", "events_2020")).run();
    assert_eq!(s.count("events"), 1);
}

#[test]
fn a_policy_on_the_history_table_is_bound_too() {
    let s = shop(Engine::Sqlite);
    s.policy(&minimum()).policy("into = { database = 'main', table = 'orders_old' }").run();
    s.unset("policies.old.keep_at_least").configure(&purge("lines", "items_old"));
    s.ebbtide("run lines").exits(2).says("binds the children of orders_old");
    s.configure(&purge("history", "orders_old"));
    s.configure("policies.history.children = [{ table = 'items_old', on = { order_id = 'id' } }]");
    s.sql("CREATE UNIQUE INDEX old_key ON orders_old (id)");
    s.sql("CREATE INDEX old_order ON items_old (order_id)");
    s.ebbtide("run history").exits(0).says("10 under keep_at_least");
    assert_eq!((s.count("orders_old"), s.count("items_old")), (10, 20));
}
