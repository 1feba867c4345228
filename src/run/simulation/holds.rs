//! A person who places legal holds, and waits for the runner's answer as `hold add` does.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::store::FaultyStore;
use super::world::Shared;
use crate::archive::{HoldRecord, Store};
use crate::model::error::Result;
use crate::model::selector::{Hold, Selector};

pub(super) async fn place_now_and_then(world: Shared) {
    let holds = world.lock().weather.later_holds;
    for _ in 0..holds {
        tokio::time::sleep(Duration::from_millis(world.roll(0..500))).await;
        place(&world).await;
    }
}

/// A hold that fails midway promises nothing.
pub(super) async fn place(world: &Shared) {
    let keys: Vec<i64> = (0..world.roll(1..8)).map(|_| world.roll(0..24) as i64).collect();
    world.lock().holds.attempted.extend(&keys);
    if record_and_confirm(world, &keys).await.is_ok() {
        world.lock().holds.acknowledged.extend(keys);
    }
}

async fn record_and_confirm(world: &Shared, keys: &[i64]) -> Result<()> {
    let id = format!("{:012x}", world.lock().next_number());
    let record = HoldRecord {
        hold: id.clone(),
        policy: "archive".to_owned(),
        rule: serde_json::Value::Null,
        reason: "simulated".to_owned(),
        placed: Timestamp::UNIX_EPOCH,
        until: None,
        subject: "parents".to_owned(),
        columns: vec!["id".to_owned()],
        all_shards: true,
        sha256: String::new(),
    };
    let matches = vec![("id".to_owned(), keys.iter().map(i64::to_string).collect())];
    let selector = Selector { matches, ..Selector::default() };
    let store = Store::over(Arc::new(FaultyStore(world.clone())));
    let log = store.log("main", "parents").await?;
    let hold = Hold { id, selector, ..Hold::default() };
    let placed = log.place_hold(record, hold).await?;
    while log.acknowledged_holds().await? < placed.revision && !world.lock().servers[0].is_free() {
        tokio::time::sleep(Duration::from_millis(world.roll(1..100))).await;
    }
    Ok(())
}
