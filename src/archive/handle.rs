//! The open archive: its store, and the keys that sign and encrypt what is written to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::encryption::Keyring;
use super::{Log, Signer, Store, escape};
use crate::model::error::{Error, Result};
use crate::policy::{Config, Location};

#[derive(Clone)]
pub struct Archive {
    pub store: Store,
    /// As the policy file or the command line spells it.
    pub location: String,
    signer: Option<Arc<Signer>>,
}

impl Archive {
    /// Needs no key, which an auditor may not be allowed to read, until something encrypted is read.
    pub fn for_reading(config: &Config) -> Result<Self> {
        let keys = Keyring::configured(config.encryption.key.as_deref(), &config.encryption.old);
        Self::unsigned(&config.archive, keys)
    }

    pub fn for_writing(config: &Config) -> Result<Self> {
        let archive = Self::for_reading(config)?;
        archive.store.keys().current()?;
        let signer = config.signing_key.as_deref().map(Signer::load).transpose()?;
        Ok(Self { signer: signer.map(Arc::new), ..archive })
    }

    /// For `--archive`, where there is no policy file.
    pub fn at(location: &str, key_files: &[PathBuf]) -> Result<Self> {
        Self::unsigned(&Location::parse(location, Path::new("."))?, Keyring::given(key_files)?)
    }

    fn unsigned(location: &Location, keys: Keyring) -> Result<Self> {
        let store = Store::open(location)?.with_keys(Arc::new(keys));
        Ok(Self { store, location: location.to_string(), signer: None })
    }

    #[cfg(test)]
    pub fn over(store: Store) -> Self {
        Self { store, location: "simulated".to_owned(), signer: None }
    }

    pub fn signer(&self) -> Option<&Signer> {
        self.signer.as_deref()
    }

    pub fn public_key(&self) -> Option<&super::signing::PublicKey> {
        self.signer.as_deref().map(Signer::public)
    }

    /// Writes an object in the form of a log entry.
    pub fn sign(&self, object: &impl serde::Serialize) -> Result<bytes::Bytes> {
        super::log::entry::wrap_signed(object, self.signer.as_deref()).map(Into::into)
    }

    pub async fn log(&self, database: &str, table: &str) -> Result<Arc<Log>> {
        Log::open(&self.store, database, table, self.signer.clone()).await
    }

    /// Finds `DATABASE/TABLE` among an archive's logs: as named, as its folders are, or in any case.
    pub async fn table_named(&self, name: &str) -> Result<(String, String)> {
        let store = &self.store;
        let (tables, name) = (store.tables().await?, name.trim_end_matches('/'));
        let joined = |(database, table): &(String, String)| format!("{database}/{table}");
        let exact = tables.iter().find(|one| {
            joined(one) == name || format!("{}/{}", escape(&one.0), escape(&one.1)) == name
        });
        let loose = || tables.iter().find(|one| joined(one).to_lowercase() == name.to_lowercase());
        exact.or_else(loose).cloned().ok_or_else(|| {
            let known: Vec<_> = tables.iter().map(joined).collect();
            Error::refused(format!("{} has no log of {name}", store.describe(""))).advise(
                match &known[..] {
                    [] => "It holds no archive at all.".to_owned(),
                    _ => format!("It has: {}", known.join(", ")),
                },
            )
        })
    }
}

impl Store {
    /// Opens a log to read it.
    pub async fn log(&self, database: &str, table: &str) -> Result<Arc<Log>> {
        Log::open(self, database, table, None).await
    }
}
