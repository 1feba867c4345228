//! What a legal hold needs from the live table.

use std::collections::{HashMap, HashSet};

use crate::db::driver::Driver;
use crate::db::sql::{column_of, count_limited, hold_test};
use crate::model::error::Result;
use crate::model::schema::{Engine, Table, TableName};
use crate::model::selector::{Hold, Selector};

/// Adds each value as the server stores it, where it takes several spellings, as of an address.
///
/// The archive has only that spelling, and no server to ask.
pub async fn add_stored_spellings(
    driver: &mut dyn Driver,
    table: &Table,
    selector: &mut Selector,
) -> Result<()> {
    let dialect = driver.dialect();
    for (name, values) in &mut selector.matches {
        let column = column_of(table, name)?;
        let (declared, is_parsed) = (&column.declared, dialect.parses_text(column));
        let mut known: HashSet<String> = values.iter().cloned().collect();
        for typed in values.clone().chunks(1_000).filter(|_| is_parsed) {
            let cast = |value: &String| format!("CAST({} AS {declared})", dialect.text(value));
            let casts: Vec<_> = typed.iter().map(cast).collect();
            let stored = driver.query(&format!("SELECT {}", casts.join(", "))).await?;
            values.extend(
                stored.into_iter().flatten().flatten().filter(|it| known.insert(it.clone())),
            );
        }
    }
    Ok(())
}

/// Counts the live rows that a hold takes, up to a limit.
pub async fn count_matching(driver: &mut dyn Driver, table: &Table, hold: &Hold) -> Result<u64> {
    let dialect = driver.dialect();
    let test = hold_test(&*dialect, table, "_t", hold)?;
    let from = dialect.table(&table.name);
    driver.count(&count_limited(&format!("{from} AS _t"), &test)).await
}

/// A hold stores its tables as they were, perhaps before an extension moved to another schema.
pub(super) async fn add_operators(driver: &mut dyn Driver, holds: &mut [Vec<Hold>]) -> Result<()> {
    let mut live: HashMap<TableName, Option<Table>> = HashMap::new();
    let ancestors = holds.iter_mut().flatten().flat_map(|hold| &mut hold.ancestors);
    for (_, stored) in ancestors.filter(|(_, table)| has_operator_schemas(table.engine)) {
        if !live.contains_key(&stored.name) {
            live.insert(stored.name.clone(), driver.describe(&stored.name).await?);
        }
        let Some(Some(table)) = live.get(&stored.name) else { continue };
        for column in &mut stored.columns {
            let current = table.columns.iter().find(|it| it.name == column.name);
            column.operator_schema = current.and_then(|it| it.operator_schema.clone());
        }
    }
    Ok(())
}

fn has_operator_schemas(engine: Engine) -> bool {
    match engine {
        Engine::Postgres => true,
        Engine::Mysql | Engine::Mariadb | Engine::Sqlite => false,
    }
}
