use super::*;

each_engine!(a_hold_placed_in_mid_run_holds_and_outlives_the_state_folder);

fn a_hold_placed_in_mid_run_holds_and_outlives_the_state_folder(engine: Engine) {
    let s = shop(engine);
    // Slow enough that the last order is still there when the runner has seen the hold.
    s.throttle("max_batch = 3\nmax_rows_per_second = 3");
    let mut run = s.command("run --json").hold_at("before-batch@2").spawn();
    run.wait_at("before-batch@2");
    let mut hold =
        s.command("hold add old --match id=19 --match id=20 --reason case --json").spawn();
    hold.wait_until("the hold is logged", || !s.files("archive/main/items/log").is_empty());
    run.release("before-batch@2");
    let id = hold.wait().exits(0).json()["id"].as_str().unwrap().to_owned();
    s.ebbtide("throttle old --max-rows-per-second 10000").exits(0);
    assert_eq!(run.wait().exits(0).json()["kept"]["held"], 2);

    s.lose_state();
    assert_eq!(s.run()["deleted"], 0);
    assert_eq!(s.ints("SELECT id FROM orders WHERE id <= 20 ORDER BY id"), [19, 20]);
    assert_eq!(s.count("items WHERE order_id <= 20"), 4);
    s.ebbtide(&format!("hold release {id} --reason settled")).exits(0);
    s.run();
    assert_archived(&s, 1..=20);
    assert_settled(&s);
}

#[test]
fn adding_a_hold_does_not_succeed_while_a_runner_is_deaf_to_it() {
    let s = shop(Engine::Sqlite);
    let mut run = s.command("run").hold_at("before-batch").spawn();
    run.wait_at("before-batch");
    run.signal("STOP");
    s.ebbtide("hold add old --match id=20 --reason case --wait 300ms")
        .exits(3)
        .says("not confirmed");
    run.kill();
    assert_eq!(s.run()["kept"]["held"], 1);
}

#[test]
fn a_hold_binds_a_purge_and_a_policy_on_the_child() {
    let s = shop(Engine::Sqlite);
    add_hold(&s, &format!("old --match EMAIL={ANN} --since 2015-01-01"));
    s.configure("[policies.lines]\ndatabase='main'\ntable='items'\naction='purge'\nwhere='id<210'");
    assert_eq!(s.ebbtide("run lines --json").exits(0).json()["kept"]["held"], 6);
    s.policy("action = 'purge'").ebbtide("run old").exits(0);
    assert_eq!(s.ints("SELECT id FROM orders WHERE id <= 20 ORDER BY id"), [12, 16, 20]);
    assert!(entries(&s).iter().all(|entry| !entry.to_string().contains(ANN)));
}

each_engine!(a_shard_added_later_does_not_escape_a_hold);

fn a_shard_added_later_does_not_escape_a_hold(engine: Engine) {
    let (s, second) = (shop(engine), shop(engine));
    let id = add_hold(&s, "old --match id=7");
    s.configure(&format!("[databases.second]\nurl = '{}'", second.url));
    s.configure("[policies.lines]\ndatabase=['main','second']\ntable='items'\naction='purge'\nwhere='id<80'");
    s.policy("database = ['main', 'second']");
    // The first shard's copy of the order must not be what keeps the second's.
    s.sql("DELETE FROM items WHERE order_id = 7");
    s.sql("DELETE FROM orders WHERE id = 7");
    s.ebbtide("run lines").exits(0);
    s.ebbtide("run old").exits(0);
    assert_eq!(second.ints("SELECT order_id FROM items WHERE order_id <= 20"), [7, 7]);

    s.ebbtide(&format!("hold release {id} --reason settled")).exits(0).says("second/orders");
    s.ebbtide("run old").exits(0);
    assert_eq!(second.count("orders"), 4);
    s.ebbtide("hold list").exits(0).says("No holds");
}

#[test]
fn nothing_is_deleted_while_a_hold_cannot_be_read() {
    let s = shop(Engine::Sqlite);
    let id = add_hold(&s, "old --match id=7");
    let side_file = s.files("archive/main/orders/control/holds").remove(0);
    fs::write(&side_file, fs::read_to_string(&side_file).unwrap().replace("\"7\"", "\"8\""))
        .unwrap();
    s.ebbtide("run").exits(1).says(&id);
    assert_eq!(s.count("orders"), 24);
    s.ebbtide("verify").exits(4).says("control/holds/");
    s.ebbtide("hold list").exits(0).says("UNREADABLE");
}

#[test]
fn a_hold_that_could_not_work_is_refused_and_leaves_no_trace() {
    let s = shop(Engine::Postgres);
    for (arguments, complaint) in [
        ("--match emial=x --reason r", "no column emial"),
        ("--match id=seven --reason r", "given for id"),
        ("--match id=7 --reason ' '", "--reason is empty"),
        ("--match id=7 --reason r --until 2001-01-01", "in the past"),
    ] {
        s.ebbtide(&format!("hold add old {arguments}")).exits(2).says(complaint);
    }
    s.ebbtide("hold release 0123 --reason r").exits(2).says("no hold");
    assert_eq!(s.files("archive"), [] as [PathBuf; 0]);
}

#[test]
fn a_hold_lapses_at_its_end_date() {
    let s = shop(Engine::Sqlite);
    add_hold(&s, "old --match id=8 --until 2999-01-01");
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(4);
    add_hold(&s, &format!("old --match id=7 --until {soon:.0}"));
    wait_until("the hold has lapsed", || jiff::Timestamp::now() > soon);
    let listed = s.ebbtide("hold list --json").exits(0).json_lines();
    assert_eq!(listed.iter().map(|hold| &hold["in_force"]).collect::<Vec<_>>(), [true, false]);
    s.run();
    assert_eq!(s.ints("SELECT id FROM orders WHERE id <= 20"), [8]);
}

#[test]
fn a_hold_keeps_the_children_that_another_policy_names_and_logs_no_value() {
    let s = shop(Engine::Sqlite);
    s.configure("[policies.export]\ndatabase = 'main'\ntable = 'orders'\naction = 'copy'");
    s.configure("[policies.items]\ndatabase = 'main'\ntable = 'items'\naction = 'purge'\nwhere = 'order_id <= 20'");
    s.ebbtide(&format!("hold add export --match email={ANN} --reason 'case of {ANN}'")).exits(0);
    assert_eq!(s.ebbtide("run items --json").exits(0).json()["kept"]["held"], 10);
    assert!(entries(&s).iter().all(|entry| !entry.to_string().contains(ANN)));
}

each_engine!(a_hold_keeps_the_archived_rows_that_the_source_calls_equal);

fn a_hold_keeps_the_archived_rows_that_the_source_calls_equal(engine: Engine) {
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    // A type, a stored value, another spelling of it, and whether `find` knows that spelling.
    let cases = engine.pick(
        vec![
            ("text COLLATE blind", "Ann@X", "ann@x".to_owned(), true),
            ("numeric", "1.50", "1.5".to_owned(), true),
            ("uuid", uuid, uuid.replace('-', ""), true),
            ("inet", "::1", "0:0::1".to_owned(), false),
        ],
        vec![
            ("varchar(9)", "Ann@X", "ann@x".to_owned(), true),
            ("decimal(60,4)", "1.5", "1.50".to_owned(), true),
        ],
        vec![
            ("text COLLATE NOCASE", "Ann@X", "ann@x".to_owned(), true),
            ("text COLLATE RTRIM", "ann  ", "ann".to_owned(), true),
        ],
    );
    for (kind, stored, typed, is_found) in cases {
        let s = Sandbox::with_events(engine, 8);
        if engine == Engine::Postgres {
            s.sql("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)");
        }
        s.sql(&format!("ALTER TABLE events ADD who {kind}"));
        s.sql(&format!("UPDATE events SET who = '{stored}' WHERE id = 2"));
        s.policy("keep_archive = '100 days'").run();
        let found = s.ebbtide(&format!("find old --match who={typed} --json")).exits(0);
        assert!(!is_found || found.json()["id"] == 2, "{kind}");
        add_hold(&s, &format!("old --match who={typed}"));
        s.ebbtide("expire --yes").exits(0);
        assert_eq!(s.archived("main/events", "id"), [2], "{kind}");
    }
}
