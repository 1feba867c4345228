//! `encryption_key` and `old_encryption_keys`.

use std::path::{Path, PathBuf};

use crate::model::error::Result;
use crate::policy::document::{Field, Section};
use crate::policy::endpoint::anchored;

#[derive(Clone, Debug, Default)]
pub struct EncryptionFiles {
    /// The key of new files.
    pub key: Option<PathBuf>,
    /// Keys that are only read with.
    pub old: Vec<PathBuf>,
}

impl EncryptionFiles {
    /// `text_export` is the name of a policy that writes CSV or JSON Lines, if any does.
    pub(in crate::policy) fn read(
        root: &Section<'_>,
        base: &Path,
        text_export: Option<&str>,
    ) -> Result<Self> {
        let path = |field: Field<'_>| field.parsed(|text| anchored(text, base));
        let Some(key) = root.get("encryption_key") else {
            root.forbid(&["old_encryption_keys"], "needs an encryption_key for new files")?;
            return Ok(Self::default());
        };
        if let Some(policy) = text_export {
            let message = format!("policy {policy} exports a format that cannot be encrypted");
            return Err(key.refuse(message).advise(
                "Give it format = \"parquet\". `ebbtide find` prints CSV and JSON when they are needed.",
            ));
        }
        let old = root.get("old_encryption_keys").map(Field::items).unwrap_or_default();
        Ok(Self { key: Some(path(key)?), old: old.into_iter().map(path).collect::<Result<_>>()? })
    }
}
