//! Children of several kinds of parent, and children with no index.

use super::*;

each_engine!(
    only_the_children_of_the_named_kind_leave,
    a_hold_follows_the_kind,
    a_join_that_looks_like_half_a_pair_is_warned_of,
    a_subquery_may_name_the_kind,
    a_row_that_where_leaves_out_of_a_foreign_key_keeps_its_parent,
    a_bad_condition_is_refused,
    init_proposes_the_condition,
    a_child_with_no_index_runs_only_while_it_is_small,
);

const JOIN: &str = "table = 'media', on = { owner_id = 'id' }";

/// Posts 1 and 2 have expired. Both tables have a column `state`.
fn blog(engine: Engine, condition: &str) -> Sandbox {
    let s = Sandbox::new(engine);
    s.sql(
        "CREATE TABLE posts (id INTEGER PRIMARY KEY, state VARCHAR(9));
         CREATE TABLE media (id INTEGER PRIMARY KEY, owner_type VARCHAR(9), owner_id INTEGER, state VARCHAR(9));
         CREATE INDEX media_owner ON media (owner_type, owner_id);
         INSERT INTO posts VALUES (1, 'old'), (2, 'old'), (3, 'new');
         INSERT INTO media VALUES (10, 'Post', 1, 'up'), (11, 'User', 1, 'up'), (12, NULL, 1, 'up'),
                                  (20, 'Post', 2, 'up'), (30, 'Post', 3, 'up')",
    );
    s.policy_where("posts", "state = 'old'");
    choose(&s, condition);
    s
}

fn choose(s: &Sandbox, condition: &str) {
    s.policy(&format!("children = [{{ {JOIN}, where = {condition:?} }}]"));
}

fn media(s: &Sandbox) -> Vec<i64> {
    s.ints("SELECT id FROM media ORDER BY id")
}

fn only_the_children_of_the_named_kind_leave(engine: Engine) {
    for keys in [PURGE, FILES, INTO] {
        let s = blog(engine, "media.owner_type = 'Post' AND (state = 'up' OR state = 'state')");
        s.policy(keys).batches_of(1);
        let plan = s.ebbtide("plan").exits(0).says("2 of media");
        assert!(!plan.mentions("[child_index]") && !plan.mentions("[polymorphic]"));
        crash_at(&s, "before-commit");
        s.lose_state();
        let summary = run_around(&s, "UPDATE media SET owner_type = 'User' WHERE id = 20");
        assert_eq!(summary.exits(0).json()["unconfirmed"], 0);
        assert_eq!((media(&s), s.count("posts")), (vec![11, 12, 20, 30], 1));
        if keys != PURGE {
            s.ebbtide("verify").exits(0);
            s.ebbtide("restore old --in-place").exits(0);
            assert_eq!((media(&s), s.count("posts")), (vec![10, 11, 12, 20, 30], 3));
        }
    }
}

fn a_hold_follows_the_kind(engine: Engine) {
    let s = blog(engine, "owner_type = 'Post'");
    s.sql("CREATE TABLE users (id INTEGER PRIMARY KEY); INSERT INTO users VALUES (1)");
    s.configure(&format!(
        "[policies.users]\ndatabase = 'main'\ntable = 'users'\naction = 'purge'\nwhere = 'id = 1'
         children = [{{ {JOIN}, where = \"owner_type = 'User'\" }}]"
    ));
    s.ebbtide("hold add old --match id=1 --reason case").exits(0);
    s.ebbtide("run").exits(0);
    assert_eq!((media(&s), s.count("users")), (vec![10, 12, 30], 0));
}

fn a_join_that_looks_like_half_a_pair_is_warned_of(engine: Engine) {
    let s = blog(engine, "id > 0");
    s.policy(&format!("children = [{{ {JOIN} }}]"));
    s.ebbtide("plan").exits(0).says("[polymorphic]").says("where = \"owner_type = ");
    s.ebbtide("run").exits(0).says("owner_type may say which table");
}

fn a_subquery_may_name_the_kind(engine: Engine) {
    let s = blog(engine, "owner_type = (SELECT state FROM kinds WHERE id = 7)");
    s.sql(
        "CREATE TABLE kinds (id INTEGER, state VARCHAR(9)); INSERT INTO kinds VALUES (7, 'Post')",
    );
    s.run();
    assert_eq!((media(&s), s.archived("main/media", "id")), (vec![11, 12, 30], vec![10, 20]));
}

fn a_row_that_where_leaves_out_of_a_foreign_key_keeps_its_parent(engine: Engine) {
    let s = blog(engine, "id > 0");
    s.sql(
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, post INTEGER, pinned INTEGER,
                             FOREIGN KEY (post) REFERENCES posts (id) ON DELETE CASCADE);
         INSERT INTO notes VALUES (1, 1, 0), (2, 2, 0), (3, 2, 1)",
    );
    s.policy("children = [{ table = 'notes', where = 'pinned = 0' }]");
    assert_eq!(s.run()["kept"]["referenced"], 1);
    assert_eq!(s.ints("SELECT id FROM notes ORDER BY id"), [2, 3]);
}

fn init_proposes_the_condition(engine: Engine) {
    let s = blog(engine, "id > 0");
    s.sql("ALTER TABLE posts ADD created_at BIGINT");
    s.sql(
        "UPDATE posts SET created_at = CASE state WHEN 'old' THEN 1000000000 ELSE 3000000000 END",
    );
    adopt_draft(&s, "");
    s.ebbtide("run old-posts").exits(0);
    assert_eq!(media(&s), [11, 12, 30]);
}

fn a_bad_condition_is_refused(engine: Engine) {
    let s = blog(engine, "id > 0");
    let before = contents(&s, "media");
    for (condition, cause) in [
        ("owner_type = 'Post') OR (1 = 1", "closes a bracket"),
        ("1 = 1", "names none of its columns"),
        ("owner_type = 'Post' AND nothing = 1", "rejects the `where` of media"),
        ("id > 0 AND EXISTS (SELECT 1 WHERE state = 'up')", "rejects the `where` of media"),
        ("owner_id IN (SELECT id FROM posts)", "reads posts"),
    ] {
        choose(&s, condition);
        s.ebbtide("run").exits(2).says(cause);
    }
    assert_eq!(contents(&s, "media"), before);
}

fn a_child_with_no_index_runs_only_while_it_is_small(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql(&format!(
        "CREATE TABLE posts (id INTEGER PRIMARY KEY); CREATE TABLE tags (post INTEGER);
         INSERT INTO posts VALUES {0}; INSERT INTO tags VALUES {0}",
        values(1..=25, |n| n.to_string())
    ));
    s.policy_where("posts", "id <= 21").batches_of(4);
    s.policy("children = [{ table = 'tags', on = { post = 'id' } }]");
    s.ebbtide("run").exits(0).says("tags has no index");
    assert_eq!(s.count("tags"), 4);

    s.sql(&format!("INSERT INTO tags VALUES {}", values(1..=10_000, |_| "25".to_owned())));
    s.policy("where = 'id <= 22'").ebbtide("run").exits(2).says("waive = [\"child_index\"]");
    assert_eq!(s.policy("waive = ['child_index']").run()["deleted"], 1);
}

#[test]
fn init_never_joins_on_a_sqlite_rowid() {
    for id in ["int PRIMARY KEY", "text PRIMARY KEY"] {
        let s = Sandbox::new(Engine::Sqlite);
        s.sql(&format!(
            "CREATE TABLE tenants (id int PRIMARY KEY, retention_days int); INSERT INTO tenants VALUES (7, 30);
             CREATE TABLE posts (id {id}, tenant_id int, created_at bigint);
             INSERT INTO posts VALUES (2, 7, {OLD}), (1, 7, {YOUNG});
             CREATE TABLE media (id integer PRIMARY KEY, owner_type text, owner_id int);
             INSERT INTO media VALUES (1, 'Post', 1), (2, 'Post', 2)"
        ));
        let draft = adopt_draft(&s, "");
        for join in ["\"owner_id\" = \"id\"", "\"tenant_id\" = \"id\""] {
            assert!(draft.contains(join), "{draft}");
        }
        s.run();
        assert_eq!(s.ints("SELECT id FROM media"), [1]);
    }
}
