//! What each engine says of its space, and does about it.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::db::driver::{Driver, cell};
use crate::model::error::{Error, Result};
use crate::model::schema::{Table, TableName};
use crate::policy::Endpoint;

pub(super) const MIB: u64 = 1 << 20;

/// Of tables with their indexes, or on SQLite of the whole file.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub bytes: u64,
    pub reusable: Option<u64>,
}

/// What is rebuilt in one step: a table, a partition on PostgreSQL, or a SQLite file.
#[derive(Clone, Debug)]
pub struct Part {
    pub name: TableName,
    pub label: String,
    pub bytes: u64,
    pub reusable: u64,
    /// How much of that a rebuild gives up. InnoDB keeps some in reserve.
    pub returnable: u64,
    /// How much of that the engine's lesser tool returns: PostgreSQL's indexes, SQLite's free pages.
    pub easily_reusable: u64,
}

impl Part {
    /// Less than this is soon taken by new rows, or lies within the estimate's error.
    pub fn is_worth(&self, returned: u64) -> bool {
        returned >= MIB && returned >= self.bytes / 10
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    PgRepack,
    Reindex,
    VacuumFull,
    OnlineAlter,
    BlockingAlter,
    IncrementalVacuum,
    Vacuum,
}

/// The best way to return a part's space.
pub struct Rebuild {
    pub method: Method,
    /// The statement or command, for a person.
    pub statement: String,
    pub estimate: u64,
    /// About how much it writes, which is what needs free disk and what replicas must apply.
    pub writes: u64,
    /// Whom it blocks, and why nothing gentler will do.
    pub blocks: Option<String>,
    /// Why it cannot be done at all.
    pub obstacle: Option<Error>,
    /// The tables whose rowids it changes.
    pub renumbers: Vec<String>,
    pub notes: Vec<String>,
}

impl Rebuild {
    pub(super) fn of(part: &Part, method: Method, statement: String) -> Self {
        Self {
            method,
            statement,
            estimate: part.returnable,
            writes: part.bytes.saturating_sub(part.reusable),
            blocks: None,
            obstacle: None,
            renumbers: Vec::new(),
            notes: Vec::new(),
        }
    }
}

#[async_trait]
pub trait Storage: Sync {
    /// Cheap enough to follow every run. Only with `sample` does it read rows, about a thousand pages.
    async fn usage(
        &self,
        driver: &mut dyn Driver,
        tables: &[&Table],
        sample: bool,
    ) -> Result<Usage>;

    /// A closer look, which may read more.
    async fn parts(&self, driver: &mut dyn Driver, table: &Table) -> Result<Vec<Part>>;

    async fn size(&self, driver: &mut dyn Driver, part: &Part) -> Result<u64>;

    /// With `may_block`, a blocking way is chosen where it returns more.
    async fn choose(
        &self,
        driver: &mut dyn Driver,
        part: &Part,
        may_block: bool,
    ) -> Result<Rebuild>;

    /// The folder of the part's files, if they are on this host and the account may ask.
    async fn folder(&self, driver: &mut dyn Driver, part: &Part) -> Option<PathBuf>;

    /// The sessions whose open transactions would keep a rebuild waiting. Where the engine does not
    /// show them, the rebuild finds out in half a second, and gives up.
    async fn lock_holders(&self, _driver: &mut dyn Driver, _part: &Part) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Fails with `Kind::LockTimeout` if it gave way, and with `Kind::Interrupted` after `stop`.
    async fn rebuild(
        &self,
        endpoint: &Endpoint,
        part: &Part,
        rebuild: &Rebuild,
        stop: &CancellationToken,
    ) -> Result<()>;
}

/// A number in a result, with NULL as 0.
pub(super) fn amount(row: &[Option<String>], column: usize) -> f64 {
    cell(row, column).parse().unwrap_or(0.0)
}

pub(super) fn if_here(folder: &str) -> Option<PathBuf> {
    Path::new(folder).is_dir().then(|| folder.into())
}
