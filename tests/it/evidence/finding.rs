use super::*;

fn found(s: &Sandbox, arguments: &str) -> Vec<i64> {
    let rows = s.ebbtide(&format!("find {arguments} --json")).exits(0).json_lines();
    rows.iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

each_engine!(find_selects_by_key_column_and_age);

fn find_selects_by_key_column_and_age(engine: Engine) {
    let s = shop(engine);
    s.run();
    assert_eq!(found(&s, "old --match id=3 --match ID=17 --match id=22"), [3, 17]);
    assert_eq!(found(&s, &format!("old --match email={ANN} --before 2015-01-01")), [4, 8]);
    assert_eq!(found(&s, "old --since '2020-06-01 12:00' --limit 2"), [11, 12]);
    assert_eq!(found(&s, "old --since 2011-01-01 --before '2020-06-01 12:00'"), [0; 0]);
    assert_eq!(found(&s, "old --match 'placed=2010-06-01 12:00:00' --match id=9"), [9]);
    s.ebbtide("find old --match id=4").exits(0).says(ANN).says("1 row");
    s.ebbtide("find old --match idd=4").exits(2).says("no column idd");
}

#[test]
fn find_needs_only_the_archive_and_spans_a_change_of_columns() {
    let s = archived_shop();
    add_orders(&s, [30], "2019-01-01 00:00:00");
    s.sql("ALTER TABLE orders ADD COLUMN tag text DEFAULT 'new'");
    s.run();
    fs::remove_file(s.path("ebbtide.toml")).unwrap();
    s.lose_state();
    let find = "find --archive archive main/orders";
    assert_eq!(
        s.ebbtide(&format!("{find} --match id=4 --match id=30 --csv")).exits(0).stdout,
        "id,email,placed,tag\r\n4,ann@example.org,2010-06-01 12:00:00,\r\n\
         30,user30@example.org,2019-01-01 00:00:00,new\r\n"
    );
    s.ebbtide(&format!("{find} --match tag=new")).exits(0).says("1 row").says("no column tag");
    s.ebbtide("find --archive archive main/order").exits(2).says("It has: main/orders");
}

#[test]
fn find_skips_a_file_by_its_statistics_and_never_reads_a_changed_one() {
    let s = archived_shop();
    add_orders(&s, [30], "2019-01-01 00:00:00");
    s.run();
    let first = s.files("archive/main/orders/data").remove(0);
    let mut bytes = fs::read(&first).unwrap();
    bytes[20] ^= 1;
    fs::write(&first, bytes).unwrap();
    assert_eq!(found(&s, "old --match id=30"), [30]);
    s.ebbtide("find old --match id=3").exits(1).says("was changed");
}

fn exported(policy: &str) -> String {
    let s = Sandbox::new(Engine::Postgres);
    s.sql("CREATE TABLE t (id int PRIMARY KEY, \"a,b\" text, n numeric(6,2), f real, b bytea, at timestamptz)");
    s.sql(
        "INSERT INTO t VALUES (1, NULL, NULL, NULL, NULL, NULL), (2, '', -1.5, 0.1, '', 'infinity'),
         (3, E'say \"hi\",\\n🌊', 0, 'NaN', '\\x00ff', '2020-06-01 12:00:00.25+02'), (4, '=1+1', 1, 1, NULL, NULL)",
    );
    s.policy_where("t", "id > 0").policy("action = 'copy'").policy(policy).run();
    s.ebbtide("verify").exits(0);
    let files = s.files("archive/main/t/copies");
    let text = files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    fs::write(&files[0], "changed").unwrap();
    s.ebbtide("verify").exits(4).says("copies/");
    text
}

#[test]
fn a_csv_export_keeps_null_apart_and_guards_formulas() {
    assert_eq!(
        exported("format = 'csv'"),
        "id,\"a,b\",n,f,b,at\r\n1,,,,,\r\n2,\"\",-1.50,0.1,\\x,infinity\r\n\
         3,\"say \"\"hi\"\",\n🌊\",0.00,NaN,\\x00ff,2020-06-01T10:00:00.25Z\r\n4,\"'=1+1\",1.00,1.0,,\r\n"
    );
    assert!(exported("format = 'csv'\nguard_formulas = false").contains("\n4,=1+1,"));
}

#[test]
fn a_jsonl_export_loses_no_digit() {
    let lines = exported("format = 'jsonl'");
    let rows: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        rows[1..3],
        [
            serde_json::json!({"id": 2, "a,b": "", "n": "-1.50", "f": 0.1, "b": "\\x", "at": "infinity"}),
            serde_json::json!({"id": 3, "a,b": "say \"hi\",\n🌊", "n": "0.00", "f": "NaN", "b": "\\x00ff",
                               "at": "2020-06-01T10:00:00.25Z"}),
        ]
    );
    assert!(rows[0]["a,b"].is_null());
}

#[test]
fn find_reads_an_age_that_is_stored_as_a_number_of_any_width() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql("CREATE TABLE events (id int PRIMARY KEY, created_at numeric)");
    s.sql("INSERT INTO events VALUES (1, 1262304000.5), (2, 1577836800)");
    s.policy("age_format = 'unix_seconds'").run();
    assert_eq!(s.ebbtide("find old --before 2015-01-01 --json").exits(0).json()["id"], 1);
}

#[test]
fn find_matches_a_value_that_its_columns_type_cannot_hold() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql("CREATE TABLE t (id integer PRIMARY KEY, note text, total real)");
    s.sql("INSERT INTO t VALUES (1, 'a', 1.5), (2, 'b', 'n/a'), (3, x'ff', 2.5)");
    s.policy_where("t", "id > 0").run();
    let found = |matching: &str| s.ebbtide(&format!("find old --match {matching} --json")).json();
    assert_eq!(found("total=n/a"), serde_json::json!({"id": 2, "note": "b", "total": "n/a"}));
    assert_eq!(found("total=2.5")["note"], "\\xff");
}

#[test]
fn a_type_is_no_number_for_its_name() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql("CREATE DOMAIN numeric_code AS text; CREATE TABLE t (id int PRIMARY KEY, code numeric_code)");
    s.sql("INSERT INTO t VALUES (1, '1.1'), (2, '1.10')");
    s.policy_where("t", "id > 0").run();
    assert_eq!(s.ebbtide("find old --match code=1.1 --json").json_lines().len(), 1);
}
