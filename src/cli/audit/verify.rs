//! `verify`

use std::path::PathBuf;

use crate::archive::{Archive, PublicKey, Trust};
use crate::cli::globals::Globals;
use crate::cli::output::printable;
use crate::cli::output::{json_line, line};
use crate::cli::progress;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::words::counted;
use crate::monitor::Progress;
use crate::ops::audit::verify::{Request, Verdict, tables_of, verify};
use crate::policy::Config;

pub const DAMAGED: u8 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Policies, or with --archive, DATABASE/TABLE [default: the whole archive]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// A folder or a bucket's URL, to verify with no policy file and no database
    #[arg(long, value_name = "LOCATION")]
    archive: Option<String>,
    /// With --archive, a key that it is encrypted with. May be repeated
    #[arg(long, value_name = "FILE", requires = "archive")]
    encryption_key: Vec<PathBuf>,
    /// A folder that `evidence` wrote, to verify with nothing else
    #[arg(long, value_name = "DIR", conflicts_with_all = ["archive", "policies"])]
    evidence: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
}

#[derive(clap::Args)]
pub struct TrustArgs {
    /// Demand that every entry is signed by this key. After a rotation, repeat it for each key
    #[arg(long, value_name = "FILE")]
    public_key: Vec<PathBuf>,
    /// Accept unsigned entries from before a log's first signed one
    #[arg(long, requires = "public_key")]
    allow_unsigned_start: bool,
    /// Demand the entry with this hash in some log. May be repeated
    #[arg(long, value_name = "HASH")]
    expect_head: Vec<String>,
    /// The same for each line of a file: a hash, or what a command printed with --json
    #[arg(long, value_name = "FILE")]
    heads: Vec<PathBuf>,
}

impl TrustArgs {
    pub fn resolve(&self) -> Result<Trust> {
        let mut trust = Trust { unsigned_start: self.allow_unsigned_start, ..Trust::default() };
        for file in &self.public_key {
            trust.keys.extend(PublicKey::load(file)?);
        }
        for text in &self.expect_head {
            trust.heads.insert(hash(text).map_err(|error| error.during("--expect-head"))?);
        }
        for file in &self.heads {
            let text = std::fs::read_to_string(file)
                .or_kind(Kind::Refused, format!("cannot read {}", file.display()))?;
            let mut found = false;
            for (number, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
                let heads = heads_on(text.trim());
                let heads =
                    heads.map_err(|error| error.during(format!("{}:{number}", file.display())))?;
                found |= !heads.is_empty();
                trust.heads.extend(heads);
            }
            if !found {
                return Err(Error::refused(format!("{} holds no hash", file.display())));
            }
        }
        Ok(trust)
    }
}

fn heads_on(text: &str) -> Result<Vec<String>> {
    if text.starts_with('{') {
        let summary: serde_json::Value =
            serde_json::from_str(text).or_kind(Kind::Refused, "not JSON")?;
        let others = summary["heads"].as_object().into_iter().flat_map(|heads| heads.values());
        return others
            .chain([&summary["head"]])
            .filter_map(|head| head.as_str())
            .map(hash)
            .collect();
    }
    text.split_whitespace().take(1).filter(|word| !word.starts_with('#')).map(hash).collect()
}

fn hash(text: &str) -> Result<String> {
    let hash = text.trim().to_lowercase();
    match hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(hash),
        false => Err(Error::refused(format!("`{text:.80}` is not a whole hash of 64 hex digits"))),
    }
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let (trust, everything) = (args.trust.resolve()?, args.policies.is_empty());
    if let Some(folder) = &args.evidence {
        let verdict = crate::ops::audit::evidence::check(folder, trust).await?;
        return Ok(print_as("evidence", &verdict, globals.json));
    }
    let Some(location) = &args.archive else {
        let config = globals.load().await?;
        let policies = config.select(&args.policies)?;
        let only = if everything { None } else { Some(tables_of(&config, &policies).await?) };
        let request = Request {
            store: Archive::for_reading(&config)?.store,
            only,
            trust,
            config: Some(&config),
        };
        return conclude(&request, &check(&request).await?, globals.json);
    };
    let archive = Archive::at(location, &args.encryption_key)?;
    let mut only = Vec::new();
    for name in &args.policies {
        only.push(archive.table_named(name).await?);
    }
    let request =
        Request { store: archive.store, only: (!everything).then_some(only), trust, config: None };
    let verdict = check(&request).await?;
    if verdict.intact && verdict.tables.is_empty() {
        return Err(Error::refused(format!("{} holds no archive", verdict.archive))
            .advise("Give the folder or prefix that holds DATABASE/TABLE/log."));
    }
    conclude(&request, &verdict, globals.json)
}

/// Having no key is an auditor's choice. Having the wrong one is a mistake, which exit 0 would hide.
fn conclude(request: &Request<'_>, verdict: &Verdict, json: bool) -> Result<u8> {
    let (code, keys) = (print(verdict, json), request.store.keys());
    for table in verdict.tables.iter().filter(|_| code == 0 && !keys.is_empty()) {
        let place = format!("{}/{}", table.database, table.table);
        table.encryption_keys.iter().try_for_each(|id| keys.get(id, &place).map(drop))?;
    }
    Ok(code)
}

/// Verifies a policy file's whole archive, prints the result and returns the exit code.
pub async fn verify_all(config: &Config, json: bool) -> Result<u8> {
    let (store, trust) = (Archive::for_reading(config)?.store, Trust::default());
    Ok(print(&check(&Request { store, only: None, trust, config: Some(config) }).await?, json))
}

pub async fn check(request: &Request<'_>) -> Result<Verdict> {
    let (shown, started) = (Progress::default(), std::time::Instant::now());
    let advance = |checked: u64, found: u64| {
        shown.update(|now| {
            now.rows += checked;
            now.expected = Some(now.expected.unwrap_or(0).saturating_add(found));
            now.rows_per_second = now.rows as f64 / started.elapsed().as_secs_f64();
        });
    };
    progress::show("verify", &shown, verify(request, &advance)).await
}

fn print(verdict: &Verdict, json: bool) -> u8 {
    print_as("archive", verdict, json)
}

fn print_as(what: &str, verdict: &Verdict, json: bool) -> u8 {
    let code = if verdict.intact { 0 } else { DAMAGED };
    if json {
        json_line(verdict);
        return code;
    }
    let say = |text: String| _ = line(printable(&text));
    for table in &verdict.tables {
        let (entries, files) = (counted(table.entries, "log entry"), counted(table.files, "file"));
        let (rows, size) = (counted(table.rows, "row"), indicatif::HumanBytes(table.bytes));
        let in_files = format!("{rows} in {files} ({size})");
        let in_tables = format!("{} in a history table", counted(table.rows_in_tables, "row"));
        let contents = match (table.files, table.rows_in_tables) {
            (_, 0) => in_files,
            (0, _) => in_tables,
            _ => format!("{in_files}, {in_tables}"),
        };
        say(format!("{}/{}: {entries}, {contents}", table.database, table.table));
        say(format!("  head {}", table.head.as_deref().unwrap_or_default()));
        for used in &table.keys {
            say(format!("  key  {} signed from entry {} to {}", used.key, used.first, used.last));
        }
        if !table.encryption_keys.is_empty() {
            say(format!("  encrypted with key {}", table.encryption_keys.join(", ")));
            if table.encrypted_files < table.files {
                let files = counted(table.files - table.encrypted_files, "file");
                say(format!("  {files} in the clear, until `ebbtide encrypt --yes` has finished"));
            }
        }
        if table.unsigned > 0 && !table.keys.is_empty() {
            say(format!("  {} with no signature", counted(table.unsigned, "entry")));
        }
        if !table.endorsed.is_empty() {
            let numbers: Vec<_> = table.endorsed.iter().map(u64::to_string).collect();
            say(format!("  endorsed by a later entry: {}", numbers.join(", ")));
        }
        table.unfinished.iter().for_each(|work| say(format!("  unfinished: {work}")));
    }
    verdict.not_covered.iter().for_each(|gap| say(format!("not checked: {gap}")));
    let damage = &verdict.findings.damage;
    damage.iter().for_each(|found| say(format!("DAMAGE: {} {}", found.place, found.problem)));
    if verdict.findings.has_unsigned_start {
        line("If the log began before signing did, give --allow-unsigned-start.");
    }
    if verdict.findings.has_unendorsed {
        line("To review the unsigned entries and accept them: ebbtide endorse DATABASE/TABLE");
    }
    if verdict.intact && verdict.tables.iter().any(|table| !table.unfinished.is_empty()) {
        line("A run is under way or was cut short. The next one settles what is unfinished.");
    }
    if !verdict.signatures_checked && verdict.tables.iter().any(|table| !table.keys.is_empty()) {
        line("Whose keys these are was not checked: give --public-key.");
    }
    let places = counted(damage.len() as u64 + verdict.findings.more_damage, "place");
    match verdict.intact {
        false => line(format_args!("The {what} is damaged in {places}.")),
        true if verdict.tables.is_empty() => line("Nothing has been archived yet."),
        true => line(format_args!("The {what} is intact.")),
    };
    code
}
