//! Views in DuckDB's SQL.

use super::plan::FileGroup;
use super::statement::{FileScan, ViewDialect};
use crate::archive::encryption::{EncryptionKey, PARQUET_LABEL};
use crate::model::schema::Type;
use crate::ops::sql::file::ViewFile;

const POSITION: &str = "file_row_number";

pub struct DuckdbViews;

impl ViewDialect for DuckdbViews {
    fn has_infinite_dates(&self) -> bool {
        true
    }

    fn name(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn text(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    fn type_name(&self, kind: Type) -> String {
        String::from(match kind {
            Type::Bool => "BOOLEAN",
            Type::Int32 => "INTEGER",
            Type::Int64 => "BIGINT",
            Type::Uint64 => "UBIGINT",
            Type::Float32 => "FLOAT",
            Type::Float64 => "DOUBLE",
            Type::Decimal { precision, scale } => {
                return format!("DECIMAL({}, {scale})", precision.max(scale));
            }
            Type::Date => "DATE",
            Type::Time => "TIME",
            Type::Timestamp => "TIMESTAMP",
            Type::TimestampUtc => "TIMESTAMPTZ",
            Type::Text => "VARCHAR",
            Type::Bytes => "BLOB",
        })
    }

    fn scan(&self, _id: &str, group: &FileGroup, parts: &[&ViewFile]) -> FileScan {
        let paths: Vec<_> =
            parts.iter().map(|part| self.text(&no_glob(&part.location()))).collect();
        // Planning has refused any file whose key is missing.
        let key = parts[0].store.key_of(&parts[0].file).ok().flatten();
        let encryption = key.as_ref().map_or_else(String::new, |key| {
            format!(", encryption_config = {{footer_key: 'ebbtide_{}'}}", key.id)
        });
        let read = |options: &str| {
            let files = format!(
                "read_parquet([\n  {}\n], hive_partitioning = false{encryption}{options})",
                paths.join(",\n  ")
            );
            // DuckDB 1.5.1 fails to decrypt in a scan that has a filter, and it pushes none
            // through a positional join. No file is empty, so the join adds no row.
            match key {
                Some(_) => format!("(SELECT f.* FROM {files} AS f POSITIONAL JOIN (SELECT 1))"),
                None => files,
            }
        };
        let own = group.layout.columns.iter().map(|(name, _)| name.as_str());
        let names: Vec<_> = own.chain([group.layout.exact_column()]).collect();
        let is_partial = !parts[0].left_out.is_empty();
        let is_awkward = |name: &&str| {
            name.is_empty()
                || name.contains(char::is_control)
                || name.eq_ignore_ascii_case(POSITION)
        };
        let (from, columns) = if group.has_twin_names() || names.iter().any(is_awkward) {
            // By position, since DuckDB would rename or refuse these.
            let columns: Vec<_> = (0..names.len()).map(|at| format!("c{at}")).collect();
            let from = match is_partial {
                true => format!(
                    "(SELECT *, row_number() OVER () - 1 FROM {}) AS t({}, {POSITION})",
                    read(""),
                    columns.join(", ")
                ),
                false => format!("{} AS t({})", read(""), columns.join(", ")),
            };
            (from, columns.iter().map(|column| format!("t.{column}")).collect())
        } else {
            let from = read(if is_partial { ", file_row_number = true" } else { "" });
            (from, names.iter().map(|name| self.name(name)).collect())
        };
        FileScan {
            before: key.map_or_else(Vec::new, |key| add_key(&key)),
            from,
            columns,
            position: POSITION.to_owned(),
            condition: None,
        }
    }

    fn create(&self, name: &[String], select: &str) -> Vec<String> {
        let quoted: Vec<_> = name.iter().map(|part| self.name(part)).collect();
        let schema =
            (quoted.len() > 1).then(|| format!("CREATE SCHEMA IF NOT EXISTS {}", quoted[0]));
        let view = format!("CREATE OR REPLACE VIEW {} AS\n{select}", quoted.join("."));
        schema.into_iter().chain([view]).collect()
    }

    fn exact(&self, exact_column: &str, column: &str, key: &str) -> String {
        let pointer = format!("/{}/{key}", column.replace('~', "~0").replace('/', "~1"));
        format!("json_extract_string({exact_column}, {})", self.text(&pointer))
    }

    fn bit_is_clear(&self, bitmap: &[u8], position: &str) -> String {
        let bits = format!("CAST(unhex('{}') AS BIT)", hex::encode(bitmap));
        format!("get_bit({bits}, CAST({position} AS INTEGER)) = 0")
    }

    fn in_utc(&self, timestamp: &str) -> String {
        format!("timezone('UTC', {timestamp})")
    }

    fn to_text(&self, value: &str, kind: Type) -> String {
        match kind {
            Type::Bytes => format!("'\\x' || lower(hex({value}))"),
            _ => format!("CAST({value} AS VARCHAR)"),
        }
    }

    fn to_bytes(&self, text: &str) -> String {
        format!("encode({text})")
    }

    fn failure(&self, message: &str) -> String {
        format!("error({})", self.text(message))
    }
}

/// DuckDB derives the key from its file, so that no script holds a secret.
fn add_key(key: &EncryptionKey) -> Vec<String> {
    let (name, file) = (format!("ebbtide_{}", key.id), no_glob(&key.file.to_string_lossy()));
    let padding = EncryptionKey::PADDING.map(|it| format!("chr({})", u32::from(it))).join(" || ");
    let (secret, reader) = match key.is_text {
        true => (format!("encode(trim(content, {padding}))"), "read_text"),
        false => ("content".to_owned(), "read_blob"),
    };
    vec![
        format!(
            "SET VARIABLE {name} = (\n  SELECT base64(unhex(sha256('{PARQUET_LABEL}'::BLOB || {secret})))\n  FROM {reader}({})\n)",
            DuckdbViews.text(&file)
        ),
        format!("PRAGMA add_parquet_key('{name}', getvariable('{name}')::VARCHAR)"),
        format!("RESET VARIABLE {name}"),
    ]
}

fn no_glob(path: &str) -> String {
    let plain = |letter| match letter {
        '*' | '?' | '[' => format!("[{letter}]"),
        _ => letter.to_string(),
    };
    path.chars().map(plain).collect()
}
