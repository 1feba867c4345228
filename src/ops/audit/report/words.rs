//! A rule and a run's counts, for a reader who has never seen a policy file.

use jiff::Timestamp;
use serde_json::Value;

use crate::archive::{Retained, SubjectPlace, SubjectStore, Why};
use crate::model::words::counted;

pub fn moment(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// Takes a policy as the log records it.
pub fn rule(rule: &Value) -> String {
    let text = |key: &str| rule[key].as_str();
    let column = match text("expires_column") {
        Some(name) => format!("expiry date in “{name}”"),
        None => format!("date in “{}”", text("age_column").unwrap_or_default()),
    };
    let ago = |period: &str| match text("count_from").and_then(|it| it.strip_prefix("end of ")) {
        Some(unit) => {
            let ends = text("year_ends").map(|day| format!(" (years end on {day})"));
            format!("is in a {unit} that ended more than {period} ago{}", ends.unwrap_or_default())
        }
        None => format!("is more than {period} ago"),
    };
    let settings = &rule["retain_from"];
    let age = match (text("retain"), text("before")) {
        _ if let Some((table, days)) =
            settings["table"].as_str().zip(settings["days"].as_str()) =>
        {
            let least = text("retain").map(|period| format!(", and at least {period},"));
            let period = format!("the days in “{days}” of {table}{}", least.unwrap_or_default());
            Some(format!("whose {column} {}", ago(&period)))
        }
        (Some(period), _) => Some(format!("whose {column} {}", ago(period))),
        (_, Some(date)) => {
            Some(format!("whose {column} is before {}", date.trim_end_matches("T00:00:00Z")))
        }
        _ => text("expires_column").map(|_| format!("whose {column} has passed")),
    };
    let clause = text("where").map(|clause| format!("for which “{clause}” is true"));
    let which: Vec<_> = age.into_iter().chain(clause).map(|part| format!(" {part}")).collect();
    let fate = match (text("action"), rule["into"]["table"].as_str()) {
        (Some("purge"), _) => "deleted for good, with no copy kept".to_owned(),
        (Some("redact"), _) => format!("changed in place: {}", redactions(rule).join(", ")),
        (Some("copy"), _) => "exported, and stay in the database".to_owned(),
        (_, Some(table)) => {
            let database = rule["into"]["database"].as_str().unwrap_or_default();
            format!("moved to the table {table} in {database}")
        }
        _ => "copied to the archive, checked, and then deleted from the database".to_owned(),
    };
    let table = text("table").unwrap_or_default();
    let mut words = format!("Rows of {table}{} are {fate}.", which.join(" and"));
    if text("action") != Some("redact") && !redactions(rule).is_empty() {
        words += &format!(" In the copy, {}.", redactions(rule).join(", "));
    }
    if !settings.is_null() {
        words += &match settings["otherwise"].as_str() {
            Some(period) => format!(" A row with no such setting stays for {period}."),
            None => " A row with no such setting stays.".to_owned(),
        };
    }
    if let Some(rows) = rule["keep_newest"]["rows"].as_u64() {
        let per =
            rule["keep_newest"]["per"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let per =
            per.map(|name| format!("“{name}”")).reduce(|list, name| format!("{list} and {name}"));
        let per = per.map(|columns| format!(" for each {columns}")).unwrap_or_default();
        words += &format!(" This leaves out the newest {}{per}.", counted(rows, "row"));
    }
    let children = rule["children"].as_array().into_iter().flatten();
    let children: Vec<_> =
        children.filter_map(|child| child.as_str().or(child["table"].as_str())).collect();
    if !children.is_empty() {
        words += &format!(" Their rows in {} go with them.", children.join(" and "));
    }
    if let Some(period) = text("keep_archive") {
        words += &format!(" Archived rows are destroyed once their {column} {}.", ago(period));
    }
    if let Some(period) = text("keep_at_least") {
        words += &format!(" No row is destroyed until its {column} {}.", ago(period));
    }
    words
}

fn redactions(rule: &Value) -> Vec<String> {
    let words = |(column, how): (&String, &Value)| match (how.as_str(), how["keep_first"].as_u64())
    {
        (Some("null"), _) => format!("“{column}” is emptied"),
        (Some(_), _) => format!("“{column}” is replaced by a keyed hash"),
        (_, Some(length)) => {
            format!("“{column}” is cut to its first {}", counted(length, "character"))
        }
        _ => format!("“{column}” is set to “{}”", how["value"].as_str().unwrap_or_default()),
    };
    rule["redact"].as_object().into_iter().flatten().map(words).collect()
}

/// Where a person's rows were.
pub fn place(place: &SubjectPlace) -> String {
    let words = match place.place {
        SubjectStore::Live => "in the database",
        SubjectStore::Restored => "in a restored table",
        SubjectStore::Archive => "in the archive",
        SubjectStore::History => "in a history table",
        SubjectStore::Export => "in an export",
    };
    if place.name.is_empty() { words.to_owned() } else { format!("{words}: {}", place.name) }
}

/// What an erasure or an expiry had to leave.
pub fn retained(kept: &Retained) -> String {
    let why = match &kept.why {
        Why::Hold { hold } => format!("legal hold {hold}"),
        Why::Minimum { policy, period } => format!("the minimum of {period} in policy {policy}"),
    };
    let until = kept.until.map(|until| format!(", until {}", until.strftime("%Y-%m-%d")));
    format!("{} under {why}{}", counted(kept.rows, "row"), until.unwrap_or_default())
}

/// Why expired rows stayed at the end of a run, and how many.
pub fn kept(summary: &Value) -> Vec<(&'static str, u64)> {
    let causes = [
        ("held", "Under a legal hold"),
        ("minimum", "Younger than a minimum period"),
        ("referenced", "Still referenced by another row"),
        ("no_age", "No readable age, so never expired"),
        ("highest_id", "The highest id, so that it is not used again"),
        ("newest", "Among the newest of their group"),
        ("no_period", "No valid retention period is set for them"),
        ("changed", "Changed by the application during the run"),
        ("locked", "Locked by the application"),
        ("failed", "Could not be moved"),
    ];
    let counts = causes.map(|(key, words)| (words, summary["kept"][key].as_u64().unwrap_or(0)));
    counts.into_iter().filter(|(_, rows)| *rows > 0).collect()
}
