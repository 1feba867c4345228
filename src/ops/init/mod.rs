//! `init URL`: a draft policy for each large table that has an age.

mod policy_text;
pub mod pt_archiver;

use std::collections::HashSet;
use std::path::Path;

use indicatif::{HumanBytes, HumanCount};
use secrecy::ExposeSecret;
use url::Url;

use self::policy_text::{PolicyText, list, plain_name, quoted};

use crate::db::survey::{
    AgeColumn, Candidate, Dependants, LikelyChild, Obstacle, PeriodSetting, PolymorphicChild,
    survey,
};
use crate::model::error::{Context, Kind, Result};
use crate::model::schema::TableName;
use crate::model::words::counted;
use crate::policy::{Endpoint, TablePattern};

const OF_ACCOUNTS: [&str; 5] = ["invoice", "ledger", "payment", "receipt", "payroll"];

/// `wanted` has names and patterns. With none, the draft is of the largest tables.
pub async fn draft(url: &str, wanted: &[String]) -> Result<String> {
    let endpoint = Endpoint::literal(url)?;
    let survey = survey(&endpoint, wanted).await?;
    let (url, had_password) = without_password(endpoint.resolve()?.expose_secret())?;
    let path = Path::new(url.split('?').next().unwrap_or_default());
    let database = plain_name(&path.file_stem().unwrap_or_default().to_string_lossy(), "main");

    let mut draft = PolicyText::default();
    let (examined, all, engine) = (survey.candidates.len(), survey.table_count, survey.engine);
    let which = if wanted.is_empty() { "the largest " } else { "" };
    draft.comment(format!("Drafted from {which}{examined} of {all} tables on {engine}."));
    draft
        .comment("Nothing can run until each policy has a retention. Remove those that you do not");
    draft.comment("want, then try `ebbtide plan`, which changes nothing.");
    draft.blank();
    draft.archive("archive");
    draft.database(&database, &url, had_password);

    draft.blank();
    draft.comment("During working hours, the application may get at most twice as slow.");
    draft.heading("[throttle.windows]");
    draft.set_text("days", "mon-fri");
    draft.set_text("hours", "08:00-20:00");
    draft.set_text("zone", jiff::tz::TimeZone::system().iana_name().unwrap_or("UTC"));
    draft.set("max_slowdown", 2);

    let mut names = HashSet::new();
    let mut start_policy = |draft: &mut PolicyText, subject: &str, size: String| {
        let mut name = format!("old-{}", plain_name(subject, "rows").trim_matches(['_', '-']));
        while !names.insert(name.clone()) {
            name += &format!("-{}", names.len());
        }
        draft.blank();
        draft.comment(format!("{subject}: {size}"));
        draft.heading(format!("policies.{name}"));
        draft.set_text("database", &database);
    };
    let is_one_pattern =
        |one: &Candidate, other: &Candidate| one.pattern.is_some() && one.pattern == other.pattern;
    for group in survey.candidates.chunk_by(is_one_pattern) {
        let rules = group.iter().filter(|it| it.obstacle.is_none()).map(|it| (it, rule_of(it)));
        let rules: Vec<_> = rules.collect();
        if let Some((pattern, rule)) = group[0].pattern.zip(common_rule(&rules)) {
            let (pattern, rows) = (wanted[pattern].trim(), rules.iter().map(|it| it.0.rows).sum());
            let tables = counted(rules.len() as u64, "table");
            start_policy(&mut draft, pattern, format!("{tables}, about {} rows", HumanCount(rows)));
            draft.set("tables", list(&[pattern.to_owned()]));
            let is_matched = |it: &&Candidate| {
                let TableName { schema, name } = &it.table.name;
                TablePattern::parse(pattern).is_ok_and(|own| own.matches(schema, name, true))
                    && rules.iter().all(|(own, _)| own.table.name != it.table.name)
            };
            let others = survey.candidates.iter().filter(is_matched);
            let others: Vec<_> = others.map(|it| glob::Pattern::escape(&it.table.label)).collect();
            if !others.is_empty() {
                draft.set("exclude", list(&others));
            }
            draft.text += &rule;
            continue;
        }
        for (candidate, rule) in rules {
            start_policy(&mut draft, &candidate.table.label, size(candidate));
            draft.set_text("table", &candidate.table.label);
            draft.text += &rule;
        }
    }
    let mut passed_over = Vec::new();
    for candidate in &survey.candidates {
        let reason = match &candidate.obstacle {
            None => continue,
            Some(Obstacle::NoAge) => "no column looks like an age",
            Some(Obstacle::WiderHeir) => {
                "an heir has more columns, so each heir needs a policy of its own"
            }
            Some(Obstacle::Smaller) => "it is smaller than those above",
            Some(Obstacle::ChildOf(parent)) => &format!("its rows leave with those of {parent}"),
        };
        passed_over.push(format!("  {} ({}): {reason}", candidate.table.label, size(candidate)));
    }
    if !passed_over.is_empty() {
        draft.blank();
        draft.comment("No policy was drafted for:");
        passed_over.iter().for_each(|line| draft.comment(line));
    }
    Ok(draft.text)
}

/// The keys that follow `table`.
fn rule_of(candidate: &Candidate) -> String {
    let mut draft = PolicyText::default();
    if let Some((age, others)) = candidate.ages.split_first() {
        write_rule(&mut draft, candidate, age, others);
    }
    draft.text
}

/// The rule that fits every table of a pattern, if one does. It names no table's own schema.
fn common_rule(rules: &[(&Candidate, String)]) -> Option<String> {
    let general = |(candidate, rule): &(&Candidate, String)| {
        rule.replace(&format!("\"{}.", candidate.table.name.schema), "\"")
    };
    let keys = |rule: &str| -> Vec<String> {
        rule.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    };
    let mut all = rules.iter().map(general);
    let first = all.next()?;
    all.all(|other| keys(&other) == keys(&first)).then_some(first)
}

fn write_rule(
    draft: &mut PolicyText,
    candidate: &Candidate,
    age: &AgeColumn,
    others: &[AgeColumn],
) {
    draft.set_text("action", "archive");
    if !others.is_empty() {
        let names: Vec<_> = others.iter().map(|other| other.name.as_str()).collect();
        draft.comment(format!("The age could also be: {}", names.join(", ")));
    }
    if candidate.table.key.is_empty() {
        draft.comment("The table has no key. `ebbtide plan` says how it is walked instead.");
    }
    if age.is_unnamed {
        draft.comment("Only its values suggest that this column is a Unix time. Check that it is.");
    }
    if !age.indexed {
        draft.comment("No index starts with this column, so each run reads the whole table.");
    }
    draft.set_text(if age.is_expiry { "expires_column" } else { "age_column" }, &age.name);
    if let Some(format) = age.format {
        draft.set("age_format", serde_json::json!(format));
    }
    if age.is_local {
        draft.comment("The column stores no zone. Name it, unless it and the server's are UTC.");
        draft.comment(format!("age_zone = {}", quoted("UTC")));
    }
    draft.comment(match age.is_expiry {
        true => "Fill in how long rows stay after they expire, or remove the key.",
        false => "Fill in how long rows stay, such as 90 days or 7 years.",
    });
    draft.set_text("retain", "");
    if let Some(PeriodSetting { table, on: (own, theirs), days }) = &candidate.period_setting {
        draft.comment(format!(
            "{table} seems to set a period for each row. `retain` is then the least."
        ));
        let [table, own, theirs, days] = [table, own, theirs, days].map(|text| quoted(text));
        draft.set(
            "retain_from",
            format!("{{ table = {table}, on = {{ {own} = {theirs} }}, days = {days} }}"),
        );
    }
    if let Some(group) = &candidate.group {
        draft.comment("This would keep the newest rows of each group, however old they are.");
        draft.comment(format!("keep_newest = {{ rows = 5, per = {} }}", list(group)));
    }
    if OF_ACCOUNTS.iter().any(|word| candidate.table.name.name.to_lowercase().contains(word)) {
        draft.comment("The period for accounting records often starts when the fiscal year ends.");
        draft.comment(format!("count_from = {}", quoted("end of year")));
        draft.comment(format!("year_ends = {}", quoted("12-31")));
    }
    write_dependants(draft, &candidate.dependants);
    if !candidate.triggers.is_empty() {
        draft.comment("A delete fires these triggers, so a run is refused until you allow them.");
        draft.comment(format!("allow_triggers = {}", list(&candidate.triggers)));
    }
    if let Some(key) = &candidate.partition_key {
        let Dependants { children, polymorphic, .. } = &candidate.dependants;
        let mut words = key.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        draft.comment(format!("The table is partitioned by {}.", key.trim()));
        if words.any(|word| word.eq_ignore_ascii_case(&age.name))
            && children.is_empty()
            && polymorphic.is_empty()
        {
            draft.comment(
                "Dropping a range partition that has expired costs far less than batches.",
            );
            draft.comment("drop_partitions = true");
        }
    }
    draft.comment(format!("schedule = {}", quoted("0 2 * * *")));
}

fn write_dependants(draft: &mut PolicyText, dependants: &Dependants) {
    let Dependants { children, doubtful, survivors, taken, polymorphic, .. } = dependants;
    let Dependants { likely, chains, large_objects, .. } = dependants;
    if !children.is_empty() {
        draft.comment(
            "Rows of these tables leave with the rows that they reference. Move a table to",
        );
        draft.comment("keep_referenced_by if its rows should stay, and keep what they reference.");
        if !doubtful.is_empty() {
            let names = doubtful.join(", ");
            draft.comment(format!("Take care with {names}: such rows can exist with no parent."));
        }
    }
    let mut listed: Vec<String> = children.iter().map(|child| quoted(child)).collect();
    for PolymorphicChild { table, on: (own, theirs), clause } in polymorphic {
        draft.comment(format!("{table} has no foreign key. Its join is a guess from its values."));
        let [table, own, theirs, clause] = [table, own, theirs, clause].map(|text| quoted(text));
        listed
            .push(format!("{{ table = {table}, on = {{ {own} = {theirs} }}, where = {clause} }}"));
    }
    if !listed.is_empty() {
        draft.set("children", format!("[{}]", listed.join(", ")));
    }
    for LikelyChild { table, on: (own, theirs) } in likely {
        draft.comment(format!("{table}.{own} has no foreign key, and may point here. If its rows"));
        let [table, own, theirs] = [table, own, theirs].map(|text| quoted(text));
        let child = format!("{{ table = {table}, on = {{ {own} = {theirs} }} }}");
        draft.comment(format!("should leave too, add to children: {child}"));
    }
    if !survivors.is_empty() {
        draft.comment("A delete would change rows of these tables, so what they reference stays.");
    }
    if !taken.is_empty() {
        let names = taken.join(", ");
        draft.comment(format!("Another policy removes the rows of {names}. Until it has, what"));
        draft.comment("they reference stays.");
    }
    if !survivors.is_empty() || !taken.is_empty() {
        draft.set("keep_referenced_by", list(&[&survivors[..], taken].concat()));
    }
    if !chains.is_empty() {
        draft.comment(
            "A row stays while another references it, so a young row keeps its whole chain.",
        );
        draft.comment("To set that reference to NULL instead, and let the expired rows go:");
        draft.comment(format!("unlink = {}", list(chains)));
    }
    if !large_objects.is_empty() {
        draft.comment("These columns name large objects, which leave with their rows.");
        draft.set("large_objects", list(large_objects));
    }
}

fn size(candidate: &Candidate) -> String {
    let bytes = candidate.bytes.map(|bytes| format!(", {}", HumanBytes(bytes)));
    format!("about {} rows{}", HumanCount(candidate.rows), bytes.unwrap_or_default())
}

/// Also says whether there was one.
fn without_password(text: &str) -> Result<(String, bool)> {
    if text.starts_with("sqlite:") {
        return Ok((text.to_owned(), false));
    }
    let mut url = Url::parse(text).or_kind(Kind::Refused, "cannot read the URL")?;
    let (secret, options): (Vec<_>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| name == "password");
    let had_password = url.password().is_some() || !secret.is_empty();
    // This fails only for a URL with no host, which has no password either.
    let _ = url.set_password(None);
    if !secret.is_empty() {
        url.query_pairs_mut().clear().extend_pairs(options);
    }
    Ok((url.as_str().trim_end_matches('?').to_owned(), had_password))
}
