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
            let Some(source) = mover.source_of(table) else { continue };
            let (is_root, database) = (*source == mover.table, &mover.database.name);
            let twins = config.policies.iter().map(|it| &**it).filter(|it| it.has_table_of(mover));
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
