//! `sql`, and the views that it prints. The module's name leaves these out where DuckDB is missing.

mod encrypted;
mod files;
mod live;
mod names;
mod totals;
mod types;

use crate::support::*;

/// Orders 1 to 40, ten from each of the years 2001 to 2004, with two items each. The policy takes
/// those before 2002.
fn shop(engine: Engine) -> Sandbox {
    let s = Sandbox::new(engine);
    let moment = engine.pick("timestamptz", "datetime", "text");
    s.sql(&format!(
        "CREATE TABLE orders (id integer PRIMARY KEY, total numeric(10,2), note varchar(20), placed {moment})"
    ));
    s.sql(
        "CREATE TABLE items (id integer PRIMARY KEY, order_id integer NOT NULL, quantity integer,
         FOREIGN KEY (order_id) REFERENCES orders (id))",
    );
    s.sql("CREATE INDEX items_order ON items (order_id)");
    let order =
        |id: i64| format!("({id}, {id}.25, 'n{id}', '{}-06-01 12:00:00')", 2001 + (id - 1) / 10);
    let items = |id: i64| format!("({id}0, {id}, 1), ({id}1, {id}, {id})");
    s.sql(&format!(
        "INSERT INTO orders VALUES {}",
        (1..=40).map(order).collect::<Vec<_>>().join(",")
    ));
    s.sql(&format!(
        "INSERT INTO items VALUES {}",
        (1..=40).map(items).collect::<Vec<_>>().join(",")
    ));
    s.unset("policies.old.retain")
        .policy("table = 'orders'\nage_column = 'placed'\nchildren = ['items']");
    take_before(&s, 2002);
    s
}

fn take_before(s: &Sandbox, year: u32) {
    s.policy(&format!("before = '{year}-01-01'"));
}

/// `sql`, with its temporary files in the sandbox's `tmp`.
fn sql(s: &Sandbox, options: &str, query: &str) -> Command {
    std::fs::create_dir_all(s.path("tmp")).unwrap();
    s.command(&format!("sql {options}")).arg(query).env("TMPDIR", s.path("tmp"))
}

/// The lines of a CSV answer, without the header, joined by `|`.
#[track_caller]
fn rows_of(output: Output) -> String {
    output.exits(0).stdout.lines().skip(1).collect::<Vec<_>>().join("|")
}

#[track_caller]
fn ask(s: &Sandbox, options: &str, query: &str) -> String {
    let rows = rows_of(sql(s, &format!("--csv {options}"), query).run());
    assert_eq!(temporary_folders(s), 0);
    rows
}

/// The same through DuckDB alone, with the printed views.
#[track_caller]
fn ask_printed(s: &Sandbox, query: &str) -> String {
    s.write("views.sql", s.ebbtide("sql --print duckdb").exits(0).stdout);
    let printed = tool(
        std::process::Command::new(std::env::var_os("EBBTIDE_TEST_DUCKDB").unwrap())
            .args(["-init", "/dev/null", "-bail", "-csv", "-noheader", "-nullvalue", ""])
            .args(["-c", ".read views.sql", "-c", query])
            .env("TZ", "UTC")
            .current_dir(s.folder()),
    );
    printed.lines().collect::<Vec<_>>().join("|")
}

fn temporary_folders(s: &Sandbox) -> usize {
    std::fs::read_dir(s.path("tmp")).unwrap().count()
}
