//! Holds, where a database or a table gets another name.

use super::*;

/// Adds `alias`, the same database, and on it the policy `twin`, which purges what `old` archives.
fn add_alias(s: &Sandbox) {
    s.configure(&format!("databases.alias.url = '{}'", s.url));
    s.configure(
        "[policies.twin]\ndatabase = 'alias'\ntable = 'orders'\naction = 'purge'
         where = 'id <= 20'\nchildren = ['items']",
    );
}

#[test]
fn no_new_name_for_the_database_or_the_table_escapes_a_hold() {
    let renamed =
        |s: &Sandbox| s.write("ebbtide.toml", s.read("ebbtide.toml").replace("main", "other"));
    let s = shop(Engine::Sqlite);
    add_hold(&s, &format!("old --match email={ANN}"));
    renamed(&s);
    s.ebbtide("run").exits(2).says("legal holds");
    s.lose_state();
    assert_eq!(s.ebbtide("plan --json").exits(0).json()["kept"]["held"], 5);
    assert_eq!(s.run()["kept"]["held"], 5);

    s.configure(&format!("databases.alias.url = '{}'", s.url));
    s.configure("[policies.items]\ndatabase = 'alias'\ntable = 'items'\naction = 'purge'\nwhere = 'order_id <= 20'");
    assert_eq!(s.ebbtide("run items --json").exits(0).json()["kept"]["held"], 10);

    s.sql("ALTER TABLE orders RENAME TO sales");
    s.policy("table = 'sales'").ebbtide("run old").exits(2).says("no longer names");
    s.ebbtide("erase old --match id=1 --reason request --yes").exits(0).says("other/orders");
    assert_eq!(s.count("sales WHERE id <= 20"), 5);
}

each_engine!(no_policy_takes_the_held_rows_of_a_renamed_table);

fn no_policy_takes_the_held_rows_of_a_renamed_table(engine: Engine) {
    let s = shop(engine);
    s.load_events(20);
    let hold = add_hold(&s, "old --match id=3");
    s.sql("ALTER TABLE items RENAME TO positions");
    add_purge(&s, "positions", "main", "positions");
    for command in ["plan positions", "run positions"] {
        s.ebbtide(command).exits(2).says("main/items, which is gone");
    }
    s.sql("CREATE VIEW items AS SELECT * FROM positions");
    s.ebbtide("run positions").exits(2).says("which is gone");
    // A table that is nothing like it goes on.
    add_purge(&s, "events", "main", "events");
    s.ebbtide("run events").exits(0);

    s.policy("children = ['positions']");
    add_hold(&s, "old --match id=3");
    s.ebbtide(&format!("hold release {hold} --reason moved")).exits(0);
    s.ebbtide("run positions").exits(0);
    assert_eq!(s.ints("SELECT order_id FROM positions"), [3, 3]);
}

#[test]
fn a_hold_under_another_name_stops_erase_and_expire() {
    let s = archived_shop();
    add_alias(&s);
    add_hold(&s, "twin --match id=3");
    for confirmation in ["", "--yes"] {
        let erase = format!("erase old --match id=3 --reason r --json {confirmation}");
        assert_eq!(s.ebbtide(&erase).exits(0).json()["held"], 1);
    }
    s.policy("keep_archive = '1 year'").ebbtide("expire old --yes").exits(0);
    assert_archived(&s, [3]);
}

#[test]
fn a_runner_under_another_name_obeys_a_new_hold() {
    let s = shop(Engine::Sqlite);
    add_alias(&s);
    s.ebbtide("pause twin").exits(0);
    let mut run = s.command("run twin --json").spawn();
    run.wait_until("it has the table", || {
        s.ebbtide("status twin --json").json()["runner"].is_string()
    });
    add_hold(&s, "old --match id=3");
    s.ebbtide("resume twin").exits(0);
    assert_eq!(run.wait().exits(0).json()["kept"]["held"], 1);
}

#[test]
fn rows_restored_in_place_are_held_under_every_name() {
    let s = archived_shop();
    add_alias(&s);
    s.ebbtide("restore old --in-place --match id=3").exits(0);
    assert_eq!(s.ebbtide("run twin --json").exits(0).json()["kept"]["held"], 1);
}

#[test]
fn verify_names_a_lost_index_of_holds_and_a_childs_lost_log() {
    let s = archived_shop();
    let hold = add_hold(&s, "old --match id=3");
    s.write("archive/.holds/.DS_Store", "");
    s.run();
    s.write(&format!("archive/.holds/{hold}-0.json"), "junk");
    s.ebbtide("run").exits(1).says("Nothing is deleted until");
    s.ebbtide("verify").exits(4).says(".holds is damaged");
    fs::remove_dir_all(s.path("archive/.holds")).unwrap();
    s.ebbtide("verify").exits(4).says(&format!("lacks hold {hold}"));
    s.ebbtide("verify --archive archive").exits(0);
    fs::remove_dir_all(s.path("archive/main/items/log")).unwrap();
    s.ebbtide("verify --archive archive").exits(4).says("items/log was removed");
}

each_server!(a_hold_binds_its_database_by_another_address);

fn a_hold_binds_its_database_by_another_address(engine: Engine) {
    let s = shop(engine);
    add_alias(&s);
    let proxy = Proxy::to(s.server().port);
    s.configure(&format!("databases.alias.url = '{}'", proxy.url(&s.url)));
    add_hold(&s, "old --match id=3");
    assert_eq!(s.ebbtide("run twin --json").exits(0).json()["kept"]["held"], 1);
}

#[test]
fn a_hold_binds_a_second_name_when_the_servers_ids_change_or_cannot_be_read() {
    let replace_file = |s: &Sandbox, file: &str| {
        fs::copy(file, s.path("copy.db")).unwrap();
        fs::rename(s.path("copy.db"), file).unwrap();
    };
    for is_down in [false, true] {
        let s = shop(Engine::Sqlite);
        s.policy("where = 'id = 1'").run();
        add_alias(&s);
        let file = s.url.trim_start_matches("sqlite:");
        s.sql("PRAGMA journal_mode = DELETE");
        if is_down {
            fs::rename(file, s.path("away.db")).unwrap();
            s.ebbtide("hold add old --match id=3 --reason r").exits(2).says("not confirmed");
            fs::rename(s.path("away.db"), file).unwrap();
        } else {
            add_hold(&s, "old --match id=3");
        }
        replace_file(&s, file);
        assert_eq!(s.ebbtide("run twin --json").exits(0).json()["kept"]["held"], 1);
    }
}

#[test]
fn a_renamed_table_with_many_new_columns_is_still_recognised() {
    let s = shop(Engine::Sqlite);
    add_hold(&s, "old --match id=3");
    s.sql("ALTER TABLE items RENAME TO positions");
    for column in ["a", "b", "c", "d"] {
        s.sql(&format!("ALTER TABLE positions ADD {column} integer"));
    }
    add_purge(&s, "wide", "main", "positions");
    s.ebbtide("run wide").exits(2).says("main/items, which is gone");
}

#[test]
fn a_hold_on_a_partition_or_its_parent_stops_the_other() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(
        "CREATE TABLE t (id integer PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3);
         CREATE TABLE high PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (2), (3), (4)",
    );
    for table in ["t", "low", "high"] {
        add_purge(&s, table, "main", table);
    }
    let hold = add_hold_beside_a_runner(&s, "t", "low");
    s.ebbtide("erase low --match id=1 --reason r --yes").exits(2).says(ANOTHER_NAME);
    s.ebbtide(&format!("hold release {hold} --reason moved")).exits(0);

    add_hold(&s, "low --match id=1");
    for command in ["plan t", "run t"] {
        s.ebbtide(command).exits(2).says(ANOTHER_NAME);
    }
    s.ebbtide("run low high").exits(0);
    assert_eq!(s.ints("SELECT id FROM t"), [1]);
}

on_engines!([mysql, mariadb]: a_hold_stops_a_policy_in_another_database_of_its_server);

fn a_hold_stops_a_policy_in_another_database_of_its_server(engine: Engine) {
    let (s, next_door) = (Sandbox::with_events(engine, 20), Sandbox::with_events(engine, 20));
    s.configure(&format!("databases.ops.url = '{}'", next_door.url));
    add_purge(&s, "across", "ops", &format!("{}.events", s.database));
    add_hold_beside_a_runner(&s, "old", "across");
    assert_eq!(s.count("events"), 20);
    // That database's own table of the same name is not held.
    add_purge(&s, "own", "ops", "events");
    s.ebbtide("run own").exits(0);
    assert_eq!(next_door.count("events"), 0);
}

const ANOTHER_NAME: &str = "reaches by another name";

fn add_purge(s: &Sandbox, policy: &str, database: &str, table: &str) {
    let keys = format!("database = '{database}'\ntable = '{table}'\naction = 'purge'");
    s.configure(&format!("[policies.{policy}]\n{keys}\nwhere = 'id > 0'"));
}

/// Holds row 1 through `policy`, which must end a run of `other` that is under way.
fn add_hold_beside_a_runner(s: &Sandbox, policy: &str, other: &str) -> String {
    s.ebbtide(&format!("pause {other}")).exits(0);
    let mut run = s.command(&format!("run {other}")).spawn();
    run.wait_until("it has the table", || {
        s.ebbtide(&format!("status {other} --json")).json()["runner"].is_string()
    });
    let hold = add_hold(s, &format!("{policy} --match id=1"));
    s.ebbtide(&format!("resume {other}")).exits(0);
    run.wait().exits(2).says(ANOTHER_NAME);
    hold
}
