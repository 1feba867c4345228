//! The checks that a history table must pass.

use super::names::name_of;
use crate::db::driver::{Index, OWN_KEY};
use crate::db::history::{self, HistoryTable};
use crate::db::{self, Driver, Role};
use crate::model::error::{Error, Result};
use crate::model::schema::{Family, TableName};
use crate::policy::IntoTable;

/// Returns the root's destination, and the members whose destinations are missing.
pub async fn check(
    into: &IntoTable,
    family: &Family,
    source: &mut dyn Driver,
    driver: &mut dyn Driver,
) -> Result<(TableName, Vec<(usize, TableName)>)> {
    let refuse = |cause: String, remedy: &str| {
        Err(Error::refused(cause).advise(format!("Nothing was changed. {remedy}")))
    };
    let (server, engine, database) =
        (driver.server().await?, family.root().engine, &into.database.name);
    if server.is_replica {
        return refuse(
            format!(
                "the destination {database} is a replica, which may follow the source's deletes"
            ),
            "Point `into` at a primary.",
        );
    }
    if let Some((cause, remedy)) = driver.why_read_only().await? {
        return refuse(format!("the destination {database} {cause}"), &remedy);
    }
    let root = history::name_for(driver, &into.table).await?;
    let (mut missing, mut names) = (Vec::new(), Vec::new());
    for (index, member) in family.members.iter().enumerate() {
        let name = name_of(family, &root, index);
        // The server would cut it, perhaps to the name of another.
        if let Some(most) = driver.dialect().cuts_names_at().filter(|most| name.name.len() > *most)
        {
            let cause = format!("the destination's name {} is over {most} bytes", name.name);
            return refuse(cause, "Give `into` a shorter table name.");
        }
        if names.contains(&name) {
            return refuse(
                format!("two tables of the family would share the destination {}", name.name),
                "Archive this family to files.",
            );
        }
        names.push(name.clone());
        // Replication goes by name, whether the table exists yet or not.
        if server.engine.is_kin_of(engine)
            && family.tables().any(|own| own.name == name)
            && !history::is_same_table(source, driver, &name).await?
            && let Some(cause) = driver.why_it_may_mirror().await?
        {
            let cause = format!(
                "the destination {database} {cause}, so its {} may follow the source's deletes",
                name.name
            );
            return refuse(cause, "Give the destination table another name than the source's.");
        }
        let Some(table) = driver.describe(&name).await? else {
            if let Some(grant) = driver.missing_grant_to_create(&name, true).await? {
                let cause =
                    format!("this account may not create and fill {} in {database}", name.name);
                return refuse(cause, &format!("Run: {grant}"));
            }
            missing.push((index, name));
            continue;
        };
        if let Some(flaw) = flaw_of(family, &table.name, source, driver).await? {
            let cause = format!("the destination {} in {database} {flaw}", table.label);
            return refuse(cause, "Point `into` at a plain table of its own.");
        }
        if let Some(grant) = driver.missing_grant_to_write(&table, true).await? {
            let cause = format!(
                "this account lacks a grant on the destination {} in {database}",
                table.label
            );
            return refuse(cause, &format!("Run: {grant}"));
        }
        driver.allow_removal(&table.name, true).await?;
        let turns_twins_away = |index: &Index| {
            let is_own =
                |name: &str| name.starts_with(OWN_KEY) && member.table.find(name).is_none();
            index.unique && !index.columns.iter().any(|(name, _)| is_own(name))
        };
        if family.is_walked_by_index()
            && driver.indexes(&table.name).await?.iter().any(turns_twins_away)
        {
            let cause = format!(
                "the destination {} has a unique index, and {} has no key, so its identical rows would be turned away",
                table.label, member.table.label
            );
            return refuse(cause, "Drop that index, or let the run create the table.");
        }
        let target = HistoryTable::new(member, &table).map_err(|error| {
            error.advise("Nothing was changed. Add the column to the destination.")
        })?;
        // Types of two engines never cover each other, so there each value is judged by itself.
        let columns = member.table.columns.iter().zip(&target.table.columns);
        for (own, theirs) in columns.filter(|_| !target.is_foreign()) {
            let theirs = table.find(&theirs.name).map_or(theirs, |index| &table.columns[index]);
            if history::would_lose(engine, own, theirs) {
                let cause = format!(
                    "{}.{} is {}, which cannot hold every {} of the source",
                    table.label, theirs.name, theirs.declared, own.declared
                );
                return refuse(cause, "Give it the source's type and character set.");
            }
        }
    }
    Ok((root, missing))
}

/// A destination that shows the source's own rows would pass for holding their copies.
pub async fn flaw_of(
    family: &Family,
    name: &TableName,
    source: &mut dyn Driver,
    driver: &mut dyn Driver,
) -> Result<Option<String>> {
    for part in driver.with_descendants(name).await? {
        let is_source = family.tables().any(|own| own.name == part)
            && history::is_same_table(source, driver, &part).await?;
        let flaw = match is_source {
            true => Some("is the source table itself".to_owned()),
            false => driver.why_unfit_for_history(&part, part == *name).await?,
        };
        match flaw {
            Some(flaw) if part != *name => {
                return Ok(Some(format!("holds {}, which {flaw}", part.name)));
            }
            Some(flaw) => return Ok(Some(flaw)),
            None => {}
        }
    }
    Ok(None)
}

/// Makes the destination's checks for `plan`, and returns the tables that a run would create.
pub async fn inspect(
    into: &IntoTable,
    family: &Family,
    source: &mut dyn Driver,
) -> Result<Vec<TableName>> {
    // MySQL will not even plan an INSERT in a session that cannot write.
    let mut driver = db::connect(&into.database.url, Role::Write).await?;
    let checked = check(into, family, source, &mut *driver).await;
    driver.close().await;
    Ok(checked?.1.into_iter().map(|(_, name)| name).collect())
}
