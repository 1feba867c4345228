//! What a file's values need beyond their columns' Parquet types.

use std::ops::{AddAssign, Range};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::FileLayout;
use super::encryption::decode_footer;
use super::exact::{Exact, ExactValues};
use crate::archive::Store;
use crate::archive::encryption::EncryptionKey;
use crate::model::error::{Context, Error, Kind, Result};

/// A double holds every integer up to this.
const EXACT_IN_DOUBLE: u64 = 1 << 53;

/// What was seen in one column. A misfit is a value that only the exact column holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed {
    /// At least the number of values that are not NULL in the typed column.
    pub values: u64,
    /// Of numbers that are stored as text: the most digits before the point, and after it.
    pub whole_digits: usize,
    pub scale: usize,
    /// NaN or an infinity, as text.
    pub non_finite: u64,
    /// Other text that is no plain number, in a column that was read as numbers.
    pub not_numbers: u64,
    /// Misfits that are integers, and those among them that a double would round.
    pub integers: u64,
    pub huge_integers: u64,
    pub floats: u64,
    /// Misfits that are PostgreSQL's `infinity` or `-infinity` of dates.
    pub endless: u64,
    pub bytes: u64,
    /// Misfits of any other kind, which are mostly text.
    pub others: u64,
    pub misfits: u64,
}

impl AddAssign for Observed {
    fn add_assign(&mut self, other: Self) {
        self.values += other.values;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.non_finite += other.non_finite;
        self.not_numbers += other.not_numbers;
        self.integers += other.integers;
        self.huge_integers += other.huge_integers;
        self.floats += other.floats;
        self.endless += other.endless;
        self.bytes += other.bytes;
        self.others += other.others;
        self.misfits += other.misfits;
    }
}

impl Observed {
    fn add_number(&mut self, text: &str) {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        // A code such as 00501 would lose its zeros as a number.
        let is_plain = whole == "0" || whole.starts_with(|first| first != '0');
        if is_plain && is_digits(whole) && is_digits(fraction) {
            self.whole_digits = self.whole_digits.max(whole.trim_start_matches('0').len());
            self.scale = self.scale.max(fraction.len());
        } else if is_non_finite(text) {
            self.non_finite += 1;
        } else {
            self.not_numbers += 1;
        }
    }

    fn add_misfit(&mut self, exact: &Exact) {
        self.misfits += 1;
        match exact {
            Exact::Int(digits) | Exact::Uint(digits) => {
                let size = digits.trim_start_matches('-').parse().unwrap_or(u64::MAX);
                self.integers += 1;
                self.huge_integers += u64::from(size > EXACT_IN_DOUBLE);
            }
            Exact::Float(_) => self.floats += 1,
            Exact::Text(text) if matches!(text.as_str(), "infinity" | "-infinity") => {
                self.endless += 1;
            }
            Exact::Text(text) if is_non_finite(text) => self.non_finite += 1,
            Exact::Bytes(_) => self.bytes += 1,
            _ => self.others += 1,
        }
    }
}

fn is_non_finite(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}

/// One result for each column of the layout. `numbers` are the text columns to read as numbers.
/// Where there are none, and the footer shows no misfit, nothing but the footer is read.
pub async fn survey(
    store: &Store,
    path: &str,
    (footer, key): (&Bytes, Option<&EncryptionKey>),
    layout: &FileLayout,
    numbers: &[usize],
) -> Result<Vec<Observed>> {
    let unreadable = format!("{} cannot be decoded", store.describe(path));
    let metadata = Arc::new(decode_footer(footer, key).or_kind(Kind::Damage, &unreadable)?);
    let exact = layout.columns.len();
    let values_in = |group: &RowGroupMetaData, column: usize| {
        let nulls = group.columns().get(column).and_then(|it| it.statistics()?.null_count_opt());
        group.num_rows().unsigned_abs().saturating_sub(nulls.unwrap_or(0))
    };
    let values = |column| metadata.row_groups().iter().map(|group| values_in(group, column)).sum();
    let mut observed: Vec<_> = (0..exact)
        .map(|column| Observed { values: values(column), ..Observed::default() })
        .collect();
    let groups = metadata.row_groups().iter().enumerate();
    let groups = groups.filter(|(_, group)| !numbers.is_empty() || values_in(group, exact) > 0);
    let groups: Vec<_> = groups.map(|(index, _)| index).collect();
    if groups.is_empty() {
        return Ok(observed);
    }

    let file = RangeReader { store: store.clone(), path: path.to_owned(), metadata };
    let options = ArrowReaderOptions::new().with_schema(layout.schema.clone());
    let builder = ParquetRecordBatchStreamBuilder::new_with_options(file, options).await;
    let builder = builder.or_kind(Kind::Damage, &unreadable)?;
    let wanted = numbers.iter().copied().chain([exact]);
    let mask = ProjectionMask::roots(builder.parquet_schema(), wanted);
    let batches = builder.with_row_groups(groups).with_projection(mask).with_batch_size(8192);
    let mut batches = batches.build().or_kind(Kind::Damage, &unreadable)?;
    while let Some(batch) = batches.try_next().await.or_kind(Kind::Damage, &unreadable)? {
        let added = add_batch(&batch, layout, numbers, &mut observed);
        added.ok_or_else(|| Error::damage(format!("{unreadable}: a value is malformed")))?;
    }
    Ok(observed)
}

fn add_batch(
    batch: &RecordBatch,
    layout: &FileLayout,
    numbers: &[usize],
    observed: &mut [Observed],
) -> Option<()> {
    let texts =
        |name: &str| -> Option<&StringArray> { batch.column_by_name(name)?.as_string_opt() };
    for column in numbers {
        let values = texts(&layout.columns.get(*column)?.0)?.iter().flatten();
        values.for_each(|text| observed[*column].add_number(text));
    }
    for json in texts(layout.exact_column())?.iter().flatten() {
        for (name, exact) in serde_json::from_str::<ExactValues>(json).ok()? {
            let column = layout.columns.iter().position(|(own, _)| *own == name)?;
            observed[column].add_misfit(&exact);
        }
    }
    Some(())
}

struct RangeReader {
    store: Store,
    path: String,
    metadata: Arc<ParquetMetaData>,
}

impl AsyncFileReader for RangeReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        let bytes = self.store.get_range(&self.path, range);
        bytes.map(|bytes| bytes.map_err(|error| ParquetError::External(error.into()))).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        std::future::ready(Ok(self.metadata.clone())).boxed()
    }
}
