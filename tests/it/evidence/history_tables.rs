//! Erasure and expiry in history tables.

use super::*;

const ERASE: &str = "erase old --match email=ann@example.org --reason 'request 12' --yes";

fn in_history(engine: Engine) -> Sandbox {
    let s = shop(engine);
    s.policy("into = { database = 'main', table = 'orders_old' }\nwaive = ['durability']").run();
    s
}

#[track_caller]
fn assert_in_history(s: &Sandbox, ids: impl IntoIterator<Item = i64>) {
    let ids: Vec<_> = ids.into_iter().collect();
    assert_eq!(s.ints("SELECT id FROM orders_old ORDER BY id"), ids);
    let twice: Vec<_> = ids.iter().flat_map(|id| [*id; 2]).collect();
    assert_eq!(s.ints("SELECT order_id FROM items_old ORDER BY order_id"), twice);
}

each_engine!(
    an_erasure_that_is_killed_at_each_step_finishes_and_the_rest_still_restores,
    expiry_destroys_old_families_and_keeps_held_ones,
);

fn an_erasure_that_is_killed_at_each_step_finishes_and_the_rest_still_restores(engine: Engine) {
    let s = in_history(engine);
    s.ebbtide(ERASE.trim_end_matches("--yes")).exits(0).says("would erase 5");
    assert_in_history(&s, 1..=20);
    let steps = ["erase-rewritten", "erase-logged", "erase-removed", "erase-swept"];
    for (id, step) in [4, 8, 12, 16].into_iter().zip(steps) {
        let command = format!("{ERASE} --match id={id}");
        s.command(&command).crash_at(step).run().exits(137);
        let verdict = s.ebbtide("verify").exits(0);
        assert_eq!(verdict.mentions("has not finished"), [8, 12].contains(&id), "{verdict}");
        assert_eq!(found_ids(s.command("find old")).contains(&id), id == 4);
        s.lose_state();
        assert!(!s.ebbtide(&command).exits(0).mentions("not covered"));
        assert_in_history(&s, (1..=20).filter(|other| other % 4 != 0 || *other > id));
    }
    s.ebbtide(ERASE).exits(0).says("erased 1").says("2 rows of items").says("1 live row");
    assert_in_history(&s, not_anns());
    assert_eq!((s.count("orders"), s.count("items")), (4, 8));
    assert_eq!(s.files("archive/main/orders/control/receipts").len(), 1);
    assert_settled(&s);
    s.ebbtide("verify").says("15 rows in a history table");
    s.ebbtide("restore old").exits(0);
    assert_eq!(s.ints("SELECT id FROM orders_restored ORDER BY id"), Vec::from_iter(not_anns()));
    assert_eq!(s.count("items_restored"), 30);
    s.sql("DELETE FROM items_old WHERE id = 10");
    s.ebbtide("verify").exits(4);
}

fn expiry_destroys_old_families_and_keeps_held_ones(engine: Engine) {
    let s = in_history(engine);
    add_hold(&s, "old --match id=3");
    s.policy(&format!("keep_archive = '{} years'", years_since_2015()));
    s.ebbtide("expire").exits(2).says("would destroy 9");
    s.command("expire --yes").crash_at("expire-logged").run().exits(137);
    s.ebbtide("expire").exits(0).says("legal hold: 1 row");
    assert_in_history(&s, [3].into_iter().chain(11..=20));
    assert_settled(&s);
    let part = s.ebbtide("report --json").exits(0).json()["policies"][0].take();
    assert_eq!(part["expiries"][0]["destroyed"], serde_json::json!({ "orders": 9, "items": 18 }));
    assert_eq!(part["met"], true, "{part}");
}

#[test]
fn only_the_matching_version_of_a_reused_key_goes_and_strangers_are_named() {
    let s = in_history(Engine::Postgres);
    s.sql("INSERT INTO orders VALUES (4, 'bob@example.org', '2019-01-01')");
    s.sql("INSERT INTO items VALUES (40, 4, 'for bob')");
    s.run();
    s.sql(&format!("INSERT INTO orders_old VALUES (99, '{ANN}', '2019-01-01')"));
    s.ebbtide(ERASE).exits(0).says("erased 5").says("1 matching row of the table orders_old");
    assert_eq!(s.text("SELECT email FROM orders_old WHERE id = 4"), "bob@example.org");
    assert_eq!(s.text("SELECT note FROM items_old WHERE order_id = 4"), "for bob");
    assert_settled(&s);
}

#[test]
fn a_table_of_another_engine_is_erased_from_and_a_trigger_stops_it_before_the_log() {
    let (s, history) = (shop(Engine::Mysql), Sandbox::new(Engine::Sqlite));
    s.configure(&format!("databases.history.url = '{}'", history.url));
    s.policy("into = { database = 'history', table = 'orders_old' }\nwaive = ['durability']").run();
    history.sql("CREATE TRIGGER stay BEFORE DELETE ON orders_old BEGIN SELECT RAISE(IGNORE); END");
    s.ebbtide(ERASE).exits(1);
    assert_in_history(&history, 1..=20);
    assert_eq!(found_ids(s.command("find old")).len(), 20);
    history.sql("DROP TRIGGER stay");
    s.ebbtide(ERASE).exits(0).says("erased 5");
    assert_in_history(&history, not_anns());
    assert_settled(&s);
}
