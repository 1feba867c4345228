//! Parents with their children.

use super::crashes::kill_at_random;
use super::*;

each_engine!(
    a_family_moves_and_restores_whole_under_any_delete_rule,
    no_order_is_ever_seen_without_its_items,
    a_child_added_or_changed_mid_move_leaves_with_its_family,
    a_referenced_parent_stays,
    a_chain_within_one_table_goes_from_its_end,
    a_named_join_stands_in_for_a_missing_constraint,
    batches_count_children_and_a_huge_family_is_reported,
);
each_server!(a_child_inserted_during_the_delete_is_never_cascaded_away);

const TABLES: [&str; 3] = ["orders", "items", "notes"];

fn a_family_moves_and_restores_whole_under_any_delete_rule(engine: Engine) {
    for on_delete in ["", "ON DELETE CASCADE"] {
        let sandbox = shop(engine, on_delete);
        let before = TABLES.map(|table| contents(&sandbox, table));
        sandbox
            .ebbtide("plan")
            .exits(0)
            .says("10 of orders\n           └─ 20 of items\n              └─ 40 of notes");
        let summary = sandbox.run();
        assert_eq!(
            [
                &summary["archived"],
                &summary["children"]["items"]["deleted"],
                &summary["children"]["notes"]["archived"]
            ],
            [10, 20, 40]
        );
        assert_eq!(
            TABLES.map(|table| sandbox.archived(&format!("main/{table}"), "id")),
            [ids(1..=10), ids(1..=20), ids(1..=40)]
        );
        sandbox.ebbtide("verify").exits(0);

        sandbox.ebbtide("restore old --match id=2").exits(0);
        assert_eq!(TABLES.map(|table| sandbox.count(&format!("{table}_restored"))), [1, 2, 4]);
        sandbox.ebbtide("restore old --in-place").exits(0);
        assert_eq!(TABLES.map(|table| contents(&sandbox, table)), before);
    }
}

/// 600 more expired orders, so that work is left for every kill.
pub fn enlarge(sandbox: &Sandbox) {
    sandbox.sql(
        "INSERT INTO orders SELECT 100 + a.id * 30 + b.id, 'closed', (SELECT min(created_at) FROM orders) FROM orders a, notes b WHERE b.id <= 30;
         INSERT INTO items SELECT o.id, i.line, 2 * o.id + i.line FROM orders o, items i WHERE o.id > 100 AND i.order_id = 1;
         INSERT INTO notes SELECT 2 * i.id + n.id, i.order_id, i.line, 'note' FROM items i, notes n WHERE i.order_id > 100 AND n.id <= 2",
    );
}

fn no_order_is_ever_seen_without_its_items(engine: Engine) {
    let sandbox = shop(engine, "ON DELETE CASCADE");
    enlarge(&sandbox);
    let before = TABLES.map(|table| sandbox.ints(&format!("SELECT id FROM {table} ORDER BY id")));
    let sizes = "SELECT (SELECT count(*) FROM orders) * 4, (SELECT count(*) FROM items) * 2, (SELECT count(*) FROM notes)";
    kill_at_random(&sandbox, 10, || {
        let sizes = sandbox.rows(sizes).remove(0);
        assert!(sizes[0] == sizes[1] && sizes[1] == sizes[2], "{sizes:?}");
    });
    sandbox.run();
    for (table, before) in TABLES.iter().zip(before) {
        let mut after = sandbox.archived(&format!("main/{table}"), "id");
        after.extend(sandbox.ints(&format!("SELECT id FROM {table}")));
        after.sort_unstable();
        assert_eq!(after, before);
    }
}

fn a_child_added_or_changed_mid_move_leaves_with_its_family(engine: Engine) {
    let sandbox = shop(engine, "ON DELETE CASCADE");
    let change = "INSERT INTO notes VALUES (99, 1, 0, 'late'); UPDATE items SET id = -1 WHERE id = 5; DELETE FROM notes WHERE id = 40";
    run_around(&sandbox, change).exits(0);
    assert_eq!(sandbox.archived("main/orders", "id"), ids(1..=10));
    assert_eq!(sandbox.archived("main/items", "id"), [vec![-1], ids(1..=4), ids(6..=20)].concat());
    assert_eq!(sandbox.archived("main/notes", "id"), [ids(1..=39), vec![99]].concat());
}

fn a_child_inserted_during_the_delete_is_never_cascaded_away(engine: Engine) {
    let sandbox = shop(engine, "ON DELETE CASCADE");
    let mut run = sandbox.command("run").hold_at("before-batch").hold_at("before-recount").spawn();
    run.wait_at("before-batch");
    let application = sandbox.session();
    application.sql("BEGIN; INSERT INTO notes VALUES (99, 1, 0, 'late')");
    run.release("before-batch");
    run.wait_at("before-recount");
    assert_eq!(sandbox.ints("SELECT id FROM orders WHERE id <= 10"), [1]);
    application.sql("COMMIT");
    run.release("before-recount");
    run.wait().exits(0);
    assert_eq!(sandbox.archived("main/notes", "id"), [ids(1..=40), vec![99]].concat());
}

fn a_referenced_parent_stays(engine: Engine) {
    for (on_delete, keys) in [("", ""), ("ON DELETE CASCADE", "keep_referenced_by = ['disputes']")]
    {
        let sandbox = Sandbox::with_events(engine, 200);
        sandbox.sql(&format!(
            "CREATE TABLE disputes (event_id BIGINT PRIMARY KEY, FOREIGN KEY (event_id) REFERENCES events (id) {on_delete});
             INSERT INTO disputes VALUES (42)"
        ));
        sandbox.policy(keys);
        let summary = run_around(&sandbox, "INSERT INTO disputes VALUES (43)").exits(0).json();
        assert_eq!([&summary["deleted"], &summary["kept"]["referenced"]], [98, 2]);
        assert_eq!(sandbox.count("disputes"), 2);
        sandbox.assert_each_event_once(200);
    }
}

fn a_chain_within_one_table_goes_from_its_end(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    sandbox.sql(
        "CREATE TABLE posts (id INTEGER PRIMARY KEY, parent INTEGER, FOREIGN KEY (parent) REFERENCES posts (id));
         CREATE INDEX posts_parent ON posts (parent);
         INSERT INTO posts VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 4), (6, 5), (7, 6), (8, NULL), (100, 8)",
    );
    sandbox.policy_where("posts", "id < 100");
    let summary = sandbox.run();
    assert_eq!([&summary["deleted"], &summary["kept"]["referenced"]], [7, 1]);
    sandbox.ebbtide("restore old --in-place").exits(0);
    assert_eq!(sandbox.count("posts"), 9);
}

fn a_named_join_stands_in_for_a_missing_constraint(engine: Engine) {
    for action in ["archive", "purge"] {
        let sandbox = Sandbox::with_events(engine, 20);
        sandbox.sql(
            "CREATE TABLE tags (event BIGINT, tag INTEGER); CREATE INDEX tags_event ON tags (event);
             INSERT INTO tags VALUES (1, 5), (1, 5), (2, 6), (20, 7), (NULL, 8)",
        );
        sandbox.policy(&format!(
            "action = '{action}'\nchildren = [{{ table = 'tags', on = {{ event = 'id' }} }}]"
        ));
        assert_eq!(sandbox.run()["children"]["tags"]["deleted"], 3);
        assert_eq!(sandbox.ints("SELECT tag FROM tags ORDER BY tag"), [7, 8]);
        for _ in (0..2).filter(|_| action == "archive") {
            sandbox.ebbtide("restore old").exits(0);
            assert_eq!(sandbox.ints("SELECT tag FROM tags_restored ORDER BY tag"), [5, 5, 6]);
        }
    }
}

fn batches_count_children_and_a_huge_family_is_reported(engine: Engine) {
    let sandbox = shop(engine, "");
    sandbox.batches_of(14);
    assert_eq!(sandbox.run()["batches"], 5);

    // 62 * 64 * 64 notes are just past the limit of 250,000 rows.
    sandbox.sql(&format!(
        "CREATE TABLE n (n INTEGER); INSERT INTO n VALUES ({})",
        ids(0..=63).iter().map(i64::to_string).collect::<Vec<_>>().join("),(")
    ));
    sandbox.sql("INSERT INTO notes SELECT 1000 + a.n * 4096 + b.n * 64 + c.n, 11, 0, '' FROM n a, n b, n c WHERE a.n < 62");
    sandbox.sql("UPDATE orders SET created_at = '2001-01-01 00:00:00' WHERE id <= 13");
    let summary = sandbox.ebbtide("run --json").exits(5).says("250000 rows").json();
    assert_eq!([&summary["deleted"], &summary["kept"]["failed"]], [2, 1]);
    assert_eq!(sandbox.ints("SELECT id FROM orders WHERE id <= 13"), [11]);
}

each_engine!(children_that_reference_each_other_leave_with_their_parent);

fn children_that_reference_each_other_leave_with_their_parent(engine: Engine) {
    for on_delete in ["ON DELETE RESTRICT", "ON DELETE CASCADE"] {
        let sandbox = Sandbox::with_events(engine, 20);
        sandbox.sql(&format!(
            "CREATE TABLE comments (id INTEGER PRIMARY KEY, event BIGINT, parent INTEGER,
               FOREIGN KEY (event) REFERENCES events (id), FOREIGN KEY (parent) REFERENCES comments (id) {on_delete});
             CREATE INDEX comments_event ON comments (event); CREATE INDEX comments_parent ON comments (parent);
             INSERT INTO comments VALUES (1, 1, NULL), (2, 1, 1), (3, 1, 2), (4, 1, 1), (5, 2, NULL), (6, 20, 5)"
        ));
        let summary = sandbox.policy("children = ['comments']").run();
        assert_eq!([&summary["deleted"], &summary["kept"]["referenced"]], [9, 1]);
        assert_eq!(
            (sandbox.archived("main/comments", "id"), sandbox.count("comments")),
            (ids(1..=4), 2)
        );
    }
}

#[test]
fn a_sqlite_child_is_joined_in_its_parent_s_collation() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    sandbox.sql(
        "CREATE TABLE users (name TEXT COLLATE NOCASE NOT NULL PRIMARY KEY);
         CREATE TABLE logins (id INTEGER PRIMARY KEY, name TEXT REFERENCES users (name));
         CREATE INDEX logins_name ON logins (name);
         INSERT INTO users VALUES ('Bob'); INSERT INTO logins VALUES (1, 'bob')",
    );
    sandbox.policy_where("users", "name = 'Bob'").policy("children = ['logins']").run();
    assert_eq!((sandbox.archived("main/logins", "id"), sandbox.count("logins")), (vec![1], 0));
}
