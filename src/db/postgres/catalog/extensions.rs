//! Tables whose rows an extension keeps somewhere else.

use crate::db::dialect::Dialect;
use crate::db::driver::Client;
use crate::db::driver::platform::Extension;
use crate::db::postgres::client::Postgres;
use crate::db::postgres::dialect::{PostgresDialect, oid};
use crate::model::error::Result;
use crate::model::schema::TableName;

pub async fn is_distributed(driver: &mut Postgres, table: &TableName) -> Result<bool> {
    let listed = format!("pg_catalog.pg_dist_partition WHERE logicalrelid = {}", oid(table));
    Ok(driver.platform.extensions.contains(&Extension::Citus) && driver.has_rows(&listed).await?)
}

async fn is_hypertable(driver: &mut Postgres, table: &TableName) -> Result<bool> {
    let name = [&table.schema, &table.name].map(|part| PostgresDialect.text(part)).join(", ");
    let listed = format!(
        "timescaledb_information.hypertables WHERE (hypertable_schema, hypertable_name) = ({name})
         UNION ALL SELECT 1 FROM timescaledb_information.chunks WHERE (chunk_schema, chunk_name) = ({name})"
    );
    let is_installed = driver.platform.extensions.contains(&Extension::Timescale);
    Ok(is_installed && driver.has_rows(&listed).await?)
}

/// What the table is, and the remedy.
pub async fn unsupported(
    driver: &mut Postgres,
    table: &TableName,
) -> Result<Option<(&'static str, &'static str)>> {
    Ok(if is_distributed(driver, table).await? {
        Some((
            "is distributed by Citus, whose workers would miss this session's timeouts and formats, and hide what a batch changed",
            "Partition it by time, and expire it with Citus's drop_old_time_partitions.",
        ))
    } else if is_hypertable(driver, table).await? {
        Some((
            "is a TimescaleDB hypertable or one of its chunks, whose compressed rows cannot be locked or counted one by one",
            "Expire it with TimescaleDB's add_retention_policy.",
        ))
    } else {
        None
    })
}
