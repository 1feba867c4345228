//! A SQLite file. Its tables share its pages, so space is measured and returned for all at once.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::storage::{MIB, Method, Part, Rebuild, Storage, Usage, amount};
use super::supervise::interrupted;
use crate::db::connect::connect;
use crate::db::driver::{Driver, Role, cell, first_cells, first_row};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Table, TableName};
use crate::policy::Endpoint;

/// Without a write-ahead log a reader blocks writers, so only a file this small is read whole.
const QUICK_TO_READ: u64 = 64 * MIB;
const STEP: &str = "PRAGMA incremental_vacuum(1000)";
/// Longer than the longest sleep of a writer that waits for the lock.
const REST: Duration = Duration::from_millis(120);
const CHECKPOINT_TRIES: usize = 20;

/// For each table and index, the leaves that it has less those that its cells would fill.
const SPARSE_BYTES: &str = "
    SELECT sum(max(0, leaves - 1 - 1.1 * cells / max(1, CAST(size / (used * 1.0 / cells) AS int))) * size)
    FROM (SELECT count(*) AS leaves, sum(ncell) AS cells, sum(pgsize - unused) AS used, max(pgsize) AS size
          FROM dbstat WHERE pagetype = 'leaf' GROUP BY name)
    WHERE cells > 0";
/// VACUUM keeps the rowids of a table that has a primary key or any index.
const RENUMBERED: &str = "
    SELECT name FROM pragma_table_list t
    WHERE schema = 'main' AND type = 'table' AND substr(name, 1, 7) <> 'sqlite_'
      AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name))
      AND NOT EXISTS (SELECT 1 FROM pragma_table_info(t.name) WHERE pk)";

pub struct DatabaseFile;

/// The file's bytes, and those of its free pages.
async fn pages(driver: &mut dyn Driver) -> Result<(u64, u64)> {
    let sql = "SELECT page_count * page_size, freelist_count * page_size
               FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let rows = driver.query(sql).await?;
    Ok((amount(first_row(&rows), 0) as u64, amount(first_row(&rows), 1) as u64))
}

#[async_trait]
impl Storage for DatabaseFile {
    async fn usage(&self, driver: &mut dyn Driver, _: &[&Table], _: bool) -> Result<Usage> {
        let (bytes, free) = pages(driver).await?;
        Ok(Usage { bytes, reusable: Some(free) })
    }

    async fn parts(&self, driver: &mut dyn Driver, _: &Table) -> Result<Vec<Part>> {
        let (bytes, free) = pages(driver).await?;
        let mut sparse = 0;
        if bytes <= QUICK_TO_READ || !driver.reads_block_writes().await? {
            match driver.query(SPARSE_BYTES).await {
                Err(error) if error.kind == Kind::Interrupted => {}
                rows => sparse = amount(first_row(&rows?), 0) as u64,
            }
        }
        Ok(vec![Part {
            name: TableName { schema: "main".to_owned(), name: String::new() },
            label: "the database file".to_owned(),
            bytes,
            reusable: free + sparse,
            returnable: free + sparse,
            easily_reusable: free,
        }])
    }

    async fn size(&self, driver: &mut dyn Driver, _: &Part) -> Result<u64> {
        Ok(pages(driver).await?.0)
    }

    async fn choose(
        &self,
        driver: &mut dyn Driver,
        part: &Part,
        may_block: bool,
    ) -> Result<Rebuild> {
        let is_incremental = driver.first_cell("PRAGMA auto_vacuum").await? == "2";
        if is_incremental && !may_block && part.is_worth(part.easily_reusable) {
            let rebuild = Rebuild::of(part, Method::IncrementalVacuum, STEP.to_owned());
            return Ok(Rebuild { estimate: part.easily_reusable, writes: 0, ..rebuild });
        }
        Ok(Rebuild {
            blocks: Some("VACUUM blocks every writer of the database until it ends".to_owned()),
            renumbers: first_cells(&driver.query(RENUMBERED).await?),
            ..Rebuild::of(part, Method::Vacuum, "VACUUM".to_owned())
        })
    }

    async fn folder(&self, driver: &mut dyn Driver, _: &Part) -> Option<PathBuf> {
        let file = driver.first_cell("SELECT file FROM pragma_database_list WHERE name = 'main'");
        Path::new(&file.await.ok()?).parent().map(Path::to_owned)
    }

    async fn rebuild(
        &self,
        endpoint: &Endpoint,
        _: &Part,
        rebuild: &Rebuild,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut driver = connect(endpoint, Role::Rebuild).await?;
        let work = async {
            // Without a write-ahead log, a writer that waits for readers keeps new ones out.
            if driver.reads_block_writes().await? {
                driver.query("PRAGMA busy_timeout = 500").await?;
            }
            match rebuild.method {
                Method::IncrementalVacuum => free_in_steps(&mut *driver).await?,
                _ => _ = driver.execute(&rebuild.statement).await?,
            }
            empty_wal(&mut *driver).await
        };
        let done = stop.run_until_cancelled(work).await;
        driver.close().await;
        done.unwrap_or_else(|| Err(interrupted()))
    }
}

/// The number of steps is fixed at the start, since the application may keep freeing pages.
async fn free_in_steps(driver: &mut dyn Driver) -> Result<()> {
    for _ in 0..driver.count("PRAGMA freelist_count").await?.div_ceil(1000) {
        driver.execute(STEP).await?;
        tokio::time::sleep(REST).await;
    }
    Ok(())
}

/// The file shrinks only once the write-ahead log is copied into it.
async fn empty_wal(driver: &mut dyn Driver) -> Result<()> {
    driver.query("PRAGMA busy_timeout = 200").await?;
    for _ in 0..CHECKPOINT_TRIES {
        // The first does the copying, and blocks nobody.
        driver.query("PRAGMA wal_checkpoint(PASSIVE)").await?;
        if cell(first_row(&driver.query("PRAGMA wal_checkpoint(TRUNCATE)").await?), 0) == "0" {
            return Ok(());
        }
        tokio::time::sleep(REST).await;
    }
    tracing::warn!(
        "a reader is in the way, so the space is returned only at SQLite's next checkpoint"
    );
    Ok(())
}
