//! A table with no key, or with heirs: what stands in for the key, and what cannot be done with it.

use crate::db::Reference;
use crate::db::driver::Index;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Engine, Family, Keyless, Table};
use crate::model::selector::age_column::Age;
use crate::policy::Action;
use crate::preflight::Finding;
use crate::preflight::checks::references::label;
use crate::preflight::context::Checks;
use crate::preflight::stand_in::is_comparable;

const CHECK: &str = "key";
/// Rows that share an index's value leave in one transaction, so they must be few.
const MAX_TIED_ROWS: u64 = 50_000;
const SAMPLED_ROWS: u64 = 200_000;
/// No index orders rows of one age by position, so each window along the age index sorts them all.
const MAX_EQUAL_AGES: u64 = 5_000;

pub async fn check(
    checks: &mut Checks<'_>,
    family: &Family,
    references: &[Reference],
    readable: bool,
) -> Result<()> {
    let root = family.root();
    let Some(keyless) = family.keyless() else {
        return if root.key.is_empty() { no_stand_in(checks, family).await } else { Ok(()) };
    };
    let heirs = checks.properties(&root.name).await?.heirs;
    let (cause, remedy) = match heirs.is_empty() {
        true => ("has no key", "Add a primary key, or a unique index on NOT NULL columns."),
        false => ("has no key that covers its heirs", "Write a policy for each inheriting table."),
    };
    if let Some(obstacle) = obstacle(checks, family, keyless, references).await? {
        let message = format!("{} {cause}, {obstacle}", root.label);
        checks.add(Finding::refusal(CHECK, message).remedy(remedy));
    }
    let message = match &root.key_index {
        Some(index) => format!("{} {cause}, so it is walked by the index {index}", root.label),
        None if keyless.spans_tables => {
            format!("{} {cause}, so each run reads all of it in its physical order", root.label)
        }
        None => format!("{} {cause}, so its rows are found by their physical order", root.label),
    };
    checks.add(Finding::note(CHECK, message));
    if readable && family.is_walked_by_index() {
        coarse_index(checks, family).await?;
    }
    Ok(())
}

async fn obstacle(
    checks: &mut Checks<'_>,
    family: &Family,
    keyless: &Keyless,
    references: &[Reference],
) -> Result<Option<String>> {
    let policy = checks.policy;
    if let Some(reference) = references.first() {
        let from = label(family.root(), &reference.from);
        return Ok(Some(format!(
            "so a row that {from} references cannot be locked and kept by itself"
        )));
    }
    let obstacle = if policy.action == Action::Copy {
        "so a copy would miss or repeat a row that is updated meanwhile"
    } else if family.has_children() {
        "so an archived child could not name its parent"
    } else if policy.drop_partitions {
        "so a partition that changes while it is dropped could not be put back"
    } else if policy.action.reads_rows() && !policy.large_objects.is_empty() {
        "so a row cannot be locked by itself while its large objects are read"
    } else if policy.action.archives() && keyless.in_restore.is_empty() {
        "and no column by which a restore could look for a row"
    } else if policy.into.is_some() && keyless.in_history.is_empty() {
        "and no NOT NULL column by which a row could be found in a history table"
    } else if checks.driver.is_multi_primary().await? {
        "which a cluster needs in order to delete the same rows on every node"
    } else {
        return Ok(None);
    };
    Ok(Some(obstacle.to_owned()))
}

/// For a rule that takes only the rows which matched at its start, and knows them by their keys.
pub fn refuse_first_match(checks: &mut Checks<'_>, family: &Family) {
    if family.keyless().is_some() {
        let label = &family.root().label;
        let message = format!(
            "{label} has no key, so a `where` that reads it cannot be held to the rows that it first matched"
        );
        checks.add(
            Finding::refusal(CHECK, message)
                .remedy("Add a key, or choose the rows by their own columns."),
        );
    }
}

async fn no_stand_in(checks: &mut Checks<'_>, family: &Family) -> Result<()> {
    let root = family.root();
    let add_key = "Add a primary key, or a unique index on NOT NULL columns. \
                   A floating-point column cannot be part of it.";
    let (cause, remedy) = match root.engine {
        Engine::Postgres => {
            (", and PostgreSQL can walk a table by position only from version 14".to_owned(), None)
        }
        Engine::Mysql | Engine::Mariadb => {
            let indexes = checks.indexes(&root.name).await?;
            let reasons: String = indexes.iter().map(|index| why_unusable(root, index)).collect();
            (format!(", and no index to walk it by{reasons}"), how_to_index(checks, family).await?)
        }
        Engine::Sqlite => (String::new(), None),
    };
    let message = format!("{} has no key that tells its rows apart exactly{cause}", root.label);
    checks.add(Finding::refusal(CHECK, message).remedy(remedy.unwrap_or(add_key.to_owned())));
    Ok(())
}

fn why_unusable(table: &Table, index: &Index) -> String {
    let first = index.columns.first().and_then(|(name, _)| table.find(name));
    let cause = match first.map(|column| &table.columns[column]) {
        _ if index.prefixed => "holds only a prefix of a column".to_owned(),
        Some(column) if index.ordered => format!(
            "starts with {}, of type {}, whose values a query cannot name exactly and in order",
            column.name,
            column.declared_type().first_word().to_uppercase()
        ),
        _ => "does not give rows in the order of a plain column".to_owned(),
    };
    format!("; the index {} {cause}", index.name)
}

/// An index that starts with the age, and has more columns so that few rows share a value.
async fn how_to_index(checks: &mut Checks<'_>, family: &Family) -> Result<Option<String>> {
    let root = family.root();
    let age = checks.policy.age.as_ref().and_then(|age| root.find(&age.column));
    let others = (0..root.columns.len()).filter(|column| Some(*column) != age);
    let columns = age.into_iter().chain(others).map(|column| &root.columns[column]);
    let is_short = |size: Option<u64>| size.is_none_or(|size| size <= 191);
    let columns = columns.filter(|it| is_comparable(it) && !it.declared_type().is_text_or_blob());
    let names: Vec<_> = columns
        .filter(|it| is_short(it.declared_type().size()))
        .map(|it| it.name.as_str())
        .take(3)
        .collect();
    if names.is_empty() {
        return Ok(None);
    }
    checks.driver.how_to_index(&root.name, &names).await.map(Some)
}

async fn coarse_index(checks: &mut Checks<'_>, family: &Family) -> Result<()> {
    let (root, dialect) = (family.root(), checks.driver.dialect());
    let Some(index) = &root.key_index else { return Ok(()) };
    let names: Vec<_> =
        family.key_columns().map(|it| dialect.name(&root.columns[it].name)).collect();
    let (names, table) = (names.join(", "), dialect.table(&root.name));
    let sample = format!(
        "SELECT {names} FROM {table} FORCE INDEX ({}) LIMIT {SAMPLED_ROWS}",
        dialect.name(index)
    );
    let sql = format!(
        "SELECT 1 FROM ({sample}) AS _s GROUP BY {names} HAVING count(*) > {MAX_TIED_ROWS} LIMIT 1"
    );
    let found = match checks.driver.query(&sql).await {
        Err(error) if error.kind == Kind::Interrupted => return Ok(()),
        found => found?,
    };
    if !found.is_empty() {
        let message = format!(
            "{} has no key, and over {MAX_TIED_ROWS} rows share one value of {index}, which would all have to leave in one transaction",
            root.label
        );
        let remedy = how_to_index(checks, family).await?;
        checks.add(Finding { remedy, ..Finding::refusal(CHECK, message) });
    }
    Ok(())
}

/// The age index that a walk can use. With no key, InnoDB can use only the index which stands in.
/// `condition` is what a statement must say to use a partial index.
pub async fn age_index(
    checks: &mut Checks<'_>,
    family: &Family,
    age: Option<&Age>,
    (index, condition): (Option<String>, Option<&str>),
) -> Result<Option<String>> {
    let root = family.root();
    let Some(keyless) = family.keyless() else { return Ok(index) };
    let (Some(age), Some(index)) = (age.and_then(|age| root.find(&age.column)), index) else {
        return Ok(None);
    };
    if family.is_walked_by_index() {
        let leads = keyless.walk.first().is_some_and(|it| it.column == age && !it.descending);
        return Ok(root.key_index.clone().filter(|_| leads));
    }
    if !family.can_walk_by_age() {
        return Ok(None);
    }
    let age = &root.columns[age];
    if has_many_equal_ages(checks, root, age, condition).await? {
        let message = format!(
            "over {MAX_EQUAL_AGES} rows share one value of {}, so each run reads all of {}",
            age.name, root.label
        );
        checks.add(Finding::note("age_index", message));
        return Ok(None);
    }
    Ok(Some(index))
}

/// Tries the oldest age, and the commonest in PostgreSQL's statistics.
async fn has_many_equal_ages(
    checks: &mut Checks<'_>,
    root: &Table,
    age: &Column,
    condition: Option<&str>,
) -> Result<bool> {
    let dialect = checks.driver.dialect();
    let (table, column) = (dialect.table(&root.name), dialect.name(&age.name));
    let [schema, name, attribute] =
        [&root.name.schema, &root.name.name, &age.name].map(|it| dialect.text(it));
    let (condition, declared) = (condition.unwrap_or("true"), &age.declared);
    let ages = format!(
        "((SELECT {column} FROM {table} WHERE {condition} ORDER BY {column} LIMIT 1)
          UNION ALL SELECT (most_common_vals::text::text[])[1]::{declared} FROM pg_stats
          WHERE schemaname = {schema} AND tablename = {name} AND attname = {attribute}) AS _s (_age)
         WHERE EXISTS (SELECT FROM {table} WHERE {column} = _s._age AND {condition} OFFSET {MAX_EQUAL_AGES})"
    );
    match checks.driver.has_rows(&ages).await {
        Err(error) if matches!(error.kind, Kind::Interrupted | Kind::Denied) => Ok(true),
        found => found,
    }
}
