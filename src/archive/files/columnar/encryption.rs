//! Parquet's modular encryption, with one key for the footer and every column.

use bytes::Bytes;
use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::encryption::encrypt::FileEncryptionProperties;
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterPropertiesBuilder;

use crate::archive::encryption::EncryptionKey;

/// DuckDB 1.5 cannot authenticate a column chunk's second data page, so a chunk gets only one.
/// The size of a row group still bounds it.
pub fn encrypted(
    properties: WriterPropertiesBuilder,
    key: &EncryptionKey,
) -> Result<WriterPropertiesBuilder> {
    const NO_LIMIT: usize = i32::MAX as usize;
    let encryption = FileEncryptionProperties::builder(key.parquet.to_vec())
        .with_footer_key_metadata(key.id.clone().into_bytes())
        .build()?;
    Ok(properties
        .with_file_encryption_properties(encryption)
        .set_data_page_size_limit(NO_LIMIT)
        .set_data_page_row_count_limit(NO_LIMIT)
        // A dictionary that overflows would start another page.
        .set_dictionary_page_size_limit(NO_LIMIT))
}

/// Takes the file's last bytes: its metadata, their length and the magic number. The result
/// carries the key to whatever reads pages with it.
pub fn decode_footer(footer: &Bytes, key: Option<&EncryptionKey>) -> Result<ParquetMetaData> {
    let decryption = key.map(|key| FileDecryptionProperties::builder(key.parquet.to_vec()).build());
    ParquetMetaDataReader::new()
        .with_decryption_properties(decryption.transpose()?)
        .parse_and_finish(footer)
}
