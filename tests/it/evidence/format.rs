use super::*;

#[test]
fn an_archive_in_the_first_format_still_verifies_and_reads() {
    let fixture = project_file("tests/fixtures/archive-1");
    let s = Sandbox::new(Engine::Sqlite);
    for name in ["archive", "key.pub", "heads.txt"] {
        std::os::unix::fs::symlink(fixture.join(name), s.path(name)).unwrap();
    }
    let ebbtide = |arguments: &str| s.ebbtide(arguments).exits(0);
    ebbtide("verify --archive archive --public-key key.pub --heads heads.txt").says("intact");
    ebbtide("hold list --archive archive").says("id=3");
    let rows = ebbtide("find --archive archive shop/orders --json").stdout;
    assert_eq!(rows, fs::read_to_string(fixture.join("orders.jsonl")).unwrap());
}

#[test]
fn a_history_table_in_the_first_format_still_verifies_and_restores() {
    let s = Sandbox::new(Engine::Sqlite);
    let fixture = project_file("tests/fixtures/history-1/.");
    tool(std::process::Command::new("cp").arg("-r").arg(fixture).arg(s.folder()));
    s.sql(&s.read("history.sql"));
    s.configure("databases.shop.url = 'sqlite:source.db'");
    s.policy("database = 'shop'\ntable = 'orders'");
    s.ebbtide("verify").exits(0).says("5 rows in a history table");
    let restored = s.ebbtide("restore old --json").exits(0).json();
    assert_eq!((&restored["restored"], s.count("items_restored")), (&5.into(), 4));
    s.sql("UPDATE items_old SET note = 'changed' WHERE id = 1");
    s.ebbtide("verify").exits(4).says("items_old in shop has lost or changed 1 archived row");
}

/// Runs the page's shell blocks that use nothing of ours, and returns what they print.
fn follow_the_auditors_page(s: &Sandbox) -> String {
    let page = fs::read_to_string(project_file("docs/auditing.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let script: String = blocks.filter(|block| !block.contains("ebbtide ")).collect();
    let script = script.replace("/srv/archive/shop", s.path("archive/main").to_str().unwrap());
    let mut shell = std::process::Command::new("sh");
    let output = shell.arg("-c").arg(script).current_dir(s.folder()).output().unwrap();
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

#[test]
fn duckdb_sees_real_types_and_the_exact_value_beside_a_misfit() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql("CREATE TABLE t (id int PRIMARY KEY, price numeric(8,2), day date)");
    s.sql("INSERT INTO t VALUES (1, 1.5, '2020-06-01'), (2, 'NaN', 'infinity')");
    s.policy_where("t", "id > 0").run();
    let rows = s.duckdb(
        "SELECT typeof(price), typeof(day), coalesce(day::text, _ebbtide_exact)
         FROM 'main/t/data/**/*.parquet' ORDER BY id",
    );
    assert_eq!(rows[0], ["DECIMAL(8,2)", "DATE", "2020-06-01"]);
    assert_eq!(rows[1][2], r#"{"day":{"text":"infinity"},"price":{"text":"NaN"}}"#);
}
