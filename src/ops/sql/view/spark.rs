//! Views in Spark's SQL.

use super::plan::FileGroup;
use super::statement::{FileScan, ViewDialect};
use crate::model::schema::Type;
use crate::ops::sql::file::ViewFile;

const STALE: &str =
    "A file of this view is gone. Print the views again with ebbtide sql --print spark";

/// Spark's reader fills a column of this name with each row's position. `_metadata.row_index` is
/// made from it, and cannot be selected through a view.
const POSITION: &str = "_tmp_metadata_row_index";

pub struct SparkViews;

impl ViewDialect for SparkViews {
    fn has_infinite_dates(&self) -> bool {
        false
    }

    /// Spark takes keys only from a key management service.
    fn reads_encrypted_files(&self) -> bool {
        false
    }

    /// Spark would expand `${…}` even inside a quoted name.
    fn preamble(&self, statements: &str) -> &'static str {
        if statements.contains("${") { "SET spark.sql.variable.substitute = false;\n" } else { "" }
    }

    fn name(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    /// Spark would expand `${…}`, and simple tools split a script at any semicolon.
    fn text(&self, text: &str) -> String {
        let plain = |letter: char| match letter {
            '\\' | '\'' => format!("\\{letter}"),
            '$' | ';' | '\0'..' ' => format!("\\u{:04x}", u32::from(letter)),
            _ => letter.to_string(),
        };
        format!("'{}'", text.chars().map(plain).collect::<String>())
    }

    fn type_name(&self, kind: Type) -> String {
        String::from(match kind {
            Type::Bool => "BOOLEAN",
            Type::Int32 => "INT",
            Type::Int64 => "BIGINT",
            Type::Uint64 => "DECIMAL(20, 0)",
            Type::Float32 => "FLOAT",
            Type::Float64 => "DOUBLE",
            Type::Decimal { precision, scale } => {
                return format!("DECIMAL({}, {scale})", precision.max(scale));
            }
            Type::Date => "DATE",
            Type::Timestamp => "TIMESTAMP_NTZ",
            Type::TimestampUtc => "TIMESTAMP",
            Type::Time | Type::Text => "STRING",
            Type::Bytes => "BINARY",
        })
    }

    /// The columns are declared, because Spark cannot infer them from a file that has a TIME.
    fn scan(&self, id: &str, group: &FileGroup, parts: &[&ViewFile]) -> FileScan {
        let own = group.layout.columns.iter().map(|(name, kind)| (name.as_str(), *kind));
        let stored: Vec<_> = own.chain([(group.layout.exact_column(), Type::Text)]).collect();
        let declare = |(name, kind): &(&str, Type)| {
            let kind = if *kind == Type::Time { Type::Int64 } else { *kind };
            format!("{} {}", self.name(name), self.type_name(kind))
        };
        let read = |(name, kind): &(&str, Type)| match kind {
            Type::Time => clock(&self.name(name)),
            _ => self.name(name),
        };
        let (from, mut before) = (self.name(&format!("_ebbtide_{id}")), Vec::new());
        if group.has_twin_names() {
            before.push("SET spark.sql.caseSensitive = true".to_owned());
        }
        let mut declared: Vec<_> = stored.iter().map(declare).collect();
        declared.extend((!parts[0].left_out.is_empty()).then(|| format!("{POSITION} BIGINT")));
        before.push(format!(
            "CREATE OR REPLACE TEMPORARY VIEW {from} ({})\nUSING parquet OPTIONS (datetimeRebaseMode 'CORRECTED', path {})",
            declared.join(", "),
            self.text(&glob(parts))
        ));
        // A pattern passes over a file that is missing, so the rows are counted.
        let rows: u64 = parts.iter().map(|part| part.file.rows).sum();
        let check = format!("SELECT assert_true(count(*) = {rows}, '{STALE}') FROM {from}");
        let no_position = self.failure("This Spark does not give the position of a row");
        FileScan {
            before,
            columns: stored.iter().map(read).collect(),
            position: format!("coalesce({POSITION}, {no_position})"),
            condition: (parts.len() > 1).then(|| format!("({check}) IS NULL")),
            from,
        }
    }

    fn create(&self, name: &[String], select: &str) -> Vec<String> {
        vec![format!(
            "CREATE OR REPLACE TEMPORARY VIEW {} AS\n{select}",
            self.name(&name.join("."))
        )]
    }

    fn exact(&self, exact_column: &str, column: &str, key: &str) -> String {
        let values = format!("from_json({exact_column}, 'map<string, map<string, string>>')");
        format!("try_element_at(try_element_at({values}, {}), '{key}')", self.text(column))
    }

    fn bit_is_clear(&self, bitmap: &[u8], position: &str) -> String {
        let place = format!("CAST({position} DIV 8 AS INT) + 1");
        let byte = format!("substring(X'{}', {place}, 1)", hex::encode(bitmap));
        format!(
            "getbit(CAST(conv(hex({byte}), 16, 10) AS INT), 7 - CAST({position} % 8 AS INT)) = 0"
        )
    }

    fn in_utc(&self, timestamp: &str) -> String {
        format!("CAST(CAST({timestamp} AS STRING) || 'Z' AS TIMESTAMP)")
    }

    fn to_text(&self, value: &str, kind: Type) -> String {
        match kind {
            Type::Bytes => format!("'\\\\x' || lower(hex({value}))"),
            Type::TimestampUtc => format!("CAST({value} AS STRING) || date_format({value}, 'x')"),
            _ => format!("CAST({value} AS STRING)"),
        }
    }

    fn to_bytes(&self, text: &str) -> String {
        format!("CAST({text} AS BINARY)")
    }

    fn failure(&self, message: &str) -> String {
        format!("raise_error({})", self.text(message))
    }
}

/// Microseconds since midnight as `13:45:00.5`.
fn clock(micros: &str) -> String {
    let midnight = "TIMESTAMP_NTZ '1970-01-01 00:00:00'";
    let moment = format!("{midnight} + {micros} * INTERVAL '0.000001' SECOND");
    format!("substring(CAST({moment} AS STRING), 12)")
}

/// One Hadoop pattern for exactly these files.
fn glob(parts: &[&ViewFile]) -> String {
    let plain = |path: &str| {
        let escaped = |letter| match letter {
            '\\' | '*' | '?' | '[' | ']' | '{' | '}' => format!("\\{letter}"),
            _ => letter.to_string(),
        };
        path.chars().map(escaped).collect::<String>()
    };
    let root = parts[0].store.hadoop_address();
    // The files of one table share its `data/`, and their names need no escapes.
    let split = |part: &&ViewFile| {
        let (table, rest) = part.file.path.split_once('/').unwrap_or_default();
        (table.to_owned(), plain(rest))
    };
    let (tables, names): (Vec<_>, Vec<_>) = parts.iter().map(split).unzip();
    let names = if names.len() == 1 { names.concat() } else { format!("{{{}}}", names.join(",")) };
    format!("{}/{}/{names}", plain(&root), plain(&tables[0]))
}
