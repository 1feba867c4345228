//! The record of which tables a restore filled, so that an erasure can follow the rows there.
//!
//! It is written before the first row, since a restore that is killed logs nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::archive::{Log, sha256};
use crate::db;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::TableName;
use crate::policy::{Config, Database, Endpoint};

const VERSION: u32 = 1;
const FOLDER: &str = "restored/";

#[derive(Serialize, Deserialize)]
pub struct RestoredTables {
    version: u32,
    /// Its name in the policy file, if there was one.
    database: Option<String>,
    /// The SHA-256 of its address, without the account.
    address: Option<String>,
    /// By the label of the archived table.
    pub tables: BTreeMap<String, TableName>,
}

fn address_of(endpoint: &Endpoint) -> Option<String> {
    db::place(endpoint).map(|place| sha256(place.as_bytes()))
}

impl RestoredTables {
    pub fn new(
        database: Option<String>,
        endpoint: &Endpoint,
        tables: BTreeMap<String, TableName>,
    ) -> Self {
        Self { version: VERSION, database, address: address_of(endpoint), tables }
    }

    pub async fn save(&self, log: &Log) -> Result<()> {
        let bytes =
            serde_json::to_vec(self).or_kind(Kind::Failed, "the record of restored tables")?;
        log.control.put(&format!("{FOLDER}{:.16}.json", sha256(&bytes)), bytes.into()).await
    }

    pub async fn read_all(log: &Log) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for name in log.control.list(FOLDER).await?.iter().filter(|name| name.ends_with(".json")) {
            match log.control.get_json::<Self>(name).await? {
                Some(record) if record.version != VERSION => {
                    return Err(Error::refused(format!(
                        "control/{name} of {} is from a later release",
                        log.table()
                    )));
                }
                record => all.extend(record),
            }
        }
        Ok(all)
    }

    pub fn database_in<'a>(&self, config: &'a Config) -> Option<&'a Arc<Database>> {
        let named = self.database.as_ref().and_then(|name| config.databases.get(name));
        named.or_else(|| {
            config
                .databases
                .values()
                .find(|it| self.address.is_some() && address_of(&it.url) == self.address)
        })
    }
}
