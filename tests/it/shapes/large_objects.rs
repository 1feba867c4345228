//! PostgreSQL's large objects.

use super::*;

/// Documents 1 to 5 have expired. 1 and 2 share an object, 3 shares one with the young 6, 4 has
/// none and 5 names one that is gone. Page 1 belongs to document 1.
fn documents() -> Sandbox {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(&format!(
        "CREATE TABLE docs (id int PRIMARY KEY, clock bigint, body oid);
         CREATE TABLE pages (id int PRIMARY KEY, doc int UNIQUE REFERENCES docs, scan oid);
         SELECT lo_from_bytea(n, convert_to(repeat(n::text, 2000), 'UTF8') || '\\x00ff') FROM generate_series(101, 103) n;
         INSERT INTO docs VALUES (1, {OLD}, 101), (2, {OLD}, 101), (3, {OLD}, 102), (4, {OLD}, NULL),
                                 (5, {OLD}, 999), (6, {YOUNG}, 102);
         INSERT INTO pages VALUES (1, 1, 103)"
    ));
    by_clock(&s, "docs");
    s.policy("children = ['pages']\nlarge_objects = ['Body', 'pages.scan']").batches_of(1);
    s
}

fn objects(s: &Sandbox) -> Vec<Vec<String>> {
    s.rows("SELECT oid, md5(lo_get(oid)) FROM pg_largeobject_metadata ORDER BY oid")
}

#[test]
fn postgres_objects_leave_and_return_with_their_rows() {
    for keys in [PURGE, FILES, INTO] {
        let s = documents();
        let before = (contents(&s, "docs"), objects(&s));
        s.policy(keys);
        crash_at(&s, "before-commit");
        assert_eq!(objects(&s), before.1);
        crash_at(&s, "committed");
        s.run();
        assert_eq!((s.count("docs"), &objects(&s)[..]), (1, &before.1[1..2]));
        for _ in (0..2).filter(|_| keys != PURGE) {
            s.ebbtide("restore old --in-place").exits(0);
            assert_eq!((contents(&s, "docs"), objects(&s)), before);
        }
    }
}

#[test]
fn a_postgres_object_that_changes_is_copied_again() {
    let s = documents();
    run_around(&s, "SELECT lo_put(103, 0, 'new')").exits(0);
    s.ebbtide("restore old").exits(0);
    assert_eq!(s.text("SELECT encode(lo_get(scan, 0, 3), 'escape') FROM pages_restored"), "new");
}

#[test]
fn a_postgres_object_of_a_held_row_or_of_another_table_stays() {
    let s = documents();
    s.sql("CREATE TABLE others (files oid[]); INSERT INTO others VALUES ('{103}')");
    s.ebbtide("hold add old --match id=2 --reason case").exits(0);
    assert_eq!((&s.run()["deleted"], objects(&s).len()), (&4.into(), 3));
}

#[test]
fn a_postgres_restore_never_attaches_a_row_to_another_object() {
    let s = documents();
    s.run();
    s.sql("SELECT lo_from_bytea(101, 'another')");
    assert_eq!(s.ebbtide("restore old --in-place --json").exits(5).json()["conflicts"], 2);
    assert_eq!(
        (s.ints("SELECT id FROM docs ORDER BY id"), objects(&s).len()),
        (vec![3, 4, 5, 6], 2)
    );
}

#[test]
fn postgres_objects_are_named_by_the_refusal_and_by_init() {
    let s = documents();
    s.policy("large_objects = ['clock']")
        .ebbtide("run")
        .exits(2)
        .says("no oid column")
        .says("large_objects = [\"pages.scan\"]");
    s.policy("large_objects = ['body', 'pages.scan']");
    connect_with_planned_grants(&s, "docs");
    s.ebbtide("run").exits(2).says("only their owner can unlink them");
    s.sql("ALTER TABLE docs RENAME clock TO created_at");
    assert!(adopt_draft(&s, "").contains("large_objects = [\"body\", \"pages.scan\"]"));
    assert_eq!(s.run()["archived"], 5);
}

#[test]
fn a_shared_postgres_object_that_has_changed_is_named_or_gets_a_new_number() {
    let s = documents();
    let bytes = s.text("SELECT md5(lo_get(102))");
    s.run();
    s.sql("SELECT lo_put(102, 0, 'new')");
    let in_place = s.ebbtide("restore old --in-place --match id=3").exits(5);
    assert!(!in_place.says("large object 102, which docs.body names").mentions("newer row"));
    for restored in [1, 0] {
        assert_eq!(
            s.ebbtide("restore old --match id=3 --json").exits(0).json()["restored"],
            restored
        );
        assert_eq!(s.text("SELECT md5(lo_get(body)) FROM docs_restored"), bytes);
        assert_eq!(objects(&s).len(), 2);
    }
}

#[test]
fn an_erasure_takes_the_postgres_objects_of_restored_rows() {
    let s = documents();
    s.sql("DELETE FROM docs WHERE id > 1; SELECT lo_unlink(102)");
    s.run();
    s.ebbtide("restore old").exits(0);
    assert_eq!(objects(&s).len(), 2);
    s.ebbtide("keygen --secret privacy.key").exits(0);
    s.configure(
        "privacy_key = 'privacy.key'\n[[subjects.author]]\ndatabase = 'main'\ntable = 'docs'
        column = 'id'\nchildren = ['pages']\nlarge_objects = ['body', 'pages.scan']",
    );
    s.ebbtide("subject erase author=1 --reason request --yes").exits(0);
    assert_eq!((s.count("docs_restored"), objects(&s).len()), (0, 0));
}

#[test]
fn a_postgres_table_with_no_key_is_purged_with_its_objects() {
    let s = documents();
    s.sql("DROP TABLE pages; ALTER TABLE docs DROP COLUMN id");
    s.unset("policies.old.children").policy("large_objects = ['body']");
    s.ebbtide("run").exits(2).says("has no key");
    let before = objects(&s);
    s.policy(PURGE);
    crash_at(&s, "before-commit");
    assert_eq!((s.count("docs"), &objects(&s)), (6, &before));
    assert_eq!(s.run()["deleted"], 5);
    assert_eq!((s.count("docs"), &objects(&s)[..]), (1, &before[1..]));
}
