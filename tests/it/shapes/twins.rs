//! Telling equal rows of a table with no key from copies of one row, across runs and restores.

use super::*;

each_engine!(
    a_newer_copy_supersedes_only_one_twin,
    a_restored_row_is_no_version_of_one_that_shares_its_index,
    a_period_for_each_tenant_needs_no_key,
    duckdb_counts_each_twin_once,
);

/// Two runs have archived two twins and then a third.
fn three_twins(engine: Engine, keys: &str) -> Sandbox {
    let s = Sandbox::new(engine);
    s.sql("CREATE TABLE samples (item INTEGER, clock BIGINT, val INTEGER); CREATE INDEX samples_item ON samples (item)");
    by_clock(&s, "samples");
    s.policy(keys);
    for copies in [2, 1] {
        s.sql(&format!(
            "INSERT INTO samples VALUES {}",
            values(0..copies, |_| format!("1, {OLD}, 0"))
        ));
        assert_eq!(s.run()["archived"], copies);
    }
    s
}

fn a_newer_copy_supersedes_only_one_twin(engine: Engine) {
    for keys in [FILES, INTO] {
        let s = three_twins(engine, keys);
        assert_eq!(restore_and_release(&s, "--run last", 0)["restored"], 1);
        s.run();
        assert_eq!((found(&s, ""), found(&s, "--all-versions")), (3, 4));
        assert_eq!(s.ebbtide("restore old --json").exits(0).json()["restored"], 3);
        assert_eq!(
            s.ebbtide("restore old --in-place --dry-run --json").exits(0).json()["restored"],
            3
        );
        assert_eq!(restore_and_release(&s, "", 0)["restored"], 3);

        // All three were back, and only one is taken again.
        s.sql(&format!("DELETE FROM samples; INSERT INTO samples VALUES (1, {OLD}, 0)"));
        s.run();
        assert_eq!(found(&s, ""), 3);
        for restored in [3, 0] {
            assert_eq!(
                s.ebbtide("restore old --in-place --json").exits(0).json()["restored"],
                restored
            );
        }
        assert_eq!(s.count("samples"), 3);
    }
}

fn a_restored_row_is_no_version_of_one_that_shares_its_index(engine: Engine) {
    let s = three_twins(engine, FILES);
    restore_and_release(&s, "", 0);
    s.sql(&format!("DELETE FROM samples; INSERT INTO samples VALUES (1, {OLD}, 7)"));
    s.run();
    assert_eq!(found(&s, ""), 4);
}

fn duckdb_counts_each_twin_once(engine: Engine) {
    let s = three_twins(engine, FILES);
    restore_and_release(&s, "--run last", 0);
    assert_eq!(queried(&s, "--live", "SELECT count(*) FROM samples"), "3");
    s.run();
    assert_eq!(queried(&s, "", "SELECT count(*) FROM samples"), "3");
}

fn a_period_for_each_tenant_needs_no_key(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql(&format!(
        "CREATE TABLE tenants (id INTEGER PRIMARY KEY, days INTEGER); INSERT INTO tenants VALUES (1, 30), (2, 30);
         CREATE TABLE samples (tenant INTEGER, clock BIGINT); CREATE INDEX samples_tenant ON samples (tenant);
         INSERT INTO samples VALUES {}",
        values([1, 1, 2, 2, 3], |tenant| format!("{tenant}, {OLD}"))
    ));
    by_clock(&s, "samples");
    s.policy("retain_from = { table = 'tenants', on = { tenant = 'id' }, days = 'days' }");
    let summary = run_around(&s, "UPDATE tenants SET days = 20000 WHERE id = 2").json();
    assert_eq!(summary["deleted"], 2);
    assert_eq!(s.ints("SELECT tenant FROM samples ORDER BY tenant"), [2, 2, 3]);
    assert_eq!(s.archived("main/samples", "tenant"), [1, 1]);
}

#[test]
fn a_sqlite_row_keeps_its_rowid_where_that_is_free() {
    for keys in [FILES, INTO] {
        let s = Sandbox::new(Engine::Sqlite);
        s.sql(&format!(
            "CREATE TABLE samples (item INTEGER, clock BIGINT);
             INSERT INTO samples (rowid, item, clock) VALUES (1, 1, {OLD}), (2, 2, {OLD}), (9, 3, {OLD})"
        ));
        by_clock(&s, "samples");
        s.policy(keys).run();
        s.sql(&format!("INSERT INTO samples VALUES (0, {YOUNG})"));
        for restored in [3, 0] {
            assert_eq!(restore_and_release(&s, "", 0)["restored"], restored);
            assert_eq!(s.ints("SELECT rowid FROM samples ORDER BY item"), [1, 10, 2, 9]);
        }
        assert_eq!(found(&s, "--live"), 4);
        s.run();
        assert_eq!(found(&s, ""), 3);
    }
}

#[test]
fn sqlite_children_cannot_be_joined_to_a_rowid_that_a_restore_may_change() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql(&format!(
        "CREATE TABLE samples (item INTEGER, clock BIGINT); INSERT INTO samples VALUES (1, {OLD});
         CREATE TABLE tags (id INTEGER PRIMARY KEY, sample INTEGER); INSERT INTO tags VALUES (1, 1)"
    ));
    by_clock(&s, "samples");
    s.policy("children = [{ table = 'tags', on = { sample = 'rowid' } }]");
    s.ebbtide("run").exits(2).says("Join on a key of samples");
    assert_eq!((s.count("samples"), s.count("tags")), (1, 1));
}

#[test]
fn sqlite_twins_return_with_their_own_children() {
    for keys in [FILES, INTO] {
        let s = Sandbox::new(Engine::Sqlite);
        s.sql("CREATE TABLE samples (item INTEGER, clock BIGINT); CREATE TABLE tags (item INTEGER, tag TEXT)");
        by_clock(&s, "samples");
        s.policy(keys).policy("children = [{ table = 'tags', on = { item = 'item' } }]");
        s.sql("CREATE UNIQUE INDEX samples_item ON samples (item)");
        for _ in 0..2 {
            s.sql(&format!(
                "INSERT INTO samples VALUES (1, {OLD}); INSERT INTO tags VALUES (1, 'a')"
            ));
            s.run();
        }
        for _ in 0..2 {
            s.ebbtide("restore old").exits(0);
            assert_eq!((s.count("samples_restored"), s.count("tags_restored")), (2, 2));
        }
    }
}
