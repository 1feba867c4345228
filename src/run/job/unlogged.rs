//! The last runs that ended with no summary in the log, for `status`: those that were refused, and
//! those that failed before they held the table. They are no evidence, and may be overwritten.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::archive::{Control, Store, escape};
use crate::model::error::{Kind, Result};
use crate::policy::{Config, MatchState, Policy};
use crate::run::Summary;
use crate::run::locate::archived_as;

const VERSION: u32 = 1;
const KEPT: usize = 5;

#[derive(Serialize, Deserialize)]
struct UnloggedFile {
    version: u32,
    /// Newest first.
    runs: Vec<Value>,
}

fn name(policy: &str) -> String {
    format!("unlogged/{}.json", escape(policy))
}

pub async fn read(control: &Control, policy: &str) -> Result<Vec<Value>> {
    match control.get_json::<UnloggedFile>(&name(policy)).await {
        Ok(file) => Ok(file.filter(|it| it.version == VERSION).map_or_else(Vec::new, |it| it.runs)),
        Err(error) if error.kind == Kind::Damage => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Writes only beside a log: where there is none, the archive may be unmounted.
pub async fn save(store: &Store, policy: &Policy, summary: &Summary) {
    let database = &policy.database.name;
    let saving = async {
        let spelling = summary.table.as_ref().unwrap_or(&policy.table);
        let Some(table) = archived_as(store, database, spelling).await? else { return Ok(()) };
        let control = store.control(database, &table);
        let mut runs = read(&control, &policy.name).await?;
        runs.insert(0, json!(summary));
        runs.truncate(KEPT);
        control.put_json(&name(&policy.name), &UnloggedFile { version: VERSION, runs }).await
    };
    if let Err(error) = saving.await {
        tracing::warn!("`status` will not show this run: {error}");
    }
}

/// A run of patterns that could not list their tables counts for each that the archive knows.
pub async fn save_for_members(
    store: &Store,
    config: &Config,
    stand_in: &Policy,
    summary: &Summary,
) {
    let summary = summary.storable();
    for policy in &config.policies {
        if let Some(MatchState::Unconfirmed { label }) = policy.state()
            && (policy.section_name(), &policy.database.name)
                == (&stand_in.name, &stand_in.database.name)
        {
            save(store, policy, &Summary { table: Some(label.clone()), ..summary.clone() }).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_whole() {
        let fixture = include_str!("../../../tests/fixtures/control/unlogged.json");
        let mut file: UnloggedFile = serde_json::from_str(fixture).unwrap();
        let run: Summary = serde_json::from_value(file.runs.remove(0)).unwrap();
        assert_eq!((file.version, run.outcome.exit_code()), (VERSION, 2));
        assert!(run.message.unwrap().contains("password"));
    }
}
