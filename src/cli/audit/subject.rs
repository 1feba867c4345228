//! `subject find`, `export`, `hold`, `erase`, `replay` and `verify`

use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::archive::PublicKey;
use crate::cli::globals::Globals;
use crate::cli::output::{json_line, line};
use crate::cli::output::{printable, table};
use crate::cli::{logging, signals, summary};
use crate::model::error::{Kind, Result};
use crate::model::outcome::Outcome;
use crate::model::words::counted;
use crate::ops::subject::erase::{EraseOrder, erase};
use crate::ops::subject::person::Person;
use crate::ops::subject::replay::{ReplayOrder, replay};
use crate::ops::subject::{SubjectReport, UndecidedRow, export, hold, receipt};
use crate::policy::{parse_date, parse_duration};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print one person's rows, wherever they are
    Find {
        /// A kind that the policy file has a [[subjects.KIND]] block for, and the person's value
        #[arg(value_name = "KIND=VALUE")]
        person: String,
    },
    /// Write one person's rows to a folder, as JSON Lines
    Export {
        #[arg(value_name = "KIND=VALUE")]
        person: String,
        /// A new or empty folder
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Place one legal hold on a person's rows in every table
    Hold {
        #[arg(value_name = "KIND=VALUE")]
        person: String,
        /// Why. It stays in the log for good, so give a case number and no personal data
        #[arg(long, value_name = "TEXT")]
        reason: String,
        /// When the hold ends by itself. With no offset it is in UTC [default: never]
        #[arg(long, value_name = "DATE")]
        until: Option<String>,
        /// How long to wait for a running job to acknowledge the hold [default: 10min]
        #[arg(long, value_name = "DURATION")]
        wait: Option<String>,
    },
    /// Erase one person from live tables, restored tables and the archive
    Erase {
        #[arg(value_name = "KIND=VALUE")]
        person: String,
        /// Why. It stays in the log for good, so give a request's number and no personal data
        #[arg(long, value_name = "TEXT", required_if_eq("yes", "true"))]
        reason: Option<String>,
        /// Erase the rows. Without it they are only counted
        #[arg(long)]
        yes: bool,
        /// Also write the signed receipt here
        #[arg(long, value_name = "FILE")]
        receipt: Option<PathBuf>,
    },
    /// Erase again what a restored backup brought back, and finish what was delayed
    Replay {
        /// Erase the rows. Without it they are only counted, and it exits 5 if there are any
        #[arg(long)]
        yes: bool,
        /// An undecided row that is the erased person's. May be repeated
        #[arg(long, value_name = "ID", value_delimiter = ',')]
        erase: Vec<String>,
        /// An undecided row that is to stay, and not be listed again. May be repeated
        #[arg(long, value_name = "ID", value_delimiter = ',')]
        keep: Vec<String>,
        /// Also write the signed receipt here
        #[arg(long, value_name = "FILE")]
        receipt: Option<PathBuf>,
    },
    /// Check the signature of an erasure's receipt
    Verify {
        #[arg(value_name = "RECEIPT")]
        file: PathBuf,
        /// The public key that must have signed it
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
}

impl Command {
    pub async fn execute(self, globals: &Globals) -> Result<u8> {
        match self {
            Self::Find { person } => find(&Person::parse(&person)?, globals).await,
            Self::Export { person, out } => {
                let manifest =
                    export::export(&*globals.load().await?, &Person::parse(&person)?, &out).await?;
                if globals.json {
                    json_line(&manifest);
                } else {
                    line(format_args!(
                        "Wrote {} and manifest.json.",
                        counted(manifest.rows, "row")
                    ));
                    manifest.files.iter().for_each(|file| {
                        say(format!("  {}: {}", file.path, counted(file.rows, "row")))
                    });
                }
                Ok(unread(&manifest.unread))
            }
            Self::Hold { person, reason, until, wait } => {
                let until = until
                    .map(|text| parse_date(&text, &TimeZone::UTC).map(|at| at.latest))
                    .transpose();
                let until = until.map_err(|error| error.during("--until"))?;
                let patience =
                    wait.as_deref().map_or(Ok(crate::ops::hold::PATIENCE), parse_duration)?;
                let added = hold::hold(
                    &*globals.load().await?,
                    &Person::parse(&person)?,
                    &reason,
                    until,
                    patience,
                )
                .await?;
                super::hold::print_added(&added, globals.json);
                Ok(0)
            }
            Self::Erase { person, reason, yes, receipt } => {
                let reason = reason.as_deref().unwrap_or("a count");
                let order = EraseOrder {
                    reason,
                    confirmed: yes,
                    receipt: receipt.as_deref(),
                    stop: signals::on_termination(),
                };
                Ok(print(
                    &erase(&globals.load().await?, &Person::parse(&person)?, &order).await?,
                    &[],
                    globals.json,
                ))
            }
            Self::Replay { yes, erase, keep, receipt } => {
                let order = ReplayOrder {
                    confirmed: yes,
                    erase,
                    keep,
                    receipt: receipt.as_deref(),
                    stop: signals::on_termination(),
                };
                let (report, undecided) = replay(&globals.load().await?, &order).await?;
                Ok(print(&report, &undecided, globals.json))
            }
            Self::Verify { file, key } => {
                let keys = key.as_deref().map(PublicKey::load).transpose()?.unwrap_or_default();
                let found = match receipt::verify(&file, &keys) {
                    Err(error) if error.kind == Kind::Damage => {
                        match globals.json {
                            true => _ = json_line(&json!({ "problem": error.to_string() })),
                            false => say(error.to_string()),
                        }
                        return Ok(super::verify::DAMAGED);
                    }
                    found => found?,
                };
                let text = |name: &str| found[name].as_str().unwrap_or_default();
                match globals.json {
                    true => _ = json_line(&found),
                    false => say(format!(
                        "The receipt of erasure {} is whole, and signed by {}.",
                        text("id"),
                        text("key")
                    )),
                }
                if keys.is_empty() && !globals.json {
                    line(
                        "Anybody can sign with a key of their own. Give --key to check whose this is.",
                    );
                }
                Ok(0)
            }
        }
    }
}

fn say(text: String) {
    line(printable(&text));
}

fn unread(places: &[String]) -> u8 {
    places
        .iter()
        .for_each(|place| logging::alert(&printable(&format!("stuck: not searched: {place}"))));
    if places.is_empty() { 0 } else { Outcome::Stuck.exit_code() }
}

async fn find(person: &Person, globals: &Globals) -> Result<u8> {
    let dossier = export::find(&*globals.load().await?, person).await?;
    for part in &dossier.parts {
        let place = &part.place;
        if !globals.json {
            say(format!("{place}: {}", counted(part.rows.len() as u64, "row")));
            line(
                table(part.columns.iter().map(|(name, _)| name.clone()).collect(), part.cells())
                    + "\n",
            );
            continue;
        }
        let name = Some(&place.name).filter(|name| !name.is_empty());
        let whence = json!({ "_database": place.database, "_table": place.table, "_place": place.place, "_name": name }).to_string();
        // Spliced as text, since parsing would round large numbers.
        for row in String::from_utf8_lossy(&part.json_lines()).split_terminator('\n') {
            line(format_args!("{},{}", &row[..row.len() - 1], &whence[1..]));
        }
    }
    if !globals.json {
        line(format_args!(
            "{} in all.",
            counted(dossier.parts.iter().map(|part| part.rows.len() as u64).sum(), "row")
        ));
    }
    Ok(unread(&dossier.unread))
}

fn print(report: &SubjectReport, undecided: &[UndecidedRow], json: bool) -> u8 {
    let is_replay = report.replayed.is_some();
    if json {
        let mut printed = json!(report);
        if let (Value::Object(keys), true) = (&mut printed, is_replay) {
            keys.insert("undecided".to_owned(), json!(undecided));
        }
        json_line(&printed);
    } else {
        describe(report, undecided);
    }
    match report.outcome {
        Outcome::Stopped => logging::alert("stopped: run the same command again to erase the rest"),
        Outcome::Stuck if report.places.iter().any(|place| !place.left.is_empty()) => {
            logging::alert("stuck: some rows are left that no hold or minimum keeps");
        }
        Outcome::Stuck => logging::alert(
            "stuck: rows of erased people are waiting for `ebbtide subject replay --yes`",
        ),
        _ => {}
    }
    report.outcome.exit_code()
}

fn describe(report: &SubjectReport, undecided: &[UndecidedRow]) {
    let what = if report.replayed.is_some() {
        "Replay".to_owned()
    } else {
        format!("Erasure of one {}", report.kind)
    };
    let (erased, redacted) =
        if report.dry_run { ("would erase", "would redact") } else { ("erased", "redacted") };
    match report.dry_run {
        true => say(format!("{what}: counted only")),
        false => say(format!("{what}: {} {}", summary::word(report.outcome), report.id)
            .trim_end()
            .to_owned()),
    }
    for place in &report.places {
        let done = [(erased, place.erased), (redacted, place.redacted)]
            .into_iter()
            .filter(|(_, rows)| *rows > 0);
        let mut lines: Vec<_> =
            done.map(|(verb, rows)| format!("{verb} {}", counted(rows, "row"))).collect();
        for kept in &place.kept {
            let until = kept.until.map_or("with no end date".to_owned(), |until| {
                format!("until {}", until.strftime("%F"))
            });
            lines.push(format!("kept {} {until}: {}", counted(kept.rows, "row"), kept.why));
        }
        for left in &place.left {
            lines.push(format!(
                "{}: {}",
                left.rows.map_or("NOT FINISHED".to_owned(), |rows| format!(
                    "LEFT {}",
                    counted(rows, "row")
                )),
                left.why
            ));
        }
        lines.extend(lines.is_empty().then(|| "no rows".to_owned()));
        lines.iter().for_each(|text| say(format!("  {}: {text}", place.place)));
    }
    if report.places.is_empty() {
        line("  No row of an erased person was found.");
    }
    if !undecided.is_empty() {
        line("Look at these rows, and then give each id to --erase or --keep, with --yes:");
    }
    for UndecidedRow { id, place, key } in undecided {
        let key: Vec<_> = key.iter().map(|(column, value)| format!("{column}={value}")).collect();
        say(format!("  {id}  {place}  {}", key.join(" ")));
    }
    report.notes.iter().for_each(|note| say(format!("  note: {note}")));
    report.heads.iter().for_each(|(log, head)| say(format!("  head {head}  {log}")));
    if report.dry_run && report.erased + report.redacted > 0 {
        line("Nothing was changed. To erase these rows for good, add --yes.");
    }
}
