//! `sql`

use std::io::{BufWriter, Read, Write};
use std::sync::Arc;

use crate::archive::Archive;
use crate::archive::files::text;
use crate::cli::globals::Globals;
use crate::cli::output::{printable, table};
use crate::cli::{output, progress, signals};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::Value;
use crate::model::schema::Type;
use crate::model::words::counted;
use crate::monitor::Progress;
use crate::ops::sql::{Answer, AnswerLine, AnswerValue, SqlRequest, ViewEngine, print_views};

/// A table is laid out in pages, so that a long result needs little memory.
const PAGE_ROWS: usize = 1000;
const STOPPED: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// In DuckDB's SQL, or - to read it from standard input. Each archived table is a view
    #[arg(required_unless_present = "print", allow_hyphen_values = true)]
    query: Option<String>,
    /// Add the rows that are still in the database, through a temporary export
    #[arg(long, conflicts_with = "archive")]
    live: bool,
    /// Count every archived version of a row, and not only the newest
    #[arg(long)]
    all_versions: bool,
    /// Print CSV, with a header
    #[arg(long)]
    csv: bool,
    /// In CSV, leave alone the cells that a spreadsheet would run as formulas
    #[arg(long, requires = "csv")]
    no_guard_formulas: bool,
    /// Print the views for another program, and run no query
    #[arg(long, value_name = "ENGINE", ignore_case = true, conflicts_with_all = ["query", "live", "csv"])]
    print: Option<PrintedFor>,
    /// A folder or a bucket's URL, to query with no policy file and no database
    #[arg(long, value_name = "LOCATION")]
    archive: Option<String>,
    /// With --archive, a key that it is encrypted with. May be repeated
    #[arg(long, value_name = "FILE", requires = "archive")]
    encryption_key: Vec<std::path::PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PrintedFor {
    Duckdb,
    Spark,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    if globals.json && (args.csv || args.print.is_some()) {
        let other = if args.csv { "--csv" } else { "--print" };
        return Err(Error::refused(format!("give {other} or --json, not both")));
    }
    let (archive, config) = match &args.archive {
        Some(location) => (Archive::at(location, &args.encryption_key)?, None),
        None => {
            let config = globals.load().await?;
            (Archive::for_reading(&config)?, Some(config))
        }
    };
    if let Some(engine) = args.print {
        let engine = match engine {
            PrintedFor::Duckdb => ViewEngine::Duckdb,
            PrintedFor::Spark => ViewEngine::Spark,
        };
        output::line(print_views(&archive, engine, args.all_versions).await?.trim_end());
        return Ok(0);
    }
    let mut query = args.query.unwrap_or_default();
    if query == "-" {
        query.clear();
        std::io::stdin()
            .read_to_string(&mut query)
            .or_kind(Kind::Refused, "cannot read the query")?;
    }

    let (live, all_versions, progress) = (args.live, args.all_versions, Arc::<Progress>::default());
    let request = SqlRequest { archive, config, live, all_versions, progress };
    let answering = async {
        match live {
            true => progress::show("live rows", &request.progress, request.answer(&query)).await,
            false => request.answer(&query).await,
        }
    };
    let mut ended = Box::pin(signals::ended());
    let answer = tokio::select! {
        biased;
        () = &mut ended => return Ok(STOPPED),
        answer = answering => answer?,
    };
    // Nothing is left to remove, and printing may wait on a pager.
    tokio::spawn(async move {
        ended.await;
        std::process::exit(STOPPED.into());
    });
    let style = match (globals.json, args.csv) {
        (true, _) => AnswerStyle::Json,
        (_, true) => AnswerStyle::Csv { guard_formulas: !args.no_guard_formulas },
        _ => AnswerStyle::Table,
    };
    print(answer, style).map(|()| 0)
}

#[derive(Clone, Copy, PartialEq)]
enum AnswerStyle {
    Table,
    Json,
    Csv { guard_formulas: bool },
}

fn print(mut answer: Answer, style: AnswerStyle) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout());
    let mut printer =
        AnswerPrinter { style, header: None, page: Vec::new(), rows: 0, text: Vec::new() };
    loop {
        let line = answer.next_line()?;
        let is_last = line.is_none();
        match line {
            Some(AnswerLine::Row(values)) => printer.row(&values),
            Some(AnswerLine::Header(names)) => printer.start(names),
            Some(AnswerLine::Remark(text)) => printer.remark(&text),
            None => printer.end(),
        }
        if !output::written(out.write_all(&printer.text)) || is_last {
            output::written(out.flush());
            return Ok(());
        }
        printer.text.clear();
    }
}

struct AnswerPrinter {
    style: AnswerStyle,
    header: Option<Vec<String>>,
    page: Vec<Vec<String>>,
    rows: u64,
    /// What is ready to be printed.
    text: Vec<u8>,
}

impl AnswerPrinter {
    fn start(&mut self, mut names: Vec<String>) {
        self.end();
        match self.style {
            AnswerStyle::Csv { guard_formulas } => {
                let names = names.iter().map(|name| (Value::Text(name), Type::Text));
                text::csv_record(names, guard_formulas, &mut self.text);
            }
            // A join can give one name twice, and a reader of JSON would keep only one value.
            AnswerStyle::Json => {
                for at in 1..names.len() {
                    let mut numbered = (2..).map(|number| format!("{}_{number}", names[at]));
                    if names[..at].contains(&names[at]) {
                        names[at] = numbered.find(|name| !names.contains(name)).unwrap_or_default();
                    }
                }
            }
            AnswerStyle::Table => {}
        }
        self.header = Some(names);
    }

    fn row(&mut self, values: &[AnswerValue]) {
        self.rows += 1;
        match self.style {
            AnswerStyle::Csv { guard_formulas } => {
                let cell = |value| match value {
                    &AnswerValue::Null => (Value::Null, Type::Text),
                    AnswerValue::Bare(text) => (Value::Text(text), Type::Float64),
                    AnswerValue::Text(text) => (Value::Text(text), Type::Text),
                };
                text::csv_record(values.iter().map(cell), guard_formulas, &mut self.text);
            }
            AnswerStyle::Json => {
                let string = |text: &str| serde_json::Value::from(text).to_string();
                let pair = |(name, value): (&String, &AnswerValue)| match value {
                    AnswerValue::Null => format!("{}:null", string(name)),
                    AnswerValue::Bare(text) => format!("{}:{text}", string(name)),
                    AnswerValue::Text(text) => format!("{}:{}", string(name), string(text)),
                };
                let pairs: Vec<_> = self.header.iter().flatten().zip(values).map(pair).collect();
                self.line(&format!("{{{}}}", pairs.join(",")));
            }
            AnswerStyle::Table => {
                if self.page.len() == PAGE_ROWS {
                    self.lay_out_page();
                }
                self.page
                    .push(values.iter().map(|it| it.text().unwrap_or("NULL").to_owned()).collect());
            }
        }
    }

    fn remark(&mut self, text: &str) {
        self.end();
        match self.style {
            AnswerStyle::Json => self.line(&serde_json::json!({ "text": text }).to_string()),
            _ => self.line(&printable(text)),
        }
    }

    fn end(&mut self) {
        if self.style == AnswerStyle::Table && self.header.is_some() {
            self.lay_out_page();
            self.line(&counted(self.rows, "row"));
        }
        (self.header, self.rows) = (None, 0);
    }

    fn lay_out_page(&mut self) {
        let page = std::mem::take(&mut self.page);
        self.line(&table(self.header.clone().unwrap_or_default(), page));
    }

    fn line(&mut self, text: &str) {
        self.text.extend(text.bytes().chain([b'\n']));
    }
}
