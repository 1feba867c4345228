//! Secrets from files, and the keys that are derived from them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ring::aead::{AES_256_GCM, LessSafeKey, UnboundKey};
use sha2::{Digest, Sha256};

use crate::model::error::{Context, Error, Kind, Result};

/// Each key is the SHA-256 of its label and the secret, which DuckDB and a shell can compute too.
pub const PARQUET_LABEL: &str = "ebbtide parquet key:";
const ENVELOPE_LABEL: &str = "ebbtide envelope key:";
const ID_LABEL: &str = "ebbtide key id:";

const LEAST_BYTES: usize = 32;
const MOST_BYTES: usize = 64 << 10;
const HOW_TO_MAKE: &str = "make one with: ebbtide keygen --secret FILE";

pub struct EncryptionKey {
    /// Tells one key from another, and may be stored.
    pub id: String,
    pub file: PathBuf,
    /// Whether the file is UTF-8, so that the secret leaves out its padding.
    pub is_text: bool,
    pub(in crate::archive) parquet: [u8; 32],
    pub(super) envelope: LessSafeKey,
}

impl EncryptionKey {
    /// What an editor may put around a secret.
    pub const PADDING: [char; 5] = ['\u{feff}', ' ', '\t', '\n', '\r'];

    /// Errors leave out the path, in case somebody put the secret itself in its place.
    fn load(path: &Path, setting: &str) -> Result<Self> {
        let mut bytes = Vec::new();
        let file = File::open(path)
            .and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
            .and_then(|_| std::path::absolute(path))
            .or_kind(Kind::Refused, format!("cannot read the file that {setting} names"))
            .map_err(|error| {
                error.advise(format!("If it was ever used, put it back. Otherwise {HOW_TO_MAKE}"))
            })?;
        Self::new(&bytes, file).ok_or_else(|| {
            let size = format!("from {LEAST_BYTES} to {MOST_BYTES} bytes");
            Error::refused(format!("the file that {setting} names must hold {size}"))
                .advise(format!("If it is a new key, {HOW_TO_MAKE}"))
        })
    }

    pub(super) fn new(bytes: &[u8], file: PathBuf) -> Option<Self> {
        let text = str::from_utf8(bytes).ok().map(|text| text.trim_matches(Self::PADDING));
        let secret = text.map_or(bytes, str::as_bytes);
        if secret.len() < LEAST_BYTES || bytes.len() > MOST_BYTES {
            return None;
        }
        let derive = |label: &str| -> [u8; 32] {
            Sha256::new().chain_update(label).chain_update(secret).finalize().into()
        };
        let envelope = UnboundKey::new(&AES_256_GCM, &derive(ENVELOPE_LABEL)).ok()?;
        Some(Self {
            id: hex::encode(&derive(ID_LABEL)[..8]),
            file,
            is_text: text.is_some(),
            parquet: derive(PARQUET_LABEL),
            envelope: LessSafeKey::new(envelope),
        })
    }
}

/// The keys that this process was given.
#[derive(Default)]
pub struct Keyring {
    /// The one that new files are to have. Without it, they keep the one that their log has.
    current: Option<Arc<EncryptionKey>>,
    pub(super) all: Vec<Arc<EncryptionKey>>,
    /// An auditor may have the policy file and not its keys, so this waits until one is needed.
    unreadable: Option<Error>,
}

impl Keyring {
    /// The keys of a policy file.
    pub fn configured(current: Option<&Path>, old: &[PathBuf]) -> Self {
        let load = || {
            let current = current.map(|path| EncryptionKey::load(path, "encryption_key"));
            let current = current.transpose()?.map(Arc::new);
            let mut all = Self::load_all(old, "old_encryption_keys")?;
            all.extend(current.clone());
            Ok(Self { current, all, unreadable: None })
        };
        load().unwrap_or_else(|error| Self { unreadable: Some(error), ..Self::default() })
    }

    /// The keys of a command line, in any order.
    pub fn given(files: &[PathBuf]) -> Result<Self> {
        Ok(Self { all: Self::load_all(files, "--encryption-key")?, ..Self::default() })
    }

    fn load_all(files: &[PathBuf], setting: &str) -> Result<Vec<Arc<EncryptionKey>>> {
        files.iter().map(|path| EncryptionKey::load(path, setting).map(Arc::new)).collect()
    }

    pub fn current(&self) -> Result<Option<Arc<EncryptionKey>>> {
        self.unreadable.clone().map_or_else(|| Ok(self.current.clone()), Err)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has(&self, id: &str) -> bool {
        self.all.iter().any(|key| key.id == id)
    }

    /// `place` names what is encrypted with it.
    pub fn get(&self, id: &str, place: &str) -> Result<Arc<EncryptionKey>> {
        if let Some(key) = self.all.iter().find(|key| key.id == id) {
            return Ok(key.clone());
        }
        self.current()?;
        let given: Vec<_> = self.all.iter().map(|key| key.id.as_str()).collect();
        let (problem, remedy) = match given[..] {
            [] => (
                "no encryption_key is set".to_owned(),
                "Name the key's file as encryption_key, or with --archive as --encryption-key.",
            ),
            _ => (
                format!("the encryption_key that was given is another one ({})", given.join(", ")),
                "Give the right key. To change keys, also list the old one in old_encryption_keys.",
            ),
        };
        Err(Error::refused(format!("{place} is encrypted with key {id}, and {problem}"))
            .advise(remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    /// The expected value is from `sha256sum`. Stored files depend on it.
    #[test]
    fn a_key_is_the_same_in_every_release_and_after_any_editor() {
        for file in [SECRET.to_owned(), format!("\u{feff}{SECRET} \r\n")] {
            let key = EncryptionKey::new(file.as_bytes(), PathBuf::new()).unwrap();
            assert_eq!(
                hex::encode(key.parquet),
                "f0fd356e1b4a4d3cab5dc5e475ac6a451a777fe280802d3fdb52cfb0f4334b48"
            );
        }
    }

    #[test]
    fn a_short_secret_is_refused() {
        let short = format!("{}\n", &SECRET[1..]);
        assert!(EncryptionKey::new(short.as_bytes(), PathBuf::new()).is_none());
    }
}
