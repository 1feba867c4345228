//! Returning a partition's rows to their table. No scan happens under a lock that the application
//! needs, and no statement's time limit depends on how many rows there are.

mod mysql;
mod postgres;

use super::{Partition, Session};
use crate::error::{Error, Kind, Result};

/// Whether the table was altered while its partition was out.
fn no_longer_fits(error: &Error) -> bool {
    matches!(error.kind, Kind::Failed | Kind::SchemaChanged)
}

impl Session {
    /// Returns the private table's rows to the table. It can be repeated from any point.
    pub async fn put_back(&mut self, partition: &Partition) -> Result<()> {
        let Some(detached) = self.driver.describe(&partition.private).await? else {
            return self.unfence(partition).await;
        };
        let dialect = self.text.dialect.clone();
        let stored = detached.columns.iter().filter(|column| !column.generated);
        let columns =
            stored.map(|column| dialect.name(&column.name)).collect::<Vec<_>>().join(", ");
        match dialect.engine().speaks_mysql() {
            true => self.put_back_on_mysql(partition, &columns).await,
            false => self.put_back_on_postgres(partition, &columns).await,
        }
    }
}
