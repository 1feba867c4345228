use sha2::{Digest, Sha256};

use super::*;

const VERIFY: &str = "verify --archive archive --public-key key.pub";

/// Its entries are announce, open, seal and run. Returns the head too.
fn signed_shop() -> (Sandbox, String) {
    let s = shop(Engine::Sqlite);
    sign(&s, "key");
    let head = s.run()["head"].as_str().unwrap().to_owned();
    s.ebbtide(&format!("{VERIFY} --expect-head {head}")).exits(0).says("intact");
    (s, head)
}

#[track_caller]
fn assert_damage(s: &Sandbox, command: &str, place: &str, problem: &str) {
    let verdict = s.ebbtide(&format!("{command} --json")).exits(4).json();
    let names = |found: &Value| {
        let text = |key: &str| found[key].as_str().unwrap();
        text("place").contains(place) && text("problem").contains(problem)
    };
    assert!(verdict["damage"].as_array().unwrap().iter().any(names), "{verdict}");
}

/// Edits an entry's first line as a careful forger would, with a checksum to fit.
fn forge(s: &Sandbox, sequence: u64, keep_signature: bool, edit: impl Fn(&str) -> String) {
    let text = fs::read_to_string(entry_path(s, sequence)).unwrap();
    let (body, last) = text.split_once('\n').unwrap();
    let body = edit(body);
    let rest = if keep_signature { &last[77..] } else { "}\n" };
    let checksum = hex::encode(Sha256::digest(&body));
    fs::write(entry_path(s, sequence), format!("{body}\n\"checksum\":\"{checksum}\"{rest}"))
        .unwrap();
}

#[test]
fn an_edited_removed_or_added_data_file_is_named() {
    let (s, _) = signed_shop();
    for table in ["orders", "items"] {
        let path = s.files(format!("archive/main/{table}/data")).remove(0);
        let name =
            format!("{table}/data/{}", path.to_str().unwrap().split("/data/").last().unwrap());
        let original = fs::read(&path).unwrap();
        for position in [0, 40, original.len() - 20, original.len() - 6] {
            let mut bytes = original.clone();
            bytes[position] ^= 0x40;
            fs::write(&path, bytes).unwrap();
            assert_damage(&s, VERIFY, &name, "was changed");
        }
        fs::write(&path, &original[..100]).unwrap();
        assert_damage(&s, VERIFY, &name, "has 100 bytes");
        fs::File::create(&path).unwrap().set_len(1 << 40).unwrap();
        assert_damage(&s, VERIFY, &name, "bytes, and the log says");
        fs::remove_file(&path).unwrap();
        assert_damage(&s, "verify old", &name, "is missing");
        fs::write(&path, &original).unwrap();

        let added = path.with_file_name("added.parquet");
        fs::write(&added, &original).unwrap();
        assert_damage(&s, "verify old", "added.parquet", "was added");
        fs::remove_file(added).unwrap();
    }
    s.ebbtide(VERIFY).exits(0);
}

#[test]
fn a_flipped_byte_in_any_entry_is_named_even_without_signatures() {
    let s = archived_shop();
    for sequence in 1..=entries(&s).len() as u64 {
        let path = entry_path(&s, sequence);
        let original = fs::read(&path).unwrap();
        for position in [0, original.len() / 2, original.len() - 10, original.len() - 1] {
            let mut bytes = original.clone();
            bytes[position] ^= 1;
            fs::write(&path, bytes).unwrap();
            assert_damage(&s, "verify", &format!("{sequence:012}.json"), "was changed");
        }
        fs::write(&path, original).unwrap();
    }
}

#[test]
fn a_forged_entry_fails_its_signature() {
    let (s, _) = signed_shop();
    forge(&s, 4, true, |body| body.replace("\"deleted\":20", "\"deleted\":2"));
    assert_damage(&s, VERIFY, "000000000004.json", "signature does not fit");
}

#[test]
fn a_forged_unsigned_entry_breaks_the_chain() {
    let s = archived_shop();
    forge(&s, 3, false, |body| body.replace("\"deleted\":20", "\"deleted\":2"));
    assert_damage(&s, "verify", "000000000004.json", "does not follow from 000000000003.json");
}

#[test]
fn a_removed_added_or_reordered_entry_is_named() {
    let (s, _) = signed_shop();
    let [second, third, fifth] = [2, 3, 5].map(|sequence| entry_path(&s, sequence));
    let (two, three) = (fs::read(&second).unwrap(), fs::read(&third).unwrap());
    fs::remove_file(&third).unwrap();
    assert_damage(&s, VERIFY, "000000000003.json", "was removed");
    s.ebbtide("run").exits(1).says("000000000003.json");

    fs::write(&second, &three).unwrap();
    fs::write(&third, &two).unwrap();
    assert_damage(&s, VERIFY, "000000000002.json", "out of order");

    fs::write(&second, &two).unwrap();
    fs::write(&third, &three).unwrap();
    fs::write(&fifth, &three).unwrap();
    assert_damage(&s, VERIFY, "000000000005.json", "out of order");
    fs::rename(&fifth, fifth.with_file_name("extra.json")).unwrap();
    assert_damage(&s, VERIFY, "extra.json", "was added");
}

#[test]
fn a_removed_log_leaves_its_files_unnamed() {
    let (s, _) = signed_shop();
    fs::remove_dir_all(s.path("archive/main/orders/log")).unwrap();
    assert_damage(&s, VERIFY, "items/data/", "no log names it");
    fs::remove_dir_all(s.path("archive")).unwrap();
    assert_damage(&s, "verify", "main/orders", "is gone");
    s.ebbtide(VERIFY).exits(2).says("holds no archive");
}

#[test]
fn only_a_head_kept_elsewhere_shows_a_removed_tail() {
    let (s, head) = signed_shop();
    s.write("heads", format!("\u{feff}# kept by the auditor\r\n {} \r\n", head.to_uppercase()));
    s.ebbtide(&format!("{VERIFY} --heads heads")).exits(0);
    fs::remove_file(entry_path(&s, 4)).unwrap();
    s.ebbtide(VERIFY).exits(0);
    assert_damage(&s, &format!("{VERIFY} --expect-head {head}"), &head, "is in no log");
    assert_damage(&s, &format!("{VERIFY} --heads heads"), &head, "is in no log");
    s.ebbtide(&format!("{VERIFY} --expect-head {}", &head[..8])).exits(2).says("64 hex digits");
}

/// Adds a fifth entry, as a release that let a writer go without its key did.
fn append_unsigned(s: &Sandbox) {
    let previous = hex::encode(Sha256::digest(fs::read(entry_path(s, 4)).unwrap()));
    fs::copy(entry_path(s, 4), entry_path(s, 5)).unwrap();
    forge(s, 5, false, |_| {
        let mut entry = entries(s).remove(3);
        let keys = entry.as_object_mut().unwrap();
        keys.retain(|key, _| !["key", "checksum", "signature"].contains(&key.as_str()));
        (entry["sequence"], entry["previous"]) = (5.into(), previous.as_str().into());
        entry.to_string().strip_suffix('}').unwrap().to_owned() + ","
    });
}

#[test]
fn nothing_unsigned_enters_a_signed_log() {
    let (s, head) = signed_shop();
    let restore = s.command("restore main/orders --archive archive --to").arg(&s.url);
    restore.run().exits(0).says("this restore is not in the log");
    assert_eq!(s.count("orders_restored"), 20);
    add_orders(&s, [30], "2010-06-01 12:00:00");
    s.unset("signing_key");
    for command in [
        "plan",
        "run",
        "hold add old --reason r",
        "erase old --match id=1 --reason r --yes",
        "restore old --in-place",
    ] {
        s.ebbtide(command).exits(2).says("no signing_key is set");
    }
    assert_eq!((s.count("orders"), s.files("archive/.holds").len()), (5, 0));
    assert_eq!(s.ebbtide(&format!("{VERIFY} --json")).exits(0).json()["tables"][0]["head"], head);
}

#[test]
fn an_endorsement_by_a_trusted_key_makes_a_log_sound_again() {
    let (s, _) = signed_shop();
    append_unsigned(&s);
    s.ebbtide("verify").exits(4).says("ebbtide endorse");
    let endorse = "endorse main/orders --reason 'our own restore' --yes";
    s.unset("signing_key").ebbtide(endorse).exits(2).says("no signing_key is set");
    sign(&s, "next");
    let listed = s.ebbtide("endorse main/orders --json").exits(0).json();
    assert_eq!((&listed["entries"][0]["sequence"], entries(&s).len()), (&5.into(), 5));

    s.ebbtide(endorse).exits(0).says("are endorsed");
    assert_damage(&s, VERIFY, "000000000005.json", "is unsigned");
    for verify in ["verify", &format!("{VERIFY} --public-key next.pub")] {
        s.ebbtide(verify).exits(0).says("endorsed by a later entry: 5");
    }
    s.ebbtide(endorse).exits(0).says("No entry needs endorsing");
    s.run();
    forge(&s, 5, false, |body| body.replace("\"deleted\":20", "\"deleted\":2"));
    assert_damage(&s, "verify", "000000000006.json", "does not follow");
}

#[test]
fn an_unsigned_entry_is_named() {
    let (s, _) = signed_shop();
    append_unsigned(&s);
    assert_damage(&s, "verify", "000000000005.json", "is unsigned");
    assert_damage(&s, VERIFY, "000000000005.json", "is unsigned");
    assert_damage(&s, &format!("{VERIFY} --allow-unsigned-start"), "05.json", "is unsigned");
    forge(&s, 4, false, str::to_owned);
    assert_damage(&s, "verify", "000000000004.json", "signature was taken off");
}

#[test]
fn signing_can_start_late_and_keys_can_rotate() {
    let s = archived_shop();
    sign(&s, "key");
    s.ebbtide(&format!("{VERIFY} --allow-unsigned-start")).exits(4).says("no signed entry");
    s.run();
    assert_damage(&s, VERIFY, "000000000001.json", "is unsigned");
    sign(&s, "next");
    s.run();
    let lenient = format!("{VERIFY} --allow-unsigned-start");
    assert_damage(&s, &lenient, "000000000006.json", "another key");
    s.write("mailed.pub", format!("\u{feff}{}", s.read("next.pub").replace('\n', " \r\n")));
    s.ebbtide(&format!("{lenient} --public-key mailed.pub")).exits(0).says("from entry 6 to 6");
}

#[test]
fn keygen_guards_the_private_key() {
    use std::os::unix::fs::PermissionsExt;

    let s = Sandbox::new(Engine::Sqlite);
    s.ebbtide("-c absent.toml keygen key").exits(0);
    assert_eq!(fs::metadata(s.path("key")).unwrap().permissions().mode() & 0o077, 0);
    let key = s.read("key");
    s.ebbtide("keygen key").exits(2);
    assert_eq!(s.read("key"), key);
    s.ebbtide("verify --public-key key").exits(2).says("no Ed25519 public key");
}

#[test]
fn oversized_and_malformed_entries_are_errors_for_every_command() {
    let s = archived_shop();
    s.lose_state();
    let path = entry_path(&s, 2);
    let breakages: [&dyn Fn(); 4] = [
        &|| fs::File::create(&path).unwrap().set_len(1 << 40).unwrap(),
        &|| fs::write(&path, "{\"rule\":".repeat(100_000)).unwrap(),
        &|| fs::write(&path, "").unwrap(),
        &|| fs::write(&path, "{\"version\":2}").unwrap(),
    ];
    for breakage in breakages {
        breakage();
        assert_damage(&s, "verify", "000000000002.json", "");
        for command in ["run", "find old", "hold list", "erase old --match id=1 --reason r --yes"] {
            s.ebbtide(command).exits(1).says("000000000002.json");
        }
        s.ebbtide("report --out report.html").exits(4);
    }
}

#[test]
fn junk_with_hashes_to_fit_is_still_no_parquet() {
    let s = shop(Engine::Sqlite);
    s.command("run").crash_at("opened").run().exits(137);
    let old = entries(&s)[1]["files"][0].clone();
    let path = s.path(&format!("archive/main/{}", old["path"].as_str().unwrap()));
    let (original, entry) = (fs::read(&path).unwrap(), fs::read(entry_path(&s, 2)).unwrap());
    let footer = original.len() - old["footer"]["bytes"].as_u64().unwrap() as usize;
    let hash = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
    for (range, junk) in [(4..footer, 0xff), (4..footer, 0x15), (footer..original.len() - 8, 0x19)]
    {
        let mut bytes = original.clone();
        bytes[range].fill(junk);
        fs::write(&path, &bytes).unwrap();
        fs::write(entry_path(&s, 2), &entry).unwrap();
        forge(&s, 2, false, |body| {
            body.replace(&hash(&original), &hash(&bytes))
                .replace(&hash(&original[footer..]), &hash(&bytes[footer..]))
        });
        assert!(!s.ebbtide("verify").exits(4).says("cannot be decoded").mentions("panicked"));
    }
}

#[test]
fn a_run_that_was_cut_short_is_unfinished_and_not_damage() {
    for step in ["announced", "file-written", "opened", "committed"] {
        let s = shop(Engine::Sqlite);
        s.command("run").crash_at(step).run().exits(137);
        s.ebbtide("verify").exits(0).says("unfinished");
        s.run();
        assert_settled(&s);
    }
}

#[test]
fn a_child_may_have_a_policy_and_a_log_of_its_own() {
    let s = shop(Engine::Sqlite);
    s.configure(
        "[policies.lines]\ndatabase='main'\ntable='items'\naction='archive'\nwhere='id=210'",
    );
    s.ebbtide("run lines").exits(0);
    s.ebbtide("run old").exits(0);
    for command in ["verify", "verify old", "verify lines", "verify --archive archive main/items"] {
        s.ebbtide(command).exits(0);
    }
    s.ebbtide("find lines").exits(0).says("41 rows");
}

#[test]
fn a_destination_table_is_checked_against_its_receipts() {
    let s = shop(Engine::Sqlite);
    s.write("history.db", "");
    s.configure("[databases.history]\nurl = 'sqlite:history.db'");
    s.policy("into = { database = 'history', table = 'orders' }").run();
    s.ebbtide("verify").exits(0).says("20 rows in a history table");
    s.ebbtide("verify --archive archive").exits(0).says("not checked: 20 rows");
    s.ebbtide("find old").exits(0).says("20 rows");
    s.ebbtide("erase old --match id=1 --reason r --yes").exits(0).says("erased 1 archived row");

    Session::new(&format!("sqlite:{}", s.path("history.db").display()))
        .sql("DELETE FROM orders WHERE id = 3");
    assert_damage(&s, "verify", "the table orders in history", "1 archived row");
    fs::remove_file(&s.files("archive/main/orders/control/receipts")[0]).unwrap();
    assert_damage(&s, "verify", "control/receipts/", "is missing");
}

#[test]
fn one_databases_folder_cannot_stand_in_for_anothers() {
    let s = archived_shop();
    let copy = ["-r", "archive/main", "archive/shard"];
    tool(std::process::Command::new("cp").args(copy).current_dir(s.folder()));
    assert_damage(&s, "verify", "shard/orders/log", "written for another database, main");
    // Alone, it is a database under a new name.
    fs::remove_dir_all(s.path("archive/main")).unwrap();
    s.write("archive/stray.parquet", "junk");
    s.ebbtide("verify --archive archive").exits(0).says("stray.parquet, which is in no table's");
}
