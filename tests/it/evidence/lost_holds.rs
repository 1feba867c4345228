//! A hold outlives the loss of its log entry, a crash while it is added, and a broken state folder.

use super::*;

each_engine!(nothing_is_deleted_while_a_holds_log_entry_is_lost);

fn nothing_is_deleted_while_a_holds_log_entry_is_lost(engine: Engine) {
    let s = shop(engine);
    s.policy("keep_archive = '1 year'").run();
    add_orders(&s, [30, 31], "2019-01-01 00:00:00");
    let id = add_hold(&s, "old --match id=30 --match id=4");
    fs::remove_file(s.files("archive/main/orders/log").pop().unwrap()).unwrap();
    s.lose_state();

    for command in ["run", "plan", "expire --yes", "erase old --match id=999 --reason r --yes"] {
        s.ebbtide(command).exits(2).says(&format!("has lost hold {id}"));
    }
    assert_eq!(s.count("orders WHERE id >= 30"), 2);
    assert_archived(&s, 1..=20);
    for command in ["verify", "verify old", "verify --archive archive"] {
        s.ebbtide(command).exits(4).says(&id);
    }
    s.ebbtide("hold list").exits(0).says("UNREADABLE");

    add_hold(&s, "old --match id=30");
    s.ebbtide(&format!("hold release {id} --reason 'added again'")).exits(0);
    assert_eq!(s.run()["kept"]["held"], 1);
    assert_settled(&s);
}

#[test]
fn a_hold_that_was_a_logs_only_entry_is_missed_too() {
    let s = Sandbox::with_events(Engine::Sqlite, 10);
    let id = add_hold(&s, "old --match id=1");
    fs::remove_dir_all(s.path("archive/main")).unwrap();
    s.lose_state();
    s.ebbtide("verify").exits(4).says(&id);
    s.ebbtide("hold list").exits(0).says(&id);
    s.ebbtide("run").exits(2).says(&id);
    s.ebbtide(&format!("hold release {id} --reason r")).exits(0);
    assert_eq!(s.run()["deleted"], 5);
}

#[test]
fn a_hold_that_never_reached_its_log_is_no_damage() {
    let s = shop(Engine::Sqlite);
    s.command("hold add old --match id=4 --reason r").crash_at("hold-indexed").run().exits(137);
    assert_eq!(s.run()["deleted"], 20);
    assert_settled(&s);
}

#[test]
fn adding_and_releasing_a_hold_print_the_heads_that_catch_its_loss() {
    let s = shop(Engine::Sqlite);
    let added = s.ebbtide("hold add old --match id=4 --reason r --json").exits(0);
    let head =
        |table: usize| s.ebbtide("verify --json").exits(0).json()["tables"][table]["head"].take();
    assert_eq!((&added.json()["heads"]["main/items"], &added.json()["head"]), (&head(0), &head(1)));
    let said = s.ebbtide("hold add old --match id=5 --reason r").exits(0);
    said.says(head(1).as_str().unwrap());

    let id = added.json()["id"].take();
    let released = s.ebbtide(&format!("hold release {id} --reason r --json")).exits(0);
    s.write("heads.txt", added.stdout + &released.stdout);
    s.ebbtide("verify --heads heads.txt").exits(0);
    fs::remove_file(s.files("archive/main/orders/log").pop().unwrap()).unwrap();
    s.ebbtide("verify --archive archive --heads heads.txt").exits(4).says("is in no log");
}

#[test]
fn a_hold_is_placed_though_the_checkpoint_store_is_corrupt() {
    let s = shop(Engine::Sqlite);
    sign(&s, "key");
    fs::create_dir(s.path("state")).unwrap();
    s.write("state/checkpoints.sqlite", "no database".repeat(100));
    add_hold(&s, "old --match id=4");
    let mistake = add_hold(&s, "old --match id=5");
    s.ebbtide(&format!("hold release {mistake} --reason r")).exits(0);
    s.lose_state();
    s.run();
    assert_eq!(s.ints("SELECT id FROM orders WHERE id <= 20"), [4]);
    s.ebbtide("verify --public-key key.pub").exits(0);
}

#[test]
fn a_hold_that_could_not_be_recorded_does_not_claim_to_bind() {
    let s = archived_shop();
    s.write("archive/main/orders/control/holds", "a file where the folder belongs");
    let said = s.ebbtide("hold add old --match id=4 --reason r").exits(1).says("not placed");
    assert!(!said.mentions("obeys"), "{said}");
}
