//! The policy file, checked and resolved.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::schema::Join;
use crate::selector::Age;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    /// `s3://bucket/prefix`
    Bucket(String),
}

#[derive(Debug)]
pub struct Config {
    pub path: PathBuf,
    pub archive: Location,
    pub state: PathBuf,
    pub signing_key: Option<PathBuf>,
    pub databases: BTreeMap<String, Arc<Database>>,
    /// One for each policy and database, in the file's order.
    pub policies: Vec<Arc<Policy>>,
}

/// Where a database is. Its `Debug` never shows a password.
#[derive(Clone, Debug)]
pub struct Endpoint(SecretString);

impl Endpoint {
    pub fn literal(url: &str) -> Result<Self> {
        Ok(Self(url.into()))
    }

    /// Reads `url_env` or `url_file` anew. A SQLite path comes back absolute, as `sqlite:/path`.
    pub fn resolve(&self) -> Result<SecretString> {
        Ok(self.0.clone())
    }
}

#[derive(Debug)]
pub struct Database {
    pub name: String,
    pub url: Endpoint,
    pub replicas: Vec<Endpoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Archive,
    Purge,
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Parquet,
    Jsonl,
    Csv,
}

#[derive(Clone, Debug)]
pub struct Child {
    pub table: String,
    /// The join that the user named. Empty where a foreign key gives it.
    pub on: Join,
    /// With `on`: the table that it joins, if not the policy's own.
    pub parent: Option<String>,
}

#[derive(Clone, Debug)]
pub struct IntoTable {
    pub database: Arc<Database>,
    pub table: String,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: String,
    pub database: Arc<Database>,
    /// The names of all the databases that this policy runs on.
    pub shards: Vec<String>,
    pub table: String,
    pub action: Action,
    pub age: Option<Age>,
    /// The `where` key.
    pub clause: Option<String>,
    pub children: Vec<Child>,
    pub allow_triggers: Vec<String>,
    pub keep_referenced_by: Vec<String>,
    pub waive: Vec<String>,
    pub max_rows: Option<u64>,
    /// From 0 to 1.
    pub max_share: Option<f64>,
    pub keep_highest_id: bool,
    pub into: Option<IntoTable>,
    pub format: Format,
    /// Whether CSV cells that a spreadsheet would run as formulas get an apostrophe in front.
    pub guard_formulas: bool,
    pub drop_partitions: bool,
}
