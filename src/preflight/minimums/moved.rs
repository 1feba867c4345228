//! A minimum follows its rows into the history tables that `into` fills.

use super::binding::Binding;
use crate::archive::Archive;
use crate::holds::index::DatabaseNames;
use crate::model::error::Result;
use crate::model::schema::Family;
use crate::policy::{Config, Policy};

/// For each table of a family on the named database, the minimums of the table that fills it.
pub async fn bindings(
    config: &Config,
    naming: &DatabaseNames,
    family: &Family,
) -> Result<Vec<Vec<Binding>>> {
    let mut found = vec![Vec::new(); family.members.len()];
    for mover in &config.policies {
        let Some(into) = mover.into.as_ref().filter(|it| naming.includes(&it.database.name)) else {
            continue;
        };
        for (table, bindings) in family.tables().zip(&mut found) {
            let is_root = table.may_be_called(&into.table);
            let is_filled = |child: &String| {
                let name =
                    Policy::history_name(&bare(&mover.table), &bare(&into.table), &bare(child));
                table.name.name.to_lowercase() == name
            };
            if !is_root && !mover.tables().skip(1).any(is_filled) {
                continue;
            }
            let database = &mover.database.name;
            let is_twin = |it: &&Policy| {
                it.database.name == *database && bare(&it.table) == bare(&mover.table)
            };
            let twins = config.policies.iter().map(|policy| &**policy).filter(is_twin);
            let mut minimums: Vec<_> = twins.filter_map(Policy::minimum).collect();
            let log = Archive::for_reading(config)?.log(database, &mover.table).await?;
            for record in log.minimums() {
                let is_own = record.family.root().label == log.table();
                if is_own && !minimums.iter().any(|known| known.covers(&record.rule)) {
                    minimums.push(record.rule);
                }
            }
            bindings
                .extend(minimums.into_iter().map(|it| Binding::by_name(it, &into.table, is_root)));
        }
    }
    Ok(found)
}

/// Without its schema, its quotes and its capitals.
fn bare(spelling: &str) -> String {
    spelling.rsplit('.').next().unwrap_or(spelling).replace(['"', '`'], "").to_lowercase()
}
