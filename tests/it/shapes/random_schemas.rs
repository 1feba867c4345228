//! Random schemas and rows, under the policies that `init` drafts for them.

use fastrand::Rng;

use super::*;

each_engine!(a_drafted_policy_is_refused_or_moves_exactly_what_plan_said);

const SCHEMAS: u64 = 8;
const ROWS: i64 = 12;

#[derive(Clone, Copy, PartialEq)]
enum KeyKind {
    Number,
    Text,
    /// Text whose collation ignores letter case, which references may then spell otherwise.
    CaselessText,
    /// A tenant and a number.
    Pair,
    /// A unique index in place of a primary key.
    Unique,
    None,
}

struct ForeignKey {
    to: usize,
    rule: &'static str,
    is_required: bool,
}

struct RandomTable {
    key: KeyKind,
    references: Vec<ForeignKey>,
}

impl KeyKind {
    fn column_type(self, engine: Engine) -> &'static str {
        match self {
            Self::Text => {
                engine.pick("text COLLATE \"C\"", "VARCHAR(9) COLLATE utf8mb4_bin", "TEXT")
            }
            Self::CaselessText => engine.pick(
                "text COLLATE caseless",
                "VARCHAR(9) COLLATE utf8mb4_general_ci",
                "TEXT COLLATE NOCASE",
            ),
            _ => "BIGINT",
        }
    }

    fn value(self, row: i64, is_respelt: bool) -> String {
        match self {
            Self::CaselessText if is_respelt => format!("'K{row}'"),
            Self::Text | Self::CaselessText => format!("'k{row}'"),
            // With no key, some rows are twins.
            Self::None => (row / 3).to_string(),
            _ => (row * 5 % 13).to_string(),
        }
    }

    fn columns(self, last: &str) -> String {
        if self == Self::Pair { format!("tenant, {last}") } else { last.to_owned() }
    }
}

fn random_tables(random: &mut Rng) -> Vec<RandomTable> {
    use KeyKind::{CaselessText, Number, Pair, Text, Unique};
    let kinds = [Number, Number, Text, CaselessText, Pair, Unique, KeyKind::None];
    let keys: Vec<_> = (0..random.usize(2..=4)).map(|_| random.choice(kinds).unwrap()).collect();
    let table = |(own, key): (usize, &KeyKind)| {
        let mut references = Vec::new();
        for to in (0..keys.len()).filter(|to| keys[*to] != KeyKind::None) {
            // Most keys lead to an earlier table. The others make chains and circles.
            if random.u8(..10) < if to < own { 5 } else { 2 } {
                let is_required = to < own && random.bool();
                let rules = ["NO ACTION", "RESTRICT", "CASCADE", "SET NULL"];
                let can_be_null = !is_required && keys[to] != Pair;
                let rule = rules[random.usize(..if can_be_null { 4 } else { 3 })];
                references.push(ForeignKey { to, rule, is_required });
            }
        }
        RandomTable { key: *key, references }
    };
    keys.iter().enumerate().map(table).collect()
}

fn create(s: &Sandbox, tables: &[RandomTable], random: &mut Rng) -> String {
    let (engine, mut script, mut keys, mut pointers) =
        (s.engine, Vec::new(), Vec::new(), Vec::new());
    let caseless = "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
    script.extend((engine == Engine::Postgres).then(|| caseless.to_owned()));
    let mut inserts = Vec::new();
    for (own, table) in tables.iter().enumerate() {
        let mut parts = vec![
            format!("id {} NOT NULL", table.key.column_type(engine)),
            "tenant BIGINT NOT NULL, created_at BIGINT".to_owned(),
        ];
        let (mut constraints, mut indexes) = (Vec::new(), Vec::new());
        for ForeignKey { to, rule, is_required } in &table.references {
            let (theirs, null) = (tables[*to].key, if *is_required { "NOT NULL" } else { "" });
            parts.push(format!("r{to} {} {null}", theirs.column_type(engine)));
            let (from, to_columns) = (theirs.columns(&format!("r{to}")), theirs.columns("id"));
            constraints.push(format!(
                "FOREIGN KEY ({from}) REFERENCES t{to} ({to_columns}) ON DELETE {rule}"
            ));
            indexes.extend(
                random.bool().then(|| format!("CREATE INDEX t{own}_r{to} ON t{own} ({from})")),
            );
        }
        parts.extend(match table.key {
            KeyKind::None => None,
            KeyKind::Unique => Some("UNIQUE (id)".to_owned()),
            key => Some(format!("PRIMARY KEY ({})", key.columns("id"))),
        });
        match engine {
            Engine::Sqlite => parts.extend(constraints),
            _ => keys.extend(constraints.iter().map(|it| format!("ALTER TABLE t{own} ADD {it}"))),
        }
        script.push(format!("CREATE TABLE t{own} ({})", parts.join(", ")));
        script.extend(indexes);
        script.extend(
            random.bool().then(|| format!("CREATE INDEX t{own}_age ON t{own} (created_at)")),
        );

        let mut rows: Vec<String> = Vec::new();
        for row in 0..ROWS {
            let (old, young) = (OLD.to_string(), YOUNG.to_string());
            let age = random.choice([&*old, &old, &old, &old, &young, "NULL"]).unwrap().to_owned();
            let id = table.key.value(row, false);
            let mut cells = vec![id.clone(), "1".to_owned(), age];
            for ForeignKey { to, is_required, .. } in &table.references {
                // SQLite lets a row reference itself only in the same letter case.
                let target = random.i64(0..ROWS);
                let value = tables[*to].key.value(target, random.bool() && target != row);
                let is_set = *is_required || random.bool();
                if is_set && *to >= own {
                    pointers.push(format!("UPDATE t{own} SET r{to} = {value} WHERE id = {id}"));
                }
                cells.push(if is_set && *to < own { value } else { "NULL".to_owned() });
            }
            let is_twin = table.key == KeyKind::None && row % 3 == 1;
            rows.push(if is_twin {
                rows[rows.len() - 1].clone()
            } else {
                format!("({})", cells.join(", "))
            });
        }
        inserts.push(format!("INSERT INTO t{own} VALUES {}", rows.join(", ")));
    }
    let script = [script, keys, inserts, pointers].concat().join(";\n");
    s.sql(&script);
    script
}

/// Each table's own columns, from itself or from its restored copy, which may be missing.
fn rows_of(s: &Sandbox, tables: &[RandomTable], suffix: &str) -> Vec<Vec<Vec<String>>> {
    let rows = |(own, table): (usize, &RandomTable)| {
        let references: String =
            table.references.iter().map(|key| format!(", r{}", key.to)).collect();
        let sql = format!("SELECT id, tenant, created_at{references} FROM t{own}{suffix}");
        let mut rows =
            if suffix.is_empty() { s.rows(&sql) } else { s.try_rows(&sql).unwrap_or_default() };
        rows.sort();
        rows
    };
    tables.iter().enumerate().map(rows).collect()
}

fn a_drafted_policy_is_refused_or_moves_exactly_what_plan_said(engine: Engine) {
    let first: u64 = std::env::var("EBBTIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut moved = 0;
    for seed in (0..SCHEMAS).map(|schema| (first * SCHEMAS + schema) * 4 + engine as u64) {
        let (s, mut random) = (Sandbox::new(engine), Rng::with_seed(seed));
        let tables = random_tables(&mut random);
        let script = create(&s, &tables, &mut random);
        let (batch, root) = (random.usize(1..20), format!("t{}", random.usize(..2)));
        let (before, draft) =
            (rows_of(&s, &tables, ""), adopt_draft(&s, &format!("--table {root}")));
        s.batches_of(batch);
        let policy = format!("old-{root}");
        println!("schema {seed}, policy {policy}:\n{script}\n{draft}");

        let plan = s.ebbtide(&format!("plan {policy} --json")).json();
        let run = s.ebbtide(&format!("run {policy} --json"));
        if plan["findings"].as_array().unwrap().iter().any(|finding| finding["level"] == "refusal")
        {
            run.exits(2);
            assert_eq!(rows_of(&s, &tables, ""), before);
            continue;
        }
        let summary = run.exits(0).json();
        assert_eq!((&summary["archived"], &plan["exact"]), (&plan["rows"], &true.into()));
        for child in plan["children"].as_array().unwrap() {
            let archived = &summary["children"][child["table"].as_str().unwrap()]["archived"];
            assert_eq!(archived.as_u64().unwrap_or(0), child["rows"], "{child}");
        }
        if summary["archived"] != 0 {
            moved += 1;
            s.ebbtide(&format!("restore {policy}")).exits(0);
        }
        let mut after = rows_of(&s, &tables, "");
        for (rows, restored) in after.iter_mut().zip(rows_of(&s, &tables, "_restored")) {
            rows.extend(restored);
            rows.sort();
        }
        assert_eq!(after, before);
    }
    assert!(moved >= 2, "only {moved} of the drafts took any row");
}
