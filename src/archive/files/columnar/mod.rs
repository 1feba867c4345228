//! Rows to Parquet and back, bit for bit.

mod bounds;
mod builder;
mod decode;
mod encode;
mod encryption;
mod exact;
mod survey;

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
pub use bounds::Extent;
pub use decode::{Footer, GroupReader};
pub use encode::ParquetEncoder;
pub use survey::{Observed, survey};

use crate::model::schema::{Table, Type};

const FORMAT: &str = "1";
const FORMAT_KEY: &str = "ebbtide.format";
const TABLE_KEY: &str = "ebbtide.table";

/// The columns of a file: the table's own, then the family's id in a child, then the exact values.
#[derive(Clone)]
pub struct FileLayout {
    pub table: Table,
    /// One for each value of a row.
    pub columns: Vec<(String, Type)>,
    schema: SchemaRef,
    /// The columns to decode, if not all.
    only: Option<Vec<usize>>,
}

impl FileLayout {
    pub fn new(table: &Table, is_child: bool) -> Arc<Self> {
        let free = |name: &str| {
            let mut name = name.to_owned();
            while table.find(&name).is_some() {
                name.push('_');
            }
            name
        };
        let own = table.columns.iter().map(|column| (column.name.clone(), column.kind));
        let family = is_child.then(|| (free("_ebbtide_family"), Type::Bytes));
        let columns: Vec<_> = own.chain(family).collect();
        // Every column may be NULL: it is where only the exact column can hold the value.
        let fields = columns.iter().map(|(name, kind)| Field::new(name, data_type(*kind), true));
        let exact = Field::new(free("_ebbtide_exact"), DataType::Utf8, true);
        let schema = Arc::new(Schema::new(fields.chain([exact]).collect::<Vec<_>>()));
        Arc::new(Self { table: table.clone(), columns, schema, only: None })
    }

    pub fn only(&self, columns: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { only: Some(columns), ..self.clone() })
    }

    /// The name of the column of exact values.
    pub fn exact_column(&self) -> &str {
        self.schema.field(self.columns.len()).name()
    }
}

fn data_type(kind: Type) -> DataType {
    match kind {
        Type::Bool => DataType::Boolean,
        Type::Int32 => DataType::Int32,
        Type::Int64 => DataType::Int64,
        Type::Uint64 => DataType::UInt64,
        Type::Float32 => DataType::Float32,
        Type::Float64 => DataType::Float64,
        Type::Decimal { precision, scale } => {
            DataType::Decimal128(precision.max(scale).clamp(1, 38), scale.min(38) as i8)
        }
        Type::Date => DataType::Date32,
        Type::Time => DataType::Time64(TimeUnit::Microsecond),
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TimestampUtc => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::Text => DataType::Utf8,
        Type::Bytes => DataType::Binary,
    }
}
