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
