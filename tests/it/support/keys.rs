//! Encrypting a sandbox's archive, and reading its files as the documentation says to.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::encryption::decrypt::{FileDecryptionProperties, KeyRetriever};
use sha2::{Digest, Sha256};

use super::Sandbox;

impl Sandbox {
    /// Makes a key in this file, whose name ends with `.key`, and sets it as `encryption_key`.
    pub fn encrypt_with(&self, file: &str) -> &Self {
        self.ebbtide(&format!("keygen --secret {file}")).exits(0);
        self.configure(&format!("encryption_key = '{file}'"))
    }

    /// An integer column of an encrypted file.
    pub(super) fn decrypted(&self, file: &Path, column: &str) -> Vec<i64> {
        let keys = Arc::new(KeysIn(self.folder().to_owned()));
        let keys = FileDecryptionProperties::with_key_retriever(keys).build().unwrap();
        let options = ArrowReaderOptions::new().with_file_decryption_properties(keys);
        let file = fs::File::open(file).unwrap();
        let batches = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options);
        let mut values = Vec::new();
        for batch in batches.unwrap().build().unwrap().map(Result::unwrap) {
            let column = batch.column_by_name(column).unwrap();
            match column.as_primitive_opt::<Int32Type>() {
                Some(column) => values.extend(column.values().iter().map(|it| i64::from(*it))),
                None => values.extend(column.as_primitive::<Int64Type>().values()),
            }
        }
        values
    }
}

struct KeysIn(PathBuf);

impl KeyRetriever for KeysIn {
    fn retrieve_key(&self, id: &[u8]) -> parquet::errors::Result<Vec<u8>> {
        let files = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|file| file.extension().is_some_and(|it| it == "key"));
        let derive =
            |label, secret: &str| Sha256::digest(format!("ebbtide {label}:{}", secret.trim()));
        let mut secrets = files.map(|file| fs::read_to_string(file).unwrap());
        let secret =
            secrets.find(|it| hex::encode(derive("key id", it)).as_bytes().starts_with(id));
        Ok(derive("parquet key", &secret.expect("no file has this key")).to_vec())
    }
}
