//! `coverage`, `evidence`, and the report's period and purpose.

use serde_json::json;

use super::*;

each_engine!(coverage_lists_the_tables_with_no_rule_and_prints_no_value);
fn coverage_lists_the_tables_with_no_rule_and_prints_no_value(engine: Engine) {
    let s = shop(engine);
    s.policy("into = { database = 'main', table = 'orders_old' }\nwaive = ['durability']").run();
    s.sql("CREATE TABLE tickets (id integer, last_ip varchar(40), body text, kind varchar(9))");
    s.sql(&format!("INSERT INTO tickets VALUES (1, NULL, 'Write to {ANN}, please', 'refund')"));
    s.sql("CREATE TABLE rates (id integer PRIMARY KEY, code varchar(3))");
    s.configure("[policies.rates]\ndatabase = 'main'\ntable = 'rates'\naction = 'copy'");

    let said = s.ebbtide("coverage").exits(0).says("6 tables, 2 with no rule").says("is a guess");
    let said = said.says("last_ip (an IP address), body (an email address)").says("only exported");
    let printed = s.ebbtide("coverage main --json").exits(0);
    for value in ["example.org", "refund"] {
        assert!(!said.mentions(value) && !printed.mentions(value));
    }
    let tables = printed.json()["uncovered"].take();
    assert_eq!((&tables[0]["table"], &tables[1]["personal"]), (&json!("tickets"), &json!([])));
    assert_eq!(tables[0]["bytes"].is_u64(), engine != Engine::Sqlite);
    s.ebbtide("coverage mian").exits(2).says("It has: main");
}

#[test]
fn coverage_says_which_rows_it_could_not_read() {
    let s = shop(Engine::Postgres);
    s.sql("CREATE TABLE notes (email text, body text)");
    s.connect_by(&s.create_user().url);
    s.ebbtide("coverage")
        .exits(0)
        .says("email (an email")
        .says("notes: its rows could not be read");
}

#[test]
fn evidence_verifies_alone_holds_no_value_and_shows_any_change() {
    let s = shop(Engine::Sqlite);
    sign(&s, "key");
    add_hold(&s, "old --match email=user3@example.org");
    s.run();
    s.ebbtide(&format!("erase old --match email={ANN} --reason 'request 12' --yes")).exits(0);
    s.ebbtide("evidence --out archive/main/pack").exits(2).says("inside the archive");
    s.ebbtide("evidence --out pack").exits(0).says("2 logs");
    s.ebbtide("evidence --out pack").exits(2).says("not an empty folder");
    s.unset("signing_key").ebbtide("evidence --out other").exits(2).says("signing_key");
    for file in s.files("pack") {
        assert!(!fs::read_to_string(&file).unwrap().contains("example.org"), "{file:?}");
    }
    s.ebbtide("verify --public-key pack/keys.pub --heads pack/heads.txt").exits(0);
    fs::remove_dir_all(s.path("archive")).unwrap();
    fs::remove_file(s.path("ebbtide.toml")).unwrap();

    let verify = "verify --evidence pack --public-key key.pub";
    s.ebbtide(verify).exits(0).says("The evidence is intact");
    s.ebbtide("verify --evidence state").exits(2).says("holds no evidence");
    s.ebbtide("keygen other.key").exits(0);
    s.ebbtide("verify --evidence pack --public-key other.key.pub")
        .exits(4)
        .says("manifest.json is signed by another");
    for file in s.files("pack") {
        let bytes = fs::read(&file).unwrap();
        fs::write(&file, [b"#", &bytes[..]].concat()).unwrap();
        s.ebbtide("verify --evidence pack").exits(4);
        fs::remove_file(&file).unwrap();
        s.ebbtide("verify --evidence pack").exits(4);
        fs::write(&file, bytes).unwrap();
    }
    for added in ["pack/extra.html", "pack/logs/main/orders/rows.csv", "pack/logs/.hidden"] {
        s.write(added, "x");
        s.ebbtide(verify).exits(4).says("was added");
        fs::remove_file(s.path(added)).unwrap();
    }
    s.ebbtide(verify).exits(0);
}

#[test]
fn evidence_of_a_damaged_archive_says_so() {
    let s = archived_shop();
    fs::remove_file(&s.files("archive/main/orders/data")[0]).unwrap();
    s.ebbtide("evidence --out pack").exits(4).says("not signed");
    s.ebbtide("verify --evidence pack").exits(4).says("was damaged when this evidence was made");
}

#[test]
fn evidence_in_the_first_format_still_verifies() {
    Command::new(&project_file("tests/fixtures"), "verify --evidence evidence-1").run().exits(0);
}

#[test]
fn the_report_has_a_period_the_purpose_redactions_minimums_and_coverage() {
    let s = shop(Engine::Sqlite);
    s.sql("CREATE TABLE leads (phone text)");
    s.policy("owner = 'Finance <b>'\nlegal_basis = 'Tax law'\ndescription = 'Sales'");
    s.policy("action = 'redact'\nredact = { email = 'null' }\nkeep_at_least = '99 years'");
    assert_eq!(s.unset("policies.old.children").run()["kept"]["minimum"], 20);
    s.policy(&format!("keep_at_least = '{} years'", years_since_2015()));
    s.ebbtide("approve old --reason 'memo 12' --yes").exits(0);
    s.ebbtide("report --json").says("A minimum period has been ended since");
    assert_eq!(s.run()["redacted"], 10);
    assert_eq!(s.count("orders WHERE email IS NULL AND id <= 10"), 10);
    let between = jiff::Timestamp::now();
    s.configure("[policies.move]\ndatabase='main'\ntable='orders'\naction='archive'\nwhere='id<21'\nchildren=['items']");
    s.ebbtide("run move").exits(0);
    s.ebbtide(&format!("erase move --match email={ANN} --reason 'request 12' --yes")).exits(0);
    assert_eq!(entries(&s)[1]["rule"]["legal_basis"], "Tax law");

    let report = |period: &str| {
        s.ebbtide(&format!("report --out page.html --json {period}")).exits(0).json()
    };
    let facts = |report: Value| {
        let (parts, approvals) =
            (&report["policies"], report["approvals"].as_array().unwrap().len());
        let part =
            |name: &str| parts.as_array().unwrap().iter().find(|it| it["policy"] == name).unwrap();
        json!([
            part("old")["rows"],
            part("move")["rows"],
            part("move")["erasures"][0]["kept"][0]["rows"],
            approvals
        ])
    };
    assert_eq!(facts(report(&format!("--before {between}"))), json!([10, 0, null, 1]));
    assert_eq!(facts(report(&format!("--since {between}"))), json!([0, 20, 3, 0]));
    assert_eq!(facts(report("")), json!([10, 20, 3, 1]));
    let page = s.read("page.html");
    for text in [
        "Tax law",
        "“email” is emptied",
        "rows redacted",
        "memo 12",
        "3 rows under the minimum",
        "leads",
        "a phone number",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(page.contains("Finance") && !page.contains("Finance <b>"));
    s.ebbtide("report --json --since 2021-01-01 --before 2020-01-01").exits(2);

    s.connect_by("sqlite:gone.db");
    assert_eq!(report("")["coverage_unknown"], json!(["main"]));
}
