//! `subject find`, `export`, `hold`, `erase` and `replay`.

mod backups;
mod erasing;
mod reaching;
mod strangers;

use std::collections::BTreeMap;
use std::fs;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use crate::support::{Engine, Sandbox};

const RULES: &str = r#"
privacy_key = "privacy.key"
signing_key = "signing.key"

[policies.old]
table = "tickets"
children = ["messages"]

[policies.invoices]
database = "main"
table = "invoices"
action = "archive"
age_column = "created_at"
retain = "1 year"
keep_at_least = "10 years"

[policies.logins]
database = "main"
table = "logins"
action = "archive"
age_column = "created_at"
retain = "90 days"
into = { database = "main", table = "logins_history" }
waive = ["durability"]

[policies.csv]
database = "main"
table = "customers"
action = "copy"
format = "csv"

[policies.jsonl]
database = "main"
table = "tickets"
children = ["messages"]
action = "copy"
format = "jsonl"

[policies.parquet]
database = "main"
table = "reviews"
action = "copy"

[[subjects.customer]]
database = "main"
table = "customers"
column = "id"

[[subjects.customer]]
database = "main"
table = "tickets"
column = "customer_id"
children = ["messages"]

[[subjects.customer]]
database = "main"
table = "invoices"
column = "customer_id"

[[subjects.customer]]
database = "main"
table = "logins"
column = "customer_id"

[[subjects.customer]]
database = "main"
table = "reviews"
column = "customer_id"
redact = { customer_id = "null", body = { value = "removed" } }
"#;

/// No hash or count in an archive has such digits by chance.
fn id(person: i64) -> i64 {
    770_042_900 + person
}

/// Every row of a person has this in it.
fn name(person: i64) -> String {
    format!("zq{person:02}qz")
}

fn days_ago(days: i64) -> String {
    (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days))
        .strftime("%F %T")
        .to_string()
}

fn with_keys(engine: Engine) -> Sandbox {
    let s = Sandbox::new(engine);
    s.ebbtide("keygen --secret privacy.key").exits(0);
    s.ebbtide("keygen signing.key").exits(0);
    s.configure("privacy_key = 'privacy.key'\nsigning_key = 'signing.key'");
    s
}

/// A table with an id, a link, a text and an age.
fn create(s: &Sandbox, table: &str, link: &str, constraint: &str) {
    let moment = s.engine.pick("timestamptz", "timestamp NULL", "text");
    s.sql(&format!("CREATE TABLE {table} (id integer PRIMARY KEY, {link} integer, body varchar(60), created_at {moment} {constraint})"));
    s.sql(&format!("CREATE INDEX {table}_link ON {table} ({link})"));
}

fn insert(s: &Sandbox, table: &str, (id, link): (i64, i64), body: &str, days: i64) {
    s.sql(&format!("INSERT INTO {table} VALUES ({id}, {link}, '{body}', '{}')", days_ago(days)));
}

/// People 1 to `people`, each with old and new rows. Only person 1 has invoices that must be kept.
fn shop(engine: Engine, people: i64) -> Sandbox {
    let s = with_keys(engine);
    create(&s, "customers", "region", "");
    create(
        &s,
        "tickets",
        "customer_id",
        ", FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE",
    );
    create(&s, "messages", "ticket_id", ", FOREIGN KEY (ticket_id) REFERENCES tickets (id)");
    for table in ["invoices", "logins", "reviews"] {
        create(&s, table, "customer_id", "");
    }
    for person in 1..=people {
        let (name, base) = (name(person), person * 100);
        insert(&s, "customers", (id(person), 7), &format!("{name}@example.org"), 5_000);
        for (number, days) in [(1, 400), (2, 10), (3, 20)] {
            insert(&s, "tickets", (base + number, id(person)), &format!("ticket of {name}"), days);
            insert(&s, "messages", (base + number, base + number), &format!("from {name}"), days);
            insert(&s, "logins", (base + number, id(person)), &format!("address of {name}"), days);
        }
        insert(&s, "reviews", (base, id(person)), &format!("says {name}"), 30);
        insert(&s, "invoices", (base, id(person)), &format!("billed to {name}"), 4_500);
    }
    insert(&s, "invoices", (1, id(1)), &format!("billed to {}", name(1)), 1_000);
    insert(&s, "invoices", (2, id(1)), &format!("billed to {}", name(1)), 30);
    s.configure(RULES);
    s
}

/// Every row of every table, and of every decoded file in the archive and the state folder, by place.
fn everything(s: &Sandbox) -> BTreeMap<String, Vec<String>> {
    let mut places: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let tables = s.engine.pick(
        "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'",
        "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()",
        "SELECT name FROM sqlite_schema WHERE type = 'table'",
    );
    for table in s.rows(tables).into_iter().flatten() {
        let rows = s.rows(&format!("SELECT * FROM {table}"));
        places.insert(format!("table {table}"), rows.iter().map(|row| row.join("|")).collect());
    }
    for file in [s.files("archive"), s.files("state")].concat() {
        let path = file.strip_prefix(s.folder()).unwrap().to_str().unwrap();
        let has_rows = path.contains("/data/") || path.contains("/copies/");
        let place = if has_rows {
            path.split('/').take(4).collect::<Vec<_>>().join("/")
        } else {
            format!("record {path}")
        };
        let lines = places.entry(place).or_default();
        if path.contains(".parquet") {
            let reader = SerializedFileReader::new(fs::File::open(&file).unwrap()).unwrap();
            lines.extend(reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()));
        } else {
            lines.extend(
                String::from_utf8_lossy(&fs::read(&file).unwrap()).lines().map(str::to_owned),
            );
        }
    }
    places.values_mut().for_each(|lines| lines.sort());
    places
}

fn is_about(line: &str, person: i64) -> bool {
    // Checkpoints spell a key in hex.
    [name(person), id(person).to_string(), hex::encode(id(person).to_le_bytes())]
        .iter()
        .any(|it| line.contains(it))
}

/// How many lines of each place are about the person.
fn traces(s: &Sandbox, person: i64) -> BTreeMap<String, usize> {
    let count = |(place, lines): (String, Vec<String>)| {
        (place, lines.iter().filter(|line| is_about(line, person)).count())
    };
    everything(s).into_iter().map(count).filter(|(_, lines)| *lines > 0).collect()
}

/// A checksum of everybody else's rows in each place.
fn others(s: &Sandbox, person: i64) -> BTreeMap<String, u64> {
    let is_others = |line: &&String| line.contains("zq") && !is_about(line, person);
    let checksum = |lines: &[String]| {
        xxhash_rust::xxh3::xxh3_64(
            format!("{:?}", Vec::from_iter(lines.iter().filter(is_others))).as_bytes(),
        )
    };
    let places = everything(s).into_iter().filter(|(place, lines)| {
        !place.starts_with("record ") && lines.iter().any(|it| is_others(&it))
    });
    places.map(|(place, lines)| (place, checksum(&lines))).collect()
}

fn erasing(person: i64) -> String {
    format!(
        "subject erase customer={} --reason 'request of {}' --yes --json --receipt receipt.json",
        id(person),
        id(person)
    )
}

/// The report's entry for a table's rows in one sort of place.
#[track_caller]
fn place<'a>(report: &'a Value, table: &str, sort: &str) -> &'a Value {
    let places = report["places"].as_array().unwrap();
    places
        .iter()
        .find(|it| it["table"] == table && it["place"] == sort)
        .unwrap_or_else(|| panic!("no {table}, {sort} in {report}"))
}

fn counts<const N: usize>(pairs: [(&str, usize); N]) -> BTreeMap<String, usize> {
    pairs.into_iter().map(|(place, rows)| (place.to_owned(), rows)).collect()
}
