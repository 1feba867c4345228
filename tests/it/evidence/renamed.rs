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
    let purge = |table: &str| {
        let keys =
            format!("database = 'main'\ntable = '{table}'\naction = 'purge'\nwhere = 'id > 0'");
        s.configure(&format!("[policies.{table}]\n{keys}"));
    };
    purge("positions");
    for command in ["plan positions", "run positions"] {
        s.ebbtide(command).exits(2).says("main/items, which is gone");
    }
    s.sql("CREATE VIEW items AS SELECT * FROM positions");
    s.ebbtide("run positions").exits(2).says("which is gone");
    // A table that is nothing like it goes on.
    purge("events");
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
