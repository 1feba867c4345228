//! A pass under `unlink`, in which each row goes after the expired rows that reference it.

use std::sync::Arc;

use super::pass::Pass;
use super::steps::Removal;
use crate::db::Range;
use crate::db::source::{ChainOrder, Referrers, Scope};
use crate::run::attempt::Attempt;
use crate::run::batch::pool::WorkerPool;
use crate::run::context::stop::Flow;
use crate::run::walk::recount::next_window;
use crate::run::walk::scanner::Scanner;

/// Covers the whole table. Most chains point back in time, so it starts at the end. If the keys do
/// not fit in memory at once, it then goes forwards too, for chains that point the other way.
pub async fn remove_chains(
    attempt: &Arc<Attempt>,
    pool: &mut WorkerPool,
    removal: &dyn Removal,
    pass: &mut Pass,
) -> Flow {
    let (whole, sizes) = (Range::whole(attempt.walk.order()), attempt.run.sizes);
    for is_backwards in [true, false] {
        let (mut windows, mut left) = (Vec::new(), Some(whole.clone()));
        while left.is_some() {
            let _turn = attempt.stop.read_turn().await?;
            let source = &mut **attempt.reader.lock().await;
            windows.extend(next_window(source, &mut left, sizes.max_window).await?);
        }
        if !is_backwards {
            windows.reverse();
        }
        let mut stretches = 0;
        while !windows.is_empty() {
            let ChainOrder { keys, on_circles } = order_stretch(attempt, &mut windows).await?;
            let on_circles = Arc::new(on_circles);
            pool.set_scope(Scope { on_circles, ..attempt.scope(pass.cutoff) }).await?;
            let scanner = Scanner::of_list(keys, whole.clone(), sizes);
            removal.remove_range(attempt, pool, pass, scanner).await?;
            stretches += 1;
        }
        if stretches == 1 {
            break;
        }
    }
    Ok(())
}

/// Takes windows off the end of the list, for as long as their keys fit in memory.
async fn order_stretch(attempt: &Attempt, windows: &mut Vec<Range>) -> Flow<ChainOrder> {
    let (source, mut referrers) = (&mut **attempt.reader.lock().await, Referrers::default());
    while !referrers.is_full()
        && let Some(window) = windows.pop()
    {
        let _turn = attempt.stop.read_turn().await?;
        source.add_referrers(&window, &mut referrers).await?;
    }
    Ok(source.order_chains(&referrers).await?)
}
