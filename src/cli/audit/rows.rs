//! Printing the rows that `find` finds: as a table, as CSV or as JSON lines.

use std::io::Write;

use crate::archive::files::text;
use crate::cli::output::line;
use crate::cli::output::{printable, table};
use crate::model::error::{Context, Kind, Result};
use crate::model::row::{Row, Value};
use crate::model::schema::{Table, Type};
use crate::model::words::counted;
use crate::ops::find::{Hits, Location};

/// A table is laid out in pages, so that a long result streams.
const PAGE_ROWS: usize = 1000;
const WIDEST_CELL: usize = 200;

type Columns = Vec<(String, Type)>;

#[derive(Clone, Copy)]
pub enum RowStyle {
    Table,
    Json,
    Csv { guard_formulas: bool },
}

/// What is printed after a row's own columns.
#[derive(Clone, Copy)]
pub struct Marks {
    /// Set where the rows come from several tables.
    pub table: bool,
    pub location: bool,
    pub versions: bool,
    pub children: bool,
}

pub struct RowPrinter {
    style: RowStyle,
    marks: Marks,
    /// Every column that the table has had, for the styles that have one header.
    columns: Columns,
    page: Vec<Vec<String>>,
    out: Vec<u8>,
    printed: u64,
    limit: u64,
    failure: Option<std::io::Error>,
}

impl RowPrinter {
    pub fn new(style: RowStyle, marks: Marks, oldest_first: &[Table], limit: Option<u64>) -> Self {
        let (mut columns, mut out) = (Columns::new(), Vec::new());
        for column in oldest_first.iter().rev().flat_map(|table| &table.columns) {
            if !columns.iter().any(|(name, _)| *name == column.name) {
                columns.push((column.name.clone(), column.kind));
            }
        }
        if let (RowStyle::Csv { guard_formulas }, false) = (style, columns.is_empty()) {
            text::csv_header(&marks.extend(columns.clone()), guard_formulas, &mut out);
        }
        let limit = limit.unwrap_or(u64::MAX);
        Self { style, marks, columns, page: Vec::new(), out, printed: 0, limit, failure: None }
    }

    pub fn is_empty(&self) -> bool {
        self.printed == 0
    }

    /// Returns whether more rows are wanted.
    pub fn print(&mut self, hits: &Hits) -> bool {
        let own = columns_of(hits, hits.member);
        let places: Vec<_> = self
            .columns
            .iter()
            .map(|(name, _)| own.iter().position(|one| one.0 == *name))
            .collect();
        let is_json = matches!(self.style, RowStyle::Json);
        let (columns, mut marked) =
            (self.marks.extend(if is_json { own } else { self.columns.clone() }), Vec::new());
        let wanted = usize::try_from(self.limit - self.printed).unwrap_or(usize::MAX);
        for (at, row) in hits.rows().iter().enumerate().take(wanted) {
            self.printed += 1;
            marked.clear();
            if is_json {
                marked.extend_from_slice(row.0);
            } else {
                places.iter().for_each(|place| {
                    place.and_then(|at| row.get(at)).unwrap_or(Value::Null).encode(&mut marked)
                });
            }
            self.marks.encode(hits, at, &mut marked);
            match self.style {
                RowStyle::Json => {
                    json_family(
                        hits,
                        (hits.member, at),
                        (&columns, Row(&marked)),
                        self.marks.children,
                        &mut self.out,
                    );
                    self.out.push(b'\n');
                }
                RowStyle::Csv { guard_formulas } => {
                    text::csv_row(&columns, Row(&marked), guard_formulas, &mut self.out)
                }
                RowStyle::Table => self.page.push(Row(&marked).values().map(cell).collect()),
            }
            if !is_json && self.marks.children {
                self.lay_out_page();
                self.lay_out_children(hits, hits.member, &[at], 1);
                self.out.push(b'\n');
            } else if self.page.len() == PAGE_ROWS {
                self.lay_out_page();
            }
        }
        self.flush() && self.printed < self.limit
    }

    fn lay_out_page(&mut self) {
        if !self.page.is_empty() {
            let header =
                self.marks.extend(self.columns.clone()).into_iter().map(|(name, _)| name).collect();
            self.out.extend(table(header, std::mem::take(&mut self.page)).bytes().chain(*b"\n"));
        }
    }

    fn lay_out_children(&mut self, hits: &Hits, member: usize, parents: &[usize], depth: usize) {
        for (index, children) in hits.below(member) {
            let own: Vec<usize> =
                parents.iter().flat_map(|parent| &children.by_parent[*parent]).copied().collect();
            let (indent, label) =
                ("  ".repeat(depth), printable(&hits.family.members[index].table.label));
            self.out
                .extend(format!("{indent}{label}: {}\n", counted(own.len() as u64, "row")).bytes());
            if !own.is_empty() {
                let header = columns_of(hits, index).into_iter().map(|(name, _)| name).collect();
                let rows = own
                    .iter()
                    .map(|at| children.rows.row(*at).values().map(cell).collect())
                    .collect();
                table(header, rows)
                    .lines()
                    .for_each(|text| self.out.extend(format!("{indent}  {text}\n").bytes()));
                self.lay_out_children(hits, index, &own, depth + 1);
            }
        }
    }

    fn flush(&mut self) -> bool {
        if self.failure.is_none() {
            self.failure = std::io::stdout().write_all(&self.out).err();
        }
        self.out.clear();
        self.failure.is_none()
    }

    pub fn finish(mut self, with_count: bool) -> Result<()> {
        self.lay_out_page();
        if self.flush() && with_count && matches!(self.style, RowStyle::Table) {
            line(counted(self.printed, "row"));
        }
        let failure = self.failure.filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe);
        failure.map_or(Ok(()), Err).or_kind(Kind::Failed, "cannot write the rows")
    }
}

impl Marks {
    fn extend(self, mut columns: Columns) -> Columns {
        let marks = [
            ("_table", Type::Text, self.table),
            ("_location", Type::Text, self.location),
            ("_run", Type::Text, self.versions),
            ("_superseded", Type::Bool, self.versions),
        ];
        for (name, kind, _) in marks.into_iter().filter(|(.., is_wanted)| *is_wanted) {
            columns.push((free_name(&columns, name), kind));
        }
        columns
    }

    fn encode(self, hits: &Hits, at: usize, out: &mut Vec<u8>) {
        if self.table {
            Value::Text(&hits.family.members[hits.member].table.label).encode(out);
        }
        if self.location {
            Value::Text(match hits.location {
                Location::Live => "live",
                Location::Files => "archive",
                Location::HistoryTable => "history",
            })
            .encode(out);
        }
        if self.versions {
            hits.runs
                .get(at)
                .and_then(Option::as_deref)
                .map_or(Value::Null, Value::Text)
                .encode(out);
            Value::Bool(hits.superseded.get(at) == Some(&true)).encode(out);
        }
    }
}

/// A table may have a column of that name itself.
fn free_name(columns: &Columns, name: &str) -> String {
    let mut name = name.to_owned();
    while columns.iter().any(|(own, _)| *own == name) {
        name.push('_');
    }
    name
}

fn columns_of(hits: &Hits, member: usize) -> Columns {
    let columns = hits.family.members[member].table.columns.iter();
    columns.map(|column| (column.name.clone(), column.kind)).collect()
}

/// One object, with no line feed.
fn json_family(
    hits: &Hits,
    (member, at): (usize, usize),
    (columns, row): (&Columns, Row<'_>),
    with_children: bool,
    out: &mut Vec<u8>,
) {
    let key = |name: &str| format!("{}:", serde_json::Value::from(name));
    text::json_row(columns, row, out);
    out.pop();
    if !with_children {
        return;
    }
    out.pop();
    out.extend(format!(",{}{{", key(&free_name(columns, "_children"))).bytes());
    for (number, (index, children)) in hits.below(member).enumerate() {
        let (columns, has_children) = (columns_of(hits, index), hits.below(index).next().is_some());
        out.extend((number > 0).then_some(b','));
        out.extend(key(&hits.family.members[index].table.label).bytes().chain(*b"["));
        for (number, child) in children.by_parent[at].iter().enumerate() {
            out.extend((number > 0).then_some(b','));
            json_family(
                hits,
                (index, *child),
                (&columns, children.rows.row(*child)),
                has_children,
                out,
            );
        }
        out.push(b']');
    }
    out.extend(b"}}");
}

fn cell(value: Value<'_>) -> String {
    let text = value.to_string();
    match text.char_indices().nth(WIDEST_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
