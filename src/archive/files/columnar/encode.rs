//! Rows to the bytes of a Parquet file.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::builder::StringBuilder;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::builder::Builder;
use super::encryption::encrypted;
use super::exact::{Exact, ExactValues};
use super::{FORMAT, FORMAT_KEY, FileLayout, TABLE_KEY};
use crate::archive::encryption::EncryptionKey;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::Rows;
use crate::model::schema::Type;

/// Small enough to stay in the processor's cache between building and encoding.
const BATCH_BYTES: usize = 512 << 10;
const SAMPLE_ROWS: usize = 256;
/// Nobody searches by a range of longer values, and they seldom repeat.
const SHORT_VALUE: usize = 80;
const ACTIVITY: &str = "cannot encode rows as Parquet";

pub struct ParquetEncoder {
    layout: Arc<FileLayout>,
    writer: ArrowWriter<Vec<u8>>,
    /// Counted before encoding, since that is what a reader of the row group has to hold.
    group_bytes: usize,
    group_limit: usize,
    is_encrypted: bool,
}

impl ParquetEncoder {
    /// The sample chooses encodings, and never the schema.
    pub fn new(
        layout: Arc<FileLayout>,
        sample: &Rows,
        group_limit: usize,
        key: Option<&EncryptionKey>,
    ) -> Result<Self> {
        let options = ArrowWriterOptions::new()
            .with_properties(properties(&layout, sample, key)?)
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), layout.schema.clone(), options);
        let writer = writer.or_kind(Kind::Failed, ACTIVITY)?;
        // An encrypted column is one page for each group, and is copied whole several times.
        let group_limit = if key.is_some() { group_limit / 4 } else { group_limit };
        Ok(Self { layout, writer, group_bytes: 0, group_limit, is_encrypted: key.is_some() })
    }

    pub fn write(&mut self, rows: &Rows) -> Result<()> {
        let (mut start, mut bytes) = (0, 0);
        for (index, row) in rows.iter().enumerate() {
            bytes += row.0.len();
            if bytes < BATCH_BYTES && index + 1 < rows.len() {
                continue;
            }
            let batch = self.batch(rows, start..index + 1)?;
            self.writer.write(&batch).or_kind(Kind::Failed, ACTIVITY)?;
            drop(batch);
            self.group_bytes += bytes;
            if self.group_bytes >= self.group_limit {
                self.writer.flush().or_kind(Kind::Failed, ACTIVITY)?;
                self.group_bytes = 0;
            }
            (start, bytes) = (index + 1, 0);
        }
        Ok(())
    }

    /// The bytes that are ready since the last call.
    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(self.writer.inner_mut())
    }

    /// The rest of the file, and where in that its footer starts.
    pub fn finish(self) -> Result<(Vec<u8>, usize)> {
        let mut rest = self.writer.into_inner().or_kind(Kind::Failed, ACTIVITY)?;
        if !self.is_encrypted {
            use_type_defined_orders(&mut rest, self.layout.schema.fields().len())?;
        }
        let length = rest.last_chunk().map(|[a, b, c, d, ..]: &[u8; 8]| [*a, *b, *c, *d]);
        let start = length
            .and_then(|length| rest.len().checked_sub(u32::from_le_bytes(length) as usize + 8));
        Ok((rest, start.ok_or_else(|| Error::failed(format!("{ACTIVITY}: no footer")))?))
    }

    fn batch(&self, rows: &Rows, range: Range<usize>) -> Result<RecordBatch> {
        let FileLayout { table, columns, schema, .. } = &*self.layout;
        let fields = &schema.fields()[..columns.len()];
        let mut builders: Vec<_> =
            fields.iter().map(|field| Builder::new(field.data_type(), range.len())).collect();
        let mut exact_column = StringBuilder::with_capacity(range.len(), 0);
        let mut exact = ExactValues::new();
        let misfit = || Error::failed(format!("a row does not fit the columns of {}", table.label));
        for index in range {
            let mut values = rows.row(index).values();
            for (builder, (name, _)) in builders.iter_mut().zip(columns) {
                let value = values.next().ok_or_else(misfit)?;
                if !builder.push(value) {
                    exact.extend(Exact::of(value).map(|value| (name.clone(), value)));
                }
            }
            if values.next().is_some() {
                return Err(misfit());
            }
            if exact.is_empty() {
                exact_column.append_null();
            } else {
                let json = serde_json::to_string(&std::mem::take(&mut exact));
                exact_column.append_value(json.or_kind(Kind::Failed, ACTIVITY)?);
            }
        }
        let mut arrays: Vec<_> = builders.iter_mut().map(Builder::finish).collect();
        arrays.push(Arc::new(exact_column.finish()));
        RecordBatch::try_new(schema.clone(), arrays).or_kind(Kind::Failed, ACTIVITY)
    }
}

/// The library marks float columns `IEEE_754_TOTAL_ORDER`, and has no option not to. Readers that
/// predate that order, such as Polars 1.30, refuse the whole file.
///
/// The orders are the footer's last field. Each is three bytes of Thrift, of which the first
/// chooses the order. After them come the footer's stop byte, its length and the magic number.
fn use_type_defined_orders(file_end: &mut [u8], columns: usize) -> Result<()> {
    const TYPE_DEFINED: u8 = 0x1c;
    const IEEE_754_TOTAL: u8 = 0x2c;
    let unexpected = || Error::failed(format!("{ACTIVITY}: the footer has no column orders"));
    let start = file_end.len().checked_sub(3 * columns + 9).ok_or_else(unexpected)?;
    for order in file_end[start..].chunks_mut(3).take(columns) {
        match order {
            [choice @ (TYPE_DEFINED | IEEE_754_TOTAL), 0, 0] => *choice = TYPE_DEFINED,
            _ => return Err(unexpected()),
        }
    }
    Ok(())
}

fn properties(
    layout: &FileLayout,
    sample: &Rows,
    key: Option<&EncryptionKey>,
) -> Result<WriterProperties> {
    let table = serde_json::to_string(&layout.table).or_kind(Kind::Failed, ACTIVITY)?;
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(false)
        .set_dictionary_page_size_limit(128 << 10)
        .set_data_page_size_limit(512 << 10)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(vec![
            KeyValue::new(FORMAT_KEY.to_owned(), FORMAT.to_owned()),
            KeyValue::new(TABLE_KEY.to_owned(), table),
        ]));
    let mut cells: Vec<_> = sample.iter().take(SAMPLE_ROWS).map(|row| row.cells()).collect();
    for (position, (name, kind)) in layout.columns.iter().enumerate() {
        let column: Vec<_> = cells.iter_mut().filter_map(Iterator::next).collect();
        let path = ColumnPath::new(vec![name.clone()]);
        if matches!(kind, Type::Float32 | Type::Float64) {
            // The library's bounds follow the order that `use_type_defined_orders` takes away.
            properties = properties.set_column_statistics_enabled(path, EnabledStatistics::None);
            continue;
        }
        if !matches!(kind, Type::Text | Type::Bytes) {
            continue;
        }
        let bytes: usize = column.iter().map(|cell| cell.len()).sum();
        if bytes <= column.len() * SHORT_VALUE {
            let repeats = column.iter().collect::<HashSet<_>>().len() * 2 <= column.len();
            properties = properties.set_column_dictionary_enabled(path, repeats);
        } else if !layout.table.key_columns().any(|key| key == position) {
            properties = properties.set_column_statistics_enabled(path, EnabledStatistics::None);
        }
    }
    if let Some(key) = key {
        properties = encrypted(properties, key).or_kind(Kind::Failed, ACTIVITY)?;
    }
    Ok(properties.build())
}
