//! Taking rows that we wrote out of a history table again, and harming no other row.

use std::collections::HashMap;

use super::table::HistoryTable;
use crate::db::driver::{Driver, TriggerEvent};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Digest, Row, Rows};

impl HistoryTable {
    /// Removes that many copies of each row, in the caller's transaction.
    pub(super) async fn remove(
        &self,
        driver: &mut dyn Driver,
        keys: &Rows,
        surplus: &mut HashMap<Digest, u32>,
    ) -> Result<()> {
        let (dialect, width) = (driver.dialect(), self.table.columns.len());
        let mut lists = vec![keys.clone()];
        while let Some(keys) = lists.pop() {
            let (test, mut scratch) = (self.under(&*dialect, &keys), Vec::new());
            let (mut ours, mut others) = (Vec::new(), Rows::default());
            let mut sort = |row: Row<'_>| {
                let digest = self.digest(self.archived_form(row, &mut scratch));
                match surplus.get_mut(&digest) {
                    Some(copies @ 1..) => {
                        *copies -= 1;
                        ours.push(digest);
                    }
                    _ => others.push(row),
                }
            };
            self.fetch_stored(driver, width, &test, &mut sort).await?;
            if ours.is_empty() {
                continue;
            }
            if !others.is_empty() && self.deleting_reaches_further(driver).await? {
                ours.into_iter().for_each(|digest| *surplus.entry(digest).or_default() += 1);
                match keys.len() {
                    1 => tracing::warn!(
                        "{} keeps a copy of a row that is still in the source, since an older row has its key",
                        self.table.label
                    ),
                    all => lists.extend([
                        keys.iter().take(all / 2).collect(),
                        keys.iter().skip(all / 2).collect(),
                    ]),
                }
                continue;
            }
            // SQL cannot tell two rows under one key apart, so all go and the others come back.
            let delete = format!("DELETE FROM {} WHERE {test}", dialect.table(&self.table.name));
            if driver.execute(&delete).await? != (ours.len() + others.len()) as u64 {
                let message = format!("somebody else is writing to {}", self.table.label);
                return Err(Error::new(Kind::Deadlock, message));
            }
            self.write(driver, width, &others).await?;
        }
        Ok(())
    }

    /// What a cascade or a trigger took with a row would not come back with it.
    async fn deleting_reaches_further(&self, driver: &mut dyn Driver) -> Result<bool> {
        let name = &self.table.name;
        Ok(!driver.inbound_keys(name).await?.items.is_empty()
            || !driver.triggers(name, TriggerEvent::Delete).await?.items.is_empty())
    }
}
