use sha2::{Digest, Sha256};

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

#[test]
fn an_endorsement_in_the_second_format_still_verifies() {
    let fixture = project_file("tests/fixtures/endorsed-2");
    let verify = Command::new(&fixture, "verify --archive archive --public-key key.pub");
    verify.run().exits(0).says("endorsed by a later entry: 5");
}

/// Two runs that crashed after their second commit, one to files and one to a table.
fn with_open_segments() -> Sandbox {
    let s = Sandbox::new(Engine::Sqlite);
    let fixture = project_file("tests/fixtures/open-segments-1/.");
    tool(std::process::Command::new("cp").arg("-r").arg(fixture).arg(s.folder()));
    s.sql(&s.read("source.sql"));
    s.ebbtide("verify").exits(0).says("is not sealed");
    s
}

/// Runs both policies, checks that every row comes back, and returns their `unconfirmed`.
fn settle_and_restore(s: &Sandbox) -> Vec<Value> {
    let summaries = s.ebbtide("run --json").exits(0).json_lines();
    assert_settled(s);
    for policy in ["orders", "visits"] {
        s.ebbtide(&format!("restore {policy}")).exits(0);
    }
    let counts = |table: &str| [table, &format!("{table}_restored")].map(|it| s.count(it));
    assert_eq!(["orders", "items", "visits"].map(counts), [[1, 8], [1, 8], [1, 12]]);
    summaries.iter().map(|summary| summary["unconfirmed"].clone()).collect()
}

#[test]
fn open_segments_in_the_first_format_keep_every_copy_on_another_server() {
    assert_eq!(settle_and_restore(&with_open_segments()), [8, 12]);
}

#[test]
fn open_segments_in_the_first_format_settle_on_their_own_server() {
    let s = with_open_segments();
    // A server's identity has the file's path and inode, so the open entries must be given ours.
    let policy =
        "[policies.p]\ndatabase = 'main'\ntable = 'visits'\naction = 'copy'\nwhere = 'id > 0'";
    s.write("probe.toml", format!("archive = 'probe'\nstate = 'probe-state'\ndatabases.main.url = 'sqlite:source.db'\n{policy}"));
    s.ebbtide("-c probe.toml run").exits(0);
    let server_in = |path: &PathBuf| {
        let entry: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        entry["server"].as_str().map(str::to_owned)
    };
    let ours = s.files("probe/main/visits/log").iter().find_map(server_in).unwrap();
    for table in ["orders", "visits"] {
        let open = s.files(format!("archive/main/{table}/log")).pop().unwrap();
        let text = fs::read_to_string(&open).unwrap().replace(&server_in(&open).unwrap(), &ours);
        let body = text.lines().next().unwrap();
        let checksum = hex::encode(Sha256::digest(body));
        fs::write(open, format!("{body}\n\"checksum\":\"{checksum}\"}}\n")).unwrap();
    }
    // The old checkpoints account for the first batch of each, and the second stays in doubt.
    assert_eq!(settle_and_restore(&s), [2, 4]);
    assert_eq!(s.archived("main/orders", "id"), Vec::from_iter(1..=8));
    assert_eq!(s.count("visits_old"), 12);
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

/// A minimum of 80 years is on record, and an erasure of order 1 crashed before its commit.
#[test]
fn a_minimum_and_an_amendment_in_the_third_format_still_bind() {
    let s = Sandbox::new(Engine::Sqlite);
    let fixture = project_file("tests/fixtures/amended-3/.");
    tool(std::process::Command::new("cp").arg("-r").arg(fixture).arg(s.folder()));
    s.sql(&s.read("source.sql"));
    s.policy("table = 'orders'\nage_column = 'placed'");
    s.ebbtide("verify").exits(0).says("has not finished");
    s.ebbtide("erase old --match id=3 --reason r --yes").exits(0).says("\"80 years\"");
    assert_eq!(s.ints("SELECT id FROM orders_old ORDER BY id"), [2, 3]);
    assert_settled(&s);
}
