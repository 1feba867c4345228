//! `init --from-pt-archiver`: each job as a policy, with all that was dropped and why.

mod age_test;
mod line;
mod options;
mod script;

use std::collections::HashSet;

use self::line::{Dsn, Line};
use self::options::Treatment;
use super::policy_text::{PolicyText, plain_name, quoted, variable};
use crate::model::error::{Error, Result};
use crate::policy::MAX_BATCH;

const DROPPED_PARTS: [(char, &str); 8] = [
    ('a', "names in `where` are looked up in the table's own database"),
    ('A', "values are kept exactly, in any character set"),
    ('b', "deletes always reach the binary log, and so the replicas"),
    ('F', "option files are not read; put the host and the account in the URL"),
    ('i', "`ebbtide plan` shows the index that is used"),
    ('L', "LOAD DATA is not used"),
    ('m', "there are no plugins; say with `where` and `children` what it did"),
    ('s', "add ssl-mode=verify_identity to the URL"),
];

struct ArchiverJob {
    line: Line,
    source: Dsn,
    destination: Option<Dsn>,
    action: &'static str,
}

/// The policy file so far.
#[derive(Default)]
struct Translation {
    draft: PolicyText,
    archive: String,
    /// The name of each database, by all that its section says.
    databases: Vec<(Login, String)>,
    policies: HashSet<String>,
}

/// A URL, whether it needs a password, and the same of each replica.
type Login = Vec<(String, bool)>;

pub fn translate(text: &str) -> Result<String> {
    let commands = script::commands(text)?;
    let count = commands.len();
    let blame = |at: usize, error: Error| match count {
        1 => error,
        _ => error.during(format!("job {} of {count}", at + 1)),
    };
    let mut jobs = Vec::new();
    for (at, command) in commands.into_iter().enumerate() {
        jobs.push(
            Line::parse(command).and_then(ArchiverJob::read).map_err(|error| blame(at, error))?,
        );
    }
    let archive =
        jobs.iter().find_map(ArchiverJob::archive).unwrap_or_else(|| "archive".to_owned());
    let mut file = Translation { archive, ..Translation::default() };
    file.draft
        .comment("Translated from pt-archiver. Try it with `ebbtide plan`, which changes nothing.");
    file.draft.blank();
    file.draft.archive(&file.archive);
    for (at, job) in jobs.iter().enumerate() {
        file.add(job).map_err(|error| blame(at, error))?;
    }
    Ok(file.draft.text)
}

/// The name, or the first of `name-2`, `name-3`… that is free.
fn unique(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}-{number}"));
    [name.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

impl Translation {
    fn add(&mut self, job: &ArchiverJob) -> Result<()> {
        let (schema, table) = job.source.get('D').zip(job.source.get('t')).ok_or_else(|| {
            Error::refused("--source must name the database and the table, as D=shop,t=orders")
        })?;
        let database = self.database(&plain_name(schema, "main"), job.connection()?);
        let mut into = None;
        if let Some(destination) = job.destination.as_ref().filter(|_| job.action == "archive") {
            let place = match destination.url() == job.source.url() {
                true => database.clone(),
                false => self.database(
                    &format!("{database}-history"),
                    vec![(destination.url(), job.needs_password(destination))],
                ),
            };
            let table = quoted(destination.get('t').unwrap_or(table));
            into = Some(format!("{{ database = {}, table = {table} }}", quoted(&place)));
        }
        let name = unique(&plain_name(table, "rows"), |name| self.policies.contains(name));
        self.policies.insert(name.clone());
        let draft = &mut self.draft;
        draft.blank();
        draft.heading(format!("policies.{name}"));
        draft.set_text("database", &database);
        draft.set_text("table", table);
        job.write_rule(draft)?;
        if let Some(into) = into {
            draft.set("into", into);
        }
        draft.blank();
        draft.heading(format!("policies.{name}.throttle"));
        job.write_throttle(draft)?;
        let mut dropped = job.dropped();
        if job.archive().is_some_and(|own| own != self.archive) {
            dropped.push(("the folder of --file".to_owned(), "a policy file has one archive"));
        }
        if !dropped.is_empty() {
            draft.blank();
            draft.comment("Dropped:");
            dropped.iter().for_each(|(what, why)| draft.comment(format!("  {what}: {why}.")));
        }
        Ok(())
    }

    /// Returns the database's name, and writes its section unless an earlier job has.
    fn database(&mut self, name: &str, connection: Login) -> String {
        if let Some((_, name)) = self.databases.iter().find(|(known, _)| *known == connection) {
            return name.clone();
        }
        // Names that differ only in `-` and `_` would share a variable.
        let name = unique(name, |name| {
            self.databases.iter().any(|(_, taken)| variable(taken) == variable(name))
        });
        let mut replicas = Vec::new();
        for (at, (url, needs_password)) in connection.iter().enumerate() {
            if at == 0 {
                self.draft.database(&name, url, *needs_password);
            } else if *needs_password {
                let variable = variable(&format!("{name}-replica{at}"));
                self.draft.comment(format!("Set {variable} to {url}, with the password added."));
                replicas.push(format!("{{ url_env = {} }}", quoted(&variable)));
            } else {
                replicas.push(quoted(url));
            }
        }
        if !replicas.is_empty() {
            self.draft.set("replicas", format!("[{}]", replicas.join(", ")));
        }
        self.databases.push((connection, name.clone()));
        name
    }
}

impl ArchiverJob {
    fn read(line: Line) -> Result<Self> {
        let names = ["host", "port", "user", "password", "socket", "database"];
        let defaults = line.defaults(&"hPupSD".chars().zip(names).collect::<Vec<_>>());
        let source = Dsn::parse("source", need(&line, "source")?, &defaults)?;
        let inherited = source.only("hPupSDtF", Dsn::default());
        let destination = line.get("dest").map(|text| Dsn::parse("dest", text, &inherited));
        let action = match line.has("file") || line.has("dest") {
            true if line.has("no-delete") => "copy",
            true => "archive",
            false if line.has("purge") && !line.has("no-delete") => "purge",
            false => {
                return Err(Error::refused(
                    "the job needs --file, --dest, or a --purge that deletes",
                ));
            }
        };
        Ok(Self { source, destination: destination.transpose()?, action, line })
    }

    fn needs_password(&self, dsn: &Dsn) -> bool {
        dsn.get('p').or(dsn.get('F')).is_some() || self.line.has("ask-pass")
    }

    /// Beside the old files, as far as their path is the same from day to day.
    fn archive(&self) -> Option<String> {
        let fixed = self.line.get("file")?.split(['%', '$', '`', '~']).next()?;
        let (folder, _) = fixed.rsplit_once('/')?;
        (!folder.is_empty() && folder != "/dev").then(|| format!("{folder}/ebbtide"))
    }

    fn connection(&self) -> Result<Login> {
        let account = self.line.defaults(&[('u', "slave-user"), ('p', "slave-password")]);
        let defaults = self.source.only("upDF", account);
        let mut servers = vec![self.source.clone()];
        for text in self.line.all("check-slave-lag") {
            servers.push(Dsn::parse("check-slave-lag", text, &defaults)?);
        }
        Ok(servers.iter().map(|dsn| (dsn.url(), self.needs_password(dsn))).collect())
    }

    /// Why the policy might remove rows that the job did not.
    fn doubt(&self, clause: &str) -> Option<&'static str> {
        let is_variable =
            |rest: &str| rest.starts_with(|c: char| c.is_alphabetic() || "({_".contains(c));
        let sets_variables = self.line.all("set-vars").map(str::to_lowercase);
        let changes_meaning =
            |set: String| ["sql_log_bin", "time_zone"].iter().any(|it| set.contains(it));
        if clause.split('$').skip(1).any(is_variable) || clause.contains("`date ") {
            Some("the shell filled in part of --where; write that part in SQL, or use `retain`")
        } else if self.line.has("plugin") || self.source.get('m').is_some() {
            Some("the job's plugin may have kept some rows")
        } else if self.source.get('b').is_some_and(|value| value != "0") {
            Some("the job kept its deletes from the replicas, and this policy will not")
        } else if self.line.has("config") || { sets_variables }.any(changes_meaning) {
            Some("--config or --set-vars may have changed what the job removed, and where")
        } else {
            None
        }
    }

    fn write_rule(&self, draft: &mut PolicyText) -> Result<()> {
        let clause = need(&self.line, "where")?;
        match self.doubt(clause) {
            Some(doubt) => {
                draft.comment(format!("Take care: {doubt}."));
                draft.comment("The policy cannot run until you uncomment this line.");
                draft.comment(format!("action = {}", quoted(self.action)));
            }
            None => draft.set_text("action", self.action),
        }
        write_selection(draft, clause);
        if self.action == "copy" {
            draft.set_text("format", if self.line.has("file") { "csv" } else { "parquet" });
        } else if !self.line.has("no-safe-auto-increment") {
            draft.comment("As pt-archiver does, unless it is given --no-safe-auto-increment.");
            draft.set("keep_highest_id", true);
        }
        if let Some(cron) = &self.line.cron {
            match &self.line.zone {
                Some(zone) => draft.set_text("schedule_zone", zone),
                None => draft.comment("In UTC, unless you add schedule_zone."),
            }
            draft.set_text("schedule", cron);
        }
        Ok(())
    }

    fn write_throttle(&self, draft: &mut PolicyText) -> Result<()> {
        let limit = self.number("limit", &[])?.filter(|rows| *rows > 0);
        if let Some(rows) = limit {
            draft.comment("From --limit. Without it, batches are sized by how long they take.");
            draft.set("max_batch", rows.min(MAX_BATCH as u64));
        }
        if let Some(seconds) = self.number("sleep", &[])?.filter(|seconds| *seconds > 0) {
            draft.comment("From --sleep.");
            draft.set("max_rows_per_second", limit.unwrap_or(1).div_ceil(seconds));
        }
        let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
        draft.set_text(
            "max_lag",
            &format!("{}s", self.number("max-lag", &units)?.unwrap_or(1).max(1)),
        );
        Ok(())
    }

    fn number(&self, option: &str, units: &[(char, u64)]) -> Result<Option<u64>> {
        let Some(text) = self.line.get(option) else { return Ok(None) };
        let scaled =
            units.iter().find_map(|(unit, scale)| Some((text.strip_suffix(*unit)?, *scale)));
        let (digits, scale) = scaled.unwrap_or((text, 1));
        let number = digits.trim().parse::<u32>().map(|number| Some(u64::from(number) * scale));
        number.map_err(|_| Error::refused(format!("--{option} needs a whole number")))
    }

    fn dropped(&self) -> Vec<(String, &'static str)> {
        let mut dropped = Vec::new();
        for (known, _) in &self.line.options {
            let why = match (known.fate, known.name) {
                (Treatment::Dropped(why), _) => why,
                (_, "dest") if self.action == "copy" => "a copy goes to files, not to a table",
                (_, "purge") if self.action != "purge" => "the job also kept the rows that it read",
                (_, "file") if self.action == "archive" && self.destination.is_some() => {
                    "rows go to the --dest table alone"
                }
                (_, "output-format") if self.action != "copy" => "an archive is always Parquet",
                _ => continue,
            };
            dropped.push((format!("--{}", known.name), why));
        }
        for (option, dsn) in [("source", Some(&self.source)), ("dest", self.destination.as_ref())] {
            let parts = DROPPED_PARTS
                .iter()
                .filter(|(key, _)| dsn.is_some_and(|it| it.get(*key).is_some()));
            dropped.extend(parts.map(|(key, why)| (format!("{key}= in --{option}"), *why)));
        }
        dropped
    }
}

fn write_selection(draft: &mut PolicyText, clause: &str) {
    let Some(test) = age_test::find(clause) else {
        draft.comment(
            "If this tests an age, age_column and retain do it better: they use the column's",
        );
        draft.comment("index, and report how overdue the oldest row is.");
        return draft.set_text("where", clause);
    };
    draft.comment(format!("From --where {clause}"));
    draft.set_text("age_column", &test.column);
    match test.is_unix {
        true => draft.set_text("age_format", "unix_seconds"),
        false => draft.comment("A DATETIME that is not in UTC needs age_zone."),
    }
    if test.is_from_midnight {
        draft.comment("The job counted from midnight. With one day more, no row leaves sooner.");
    }
    draft.set_text("retain", &test.retain);
    if let Some(rest) = &test.rest {
        draft.set_text("where", rest);
    }
}

fn need<'a>(line: &'a Line, option: &str) -> Result<&'a str> {
    line.get(option).ok_or_else(|| Error::refused(format!("the command line has no --{option}")))
}
