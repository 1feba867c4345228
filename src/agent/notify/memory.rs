//! The failure that was last reported of each policy, so that no process reports it again.
//!
//! It is kept beside the log, which other hosts and new pods see, and in the state folder, which
//! still works when the archive is what failed. The newest copy counts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::agent::{MeterKey, key};
use crate::archive::{Archive, Control, escape};
use crate::db::driver::digest;
use crate::model::outcome::Reason;
use crate::policy::{Config, MatchState, Policy};
use crate::run::{self, Summary};

const VERSION: u32 = 1;
/// An archive that is down must not hold up the message that says so.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    reason: Option<Reason>,
    /// A digest of the message.
    cause: String,
}

impl Failure {
    /// Words with digits are left out, since counts, times and file names differ from run to run.
    pub fn of(summary: &Summary) -> Self {
        Self::without(summary, |_| false)
    }

    /// The same for all the tables that fail alike.
    pub fn on_any_table(summary: &Summary, table: &str) -> Self {
        Self::without(summary, |word| word.contains(table))
    }

    fn without(summary: &Summary, is_left_out: impl Fn(&str) -> bool) -> Self {
        let words = summary.cause.as_deref().unwrap_or_default().split_whitespace();
        let words = words.filter(|word| !is_left_out(word));
        let lasting: Vec<_> =
            words.filter(|it| !it.contains(|c: char| c.is_ascii_digit())).collect();
        Self { reason: summary.reason, cause: digest(&lasting.join(" ")) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Told {
    version: u32,
    at: Timestamp,
    failure: Option<Failure>,
}

/// It also has what this process has told, in case neither place can be written.
#[derive(Default)]
pub struct Memory(BTreeMap<MeterKey, Told>);

impl Memory {
    /// A copy that cannot be read counts as none: at worst, a message is sent again.
    pub async fn read(&self, config: &Config, policy: &Policy) -> Option<Failure> {
        let local = tokio::fs::read(local_file(config, policy)).await.ok();
        let local = local.and_then(|bytes| serde_json::from_slice::<Told>(&bytes).ok());
        let shared = async {
            control(config, policy).await?.get_json::<Told>(&shared_name(policy)).await.ok()?
        };
        let shared = tokio::time::timeout(PATIENCE, shared).await.ok().flatten();
        let copies = [self.0.get(&key(policy)).cloned(), local, shared].into_iter().flatten();
        copies.filter(|told| told.version == VERSION).max_by_key(|told| told.at)?.failure
    }

    pub async fn write(&mut self, config: &Config, policy: &Policy, failure: Option<Failure>) {
        let told = Told { version: VERSION, at: Timestamp::now(), failure };
        let file = local_file(config, policy);
        let local = async {
            tokio::fs::create_dir_all(file.parent()?).await.ok()?;
            tokio::fs::write(&file, serde_json::to_vec(&told).ok()?).await.ok()
        };
        let shared = async {
            control(config, policy).await?.put_json(&shared_name(policy), &told).await.ok()
        };
        let (local, shared) = tokio::join!(local, tokio::time::timeout(PATIENCE, shared));
        if local.or(shared.ok().flatten()).is_none() {
            tracing::warn!("cannot write {}, so a notification may be repeated", file.display());
        }
        self.0.insert(key(policy), told);
    }
}

fn local_file(config: &Config, policy: &Policy) -> PathBuf {
    config.state.join(format!("notified/{}.json", digest(&format!("{:?}", key(policy)))))
}

fn shared_name(policy: &Policy) -> String {
    format!("notified/{}.json", escape(&policy.name))
}

/// Only beside a log: where there is none, the archive may be unmounted.
async fn control(config: &Config, policy: &Policy) -> Option<Control> {
    if policy.state().is_some_and(MatchState::is_stand_in) {
        return None;
    }
    let (store, database) = (Archive::for_reading(config).ok()?.store, &policy.database.name);
    let table = run::archived_as(&store, database, &policy.table).await.ok()??;
    Some(store.control(database, &table))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_whole() {
        let fixture = include_str!("../../../tests/fixtures/control/notified.json");
        let told: Told = serde_json::from_str(fixture).unwrap();
        assert_eq!((told.version, told.failure.unwrap().reason), (1, Some(Reason::Preflight)));
    }
}
