//! Any schema on any engine: values, keys, ages, clauses, preflight and connections.

mod ages;
mod clauses;
mod connections;
mod driver_facts;
mod grants;
mod hidden_effects;
mod keys;
mod limits;
mod lookalikes;
mod matching;
mod random_values;
mod refusals;
mod relations;
mod values;

use crate::support::{Engine, Output, Sandbox};

/// A table `t` of ids 1 to 4, of which the policy takes 1 and 2.
fn small_table(engine: Engine) -> Sandbox {
    let s = Sandbox::new(engine);
    fill_small_table(&s);
    s
}

fn fill_small_table(s: &Sandbox) {
    s.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, state VARCHAR(20))");
    s.sql("INSERT INTO t VALUES (1, 'old'), (2, 'old'), (3, 'new'), (4, 'new')");
    s.policy_where("t", "state = 'old'");
}

fn ids(s: &Sandbox) -> Vec<i64> {
    s.ints("SELECT id FROM t ORDER BY id")
}

/// Asserts that `run` refuses and leaves all of `t`, and returns what it said.
#[track_caller]
fn refused(s: &Sandbox) -> Output {
    let rows = s.count("t");
    let output = s.ebbtide("run").exits(2);
    assert_eq!(s.count("t"), rows);
    output
}

/// Runs the statements that `plan` prints as the remedies of one check.
#[track_caller]
fn apply_remedies(s: &Sandbox, check: &str) {
    let plan = s.ebbtide("plan --json").json();
    let findings = plan["findings"].as_array().unwrap().iter();
    let remedies: Vec<_> = findings.filter(|finding| finding["check"] == check).collect();
    assert!(!remedies.is_empty(), "no finding named {check} in {plan}");
    for finding in remedies {
        let remedy = finding["remedy"].as_str().unwrap().strip_prefix("Run: ").unwrap();
        s.sql(&remedy[..=remedy.rfind(';').unwrap()]);
    }
}

/// Archives all of `t` and restores it, beside itself and then in place. The database compares.
#[track_caller]
fn assert_round_trip(s: &Sandbox, columns: &[&str]) {
    let rows = s.count("t");
    s.sql(&format!("CREATE TABLE original AS SELECT id, {} FROM t", columns.join(", ")));
    s.policy_where("t", "id >= 0");
    assert_eq!(s.run()["archived"], rows);
    assert_eq!(s.count("t"), 0);
    s.ebbtide("verify").exits(0);
    for (command, table) in [("restore old", "t_restored"), ("restore old --in-place", "t")] {
        s.ebbtide(command).exits(0);
        let pairs = format!("original a JOIN {table} b ON a.id = b.id");
        assert_eq!((s.count(table), s.count(&pairs)), (rows, rows), "{table}");
        for c in columns {
            let same = s.engine.pick(
                format!("a.{c}::text IS NOT DISTINCT FROM b.{c}::text"),
                format!("a.{c} <=> b.{c} AND CAST(a.{c} AS BINARY) <=> CAST(b.{c} AS BINARY)"),
                format!("a.{c} IS b.{c} AND typeof(a.{c}) = typeof(b.{c})"),
            );
            let changed = s.ints(&format!("SELECT a.id FROM {pairs} WHERE NOT ({same})"));
            assert!(changed.is_empty(), "{table}.{c} changed in rows {changed:?}");
        }
    }
}

/// Makes `t` with one column for each type, holding the values given for it and then NULLs.
#[track_caller]
fn assert_values_survive<S: AsRef<str>>(s: &Sandbox, types: &[(&str, Vec<S>)]) {
    let names: Vec<_> = (0..types.len()).map(|position| format!("c{position}")).collect();
    let columns: Vec<_> =
        names.iter().zip(types).map(|(c, (kind, _))| format!("{c} {kind}")).collect();
    s.sql(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, {})", columns.join(", ")));
    for row in 0..=types.iter().map(|(_, values)| values.len()).max().unwrap() {
        let cells = types.iter().map(|(_, values)| values.get(row).map_or("NULL", S::as_ref));
        s.sql(&format!("INSERT INTO t VALUES ({row}, {})", cells.collect::<Vec<_>>().join(", ")));
    }
    assert_round_trip(s, &names.iter().map(String::as_str).collect::<Vec<_>>());
}
