//! What MySQL and MariaDB count of the transaction at hand.

use async_trait::async_trait;

use super::client::Mysql;
use super::dialect::named;
use crate::db::driver::{
    ChangeCounters, ChangeCounts, Client, Counter, CounterSupport, Driver, FingerprintCheck, cell,
    first_row, no_such_counter, parse_changes, total,
};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Engine, Family, TableName};

const HANDLERS: &[&str] = &["Handler_delete", "Handler_update"];
/// MariaDB leaves a statement out of the status while somebody reads it for the process list.
const STATUS_TRIES: usize = 20;

#[async_trait]
impl ChangeCounters for Mysql {
    async fn counter_support(&mut self, family: &Family) -> Result<CounterSupport> {
        let sql = "SHOW GLOBAL VARIABLES WHERE variable_name IN
                   ('innodb_native_foreign_keys', 'innodb_status_output_locks')";
        let settings = self.query(sql).await?;
        let is_off =
            |name| settings.iter().any(|row| (cell(row, 0), cell(row, 1)) == (name, "OFF"));
        let has_status = match self.query("SHOW ENGINE INNODB STATUS").await {
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => false,
            status => status.map(|_| true)?,
        };
        let mut has_exact_handlers = true;
        for table in family.tables().filter(|table| table.engine == Engine::Mariadb) {
            let sql = format!(
                "SELECT 1 FROM information_schema.tables WHERE {} AND create_options LIKE '%partitioned%'",
                named(&*self.dialect(), "table_schema", "table_name", &table.name)
            );
            has_exact_handlers &= self.query(&sql).await?.is_empty();
        }
        Ok(CounterSupport {
            // A listing of a batch's row locks can push its transaction out of the status.
            has_undo_count: has_status && is_off("innodb_status_output_locks"),
            has_exact_handlers,
            handlers_see_cascades: is_off("innodb_native_foreign_keys"),
            ..CounterSupport::default()
        })
    }

    async fn count_before(
        &mut self,
        counter: &Counter,
        _tables: &[TableName],
    ) -> Result<ChangeCounts> {
        match counter {
            Counter::UndoRecords => Ok(total(0)),

            other => self.count_after(other).await,
        }
    }

    async fn count_after(&mut self, counter: &Counter) -> Result<ChangeCounts> {
        Ok(total(match counter {
            Counter::UndoRecords => undo_records(self).await?,

            Counter::Handlers { counts_updates } => {
                handlers(self, &HANDLERS[..1 + usize::from(*counts_updates)]).await?
            }
            other => return no_such_counter(other),
        }))
    }

    /// InnoDB may not list such a transaction, and no trigger fires in one.
    fn counts_empty_transactions(&self) -> bool {
        false
    }

    /// Listing the foreign keys reads those of every table on the server.
    fn fingerprint_check(&self, counts_cascades: bool) -> FingerprintCheck {
        match (counts_cascades, self.dialect.engine) {
            (true, _) => FingerprintCheck::OnChange,
            (false, Engine::Mariadb) => FingerprintCheck::AtEnd,
            // MySQL's metadata lock keeps new foreign keys away until the transaction ends.
            (false, _) => FingerprintCheck::AtStart,
        }
    }
}

/// The sum of some of the session's status variables.
async fn handlers(driver: &mut dyn Driver, names: &[&str]) -> Result<i64> {
    let rows = driver.query("SHOW SESSION STATUS LIKE 'Handler%'").await?;
    let value = |name: &&str| rows.iter().find(|row| cell(row, 0) == *name);
    names.iter().map(|name| parse_changes(value(name).map_or("", |row| cell(row, 1)))).sum()
}

/// `innodb_trx` has the same figure, but from a cache that any other reader keeps stale.
async fn undo_records(driver: &mut dyn Driver) -> Result<i64> {
    // The status quotes each transaction's statement, so this one marks our own entry.
    let mark = format!("ebbtide {:016x}", fastrand::u64(..));
    for _ in 0..STATUS_TRIES {
        let rows = driver.query(&format!("SHOW /* {mark} */ ENGINE INNODB STATUS")).await?;
        if let Some(records) = undo_records_in(cell(first_row(&rows), 2), &mark) {
            return Ok(records);
        }
    }
    Err(Error::failed("InnoDB's status was cut short, so the batch could not be checked")
        .advise("If that keeps happening, add: waive = [\"changes\"]"))
}

fn undo_records_in(status: &str, mark: &str) -> Option<i64> {
    let (_, entry) = status.split_once(mark)?.0.rsplit_once("\n---TRANSACTION ")?;
    let Some((_, rest)) = entry.split_once("undo log entries ") else { return Some(0) };
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::undo_records_in;

    #[test]
    fn only_the_marked_entry_counts() {
        let status = "LIST\n---TRANSACTION 7, ACTIVE\n2 row lock(s), undo log entries 90\nDELETE\n\
                      ---TRANSACTION 8, ACTIVE\n1 row lock(s), undo log entries 3\nSHOW one\n\
                      ---TRANSACTION 9, ACTIVE\n0 row lock(s)\nSHOW two\n";
        let counts = ["one", "two", "three"].map(|mark| undo_records_in(status, mark));
        assert_eq!(counts, [Some(3), Some(0), None]);
    }
}
