//! The conditions that make a row expired, and those that keep it all the same.

use std::collections::HashSet;

use super::held::{any_hold, hold_test};
use super::keys::{Keys, joined, qualify};
use super::{COUNT_LIMIT, Scope};
use crate::db::{AgeTests, Dialect, Driver, Reference, Selection};
use crate::error::{Error, Result};
use crate::row::Key;
use crate::schema::{Column, Engine, Family, Table, Type};
use crate::selector::{Hold, Selector};

/// Conditions on the root table, which statements call by its own name, as the user's clause may.
#[derive(Clone, Debug)]
pub(super) struct Predicate {
    pub(super) age: Option<AgeTests>,
    pub(super) clause: Option<String>,
    pub(super) held: Option<String>,
    pub(super) referenced: Option<String>,
    /// The part of `referenced` that no deletion of ours can end.
    pub(super) referenced_from_outside: Option<String>,
    pub(super) highest: Option<String>,
    /// Whether a locked row that matches is sure to go on matching.
    pub(super) is_stable: bool,
}

impl Predicate {
    pub(super) fn new(
        dialect: &dyn Dialect,
        selection: &Selection,
        scope: &Scope,
        highest: Option<&Key>,
    ) -> Result<Self> {
        let family = &selection.family;
        let table = family.root();
        let root = dialect.name(&table.name.name);
        let age = match (&selection.age, scope.cutoff) {
            (Some(age), Some(cutoff)) => {
                let column = column_of(table, &age.column)?;
                Some(dialect.age(&qualify(dialect, &root, &column.name), column, age, cutoff)?)
            }
            (Some(_), None) => return Err(Error::failed("an age column was given no cutoff")),
            (None, _) => None,
        };

        // A hold stands in the log of each table below it too. The topmost copy says it all.
        let mut seen = HashSet::new();
        let mut holds = Vec::new();
        for (member, own) in scope.holds.iter().enumerate() {
            let own: Vec<_> = own.iter().filter(|hold| seen.insert(&hold.id)).collect();
            let test =
                any_hold(dialect, &family.members[member].table, &alias_of(&root, member), &own)?;
            holds.extend(test.map(|test| in_family(dialect, family, &root, member, test)));
        }

        let test = |reference: &Reference| reference_test(dialect, family, &root, reference);
        let outside = selection
            .references
            .iter()
            .filter(|it| family.tables().all(|table| table.name != it.from));
        let highest = selection.highest_id.zip(highest).and_then(|(column, key)| {
            let column = &table.columns[column];
            let mut test = format!("{} >= ", qualify(dialect, &root, &column.name));
            dialect.literal(column, key.row().get(0)?, &mut test);
            Some(test)
        });
        Ok(Self {
            age,
            is_stable: selection.clause.is_none()
                && holds.is_empty()
                && selection.references.is_empty(),
            clause: selection.clause.as_ref().map(|clause| format!("({clause})")),
            held: any(holds),
            referenced: any(selection.references.iter().map(test).collect()),
            referenced_from_outside: any(outside.map(test).collect()),
            highest,
        })
    }

    pub(super) fn expired(&self) -> String {
        let age = self.age.as_ref().map(|age| format!("({})", age.before));
        all(age.into_iter().chain(self.clause.clone()).collect())
    }

    /// Expired and not kept. No planner can use an index for it, so the walk's own index is used.
    pub(super) fn removable(&self) -> String {
        let keeps = [&self.held, &self.referenced, &self.highest].into_iter().flatten();
        let kept: String = keeps.map(|test| format!("WHEN {test} THEN 0 ")).collect();
        if kept.is_empty() {
            return format!("CASE WHEN {} THEN 1 ELSE 0 END = 1", self.expired());
        }
        format!("CASE WHEN {} THEN CASE {kept}ELSE 1 END ELSE 0 END = 1", self.expired())
    }

    /// One letter for what becomes of a row, as `RowCounts` counts it.
    pub(super) fn verdict(&self) -> String {
        let keeps = [(&self.held, 'h'), (&self.referenced, 'r'), (&self.highest, 'i')];
        let kept = keeps
            .iter()
            .filter_map(|(test, letter)| Some(format!("WHEN {} THEN '{letter}' ", test.as_ref()?)));
        let expired = match kept.collect::<String>() {
            kept if kept.is_empty() => "'x'".to_owned(),
            kept => format!("CASE {kept}ELSE 'x' END"),
        };
        let ageless =
            self.ageless().map(|test| format!("WHEN {test} THEN 'n' ")).unwrap_or_default();
        format!("CASE WHEN {} THEN {expired} {ageless}ELSE '-' END", self.expired())
    }

    /// Rows that the policy is about, but whose age cannot be read.
    pub(super) fn ageless(&self) -> Option<String> {
        let ageless = format!("({})", self.age.as_ref()?.ageless);
        Some(all([ageless].into_iter().chain(self.clause.clone()).collect()))
    }
}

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
        let Column { kind, declared, .. } = column_of(table, name)?;
        let is_parsed = match dialect.engine() {
            Engine::Postgres => {
                *kind == Type::Text && declared != "text" && !declared.starts_with("character")
            }
            _ => table.engine == Engine::Mariadb && declared.starts_with("inet"),
        };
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

/// Counts the live rows that a hold takes, up to [`COUNT_LIMIT`].
pub async fn count_matching(driver: &mut dyn Driver, table: &Table, hold: &Hold) -> Result<u64> {
    let dialect = driver.dialect();
    let test = hold_test(&*dialect, table, "_t", hold)?;
    let from = dialect.table(&table.name);
    count_limited(driver, &format!("{from} AS _t"), &test).await
}

pub(super) async fn count_limited(driver: &mut dyn Driver, from: &str, test: &str) -> Result<u64> {
    let rows = format!("SELECT 1 AS one FROM {from} WHERE {test} LIMIT {COUNT_LIMIT}");
    number(driver, &format!("SELECT COUNT(*) FROM ({rows}) AS _rows")).await
}

pub(super) async fn number(driver: &mut dyn Driver, sql: &str) -> Result<u64> {
    let rows = driver.query(sql).await?;
    let number = rows.first().and_then(|row| row.first()?.as_ref()?.parse().ok());
    number.ok_or_else(|| Error::failed("the server answered a count with no number"))
}

pub(super) fn column_of<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let missing = || Error::refused(format!("{} has no column {name}", table.label));
    table.find(name).map(|index| &table.columns[index]).ok_or_else(missing)
}

pub(super) fn all(tests: Vec<String>) -> String {
    if tests.is_empty() { "1 = 1".to_owned() } else { tests.join(" AND ") }
}

/// A balanced tree, since SQLite takes no expression that is more than 1,000 deep.
pub(super) fn any(mut tests: Vec<String>) -> Option<String> {
    while tests.len() > 1 {
        tests = tests.chunks(16).map(|tests| format!("({})", tests.join(") OR ("))).collect();
    }
    tests.pop().map(|test| format!("({test})"))
}

pub(super) fn exists(
    dialect: &dyn Dialect,
    table: &Table,
    alias: &str,
    link: &str,
    test: &str,
) -> String {
    // A hold taken over from another MySQL shard names that shard's database, and means ours.
    let from = match dialect.engine().speaks_mysql() && table.label == table.name.name {
        true => dialect.name(&table.name.name),
        false => dialect.table(&table.name),
    };
    format!("EXISTS (SELECT 1 FROM {from} AS {alias} WHERE {link} AND {test})")
}

fn alias_of(root: &str, member: usize) -> String {
    if member == 0 { root.to_owned() } else { format!("_m{member}") }
}

/// Lifts a condition on one member's row to its family's root.
fn in_family(
    dialect: &dyn Dialect,
    family: &Family,
    root: &str,
    member: usize,
    test: String,
) -> String {
    let own = &family.members[member];
    let Some(parent) = own.parent else { return test };
    let alias = alias_of(root, member);
    let above = (&*alias_of(root, parent), &family.members[parent].table);
    let link = joined(dialect, &own.join, &alias, above);
    in_family(dialect, family, root, parent, exists(dialect, &own.table, &alias, &link, &test))
}

/// Whether a row of one member's table belongs to the family of the root row at hand.
fn belongs(
    dialect: &dyn Dialect,
    family: &Family,
    root: &str,
    member: usize,
    alias: &str,
) -> String {
    let own = &family.members[member];
    match own.parent {
        None => {
            let names = |alias: &str| Keys::new(dialect, alias, &own.table, &own.table.key).names();
            format!("({}) = ({})", names(alias), names(root))
        }
        Some(0) => joined(dialect, &own.join, alias, (root, family.root())),
        Some(parent) => {
            let above = format!("_b{parent}");
            let link = joined(dialect, &own.join, alias, (&above, &family.members[parent].table));
            let rest = belongs(dialect, family, root, parent, &above);
            exists(dialect, &family.members[parent].table, &above, &link, &rest)
        }
    }
}

fn reference_test(
    dialect: &dyn Dialect,
    family: &Family,
    root: &str,
    reference: &Reference,
) -> String {
    let referenced = (&*alias_of(root, reference.member), &family.members[reference.member].table);
    let mut test = joined(dialect, &reference.join, "_r", referenced);
    if let Some(member) = family.tables().position(|table| table.name == reference.from) {
        let own = belongs(dialect, family, root, member, "_r");
        test += &format!(" AND CASE WHEN {own} THEN 0 ELSE 1 END = 1");
    }
    let used =
        format!("EXISTS (SELECT 1 FROM {} AS _r WHERE {test})", dialect.table(&reference.from));
    in_family(dialect, family, root, reference.member, used)
}
