//! The steps of docs/auditing.md that check an archive without Ebbtide.

use sha2::{Digest, Sha256};

use super::*;

/// Runs the page's shell blocks that use nothing of ours, and returns what they print.
fn follow_the_auditors_page(s: &Sandbox) -> String {
    let page = fs::read_to_string(project_file("docs/auditing.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let script: String = blocks.filter(|block| !block.contains("ebbtide ")).collect();
    let script = script.replace("/srv/archive/shop", s.path("archive/main").to_str().unwrap());
    // A small stack lowers the limit on a command line to 128 KiB.
    let mut shell = std::process::Command::new("sh");
    let output = shell
        .arg("-c")
        .arg(format!("ulimit -s 512\n{script}"))
        .current_dir(s.folder())
        .output()
        .unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
fn an_auditor_can_check_the_archive_with_common_tools() {
    let s = shop(Engine::Sqlite);
    sign(&s, "ebbtide.key");
    s.run();
    let erased =
        s.ebbtide("erase old --match id=4 --reason 'Löschung №1' --yes --json").exits(0).json();
    let said = follow_the_auditors_page(&s);
    assert_eq!(said.matches(".parquet: OK").count(), 2, "{said}");
    assert_eq!(
        said.matches("Signature Verified Successfully").count(),
        entries(&s).len(),
        "{said}"
    );
    assert!(said.contains(&format!("head {}", erased["head"].as_str().unwrap())), "{said}");
    assert!(!said.contains("BROKEN") && !said.contains("FAILED"), "{said}");

    let seal = fs::read_to_string(entry_path(&s, 3)).unwrap();
    fs::write(entry_path(&s, 3), seal.replace("\"deleted\":20", "\"deleted\":2")).unwrap();
    fs::write(&s.files("archive/main/items/data")[0], "changed").unwrap();
    let said = follow_the_auditors_page(&s);
    for complaint in
        [".parquet: FAILED", "BROKEN before orders/log/000000000004.json", "Verification Failure"]
    {
        assert!(said.contains(complaint), "{said}");
    }
}

#[track_caller]
fn assert_no_complaint(said: &str) {
    let is_good = |line: &str| {
        line.ends_with(": OK") || line.starts_with("head ") || line.ends_with("Successfully")
    };
    assert!(said.lines().all(is_good), "{said}");
}

#[test]
fn an_auditor_can_check_a_purges_log() {
    let s = shop(Engine::Sqlite);
    sign(&s, "ebbtide.key");
    let head = s.policy("action = 'purge'").run()["head"].as_str().unwrap().to_owned();
    let said = follow_the_auditors_page(&s);
    assert_no_complaint(&said);
    assert!(said.contains(&format!("head {head} orders")), "{said}");
}

#[test]
fn an_auditor_finds_edited_holds_and_receipts_and_added_files() {
    let s = shop(Engine::Sqlite);
    sign(&s, "ebbtide.key");
    let released = add_hold(&s, "old --match id=2");
    s.ebbtide(&format!("hold release {released} --reason done")).exits(0);
    let id = add_hold(&s, "old --match id=1");
    s.policy("where = 'id < 9'").run();
    s.policy("where = 'id > 0'\ninto = { database = 'main', table = 'orders_old' }").run();
    s.ebbtide("erase old --match id=4 --reason asked --yes").exits(0);
    assert_no_complaint(&follow_the_auditors_page(&s));

    let control = |folder: &str| s.files(format!("archive/main/{folder}")).remove(0);
    fs::write(control("orders/control/holds"), "{}").unwrap();
    fs::remove_file(control("items/control/holds")).unwrap();
    fs::write(control("orders/control/receipts"), "").unwrap();
    let added = ["items/data/more rows.parquet", "orders/log/extra.json", "loose"];
    added.iter().for_each(|path| s.write(&format!("archive/main/{path}"), "added"));
    let said = follow_the_auditors_page(&s);
    for failed in
        [&format!("orders/control/holds/{id}"), "items/control/holds", "orders/control/receipts"]
    {
        assert!(
            said.lines().any(|line| line.starts_with(failed) && line.contains("FAILED")),
            "{said}"
        );
    }
    assert!(added.iter().all(|path| said.contains(&format!("ADDED {path}\n"))), "{said}");
}

#[test]
fn an_auditor_can_check_a_log_whose_names_fit_no_command_line() {
    let s = Sandbox::new(Engine::Sqlite);
    let table = "t".repeat(150);
    fs::create_dir_all(s.path(&format!("archive/main/{table}/log"))).unwrap();
    let mut previous = Value::Null;
    for sequence in 1..=1_000 {
        let entry = format!("{{\"previous\":{previous},\n\"checksum\":\"\"}}\n");
        previous = hex::encode(Sha256::digest(&entry)).into();
        s.write(&format!("archive/main/{table}/log/{sequence:012}.json"), entry);
    }
    let said = follow_the_auditors_page(&s);
    let (unsigned, rest): (Vec<_>, Vec<_>) =
        said.lines().partition(|line| line.starts_with("UNSIGNED"));
    assert_eq!(rest, [format!("head {} {table}", previous.as_str().unwrap())]);
    assert_eq!(unsigned.len(), 1_000);
}
