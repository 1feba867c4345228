//! `encryption_key`, and `encrypt`.

use super::*;

const MORE: &str = r#"
privacy_key = "privacy.key"

[policies.visits]
database = "main"
table = "visits"
action = "archive"
where = "place <> 'here'"
into = { database = "main", table = "visits_old" }

[policies.export]
database = "main"
table = "orders"
children = ["items"]
action = "copy"

[[subjects.customer]]
database = "main"
table = "orders"
column = "email"
children = ["items"]
"#;

/// The shop, with a history table whose keys are addresses, an export and a subject.
fn busy_shop() -> Sandbox {
    let s = shop(Engine::Sqlite);
    s.sql("CREATE TABLE visits (email text PRIMARY KEY NOT NULL, place text)");
    s.sql("INSERT INTO visits SELECT 'guest' || id || '@example.org', 'there' FROM orders");
    s.ebbtide("keygen --secret privacy.key").exits(0);
    sign(&s, "signing");
    s.configure(MORE).batches_of(5);
    s
}

/// Leaves one of every sort of file in the archive, and then a ledger and a checkpoint.
fn fill(s: &Sandbox) {
    add_hold(s, "old --match email=user3@example.org");
    s.ebbtide("run export old").exits(0);
    s.ebbtide("restore old --match id=5 --in-place").exits(0);
    s.ebbtide("subject erase customer=user1@example.org --reason r --yes").exits(0);
    s.command("run visits").crash_at("committed@2").run().exits(137);
    s.command("run visits").crash_at("committed@2").run().exits(137);
    s.sql("CREATE TABLE mails (email text PRIMARY KEY NOT NULL, place text)");
    s.sql("INSERT INTO mails SELECT 'to' || id || '@example.org', 'there' FROM items");
    s.configure("[policies.mails]\ndatabase = 'main'\ntable = 'mails'\naction = 'purge'\nwhere = \"place <> ''\"");
    s.command("run mails").crash_at("committed@2").run().exits(137);
}

/// The sorts of file that show an address, or that should be encrypted and are not.
fn in_the_clear(s: &Sandbox) -> Vec<&'static str> {
    let private =
        ["/data/", "/copies/", "/holds/", "/ledgers/", "/receipts/", "/returned/", "/.erasures/"];
    let mut sorts = Vec::new();
    for file in [s.files("archive"), s.files("state")].concat() {
        let (path, bytes) = (file.to_str().unwrap(), fs::read(&file).unwrap());
        let text = String::from_utf8_lossy(&bytes);
        let shows = text.contains("@example.org") || text.contains(&hex::encode("@example.org"));
        let is_encrypted = text.starts_with("PARE") || text.starts_with("ebbtide encrypted 1 ");
        match private.into_iter().find(|sort| path.contains(sort)) {
            Some(sort) => sorts.extend((shows || !is_encrypted).then_some(sort)),
            None => sorts.extend(shows.then_some(if path.contains("/state/") {
                "state"
            } else {
                "other"
            })),
        }
    }
    sorts.sort_unstable();
    sorts.dedup();
    sorts
}

/// Everything that `fill` left still works.
fn assert_usable(s: &Sandbox) {
    s.ebbtide("hold list").exits(0).says("user3@example.org");
    s.ebbtide("run visits old").exits(0);
    assert_eq!([s.count("visits"), s.count("visits_old")], [0, 24]);
    assert_eq!(s.ints("SELECT id FROM orders WHERE id <= 20 ORDER BY id"), [3, 5]);
    assert_eq!(found_ids(s.command("find old --match email=user2@example.org")), [2]);
    s.command("erase visits --match email=guest1@example.org --reason r --yes")
        .crash_at("erase-logged")
        .run()
        .exits(137);
    assert_eq!(
        (in_the_clear(s), s.files("archive/main/visits/control/amendments").len()),
        (vec![], 1)
    );
    s.ebbtide("erase visits --match email=guest2@example.org --reason r --yes").exits(0);
    assert_eq!(s.count("visits_old"), 22);
    s.ebbtide("subject replay").exits(0);
    let verdict = s.ebbtide("verify --public-key signing.pub --json").exits(0).json();
    assert_eq!(verdict["not_covered"], serde_json::json!([]));
}

#[test]
fn nothing_in_an_encrypted_archive_or_its_checkpoints_shows_a_value() {
    let s = busy_shop();
    fill(s.encrypt_with("a.key"));
    assert_eq!(in_the_clear(&s), [""; 0]);
    assert_usable(&s);
    s.ebbtide("run mails").exits(0);
}

#[test]
fn an_archive_is_encrypted_and_then_changes_keys_through_crashes() {
    let s = busy_shop();
    s.configure("policies.export.format = 'csv'");
    fill(&s);
    let all = [
        "/.erasures/",
        "/copies/",
        "/data/",
        "/holds/",
        "/ledgers/",
        "/receipts/",
        "/returned/",
        "state",
    ];
    assert_eq!(in_the_clear(&s), all);
    s.encrypt_with("a.key").ebbtide("check").exits(2).says("cannot be encrypted");
    s.unset("policies.export.format").ebbtide("encrypt").exits(0).says("to Parquet: 2 files");
    assert_eq!(in_the_clear(&s), all);

    let rows = || s.ebbtide("subject find customer=user2@example.org --json").exits(0).stdout;
    let before = rows();
    let encrypt_through_crashes = || {
        for step in [
            "rewrite-announced",
            "encrypt-rewritten",
            "encrypt-logged",
            "encrypt-side-file",
            "encrypt-finished",
        ] {
            s.command("encrypt --yes").crash_at(step).run().exits(137);
            s.ebbtide("verify").exits(0);
            assert_eq!(rows(), before, "after {step}");
        }
        s.ebbtide("encrypt --yes --json").exits(0).json()
    };
    let first = encrypt_through_crashes();
    assert_eq!(in_the_clear(&s), [""; 0]);

    s.encrypt_with("b.key").ebbtide("encrypt --yes").exits(2).says("old_encryption_keys");
    s.configure("old_encryption_keys = ['a.key']");
    let second = encrypt_through_crashes();
    assert_eq!(second["retired_keys"][0], first["encryption_key"]);
    let logged: Vec<_> =
        events(&s, "encrypted").iter().map(|it| it["encryption_key"].clone()).collect();
    assert_eq!(logged, [first["encryption_key"].clone(), second["encryption_key"].clone()]);
    fs::remove_file(s.path("a.key")).unwrap();
    s.unset("old_encryption_keys");
    assert_usable(&s);
}

#[test]
fn a_wrong_or_missing_key_is_refused_before_any_row_goes() {
    let s = shop(Engine::Sqlite);
    s.encrypt_with("a.key").policy("where = 'id <= 10'").run();
    s.sql("CREATE TABLE fresh (id integer PRIMARY KEY); INSERT INTO fresh VALUES (1)");
    s.unset("policies.old.where");
    s.configure("[policies.fresh]\ndatabase = 'main'\ntable = 'fresh'\naction = 'archive'\nwhere = 'id > 0'");
    let assert_refused = |words: &str| {
        for command in [
            "plan old",
            "run old",
            "run fresh",
            "hold add fresh --reason r",
            "hold release 0123456789ab --reason r",
            "find old",
            "restore old",
            "erase old --match id=1 --reason r --yes",
            "encrypt --yes",
        ] {
            s.ebbtide(command).exits(2).says(words);
        }
        assert_eq!([s.count("orders"), s.count("fresh")], [14, 1]);
    };
    s.encrypt_with("b.key");
    assert_refused("is another one");
    s.ebbtide("verify").exits(2).says("is another one");
    s.configure("encryption_key = 'nowhere.key'");
    assert_refused("cannot read the file that encryption_key names");
    s.write("nowhere.key", "too short\n");
    assert_refused("must hold from 32");
    s.unset("encryption_key");
    assert_refused("no encryption_key is set");
    s.ebbtide("status").exits(0);
    // The log refuses by itself too.
    fs::remove_dir_all(s.path("archive/.encryption")).unwrap();
    s.ebbtide("run old").exits(2).says("main/orders is encrypted");

    s.write("saved.txt", format!("\u{feff}{}\r\n", s.read("a.key").trim()));
    s.configure("encryption_key = 'saved.txt'").ebbtide("run").exits(0);
    assert_archived(&s, 1..=20);
    s.ebbtide("find --archive archive main/orders").exits(2).says("--encryption-key");
    let restore =
        "restore main/orders --archive archive --encryption-key a.key --to sqlite:source.db";
    assert_eq!(s.ebbtide(&format!("{restore} --json")).exits(0).json()["restored"], 20);
}

#[test]
fn verify_with_no_key_finds_damage_and_says_what_it_could_not_check() {
    let s = busy_shop();
    fill(s.encrypt_with("a.key"));
    fs::remove_file(s.path("a.key")).unwrap();
    s.ebbtide("verify").exits(0).says("its receipts are encrypted").says(".erasures, for want");
    s.ebbtide("report --out report.html");
    assert!(s.read("report.html").contains("for want of encryption key"));
    let verify = || s.ebbtide("verify --archive archive --public-key signing.pub");
    verify().exits(0).says("not checked: the rows inside 4 files of main/orders").says("side file");
    for folder in ["orders/data", "orders/control/holds", "visits/control/receipts", "orders/log"] {
        let file = s.files(format!("archive/main/{folder}")).remove(0);
        let whole = fs::read(&file).unwrap();
        let mut changed = whole.clone();
        changed[50] ^= 1;
        fs::write(&file, changed).unwrap();
        verify().exits(4).says(file.file_name().unwrap().to_str().unwrap());
        fs::write(&file, whole).unwrap();
    }
}

/// A reader starts at the newest summary, and an older one refuses a version that it does not know.
#[test]
fn older_releases_meet_the_fourth_format_wherever_they_start() {
    let s = shop(Engine::Sqlite);
    s.encrypt_with("a.key");
    for id in 1..=17 {
        s.policy(&format!("where = 'id = {id}'")).run();
    }
    let entries = entries(&s);
    assert_eq!(
        [&entries[0]["version"], &entries[31]["version"], &entries[63]["version"]],
        [4, 4, 4]
    );
    assert_eq!(events(&s, "rewrite")[0]["cause"], "merge");
    assert_archived(&s, 1..=17);
    assert_eq!(in_the_clear(&s), [""; 0]);
}

#[test]
fn an_archive_in_the_fourth_format_still_verifies_and_reads() {
    let fixture = project_file("tests/fixtures/encrypted-4");
    let keys = "--archive archive --encryption-key old.key --encryption-key new.key";
    let ebbtide = |command: &str| Command::new(&fixture, &format!("{command} {keys}"));
    assert_eq!(
        ebbtide("verify --json").run().exits(0).json()["not_covered"],
        serde_json::json!([])
    );
    ebbtide("hold list").run().exits(0).says("id=4");
    assert_eq!(found_ids(ebbtide("find main/orders")), [1, 2, 3]);
}

#[test]
fn a_run_with_no_key_stops_once_the_archive_is_encrypted() {
    let s = shop(Engine::Sqlite);
    s.write("clear.toml", s.read("ebbtide.toml"));
    let mut run = s.command("run -c clear.toml").hold_at("settled").spawn();
    run.wait_at("settled");
    s.encrypt_with("a.key").ebbtide("encrypt --yes").exits(0);
    run.release("settled");
    run.wait().exits(2).says("no encryption_key is set");
    assert_eq!((s.count("orders"), in_the_clear(&s)), (24, vec![]));
}

#[test]
fn the_archive_of_a_server_that_is_gone_can_be_encrypted() {
    let s = shop(Engine::Postgres);
    s.run();
    s.write("empty.db", "");
    let file =
        "archive = 'archive'\nencryption_key = 'a.key'\ndatabases.other.url = 'sqlite:empty.db'
        policies.p = { database = 'other', table = 't', action = 'purge', where = 'id > 0' }";
    s.encrypt_with("a.key").write("ebbtide.toml", file);
    s.ebbtide("encrypt --yes").exits(2).says("an empty SQLite file");
    s.configure("databases.main.url = 'sqlite:empty.db'").ebbtide("encrypt --yes").exits(0);
    assert!(in_the_clear(&s).is_empty());
    s.ebbtide("verify --archive archive --encryption-key a.key").exits(0);
}
