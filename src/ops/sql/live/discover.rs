//! Finding the live tables that a query names, whether or not they have archived rows yet.

use std::collections::BTreeSet;

use crate::db::{self, Role};
use crate::model::error::Result;
use crate::ops::sql::names::{KnownTable, candidates, relations};
use crate::policy::{Config, Policy};

/// Returns the archived tables, and the named ones that are only in a database.
pub async fn discover(
    config: &Config,
    mut known: Vec<KnownTable>,
    spellings: &[Vec<String>],
) -> Result<Vec<KnownTable>> {
    let archived = relations(&known);
    for parts in spellings {
        let spelling = parts.join(".");
        let in_archive = candidates(&archived, parts);
        let in_archive: Vec<_> = in_archive.iter().flat_map(|relation| &relation.tables).collect();
        let policies_of = |table: &str| -> Vec<&Policy> {
            let has_archived =
                |policy: &Policy| in_archive.iter().any(|it| it.policies.contains(&policy.name));
            let all = config.policies.iter().map(|policy| &**policy);
            let own: Vec<_> =
                all.clone().filter(|it| has_archived(it) || covers(it, table)).collect();
            // Any other table is looked for in every database that has a policy.
            if own.is_empty() && in_archive.is_empty() { all.collect() } else { own }
        };
        for (name, database) in &config.databases {
            let within = |other: &String| after_database(parts, other);
            let table =
                match config.databases.keys().find_map(|other| Some((other, within(other)?))) {
                    Some((other, table)) if other == name => table,
                    // A schema may be called as a database is.
                    Some(_) if parts.len() == 1 => continue,
                    _ => spelling.clone(),
                };
            let policies = policies_of(&table).into_iter().filter(|it| it.database.name == *name);
            let policies: BTreeSet<_> = policies.map(|policy| policy.name.clone()).collect();
            if policies.is_empty() || in_archive.iter().any(|it| it.database == *name) {
                continue;
            }
            let mut driver = db::connect(&database.url, Role::Read).await?;
            let found = driver.find_table(&table).await;
            driver.close().await;
            let Some(table) = found? else { continue };
            if !known.iter().any(|it| it.database == *name && it.table.label == table.label) {
                known.push(KnownTable { database: name.clone(), table: table.into(), policies });
            }
        }
    }
    Ok(known)
}

/// The table in `DATABASE/TABLE` or `DATABASE.TABLE`.
fn after_database(parts: &[String], database: &str) -> Option<String> {
    let (first, table) = match parts {
        [one] => one.split_once('/')?,
        [first, table] => (first.as_str(), table.as_str()),
        _ => return None,
    };
    first.eq_ignore_ascii_case(database).then(|| table.to_owned())
}

/// Whether a policy names the table, as its own or as a child.
pub fn covers(policy: &Policy, table: &str) -> bool {
    let bare =
        |name: &str| name.rsplit('.').next().unwrap_or(name).replace(['"', '`'], "").to_lowercase();
    let children = policy.children.iter().map(|child| &child.table);
    children.chain([&policy.table]).any(|own| bare(own) == bare(table))
}
