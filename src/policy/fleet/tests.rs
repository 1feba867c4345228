use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::model::error::Result;
use crate::policy::Config;

const HEAD: &str = "archive = 'archive'\n[databases.shop]\nurl = 'sqlite:shop.db'\n";
const DEFAULTS: &str = "[defaults]\ndatabase = 'shop'\naction = 'archive'\nage_column = 'at'
retain = '1 year'\n";

fn parse(text: &str) -> Result<Config> {
    Config::parse(&format!("{HEAD}{text}"), Path::new("/etc/app/ebbtide.toml"))
}

fn rule(defaults: &str, own: &str) -> Value {
    let text = format!("{DEFAULTS}{defaults}\n[policies.p]\ntable = 't'\n{own}");
    parse(&text).unwrap().policies[0].record()
}

#[test]
fn a_wildcard_stays_on_its_side_of_the_dot() {
    let matches = |pattern: &str, schema: &str, name: &str, is_visible: bool| {
        TablePattern::parse(pattern).unwrap().matches(schema, name, is_visible)
    };
    assert!(matches("Log_*", "public", "LOG_a", true));
    assert!(matches("t_[0-9]?.événements", "t_1a", "Événements", false));
    assert!(!matches("log_*", "other", "log_a", false));
    assert!(!matches("log_*", "public", "logs", true));
    assert!(!matches("t*.events", "public", "events", true));
}

#[test]
fn a_default_is_used_only_where_the_action_takes_it() {
    let all = "keep_archive = '7 years'\nmax_rows = 5\nformat = 'csv'\ndrop_partitions = true";
    let taken = |own: &str| {
        let rule = rule(all, own);
        ["keep_archive", "max_rows", "format", "drop_partitions"].map(|key| !rule[key].is_null())
    };
    assert_eq!(taken(""), [true, true, false, true]);
    assert_eq!(taken("children = ['c']"), [true, true, false, false]);
    assert_eq!(taken("action = 'purge'"), [false, true, false, true]);
    assert_eq!(taken("action = 'copy'"), [false, false, true, false]);
    assert_eq!(taken("action = 'redact'\nredact = { a = 'null' }"), [false, true, false, false]);
    assert_eq!(taken("max_rows = 'off'\nkeep_archive = false"), [false, false, false, true]);
}

#[test]
fn a_policys_own_key_overrides_the_default_and_its_rivals() {
    let own = rule("", "before = 2020-01-01");
    assert_eq!((&own["retain"], &own["before"]), (&Value::Null, &json!("2020-01-01T00:00:00Z")));
    assert_eq!(rule("", "expires_column = 'ends'")["age_column"], Value::Null);
    let by_clause = rule("age_zone = 'UTC'", "age_column = false\nwhere = 'done'");
    let expected = json!({"database": "shop", "table": "t", "action": "archive", "where": "done"});
    assert_eq!(by_clause, expected);

    let text = format!(
        "{DEFAULTS}throttle = {{ max_batch = 10, workers = 2 }}
        [policies.p]\ntable = 't'\nthrottle.workers = 3"
    );
    let limits = parse(&text).unwrap().policies[0].throttle.limits;
    assert_eq!((limits.max_batch, limits.workers), (10, 3));
}

#[test]
fn mistakes_are_refused_with_their_line() {
    let policy = |keys: &str| format!("{DEFAULTS}[policies.p]\n{keys}");
    for (text, cause) in [
        (policy("table = 'a'\ntables = ['b']"), "not both"),
        (policy("tables = []"), "a list of 1 to"),
        (policy("tables = ['log_[']"), "is not a pattern"),
        (policy("tables = ['log_*', '!log_a']"), "under `exclude`"),
        (policy("tables = ['log_a']\nexclude = ['log_*']"), "both named"),
        (policy("table = 'a'\nexclude = ['b']"), "needs `tables`"),
        (policy("tables = ['a*']\ninto = { database = 'shop', table = 'h' }"), "Put {table}"),
        (policy("tables = ['a*']\nchildren = ['{schema}.c']"), "with its schema"),
        (policy("tables = ['a*']\n[policies.'p/b']\ntable = 'b'"), "tables of policy p"),
        (format!("{DEFAULTS}keep_archive = 'long'"), "is not a period"),
        ("[defaults]\nbefore = 'soon'".to_owned(), "soon"),
        (format!("{DEFAULTS}count_from = 'easter'"), "easter"),
        (format!("{DEFAULTS}year_ends = '13-45'"), "13-45"),
        (format!("{DEFAULTS}into = {{ database = 'shpo', table = 'h' }}"), "shpo"),
        (format!("{DEFAULTS}redact = {{ ip = 'smudge' }}"), "smudge"),
        (format!("{DEFAULTS}children = ['a', 'a']"), "listed twice"),
        (format!("{DEFAULTS}unlink = 5"), "unlink"),
        (
            "[defaults]\nretain = '1 year'
            [policies.p]\ndatabase = 'shop'\ntable = 't'\naction = 'purge'\nwhere = 'done'"
                .to_owned(),
            "line 5: as a default of policy p: `retain` needs an `age_column`",
        ),
    ] {
        let message = parse(&text).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("line "), "{text}: {message}");
    }
}

#[test]
fn a_tenants_other_tables_are_those_of_its_own_schema() {
    let keys = "tables = ['a.orders']\nunlink = ['{table}.previous']
        children = ['items', { table = 'shared.tags', parent = 'items', on = { item = 'id' } }]
        into = { database = 'shop', table = 'past.{schema}_{table}' }";
    let config = parse(&format!("{DEFAULTS}[policies.p]\n{keys}")).unwrap();
    let rule = config.policies[0].record();
    assert_eq!(config.policies[0].name, "p/a.orders");
    let tags = json!({ "table": "shared.tags", "on": { "item": "id" }, "parent": "a.items" });
    assert_eq!(rule["children"], json!(["a.items", tags]));
    assert_eq!(rule["unlink"], json!(["a.orders.previous"]));
    assert_eq!(rule["into"]["table"], "past.a_orders");
}

#[test]
fn commands_take_a_policy_one_of_its_tables_or_a_pattern() {
    let text = "[policies.logs]\ntables = ['a', 'b']\n[policies.'l*']\ntable = 'c'
        [policies.other]\ntable = 'd'";
    let config = parse(&format!("{DEFAULTS}{text}")).unwrap();
    let select = |typed: &str| -> Result<Vec<String>> {
        Ok(config.select(&[typed.to_owned()])?.iter().map(|it| it.table.clone()).collect())
    };
    assert_eq!(select("logs").unwrap(), ["a", "b"]);
    assert_eq!(select("logs/b").unwrap(), ["b"]);
    assert_eq!(select("*o*").unwrap(), ["a", "b", "d"]);
    assert_eq!(select("l*").unwrap(), ["c"], "a name comes before a pattern");
    assert!(select("x*").unwrap_err().message.contains("no policy matches"));
}

#[test]
fn included_files_follow_in_order_with_their_own_folder_defaults_and_lines() {
    let folder = tempfile::TempDir::with_prefix("a[1]").unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let load = || Config::load(Some(&folder.path().join("main.toml")));
    fs::create_dir(folder.path().join("conf.d")).unwrap();
    let main = format!("include = ['conf.d/*.toml', '*.toml']\n{HEAD}{DEFAULTS}");
    write("main.toml", &format!("{main}[policies.z]\ntable = 'z'"));
    write("conf.d/2.toml", "\u{feff}[policies.a]\r\ntable = 'a'\r\n");
    write("conf.d/.#2.toml", "left by an editor");
    let own = "[databases.team]\nurl = 'sqlite:team.db'\n[defaults]\nretain = '2 days'";
    write("conf.d/1.toml", &format!("{own}\n[policies.b]\ntable = 'b'"));

    let config = load().unwrap();
    let rules = config.policies.iter().map(|it| json!([it.name, it.record()["retain"]]));
    assert_eq!(Value::from_iter(rules), json!([["z", "1 year"], ["b", "2 days"], ["a", "1 year"]]));
    let url = config.databases["team"].url.resolve().unwrap();
    assert!(secrecy::ExposeSecret::expose_secret(&url).ends_with("conf.d/team.db"));
    assert_eq!(config.files().len(), 3);

    for (text, cause) in [
        ("[policies.c]\ntable = 'c'\nretian = '1 day'", "3.toml, line 3: unknown key"),
        ("\n[policies.a]\ntable = 'c'", "3.toml, line 2: `a` is already defined in"),
        ("\n[databases.shop]\nurl = 'sqlite:x'", "3.toml, line 2: `shop` is already defined in"),
        ("archive = 'elsewhere'", "3.toml, line 1: `archive` belongs in"),
        ("include = ['more.toml']", "3.toml, line 1: `include` belongs in"),
        ("\n\n[policies", "3.toml, line 3: this is not valid TOML"),
    ] {
        write("conf.d/3.toml", text);
        let message = load().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(config.files().len(), 4, "a file that came later is listed too");
    write("main.toml", &format!("include = 'missing.toml'\n{HEAD}"));
    assert!(load().unwrap_err().message.contains("main.toml, line 1: cannot read"));
}
