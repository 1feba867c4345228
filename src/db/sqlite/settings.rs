//! The settings of a SQLite database.

use std::path::Path;

use async_trait::async_trait;

use super::client::Sqlite;
use crate::db::driver::{Client, Quoting, Settings, Zone, cell, first_row};
use crate::model::disk;
use crate::model::error::Result;
use crate::model::schema::{Family, Table};

#[async_trait]
impl Settings for Sqlite {
    async fn zone(&mut self) -> Result<Zone> {
        Ok(Zone { name: "UTC".to_owned(), is_utc: true, shifts: false })
    }

    async fn quoting(&mut self) -> Result<Quoting> {
        Ok(Quoting { backslash_escapes: false, ansi_quotes: true })
    }

    async fn prepare_session(&mut self, _family: &Family, _clause: Option<&str>) -> Result<bool> {
        Ok(false)
    }

    async fn repeats_hours(&mut self, _root: &Table, _clause: &str) -> Result<bool> {
        Ok(false)
    }

    async fn overwrite_old_values(&mut self) -> Result<()> {
        self.query("PRAGMA secure_delete = ON").await.map(drop)
    }

    async fn reads_block_writes(&mut self) -> Result<bool> {
        Ok(self.first_cell("PRAGMA journal_mode").await? != "wal")
    }

    async fn is_multi_primary(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn follows_another(&mut self) -> Result<Option<&'static str>> {
        Ok(None)
    }

    async fn why_read_only(&mut self) -> Result<Option<(String, String)>> {
        let rows = self.query("SELECT file FROM pragma_database_list WHERE name = 'main'").await?;
        let file = Path::new(cell(first_row(&rows), 0));
        // The journal and our lock files lie beside it.
        let denied = file.ancestors().take(2).find_map(|path| disk::check_writable(path).err());
        let remedy = "Let this user write the file and its folder.";
        Ok(denied.map(|cause| (format!("is read-only: {cause}"), remedy.to_owned())))
    }
}
