//! `hold add`, `hold list` and `hold release`

use jiff::tz::TimeZone;

use crate::archive::Archive;
use crate::cli::globals::Globals;
use crate::cli::output::{json_line, line};
use crate::cli::output::{printable, table};
use crate::cli::selector::SelectorArgs;
use crate::model::error::Result;
use crate::model::selector::{Dates, Selector};
use crate::model::words::counted;
use crate::ops::hold::{self, Heads, Listed};
use crate::policy::{fits_name, parse_date, parse_duration};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep rows, with their families, from being removed, erased or expired
    Add {
        /// The policy whose table has the rows
        policy: String,
        #[command(flatten)]
        selector: SelectorArgs,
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
    /// Show the holds that were not released
    List {
        /// Only those that these policies placed
        #[arg(value_name = "POLICY")]
        policies: Vec<String>,
        /// A folder or a bucket's URL, to list with no policy file
        #[arg(long, value_name = "LOCATION")]
        archive: Option<String>,
        /// With --archive, a key that it is encrypted with. May be repeated
        #[arg(long, value_name = "FILE", requires = "archive")]
        encryption_key: Vec<std::path::PathBuf>,
    },
    /// End a hold
    Release {
        /// As `hold list` shows it
        id: String,
        /// Why. It stays in the log for good
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
}

impl Command {
    pub async fn execute(self, globals: &Globals) -> Result<u8> {
        match self {
            Self::Add { policy, selector, reason, until, wait } => {
                let until = until
                    .map(|text| parse_date(&text, &TimeZone::UTC).map(|at| at.latest))
                    .transpose();
                let until = until.map_err(|error| error.during("--until"))?;
                let patience = wait.as_deref().map_or(Ok(hold::PATIENCE), parse_duration)?;
                let config = globals.load().await?;
                let (choice, terms) = (selector.choice(), (&*reason, until));
                let added = hold::add_by_name(&config, &policy, &choice, terms, patience).await?;
                print_added(&added, globals.json);
            }
            Self::List { policies, archive, encryption_key } => {
                let store = match archive {
                    Some(location) => Archive::at(&location, &encryption_key)?.store,
                    None => {
                        let config = globals.load().await?;
                        config.select(&policies)?;
                        Archive::for_reading(&config)?.store
                    }
                };
                let mut holds = hold::list(&store).await?;
                let is_meant = |typed: &String, hold: &Listed| {
                    hold.policies.iter().any(|policy| fits_name(typed, policy))
                };
                holds.retain(|it| {
                    policies.is_empty() || policies.iter().any(|typed| is_meant(typed, it))
                });
                if globals.json {
                    holds.iter().for_each(|hold| _ = json_line(hold));
                } else if holds.is_empty() {
                    line("No holds.");
                } else {
                    let header = ["ID", "POLICY", "TABLES", "ROWS", "PLACED", "UNTIL", "REASON"];
                    line(table(header.map(String::from).into(), holds.iter().map(row).collect()));
                }
            }
            Self::Release { id, reason } => {
                let released = hold::release(&*globals.load().await?, &id, &reason).await?;
                if globals.json {
                    json_line(&released);
                    return Ok(0);
                }
                line(format_args!("Hold {id} is released on {}.", released.tables.join(", ")));
                print_heads(&released.heads);
            }
        }
        Ok(0)
    }
}

pub fn print_added(added: &hold::Added, json: bool) {
    if json {
        json_line(added);
        return;
    }
    let (id, rows) = (&added.id, counted(added.live_rows, "row"));
    line(format_args!("Hold {id} is in force on {}.", added.tables.join(", ")));
    if let Some(dates) = &added.dates {
        line(printable(&format!("It covers {dates}.")));
    }
    line(format_args!("It keeps {rows} in the database now, and any that match in the archive."));
    line(format_args!("To end it: ebbtide hold release {id} --reason TEXT"));
    print_heads(&added.heads);
}

fn print_heads(heads: &Heads) {
    for (log, head) in &heads.heads {
        line(printable(&format!("  head {head}  {log}")));
    }
}

fn row(hold: &Listed) -> Vec<String> {
    let until = match hold.until {
        None => "no end".to_owned(),
        Some(until) if hold.in_force => format!("{until:.0}"),
        Some(until) => format!("{until:.0} (lapsed)"),
    };
    let rows = hold.selector.as_ref().map(|selector| describe(selector, hold.dates.as_ref()));
    let rows = rows.unwrap_or_else(|| "UNREADABLE".to_owned());
    let placed = hold.placed.map(|placed| format!("{placed:.0}")).unwrap_or_default();
    let tables = hold.tables.join(", ");
    vec![hold.id.clone(), hold.policy.clone(), tables, rows, placed, until, hold.reason.clone()]
}

fn describe(selector: &Selector, dates: Option<&Dates>) -> String {
    const MOST_SHOWN: usize = 20;
    let matches =
        selector.matches.iter().map(|(column, values)| match values.split_at_checked(MOST_SHOWN) {
            Some((shown, rest @ [_, ..])) => {
                format!("{column}={} and {} more", shown.join("|"), rest.len())
            }
            _ => format!("{column}={}", values.join("|")),
        });
    let within = selector.within.iter().map(|within| match within.ranges[..] {
        [(least, most)] => format!("{} from {least} to {most}", within.column),
        _ => format!("{} in {} ranges", within.column, within.ranges.len()),
    });
    let parts: Vec<_> = matches.chain(within).chain(dates.map(Dates::to_string)).collect();
    if parts.is_empty() { "all".to_owned() } else { parts.join(" and ") }
}
