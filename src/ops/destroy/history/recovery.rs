//! Making history tables follow the `amend` entries whose commit a crash may have prevented.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::receipts::{Receipts, history_name};
use super::walk::connect;
use crate::archive::{Inventory, Log};
use crate::db::history::{HistoryScan, HistoryWriter};
use crate::destination::table::amendment::Amendment;
use crate::model::error::Result;
use crate::model::row::{Row, Rows};
use crate::policy::Config;

/// The caller holds the table's lock.
pub async fn finish_earlier(config: &Config, log: &Arc<Log>, inventory: &Inventory) -> Result<()> {
    let mut receipts = Receipts::new(config, log, inventory);
    for amendment in Amendment::unfinished(log, inventory).await? {
        let Some(info) = receipts.own.get(&amendment.segment).map(|it| it.info.clone()) else {
            continue;
        };
        tracing::info!("finishing an earlier erasure or expiry in a history table");
        let (mut connection, targets) = connect(config, &info, true).await?;
        let mut found = Vec::new();
        for (member, (target, work)) in targets.iter().zip(&amendment.tables).enumerate() {
            let changed = work.changed.iter().map(|row| row.from);
            let digests: HashSet<u64> = work.removed.iter().copied().chain(changed).collect();
            let (mut scan, mut rows, mut seen) =
                (HistoryScan::default(), Rows::default(), HashSet::new());
            while !digests.is_empty()
                && let Some(block) = scan.next(target, connection.driver(), None).await?
            {
                let digest = |row: &Row<'_>| target.digest(*row) as u64;
                rows.extend(
                    block
                        .iter()
                        .filter(|it| digests.contains(&digest(it)) && seen.insert(digest(it))),
                );
            }
            // A run may have archived the very same row since.
            let shared = match history_name(&info, member) {
                Some(name) => receipts.listed(&name, &seen, &HashMap::new()).await?,
                None => HashSet::new(),
            };
            found.push((target, work, rows, shared));
        }
        connection.begin().await?;
        for (target, work, rows, shared) in found.into_iter().rev() {
            let changes: HashMap<_, _> = work.changed.iter().map(|row| (row.from, row)).collect();
            let mut going = Rows::default();
            for old in rows.iter() {
                let digest = target.digest(old) as u64;
                let is_shared = shared.contains(&digest);
                if let Some(change) = changes.get(&digest) {
                    let new = change.applied_to(old);
                    target.change(connection.driver(), (old, Row(&new)), is_shared).await?;
                } else if !is_shared {
                    going.push(old);
                }
            }
            target.erase(connection.driver(), &going).await?;
        }
        connection.commit().await?;
        connection.flush().await?;
        connection.close().await;
    }
    Amendment::clear(log, inventory).await
}
