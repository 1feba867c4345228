//! The settings of a PostgreSQL session.

use async_trait::async_trait;

use super::client::Postgres;
use crate::db::driver::{Client, Platform, Quoting, Settings, Zone, cell, first_row, read_zone};
use crate::model::error::Result;
use crate::model::schema::{Family, Table};

#[async_trait]
impl Settings for Postgres {
    fn platform(&self) -> Platform {
        self.platform.clone()
    }

    async fn zone(&mut self) -> Result<Zone> {
        let offset = |second| format!("extract(timezone FROM to_timestamp({second}))::int");
        read_zone(self, "current_setting('TimeZone')", offset).await
    }

    async fn quoting(&mut self) -> Result<Quoting> {
        let backslash_escapes = self.first_cell("SHOW standard_conforming_strings").await? == "off";
        Ok(Quoting { backslash_escapes, ansi_quotes: true })
    }

    async fn prepare_session(&mut self, family: &Family, _clause: Option<&str>) -> Result<bool> {
        // A scan that joins another's starts in the middle of the table.
        if family.is_walked_by_position() {
            self.execute("SET synchronize_seqscans = off").await?;
        }
        Ok(family.is_walked_by_position())
    }

    async fn allow_hashed_subqueries(&mut self) -> Result<()> {
        let sql = "SELECT set_config('work_mem', '32MB', false)
                   WHERE pg_size_bytes(current_setting('work_mem')) < pg_size_bytes('32MB')";
        self.query(sql).await.map(drop)
    }

    async fn repeats_hours(&mut self, _root: &Table, _clause: &str) -> Result<bool> {
        Ok(false)
    }

    async fn reads_block_writes(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn is_multi_primary(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn follows_another(&mut self) -> Result<Option<&'static str>> {
        Ok(None)
    }

    async fn why_read_only(&mut self) -> Result<Option<(String, String)>> {
        let sql =
            "SELECT current_setting('default_transaction_read_only'), quote_ident(session_user),
                         quote_ident(current_database())";
        let rows = self.query(sql).await?;
        let row = first_row(&rows);
        let remedy = format!(
            "If this account is meant to write, run: ALTER ROLE {} IN DATABASE {} SET default_transaction_read_only = off;",
            cell(row, 1),
            cell(row, 2)
        );
        let cause = "is read-only, since default_transaction_read_only is on";
        Ok((cell(row, 0) == "on").then(|| (cause.to_owned(), remedy)))
    }
}
