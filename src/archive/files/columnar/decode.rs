//! The bytes of a Parquet file to rows, one row group at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{Array, BinaryArray, BooleanArray, RecordBatch, StringArray};
use arrow_schema::ArrowError;
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowPredicateFn, ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder, RowFilter,
};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::encryption::decode_footer;
use super::exact::ExactValues;
use super::{FORMAT, FORMAT_KEY, FileLayout, bounds};
use crate::archive::Filter;
use crate::archive::encryption::EncryptionKey;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::{Rows, Value};
use crate::model::schema::Type;

const BLOCK_ROWS: usize = 4096;
const BLOCK_BYTES: usize = 1 << 20;
/// A row group ends with the row that fills it, and no engine has a value over 1 GiB.
const LARGEST_GROUP: i64 = 3 << 30;
const UNREADABLE: &str = "cannot be decoded";
const MALFORMED: &str = "a value is malformed";

/// Errors here complete the sentence "The file …".
#[derive(Clone)]
pub struct Footer {
    layout: Arc<FileLayout>,
    metadata: ArrowReaderMetadata,
}

impl Footer {
    /// Takes the file's last bytes: its metadata, their length and the magic number.
    pub fn parse(
        layout: Arc<FileLayout>,
        bytes: &Bytes,
        key: Option<&EncryptionKey>,
    ) -> Result<Self> {
        let metadata = decode_footer(bytes, key).or_kind(Kind::Damage, UNREADABLE)?;
        let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let format = pairs.find(|pair| pair.key == FORMAT_KEY).and_then(|pair| pair.value.as_ref());
        if format.is_none_or(|format| format != FORMAT) {
            return Err(Error::damage(format!("is not in version {FORMAT} of the archive format")));
        }
        let options = ArrowReaderOptions::new().with_schema(layout.schema.clone());
        let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), options)
            .or_kind(Kind::Damage, "does not have the columns that the log gives")?;
        Ok(Self { layout, metadata })
    }

    /// The row groups that can hold a row that the filter takes, with their places in the file.
    pub fn groups(&self, filter: Option<&Filter>, size: u64) -> Result<Vec<(usize, Range<u64>)>> {
        let mut groups = Vec::new();
        for (index, group) in self.metadata.metadata().row_groups().iter().enumerate() {
            if filter.is_some_and(|filter| !bounds::may_hold(&self.layout, group, filter)) {
                continue;
            }
            let (mut start, mut end, mut unpacked) = (i64::MAX, 0, 0i64);
            for column in group.columns() {
                let offset = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
                let length = column.compressed_size();
                start = start.min(offset).min(if length < 0 { length } else { offset });
                end = offset.saturating_add(length).max(end);
                unpacked = unpacked.saturating_add(column.uncompressed_size().max(length));
            }
            if start < 0 || start >= end || end as u64 > size || unpacked > LARGEST_GROUP {
                return Err(Error::damage("has a row group of an impossible size"));
            }
            groups.push((index, start as u64..end as u64));
        }
        Ok(groups)
    }

    pub fn extents(&self) -> Vec<Option<bounds::Extent>> {
        let groups = self.metadata.metadata().row_groups();
        (0..self.layout.columns.len())
            .map(|column| bounds::extent(&self.layout, groups, column))
            .collect()
    }

    /// With a filter, this decodes the group's columns that the filter reads. Of the others, only
    /// the pages that hold a taken row are ever unpacked.
    pub fn read_group(
        &self,
        index: usize,
        start: u64,
        bytes: Bytes,
        filter: Option<Arc<Filter>>,
    ) -> Result<GroupReader> {
        let group = self.metadata.metadata().row_group(index);
        let row_bytes = group.total_byte_size().checked_div(group.num_rows()).unwrap_or(0).max(1);
        let window = GroupBytes { start, bytes };
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(window, self.metadata.clone())
                .with_row_groups(vec![index])
                .with_batch_size((BLOCK_BYTES / row_bytes as usize).clamp(1, BLOCK_ROWS));
        if let Some(filter) = filter {
            builder = builder.with_row_filter(self.row_filter(filter));
        }
        if let Some(columns) = &self.layout.only {
            let with_exact = columns.iter().copied().chain([self.layout.columns.len()]);
            builder = builder
                .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), with_exact));
        }
        let batches = builder.build().or_kind(Kind::Damage, UNREADABLE)?;
        Ok(GroupReader { layout: self.layout.clone(), batches })
    }

    fn row_filter(&self, filter: Arc<Filter>) -> RowFilter {
        let layout = self.layout.clone();
        let with_exact = filter.columns().chain([layout.columns.len()]);
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), with_exact);
        let takes = move |batch: RecordBatch| {
            let rows = rows_of(&layout, &batch);
            let rows = rows.ok_or_else(|| ArrowError::ParseError(MALFORMED.to_owned()))?;
            Ok(rows.iter().map(|row| filter.takes(row)).collect::<Vec<_>>().into())
        };
        RowFilter::new(vec![Box::new(ArrowPredicateFn::new(mask, takes))])
    }
}

pub struct GroupReader {
    layout: Arc<FileLayout>,
    batches: ParquetRecordBatchReader,
}

impl GroupReader {
    pub fn next_block(&mut self) -> Result<Option<Rows>> {
        let Some(batch) = self.batches.next() else { return Ok(None) };
        let rows = rows_of(&self.layout, &batch.or_kind(Kind::Damage, UNREADABLE)?);
        rows.map(Some).ok_or_else(|| Error::damage(format!("{UNREADABLE}: {MALFORMED}")))
    }
}

/// A column that the batch leaves out reads as NULL.
fn rows_of(layout: &FileLayout, batch: &RecordBatch) -> Option<Rows> {
    let (exact, arrays) = batch.columns().split_last()?;
    let exact = exact.as_string_opt::<i32>()?;
    let mut arrays = batch.schema_ref().fields().iter().zip(arrays).peekable();
    let columns = layout.columns.iter().map(|(name, kind)| {
        match arrays.next_if(|(field, _)| field.name() == name) {
            Some((_, array)) => Some((View::new(array, *kind)?, array.nulls())),
            None => Some((View::LeftOut, None)),
        }
    });
    let columns: Vec<_> = columns.collect::<Option<_>>()?;
    let mut rows = Rows::default();
    for index in 0..batch.num_rows() {
        let typed = columns.iter().map(|(view, nulls)| match nulls {
            Some(nulls) if nulls.is_null(index) => Value::Null,
            _ => view.value(index),
        });
        if exact.is_null(index) {
            rows.push_with(|out| typed.for_each(|value| value.encode(out)));
            continue;
        }
        let exact: ExactValues = serde_json::from_str(exact.value(index)).ok()?;
        let values = typed.zip(&layout.columns).map(|(typed, (name, _))| match exact.get(name) {
            Some(exact) => exact.value(),
            None => Some(typed),
        });
        let values: Vec<_> = values.collect::<Option<_>>()?;
        rows.push_with(|out| values.iter().for_each(|value| value.encode(out)));
    }
    Some(rows)
}

enum View<'a> {
    LeftOut,
    Bool(&'a BooleanArray),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Uint64(&'a [u64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Decimal(&'a [i128], u8),
    Date(&'a [i32]),
    Time(&'a [i64]),
    Timestamp(&'a [i64]),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
}

impl<'a> View<'a> {
    fn new(array: &'a dyn Array, kind: Type) -> Option<Self> {
        Some(match kind {
            Type::Bool => Self::Bool(array.as_boolean_opt()?),
            Type::Int32 => Self::Int32(array.as_primitive_opt::<Int32Type>()?.values()),
            Type::Int64 => Self::Int64(array.as_primitive_opt::<Int64Type>()?.values()),
            Type::Uint64 => Self::Uint64(array.as_primitive_opt::<UInt64Type>()?.values()),
            Type::Float32 => Self::Float32(array.as_primitive_opt::<Float32Type>()?.values()),
            Type::Float64 => Self::Float64(array.as_primitive_opt::<Float64Type>()?.values()),
            Type::Decimal { .. } => {
                let array = array.as_primitive_opt::<Decimal128Type>()?;
                Self::Decimal(array.values(), array.scale().unsigned_abs())
            }
            Type::Date => Self::Date(array.as_primitive_opt::<Date32Type>()?.values()),
            Type::Time => Self::Time(array.as_primitive_opt::<Time64MicrosecondType>()?.values()),
            Type::Timestamp | Type::TimestampUtc => {
                Self::Timestamp(array.as_primitive_opt::<TimestampMicrosecondType>()?.values())
            }
            Type::Text => Self::Text(array.as_string_opt()?),
            Type::Bytes => Self::Bytes(array.as_binary_opt()?),
        })
    }

    #[inline]
    fn value(&self, index: usize) -> Value<'a> {
        match *self {
            Self::LeftOut => Value::Null,
            Self::Bool(array) => Value::Bool(array.value(index)),
            Self::Int32(values) => Value::Int(values[index].into()),
            Self::Int64(values) => Value::Int(values[index]),
            Self::Uint64(values) => Value::UInt(values[index]),
            Self::Float32(values) => Value::Float(values[index].into()),
            Self::Float64(values) => Value::Float(values[index]),
            Self::Decimal(values, scale) => Value::Decimal(values[index], scale),
            Self::Date(values) => Value::Date(values[index]),
            Self::Time(values) => Value::Time(values[index]),
            Self::Timestamp(values) => Value::Timestamp(values[index]),
            Self::Text(array) => Value::Text(array.value(index)),
            Self::Bytes(array) => Value::Bytes(array.value(index)),
        }
    }
}

/// The part of a file that holds one row group.
struct GroupBytes {
    start: u64,
    bytes: Bytes,
}

impl GroupBytes {
    fn slice(&self, start: u64, length: Option<usize>) -> Result<Bytes, ParquetError> {
        let range = start.checked_sub(self.start).and_then(|from| {
            let rest = self.bytes.get(from as usize..)?;
            rest.get(..length.unwrap_or(rest.len()))
        });
        let outside = || ParquetError::EOF("a page lies outside its row group".to_owned());
        range.map(|range| self.bytes.slice_ref(range)).ok_or_else(outside)
    }
}

impl Length for GroupBytes {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for GroupBytes {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.slice(start, None).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.slice(start, Some(length))
    }
}
