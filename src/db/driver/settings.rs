//! The session around a policy's statements: its zone, its quoting modes, its place in a cluster.

use async_trait::async_trait;
use jiff::Timestamp;

use super::client::Client;
use super::platform::Platform;
use super::text_rows::{cell, first_row};
use crate::model::error::Result;
use crate::model::schema::{Family, Table};

const HALF_YEAR: i64 = 15_778_476;
/// 1971-01-15, from which steps of half a year meet every winter and summer.
const FIRST_WINTER: i64 = 32_745_600;

/// The zone that the server gives its own client.
#[derive(Clone, Debug)]
pub struct Zone {
    pub name: String,
    /// It has been level with UTC for the last year.
    pub is_utc: bool,
    /// Its clocks have ever been changed, so that some readings may mean two instants.
    pub shifts: bool,
}

/// How the session reads quotes.
#[derive(Clone, Copy, Debug)]
pub struct Quoting {
    pub backslash_escapes: bool,
    pub ansi_quotes: bool,
}

/// Reads the settings of the session and of its server.
#[async_trait]
pub trait Settings: Client {
    fn platform(&self) -> Platform {
        Platform::default()
    }

    async fn zone(&mut self) -> Result<Zone>;

    async fn quoting(&mut self) -> Result<Quoting>;

    /// Readies a new connection for the statements of a policy, whose `where` is `clause`.
    /// Returns whether it changed a setting.
    async fn prepare_session(&mut self, family: &Family, clause: Option<&str>) -> Result<bool>;

    /// Makes sure that the result of a subquery on one window is hashed, and not read for each row.
    async fn allow_hashed_subqueries(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether such a session compares instants by a wall clock that is sometimes set back.
    async fn repeats_hours(&mut self, root: &Table, clause: &str) -> Result<bool>;

    /// Whether a clause on this table could mean something else in the UTC that
    /// [`Self::prepare_session`] may set.
    async fn needs_own_zone(&mut self, _table: &Table, _clause: &str) -> Result<bool> {
        Ok(false)
    }

    /// Whether a second connection's reads would hold up our own commits.
    async fn reads_block_writes(&mut self) -> Result<bool>;

    /// Has this session's updates zero the space that they free. Only SQLite can.
    async fn overwrite_old_values(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether this is a node of a cluster with several primaries, each with its own locks.
    async fn is_multi_primary(&mut self) -> Result<bool>;

    /// If a server that takes writes also replicates from another, the statement that shows from which.
    async fn follows_another(&mut self) -> Result<Option<&'static str>>;

    /// What keeps a session on a primary from writing, whatever its grants: the cause, which follows
    /// the database's name in a sentence, and the remedy.
    async fn why_read_only(&mut self) -> Result<Option<(String, String)>>;
}

/// `name` selects the zone's name, and `offset` its distance from UTC at a Unix time.
pub async fn read_zone(
    client: &mut dyn Client,
    name: &str,
    offset: fn(i64) -> String,
) -> Result<Zone> {
    let last = Timestamp::now().as_second().min(i32::MAX.into());
    let seasons = (FIRST_WINTER..last).step_by(HALF_YEAR as usize).chain([last]);
    let offsets: Vec<_> = seasons.map(offset).collect();
    let rows = client.query(&format!("SELECT {name}, {}", offsets.join(", "))).await?;
    let row = first_row(&rows);
    let offsets = row.get(1..).unwrap_or_default();
    Ok(Zone {
        name: cell(row, 0).to_owned(),
        is_utc: offsets.iter().rev().take(3).all(|offset| offset.as_deref() == Some("0")),
        shifts: offsets.windows(2).any(|pair| pair[0] != pair[1]),
    })
}
