//! `find`

use super::rows::{Marks, RowPrinter, RowStyle};
use crate::archive::Archive;
use crate::cli::globals::Globals;
use crate::cli::logging;
use crate::cli::output::printable;
use crate::cli::selector::SelectorArgs;
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::ops::find::{self, Query, Search};

#[derive(clap::Args)]
pub struct Args {
    /// A policy, or with --archive, DATABASE/TABLE
    policy: String,
    #[command(flatten)]
    selector: SelectorArgs,
    /// Only rows that this run took: an id from `ebbtide runs`, or `last`. May be repeated
    #[arg(long = "run", value_name = "ID", conflicts_with = "live")]
    runs: Vec<String>,
    /// Print each row's whole family
    #[arg(long, conflicts_with = "csv")]
    children: bool,
    /// Search the table itself too, and mark where each row is
    #[arg(long, conflicts_with = "archive")]
    live: bool,
    /// Also print the versions of a row that a newer one has superseded
    #[arg(long)]
    all_versions: bool,
    /// Print CSV, with a header
    #[arg(long)]
    csv: bool,
    /// In CSV, leave alone the cells that a spreadsheet would run as formulas
    #[arg(long, requires = "csv")]
    no_guard_formulas: bool,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// A folder or a bucket's URL, to search with no policy file and no database
    #[arg(long, value_name = "LOCATION")]
    archive: Option<String>,
    /// With --archive, a key that it is encrypted with. May be repeated
    #[arg(long, value_name = "FILE", requires = "archive")]
    encryption_key: Vec<std::path::PathBuf>,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let style = match (globals.json, args.csv) {
        (true, true) => return Err(Error::refused("give --csv or --json, not both")),
        (true, _) => RowStyle::Json,
        (_, true) => RowStyle::Csv { guard_formulas: !args.no_guard_formulas },
        _ => RowStyle::Table,
    };
    let query = Query {
        choice: args.selector.choice(),
        runs: args.runs,
        with_children: args.children,
        with_live: args.live,
        all_versions: args.all_versions,
    };
    let mut searches = match &args.archive {
        Some(location) => {
            find::of_table(&Archive::at(location, &args.encryption_key)?, &args.policy, &query)
                .await?
        }
        None => find::of_policy(&*globals.load().await?, &args.policy, &query).await?,
    };
    let tables: Vec<_> = searches.iter().flat_map(Search::tables).collect();
    let table = searches.iter().any(|search| search.label() != searches[0].label());
    let marks =
        Marks { table, location: args.live, versions: args.all_versions, children: args.children };
    let mut printer = RowPrinter::new(style, marks, &tables, args.limit);
    for search in &mut searches {
        if !search.run(&mut |hits| printer.print(hits)).await? {
            break;
        }
    }
    let (mut skipped, is_empty) = (Vec::new(), printer.is_empty() && args.limit != Some(0));
    for search in &searches {
        skipped.extend(search.skipped().await?);
        skipped.extend(search.strangers().filter(|_| is_empty));
    }
    let is_in_doubt = is_empty && !skipped.is_empty();
    printer.finish(!is_in_doubt)?;
    skipped.iter().for_each(|gap| logging::alert(&printable(&format!("not searched: {gap}"))));
    if searches.iter().any(Search::meets_unfinished_run) {
        logging::alert("a run is unfinished, so some of these rows may still be in the source");
    }
    if is_in_doubt {
        logging::alert("stuck: nothing was found, but the rows may be in what was not searched");
        return Ok(Outcome::Stuck.exit_code());
    }
    Ok(0)
}
