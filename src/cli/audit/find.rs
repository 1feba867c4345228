//! `find`

use std::io::Write;

use super::text::{printable, table};
use crate::archive::Archive;
use crate::archive::files::text;
use crate::cli::globals::Globals;
use crate::cli::logging;
use crate::cli::output::line;
use crate::cli::selector::SelectorArgs;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::{Table, Type};
use crate::model::words::counted;
use crate::ops::find::Search;
use crate::run;

/// A table is laid out in pages, so that a long result streams.
const PAGE_ROWS: usize = 1000;
const WIDEST_CELL: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// A policy, or with --archive, DATABASE/TABLE
    policy: String,
    #[command(flatten)]
    selector: SelectorArgs,
    /// Print CSV, with a header
    #[arg(long)]
    csv: bool,
    /// In CSV, leave alone the cells that a spreadsheet would run as formulas
    #[arg(long, requires = "csv")]
    no_guard_formulas: bool,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// A folder or s3://bucket/prefix, to search with no policy file and no database
    #[arg(long, value_name = "LOCATION")]
    archive: Option<String>,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    if args.csv && globals.json {
        return Err(Error::refused("give --csv or --json, not both"));
    }
    let mut searches = Vec::new();
    if let Some(location) = &args.archive {
        let archive = Archive::at(location)?;
        let (database, table) = archive.table_named(&args.policy).await?;
        let log = archive.log(&database, &table).await?;
        let selector = args.selector.choice().for_log(None, &log).await?;
        searches.push(Search::new(&log, None, &selector).await?);
    } else {
        let config = globals.load()?;
        let store = Archive::for_reading(&config)?.store;
        for policy in config.select(std::slice::from_ref(&args.policy))? {
            let table = run::locate(&config, &policy).await?;
            let log = store.log(&policy.database.name, &table).await?;
            let selector = args.selector.choice().for_log(Some(&policy), &log).await?;
            searches.push(Search::new(&log, Some(&policy.name), &selector).await?);
        }
    }

    let style = match (globals.json, args.csv) {
        (true, _) => Style::Json,
        (_, true) => Style::Csv { guard_formulas: !args.no_guard_formulas },
        _ => Style::Table,
    };
    let mut printer = Printer::new(style, &searches, args.limit);
    for search in &searches {
        if !search.run(|table, rows| printer.print(table, rows)).await? {
            break;
        }
    }
    printer.finish()?;
    for search in &searches {
        search.caveats().await?.iter().for_each(|caveat| logging::alert(&printable(caveat)));
    }
    Ok(0)
}

#[derive(Clone, Copy)]
enum Style {
    Table,
    Json,
    Csv { guard_formulas: bool },
}

struct Printer {
    style: Style,
    /// Every column that the table has had, for the styles that have one header.
    columns: Vec<(String, Type)>,
    page: Vec<Vec<String>>,
    out: Vec<u8>,
    printed: u64,
    limit: u64,
    failure: Option<std::io::Error>,
}

impl Printer {
    fn new(style: Style, searches: &[Search], limit: Option<u64>) -> Self {
        let mut columns: Vec<(String, Type)> = Vec::new();
        let mut tables: Vec<_> = searches.iter().flat_map(Search::tables).collect();
        tables.dedup();
        for column in tables.iter().rev().flat_map(|table| &table.columns) {
            if !columns.iter().any(|(name, _)| *name == column.name) {
                columns.push((column.name.clone(), column.kind));
            }
        }
        let mut out = Vec::new();
        if let (Style::Csv { guard_formulas }, false) = (style, columns.is_empty()) {
            text::csv_header(&columns, guard_formulas, &mut out);
        }
        let limit = limit.unwrap_or(u64::MAX);
        Self { style, columns, page: Vec::new(), out, printed: 0, limit, failure: None }
    }

    fn print(&mut self, table: &Table, rows: &Rows) -> bool {
        let own: Vec<_> =
            table.columns.iter().map(|column| (column.name.clone(), column.kind)).collect();
        let places: Vec<_> = self
            .columns
            .iter()
            .map(|(name, _)| own.iter().position(|one| one.0 == *name))
            .collect();
        let mut widened = Vec::new();
        for row in
            rows.iter().take(usize::try_from(self.limit - self.printed).unwrap_or(usize::MAX))
        {
            self.printed += 1;
            let values =
                places.iter().map(|place| place.and_then(|at| row.get(at)).unwrap_or(Value::Null));
            match self.style {
                Style::Json => text::json_row(&own, row, &mut self.out),
                Style::Csv { guard_formulas } => {
                    widened.clear();
                    values.for_each(|value| value.encode(&mut widened));
                    text::csv_row(&self.columns, Row(&widened), guard_formulas, &mut self.out);
                }
                Style::Table => self.page.push(values.map(cell).collect()),
            }
            if self.page.len() == PAGE_ROWS {
                self.lay_out_page();
            }
        }
        self.flush() && self.printed < self.limit
    }

    fn lay_out_page(&mut self) {
        if !self.page.is_empty() {
            let header = self.columns.iter().map(|(name, _)| name.clone()).collect();
            self.out.extend(table(header, std::mem::take(&mut self.page)).into_bytes());
            self.out.push(b'\n');
        }
    }

    fn flush(&mut self) -> bool {
        if self.failure.is_none() {
            self.failure = std::io::stdout().write_all(&self.out).err();
        }
        self.out.clear();
        self.failure.is_none()
    }

    fn finish(mut self) -> Result<()> {
        self.lay_out_page();
        if self.flush() && matches!(self.style, Style::Table) {
            line(counted(self.printed, "row"));
        }
        let failure = self.failure.filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe);
        failure.map_or(Ok(()), Err).or_kind(Kind::Failed, "cannot write the rows")
    }
}

fn cell(value: Value<'_>) -> String {
    let text = value.to_string();
    match text.char_indices().nth(WIDEST_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
