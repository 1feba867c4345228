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
