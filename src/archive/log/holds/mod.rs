//! Legal holds. The log says that one exists; a side file, which can be erased, has its values.

mod side_file;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Event, HoldRecord, Log};
use crate::archive::encryption::SideContent;
use crate::model::error::{Error, Kind, Result};
use crate::model::selector::Hold;

const ACKNOWLEDGED: &str = "holds-acknowledged.json";
const READS_IN_FLIGHT: usize = 16;

#[derive(Serialize, Deserialize)]
struct Acknowledged {
    revision: u64,
}

/// A hold that is in a log.
pub struct Placed {
    pub revision: u64,
    name: String,
    side_file: SideContent,
    /// The id of the key under which it was stored.
    key: Option<String>,
}

pub fn side_file_name(record: &HoldRecord) -> String {
    // Two runners that adopt one hold at once must not overwrite each other's file.
    format!("holds/{}-{:.8}.json", record.hold, record.sha256)
}

impl Log {
    /// The number of the newest entry that placed or released a hold.
    pub fn hold_revision(&self) -> u64 {
        self.with_state(|state| state.hold_revision)
    }

    /// Every hold that was not released, lapsed ones too.
    pub fn hold_records(&self) -> Vec<HoldRecord> {
        self.with_state(|state| state.holds.clone())
    }

    /// The holds in force. One that cannot be read is an error.
    pub async fn holds(&self, now: Timestamp) -> Result<Vec<Hold>> {
        let records = self.hold_records().into_iter().filter(|record| record.in_force(now));
        let read = |record| async move { self.read_hold(&record).await };
        stream::iter(records).map(read).buffered(READS_IN_FLIGHT).boxed().try_collect().await
    }

    pub async fn read_hold(&self, record: &HoldRecord) -> Result<Hold> {
        let name = side_file_name(record);
        let bytes = self.control.get_hashed(&name, &record.sha256).await?;
        let hold = bytes.map(|bytes| side_file::decode(&record.hold, &bytes)).transpose()?;
        hold.ok_or_else(|| {
            let (id, table) = (&record.hold, &self.table);
            let message = format!("hold {id} on {table} cannot be read: control/{name}");
            Error::damage(format!("{message} is missing or changed"))
                .advise("Nothing is deleted until the file is put back, or the hold is released.")
        })
    }

    /// Fills in the record's hash.
    pub async fn place_hold(&self, mut record: HoldRecord, hold: Hold) -> Result<Placed> {
        let key = self.writing_key().await?;
        let side_file = SideContent::new(side_file::encode(hold)?, key.as_deref())?;
        record.sha256 = side_file.hash();
        let name = side_file_name(&record);
        self.control.put(&name, side_file.wrap(key.as_deref(), &name)?).await?;
        let revision = self.append(Event::Hold(record)).await?.sequence;
        let placed = Placed { revision, name, side_file, key: key.map(|key| key.id.clone()) };
        // No lock is held, so `encrypt` may have passed between the file and its entry.
        if self.encryption_keys().last() != placed.key.as_ref() {
            self.store_again(&placed).await?;
        }
        Ok(placed)
    }

    /// An erasure that ran between a side file and its entry took the file for an orphan.
    pub async fn confirm_hold(&self, placed: &Placed) -> Result<()> {
        match self.control.get(&placed.name).await? {
            Some(_) => Ok(()),
            None => self.store_again(placed).await,
        }
    }

    async fn store_again(&self, Placed { name, side_file, .. }: &Placed) -> Result<()> {
        self.control.put(name, side_file.wrap(self.writing_key().await?.as_deref(), name)?).await
    }

    /// Whether the log has the hold, or released it lately.
    pub fn knows_hold(&self, id: &str) -> bool {
        self.with_state(|state| {
            state.released.iter().any(|own| own == id)
                || state.holds.iter().any(|own| own.hold == id)
        })
    }

    /// Whether a hold in another log of this table binds this one, and is not in it.
    ///
    /// That log is of another shard, or with `is_alias` of this database under another name.
    pub fn lacks(&self, record: &HoldRecord, is_alias: bool, now: Timestamp) -> bool {
        (record.all_shards || is_alias) && record.in_force(now) && !self.knows_hold(&record.hold)
    }

    /// Takes over the holds that it lacks, whichever policy placed them.
    pub async fn adopt_holds(&self, other: &Log, is_alias: bool, now: Timestamp) -> Result<()> {
        for record in other.hold_records() {
            if self.lacks(&record, is_alias, now) {
                self.refresh().await?;
            }
            if self.lacks(&record, is_alias, now) {
                let hold = other.read_hold(&record).await;
                let hold = hold.map_err(|error| error.during(format!("in {}", other.database)))?;
                self.place_hold(record, hold).await?;
            }
        }
        Ok(())
    }

    /// Says that the caller holds the table's lock, and obeys every hold up to this revision.
    pub async fn acknowledge_holds(&self, revision: u64) -> Result<()> {
        if self.acknowledged_holds().await? == revision {
            return Ok(());
        }
        self.control.put_json(ACKNOWLEDGED, &Acknowledged { revision }).await
    }

    pub async fn acknowledged_holds(&self) -> Result<u64> {
        match self.control.get_json(ACKNOWLEDGED).await {
            Ok(Some(Acknowledged { revision })) => Ok(revision),
            Err(error) if error.kind != Kind::Damage => Err(error),
            _ => Ok(0),
        }
    }

    /// Removes the values of a hold that was released.
    pub async fn forget_hold(&self, record: &HoldRecord) -> Result<()> {
        self.control.remove(&side_file_name(record)).await
    }

    /// Releases the holds that have lapsed, and removes the values of all that are not in force.
    pub async fn forget_ended_holds(&self, now: Timestamp) -> Result<()> {
        self.refresh().await?;
        for record in self.hold_records().into_iter().filter(|record| !record.in_force(now)) {
            let reason = "its end date passed".to_owned();
            self.append(Event::Release { hold: record.hold, reason }).await?;
        }
        let keep: Vec<_> = self.hold_records().iter().map(side_file_name).collect();
        self.control.prune("holds", &keep).await
    }
}
