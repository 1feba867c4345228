//! The age column: that it exists, what its values mean, and the index on it.

pub mod newest;
pub mod periods;
mod values;

use jiff::Timestamp;

use super::keys;
use crate::db::driver::PendingIndex;
use crate::db::{age_sample, driver};
use crate::model::error::Result;
use crate::model::schema::{Column, Engine, Table, Type};
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::policy::Expiry;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

/// Gives the age as the catalog spells it and its index, or nothing if the column cannot be used.
pub async fn check(
    checks: &mut Checks<'_>,
    root: &Table,
    now: Timestamp,
    readable: bool,
    pending: Option<&PendingIndex>,
) -> Result<Option<(Option<Age>, Option<String>)>> {
    let Some(wanted) = &checks.policy.age else { return Ok(Some((None, None))) };
    let Some(column) = root.find(&wanted.column).map(|found| &root.columns[found]) else {
        let names: Vec<_> = root.columns.iter().map(|column| column.name.as_str()).collect();
        let message = format!("{} has no column {}", root.label, wanted.column);
        let key = if checks.policy.has_own_expiry { "expires_column" } else { "age_column" };
        let remedy = format!("Set {key} to one of: {}", names.join(", "));
        checks.add(Finding::refusal("age_column", message).remedy(remedy));
        return Ok(None);
    };
    let mut age = Age { column: column.name.clone(), ..wanted.clone() };
    let dialect = checks.driver.dialect();
    let tests = dialect.age(&dialect.name(&column.name), column, &age, now);
    let Some(tests) = checks.unless_refused("age_column", tests)? else { return Ok(None) };
    if root.engine == Engine::Sqlite {
        age.format = age.format.or(Some(AgeFormat::Iso8601));
    }
    if checks.writes()
        && matches!(checks.policy.expiry, Some(Expiry::Before(before)) if before > now)
    {
        let message = "`before` is in the future, so rows written today are expired too";
        checks.add(Finding::warning("age_column", message).remedy("Check the year."));
    }
    let has_id_bounds = root.engine == Engine::Postgres && column.kind == Type::Text;
    if checks.policy.drop_partitions && age.format.is_some_and(AgeFormat::is_id) && !has_id_bounds {
        let message = format!(
            "partitions go by batches, since their bounds cannot be compared with the ids in {}",
            column.name
        );
        checks.add(Finding::warning("partitions", message));
    }
    // An age that only orders the rows has no cutoff to be in the wrong zone, or to walk up to.
    let mut index = None;
    if checks.policy.expiry.is_some() {
        zone(checks, column, &age).await?;
        index = self::index(checks, root, column, &age, readable, pending).await?;
    }
    if let (Some(format), true) = (age.format, readable) {
        values::check(checks, root, column, format, &tests, index.is_some()).await?;
    }
    Ok(Some((Some(age), index)))
}

async fn zone(checks: &mut Checks<'_>, column: &Column, age: &Age) -> Result<()> {
    let name = &column.name;
    let is_instant =
        column.kind == Type::TimestampUtc || age.format.is_some_and(|format| !format.is_local());
    // A `before` with no offset is read in the zone too, and years end in it.
    let is_retained = !matches!(checks.policy.expiry, Some(Expiry::Before(_)))
        && checks.policy.count_from.is_none();
    if is_instant && age.zone.is_some() && is_retained {
        let message = format!("{name} holds instants, so age_zone changes nothing in a run");
        checks.add(Finding::warning("age_zone", message));
    } else if !is_instant && age.zone.is_none() {
        let zone = checks.driver.zone().await?;
        if !zone.is_utc {
            let message =
                format!("{name} stores no zone, and the server's is {}, not UTC", zone.name);
            let remedy = "Say which zone the application writes it in, \
                          such as age_zone = \"Europe/Berlin\" or age_zone = \"UTC\".";
            checks.add(Finding::refusal("age_zone", message).remedy(remedy));
        }
    }
    Ok(())
}

async fn index(
    checks: &mut Checks<'_>,
    root: &Table,
    column: &Column,
    age: &Age,
    readable: bool,
    pending: Option<&PendingIndex>,
) -> Result<Option<String>> {
    let whole_table = format!("each run reads all of {}", root.label);
    let unusable = if age.format == Some(AgeFormat::Iso8601) && root.engine != Engine::Sqlite {
        Some("is text")
    } else if column.kind == Type::Float32 {
        Some("is a 32-bit float")
    } else if let Some(format) = age.format.filter(|format| readable && format.is_id())
        && !age_sample::sorts_ids(checks.driver, root, column, format).await?
    {
        Some("has a type or a collation that does not sort ids by their time")
    } else if column.kind == Type::TimestampUtc && keys::repeats_hours(checks, root).await? {
        Some("is compared in the server's zone, which `where` needs")
    } else {
        None
    };
    if let Some(reason) = unusable {
        checks
            .add(Finding::note("age_index", format!("{} {reason}, so {whole_table}", column.name)));
        return Ok(None);
    }
    match pending {
        Some(PendingIndex::Found { name, .. }) => return Ok(Some(name.clone())),
        Some(PendingIndex::Missing { remedy }) => {
            let message = "no index has only the rows that are left to redact, so each run also reads those that are done";
            checks.add(Finding::note("age_index", message).remedy(remedy));
        }
        None => {}
    }
    let indexes = checks.indexes(&root.name).await?;
    let leads = |index: &&driver::Index| {
        let first = index.columns.first().is_some_and(|(name, _)| *name == column.name);
        first && index.ordered && !index.prefixed
    };
    let Some(best) = indexes.iter().filter(leads).min_by_key(|index| index.columns.len()) else {
        if pending.is_some() {
            return Ok(None);
        }
        let remedy = checks.driver.how_to_index(&root.name, &[&column.name]).await?;
        let message = format!("{} has no index, so {whole_table}", column.name);
        checks.add(Finding::note("age_index", message).remedy(remedy));
        return Ok(None);
    };
    Ok(Some(best.name.clone()).filter(|name| !name.is_empty()))
}
