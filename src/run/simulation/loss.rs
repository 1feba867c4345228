//! A destination that loses its copies in mid-run, through somebody else's doing.

use std::collections::BTreeSet;
use std::time::Duration;

use super::world::{Home, Shared};

pub(super) async fn strike(world: Shared) {
    if !world.lock().weather.has_loss {
        return;
    }
    // Mostly among the batches, where it matters.
    let deleted = world.roll(0..6) as usize;
    while world.lock().deleted.len() < deleted {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    tokio::time::sleep(Duration::from_millis(world.roll(0..if deleted == 0 { 900 } else { 30 })))
        .await;
    let world = &mut *world.lock();
    match (world.weather.home, world.dice.bool()) {
        (Home::Files, true) => {
            let files = world.archived.paths().filter(|_| world.dice.bool());
            world.loss.hidden = files.cloned().collect();
        }
        (Home::Table, true) => world.loss.swapped_out = world.history.swap_for_empty(),
        _ => world.loss.is_unmounted = true,
    }
    world.loss.committed = Some(BTreeSet::new());
}
