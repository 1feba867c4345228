//! Which files a view reads, and how an answer is printed.

use super::*;

const COUNT: &str = "SELECT count(*) FROM orders";

#[test]
fn only_the_files_in_the_log_count() {
    let s = shop(Engine::Sqlite);
    s.run();
    s.configure("[policies.export]\ndatabase = 'main'\ntable = 'orders'\naction = 'copy'");
    s.configure("[policies.lone]\ndatabase = 'main'\ntable = 'items'\naction = 'archive'\nwhere = 'id = 400'");
    s.ebbtide("run export").exits(0);
    s.unset("policies.old").ebbtide("run lone").exits(0);
    s.configure("[policies.lone]\nwhere = 'id = 401'");
    s.command("run lone").crash_at("file-written").run().exits(137);
    assert_eq!(s.archived("main/items", "id").len(), 22);
    let counts = "SELECT count(*), (SELECT count(*) FROM items) FROM orders";
    assert_eq!(ask(&s, "", counts), "10,21");
    assert_eq!(ask(&s, "--archive archive", counts), "10,21");
    assert_eq!(ask_printed(&s, counts), "10,21");

    std::fs::remove_file(&s.files("archive/main/orders/data")[0]).unwrap();
    sql(&s, "", COUNT).run().exits(1).says("is missing");
}

#[test]
fn a_file_may_be_replaced_under_a_query() {
    let s = shop(Engine::Sqlite);
    s.run();
    let mut query = sql(&s, "--csv", COUNT).hold_at("sql-planned").spawn();
    query.wait_at("sql-planned");
    s.ebbtide("erase old --match id=3 --reason request --yes").exits(0);
    query.release("sql-planned");
    assert_eq!(rows_of(query.wait().says("starting again")), "9");

    s.ebbtide("erase old --before 2002-01-01 --reason request --yes").exits(0);
    assert_eq!(ask(&s, "", "SELECT count(note) FROM orders"), "0");
}

#[test]
fn an_archive_on_s3_needs_no_extension_and_its_views_hold_no_secret() {
    let s = shop(Engine::Sqlite);
    let bucket = s.archive_to_s3();
    s.run();
    assert_eq!(ask(&s, &format!("--archive {}", bucket.location()), COUNT), "10");
    assert_eq!(ask(&s, "--live", COUNT), "40");
    for (engine, scheme) in [("duckdb", "s3"), ("spark", "s3a")] {
        let printed = s.ebbtide(&format!("sql --print {engine}")).exits(0);
        assert!(!printed.mentions(&admin_password()));
        printed.says(&format!("{scheme}://{}/archive/main/orders/data/", bucket.name));
    }
}

#[test]
fn answers_are_printed_as_a_table_as_csv_and_as_json() {
    let s = shop(Engine::Sqlite);
    let query =
        "SELECT 1 AS a, -0.50 AS a, NULL AS n, '' AS e, 'NULL' AS t, true AS b, -1e300 AS d,
        'nan'::DOUBLE AS x, '=1,''\"' || chr(10) || chr(10) || chr(27) AS f -- a remark";
    let printed = |options| sql(&s, options, query).run().exits(0).stdout;
    assert_eq!(
        printed("--csv"),
        "a,a,n,e,t,b,d,x,f\r\n1,-0.50,,\"\",NULL,true,-1e+300,NaN,\"'=1,'\"\"\n\n\x1b\"\r\n"
    );
    assert!(printed("--csv --no-guard-formulas").contains(",\"=1,"));
    assert_eq!(
        printed("--json").trim_end(),
        r#"{"a":1,"a_2":-0.50,"n":null,"e":"","t":"NULL","b":true,"d":-1e+300,"x":"NaN","f":"=1,'\"\n\n\u001b"}"#
    );
    assert!(printed("").ends_with("\\n\\n\\u{1b}\n1 row\n"));

    assert_eq!(sql(&s, "--json", "SELECT 1 WHERE false").run().exits(0).stdout, "");
    let several =
        "-- first\nCREATE MACRO twice(x) AS x * 2; SELECT twice(2) AS a; SELECT 'b' AS b;";
    assert_eq!(sql(&s, "--json", several).run().exits(0).stdout, "{\"a\":4}\n{\"b\":\"b\"}\n");
    sql(&s, "", "EXPLAIN SELECT 1").run().exits(0).says("PROJECTION");
    assert_eq!(sql(&s, "--csv", "SELECT 1; SELECT error('no')").run().exits(1).stdout, "");
}

#[test]
fn what_cannot_work_is_refused() {
    let s = shop(Engine::Sqlite);
    sql(&s, "", "SELECT 1").env("PATH", s.folder()).run().exits(2).says("duckdb.org");
    s.ebbtide("sql --print duckdb").exits(2).says("no archived rows");
    sql(&s, "--archive nowhere", COUNT).run().exits(2).says("no archived rows");
    for query in ["", " ; -- nothing", ".tables", "SELECT 'unfinished"] {
        sql(&s, "", query).run().exits(2);
    }
    for options in ["--live --archive archive", "--print duckdb", "--csv --json"] {
        sql(&s, options, COUNT).run().exits(2);
    }
    s.ebbtide("sql --print spark --live").exits(2);
}
