//! A hold's `--match` values are read by the column's type, on the live table.

use super::ids;
use crate::support::*;

each_engine!(a_typed_value_holds_exactly_its_row);

fn a_typed_value_holds_exactly_its_row(engine: Engine) {
    let bytes = engine.pick(r"'\x00ff'", "X'00FF'", "X'00FF'");
    let cases = [
        ("BIGINT", "9007199254740993", "9007199254740992", "9007199254740993"),
        ("DECIMAL(12,2)", "1.50", "1.51", "1.5"),
        ("VARCHAR(20)", "'007'", "'7'", "007"),
        ("VARCHAR(20)", "'it''s'", "'its'", "it's"),
        ("DATE", "'2020-02-29'", "'2020-03-01'", "2020-02-29"),
        ("BOOLEAN", "TRUE", "FALSE", "true"),
        (engine.pick("bytea", "BLOB", "BLOB"), bytes, "''", "0x00ff"),
    ];
    let s = Sandbox::new(engine);
    let columns = cases.iter().enumerate().map(|(c, (kind, ..))| format!(", c{c} {kind}"));
    s.sql(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY{})", columns.collect::<String>()));
    s.policy_where("t", "id >= 0");
    for (c, (_, wanted, neighbour, typed)) in cases.iter().enumerate() {
        let (held, free) = (c * 2, c * 2 + 1);
        s.sql(&format!(
            "INSERT INTO t (id, c{c}) VALUES ({held}, {wanted}), ({free}, {neighbour})"
        ));
        s.command("hold add old --reason case --match").arg(format!("c{c}={typed}")).run().exits(0);
    }
    assert_eq!(s.run()["kept"]["held"], cases.len());
    assert_eq!(ids(&s), [0, 2, 4, 6, 8, 10, 12]);
    if engine != Engine::Sqlite {
        s.ebbtide("hold add old --reason case --match c0=abc").exits(2).says("c0");
    }
}

#[test]
fn a_type_outside_the_search_path_is_matched_by_its_own_operator() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(
        r#"CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE DOMAIN email AS ext.citext;
           CREATE TABLE t (id int PRIMARY KEY, who ext.citext, mail email);
           CREATE TABLE c (id int PRIMARY KEY, t int REFERENCES t); CREATE INDEX ON c (t);
           INSERT INTO t VALUES (1, 'Bob@x', ''), (2, 'A"\,{}', ''), (3, '', 'Cy@x'), (4, 'Di@x', 'Di@x'), (5, 'NULL', '');
           INSERT INTO c SELECT id, id FROM t"#,
    );
    s.policy_where("t", "id > 0").policy("children = ['c']");
    s.configure("[policies.lines]\ndatabase='main'\ntable='c'\naction='purge'\nwhere='id>0'");
    for matches in [r#"who=bob@x --match 'who=a"\,{}' --match who=null"#, "mail=cy@x"] {
        s.ebbtide(&format!("hold add old --reason r --match {matches}")).exits(0);
    }
    let erase = |column| {
        s.ebbtide(&format!("erase old --match {column}=di@x --reason r --json")).exits(0).json()
    };
    assert_eq!(erase("who")["live_rows"], 1);
    s.ebbtide("run lines").exits(0);
    assert_eq!(s.ints("SELECT id FROM c ORDER BY id"), [1, 2, 3, 5]);
    s.ebbtide("run old").exits(0);
    assert_eq!(ids(&s), [1, 2, 3, 5]);
    assert_eq!([&erase("who")["rows"], &erase("mail")["rows"]], [1, 1]);
}
