//! Reading a CSV or JSON Lines export back, so that an erasure can write it again.
//!
//! Text does not say every value's type. A row is accepted only if it would be written again as the
//! very same bytes, so a rewrite cannot change the rows that it keeps.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::civil::Time;

use super::columnar::FileLayout;
use super::draft::Style;
use super::reader::FileBytes;
use super::text;
use crate::archive::{FileRecord, Filter, Store};
use crate::model::error::{Error, Result};
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::{Engine, Type};
use crate::model::selector::{parse_decimal, typed_moment};
use crate::policy::Format;

const PIECE: u64 = 4 << 20;

pub struct TextReader {
    source: FileBytes,
    file: FileRecord,
    parser: Parser,
    filter: Option<Filter>,
    position: u64,
    /// The start of a record whose end has not been read yet.
    rest: Vec<u8>,
    /// The header of a CSV file counts too.
    records: u64,
}

impl TextReader {
    pub async fn open(
        store: &Store,
        file: &FileRecord,
        layout: Arc<FileLayout>,
        style: Style,
        filter: Option<Filter>,
    ) -> Result<Self> {
        let mut source = FileBytes::find(store, file).await?;
        source.check_hash().await?;
        let (file, parser) = (file.clone(), Parser { layout, style });
        Ok(Self { source, file, parser, filter, position: 0, rest: Vec::new(), records: 0 })
    }

    /// The next rows that the filter takes. A block is never empty.
    pub async fn next(&mut self) -> Result<Option<Rows>> {
        let (is_csv, mut rows) = (self.parser.style.format == Format::Csv, Rows::default());
        while rows.is_empty() && self.position < self.file.bytes {
            let end = self.file.bytes.min(self.position + PIECE);
            self.rest.extend_from_slice(&self.source.range(self.position..end).await?);
            self.position = end;
            let (mut start, mut is_quoted) = (0, false);
            for (at, byte) in self.rest.iter().enumerate() {
                is_quoted ^= is_csv && *byte == b'"';
                if *byte != b'\n' || is_quoted {
                    continue;
                }
                let record = &self.rest[start..=at];
                (start, self.records) = (at + 1, self.records + 1);
                if is_csv && self.records == 1 {
                    continue;
                }
                let row = self.parser.row(record).ok_or_else(|| self.unreadable())?;
                rows.extend(
                    Some(Row(&row)).filter(|row| self.filter.iter().all(|it| it.takes(*row))),
                );
            }
            self.rest.drain(..start);
        }
        if rows.is_empty() && self.records != self.file.rows + u64::from(is_csv) {
            return Err(self.unreadable());
        }
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }

    fn unreadable(&self) -> Error {
        let (path, record) = (&self.file.path, self.records);
        Error::failed(format!("record {record} of {path} cannot be read back exactly"))
            .advise("The file was not changed.")
    }
}

struct Parser {
    layout: Arc<FileLayout>,
    style: Style,
}

/// One value's text, and whether the file says that it is a string. `None` is NULL.
type Cell<'a> = Option<(Cow<'a, str>, bool)>;

impl Parser {
    fn row(&self, record: &[u8]) -> Option<Vec<u8>> {
        let (columns, guard) = (&self.layout.columns, self.style.guard_formulas);
        let (line, is_csv) = (std::str::from_utf8(record).ok()?, self.style.format == Format::Csv);
        let cells = if is_csv { csv_cells(line, guard)? } else { json_cells(line)? };
        let (mut row, mut again) = (Vec::new(), Vec::new());
        for (position, cell) in cells.iter().enumerate() {
            match cell {
                Some((text, is_quoted)) => self.value(position, text, *is_quoted, &mut row)?,
                None => Value::Null.encode(&mut row),
            }
        }
        match is_csv {
            true => text::csv_row(columns, Row(&row), guard, &mut again),
            false => text::json_row(columns, Row(&row), &mut again),
        }
        (cells.len() == columns.len() && again == record).then_some(row)
    }

    fn value(&self, position: usize, text: &str, is_quoted: bool, out: &mut Vec<u8>) -> Option<()> {
        let (table, kind) = (&self.layout.table, self.layout.columns.get(position)?.1);
        let is_csv = self.style.format == Format::Csv;
        // Any SQLite column may hold a blob, and one without text affinity a number.
        let is_mixed = table.engine == Engine::Sqlite;
        let has_numbers = table.columns.get(position).is_some_and(|column| {
            kind.is_number()
                || kind == Type::Bool
                || is_mixed && !column.declared_type().has_text_affinity()
        });
        let bytes = text.strip_prefix("\\x").filter(|_| kind == Type::Bytes || is_mixed);
        let bytes = bytes.and_then(|digits| hex::decode(digits).ok());
        let float = match kind {
            Type::Float32 => text.parse::<f32>().ok().map(f64::from),
            _ => text.parse().ok(),
        };
        let numbers = [
            text.parse().ok().map(Value::Bool).filter(|_| kind == Type::Bool),
            text.parse().ok().map(Value::UInt).filter(|_| kind == Type::Uint64),
            text.parse().ok().map(Value::Int),
            float.map(Value::Float),
            text.parse().ok().map(Value::Float),
        ];
        let typed = match kind {
            Type::Decimal { .. } => parse_decimal(text).map(|(n, scale)| Value::Decimal(n, scale)),
            Type::Time => text
                .parse::<Time>()
                .ok()
                .map(|time| Value::Time(time.duration_since(Time::midnight()).as_micros() as i64)),
            _ => typed_moment(kind, text),
        };
        let strings = [
            bytes.as_deref().map(Value::Bytes),
            typed,
            float
                .map(Value::Float)
                .filter(|_| has_numbers && float.is_some_and(|number| !number.is_finite())),
        ];
        let strings = strings.into_iter().filter(|_| is_csv != is_quoted);
        let numbers = numbers.into_iter().filter(|_| !is_quoted && (has_numbers || !is_csv));
        let is_spelt_so = |value: &Value<'_>| {
            let mut spelt = Vec::new();
            text::spell(*value, kind, &mut spelt);
            spelt == text.as_bytes()
        };
        strings.chain(numbers).flatten().find(is_spelt_so).unwrap_or(Value::Text(text)).encode(out);
        Some(())
    }
}

fn csv_cells(line: &str, guard_formulas: bool) -> Option<Vec<Cell<'_>>> {
    let mut is_quoted = false;
    let ends_cell = |letter: char| {
        is_quoted ^= letter == '"';
        letter == ',' && !is_quoted
    };
    let cells = line.strip_suffix("\r\n")?.split(ends_cell).map(|cell| {
        let Some(inner) = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
            return (!cell.is_empty()).then_some((cell.into(), false));
        };
        let inner = inner.replace("\"\"", "\"");
        let guarded = inner.strip_prefix('\'').filter(|it| guard_formulas && text::is_formula(it));
        Some((guarded.map(str::to_owned).unwrap_or(inner).into(), true))
    });
    Some(cells.collect())
}

/// Numbers stay text here, since a JSON library would round some and respell others.
fn json_cells(line: &str) -> Option<Vec<Cell<'_>>> {
    let string = |rest: &mut &str| {
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let text = strings.next()?.ok()?;
        *rest = rest.get(strings.byte_offset()..)?;
        Some(text)
    };
    let (mut rest, mut cells) = (line, Vec::new());
    while let Some(pair) = rest.strip_prefix(['{', ',']) {
        rest = pair;
        string(&mut rest)?;
        rest = rest.strip_prefix(':')?;
        if rest.starts_with('"') {
            cells.push(Some((string(&mut rest)?.into(), true)));
            continue;
        }
        let bare;
        (bare, rest) = rest.split_at(rest.find([',', '}'])?);
        cells.push((bare != "null").then_some((bare.into(), false)));
    }
    Some(cells)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::schema::{Column, Table, TableName};

    #[test]
    fn each_value_comes_back_with_its_type() {
        let cases = [
            (Type::Int64, Value::Int(-7)),
            (Type::Uint64, Value::UInt(5)),
            (Type::Bool, Value::Bool(true)),
            (Type::Float32, Value::Float(f64::from(1.234_567_8f32))),
            (Type::Float64, Value::Float(f64::NEG_INFINITY)),
            (Type::Float64, Value::Float(1e300)),
            (Type::Decimal { precision: 9, scale: 2 }, Value::Decimal(-1250, 2)),
            (Type::Decimal { precision: 9, scale: 0 }, Value::Decimal(12, 0)),
            (Type::Date, Value::Date(19_000)),
            (Type::Date, Value::Text("0000-00-00")),
            (Type::Time, Value::Time(3_600_000_001)),
            (Type::Time, Value::Text("-838:59:59")),
            (Type::Timestamp, Value::Timestamp(1_600_000_000_000_500)),
            (Type::TimestampUtc, Value::Timestamp(1_600_000_000_000_000)),
            (Type::Text, Value::Text("12")),
            (Type::Text, Value::Text("")),
            (Type::Text, Value::Text("null")),
            (Type::Text, Value::Text("=1+1")),
            (Type::Text, Value::Text("a,\"b\"\r\n}\\x00 é")),
            (Type::Text, Value::Null),
            (Type::Bytes, Value::Bytes(b"\0\xff")),
        ];
        let columns =
            (0..).zip(&cases).map(|(n, (kind, _))| Column::new(&format!("c\"{n}"), "", *kind));
        let table = Table {
            engine: Engine::Mysql,
            name: TableName { schema: "s".into(), name: "t".into() },
            label: "t".into(),
            columns: columns.collect(),
            key: Vec::new(),
            key_index: None,
        };
        let (layout, mut row) = (FileLayout::new(&table, false), Vec::new());
        cases.iter().for_each(|(_, value)| value.encode(&mut row));
        for (format, guard_formulas) in
            [(Format::Csv, true), (Format::Csv, false), (Format::Jsonl, true)]
        {
            let mut record = Vec::new();
            match format {
                Format::Csv => {
                    text::csv_row(&layout.columns, Row(&row), guard_formulas, &mut record)
                }
                _ => text::json_row(&layout.columns, Row(&row), &mut record),
            }
            let parser = Parser { layout: layout.clone(), style: Style { format, guard_formulas } };
            let read = parser.row(&record).unwrap();
            assert_eq!(Vec::from_iter(Row(&read).values()), cases.map(|(_, value)| value));
        }
    }
}
