//! The conditions that make a row expired, and those that keep it all the same.

use std::collections::HashSet;

use jiff::Timestamp;

use super::held::any_hold;
use super::keys::KeyColumns;
use super::newest::Surplus;
use super::periods::{self, DaysInUse, NO_PERIOD};
use super::terms::{all, any, child_of, column_of, exists, joined, qualify};
use crate::db::dialect::age::END_OF_TIME;
use crate::db::dialect::{AgeTests, Dialect, redaction};
use crate::db::selection::{Reference, Selection};
use crate::model::error::{Error, Result};
use crate::model::row::Key;
use crate::model::schema::Family;
use crate::model::selector::Hold;

/// Conditions on the root table, which statements call by its own name, as the user's clause may.
#[derive(Clone, Debug)]
pub struct Predicate {
    /// Under `action = "redact"`, whether a rule has yet to be applied. It is tested first, since most
    /// old rows are done and an age in text costs far more to read.
    pub pending: Option<String>,
    pub age: Option<AgeTests>,
    pub clause: Option<String>,
    /// Under `retain_from`, the result of [`periods::state`].
    pub period: Option<String>,
    /// Under `keep_newest`, whether enough rows are newer.
    pub surplus: Option<String>,
    pub held: Option<String>,
    /// Whether a `keep_at_least` keeps the row, or a row of its family.
    pub too_young: Option<String>,
    pub referenced: Option<String>,
    /// The part of `referenced` that no deletion of ours can end.
    pub referenced_from_outside: Option<String>,
    pub highest: Option<String>,
    /// Whether a locked row that matches is sure to go on matching.
    pub is_stable: bool,
}

impl Predicate {
    pub fn new(
        dialect: &dyn Dialect,
        selection: &Selection,
        cutoff: Option<Timestamp>,
        holds_by_member: &[Vec<Hold>],
        highest: Option<&Key>,
        days_in_use: &DaysInUse,
    ) -> Result<Self> {
        let family = &selection.family;
        let table = family.root();
        let root = dialect.name(&table.name.name);
        let cutoff = cutoff.or(selection.newest.as_ref().map(|_| END_OF_TIME));
        let period = |rule| periods::state(dialect, selection, rule, days_in_use);
        let surplus = |rule| Surplus { dialect, selection, rule, locks: false }.test(None);
        let age = match (&selection.age, cutoff) {
            (Some(age), Some(cutoff)) => {
                let column = column_of(table, &age.column)?;
                Some(dialect.age(&qualify(dialect, &root, &column.name), column, age, cutoff)?)
            }
            (Some(_), None) => return Err(Error::failed("an age column was given no cutoff")),
            (None, _) => None,
        };

        // The log of each table below a held one has a copy of the hold. Only the topmost is applied.
        let mut seen = HashSet::new();
        let (mut holds, mut minimums) = (Vec::new(), Vec::new());
        for (member, own) in holds_by_member.iter().enumerate() {
            let (young, mut held): (Vec<_>, Vec<_>) = own.iter().partition(|it| it.is_minimum());
            held.retain(|hold| seen.insert(&hold.id));
            for (own, tests) in [(held, &mut holds), (young, &mut minimums)] {
                let table = &family.members[member].table;
                let test = any_hold(dialect, table, &alias_of(&root, member), &own)?;
                tests.extend(test.map(|test| in_family(dialect, family, &root, member, test)));
            }
        }

        let (mut referenced, mut from_outside) = (Vec::new(), Vec::new());
        for reference in &selection.references {
            let from = family.position_of(&reference.from);
            let mut held = None;
            // An unlinked row keeps what it references only if a hold forbids changing it.
            if reference.is_unlinked() {
                let Some(from) = from else { continue };
                let own: Vec<_> = holds_by_member.get(from).into_iter().flatten().collect();
                held = any_hold(dialect, &family.members[from].table, "_r", &own)?;
                if held.is_none() {
                    continue;
                }
            }
            let test = reference_test(dialect, family, &root, reference, held.as_deref());
            from_outside.extend((from.is_none() || held.is_some()).then(|| test.clone()));
            referenced.push(test);
            // InnoDB refuses to delete a row that references itself, unless the key cascades.
            let is_bare = !reference.has_action && reference.clearing.is_none();
            if from == Some(reference.member) && is_bare && dialect.engine().speaks_mysql() {
                let (alias, own) =
                    (alias_of(&root, reference.member), &family.members[reference.member].table);
                let looped = joined(dialect, &reference.join, &alias, (&alias, own));
                let test = in_family(dialect, family, &root, reference.member, looped);
                from_outside.push(test.clone());
                referenced.push(test);
            }
        }
        let highest = selection.highest_id.zip(highest).and_then(|(column, key)| {
            let column = &table.columns[column];
            let mut test = format!("{} >= ", qualify(dialect, &root, &column.name));
            dialect.literal(column, key.row().get(0)?, &mut test);
            Some(test)
        });
        // A row that is already redacted is outside the policy, like one that fails its `where`.
        let pending = selection
            .in_place
            .as_ref()
            .map(|_| redaction::pending(dialect, table, &family.members[0].redacted));
        Ok(Self {
            pending,
            age,
            is_stable: selection.clause.is_none()
                && !selection.looks_at_other_rows()
                && holds.is_empty()
                && minimums.is_empty()
                && selection.references.is_empty(),
            clause: selection.clause.as_ref().map(|clause| format!("({clause})")),
            period: selection.periods.as_ref().map(period).transpose()?,
            surplus: selection.newest.as_ref().map(surplus).transpose()?,
            held: any(holds),
            too_young: any(minimums),
            referenced: any(referenced),
            referenced_from_outside: any(from_outside),
            highest,
        })
    }

    pub fn expired(&self) -> String {
        let is_over = self.period.as_ref().map(|state| format!("{state} > 0"));
        let others: Vec<_> = is_over.into_iter().chain(self.surplus.clone()).collect();
        match others.is_empty() {
            true => self.old(),
            // They cost the most, and need a readable age.
            false => format!("CASE WHEN {} THEN {} ELSE 1 = 0 END", self.old(), all(others)),
        }
    }

    /// The part of `expired` that looks only at the row itself.
    pub fn old(&self) -> String {
        self.with_age(self.age.as_ref().map(|age| age.before.as_str()))
    }

    /// The rows that the policy is about, and that pass this test of their age.
    fn with_age(&self, test: Option<&str>) -> String {
        let tests = [self.pending.clone(), test.map(|it| format!("({it})")), self.clause.clone()];
        all(tests.into_iter().flatten().collect())
    }

    /// Expired and not kept. No planner can use an index for it, so the walk's own index is used.
    pub fn removable(&self) -> String {
        let keeps =
            [&self.held, &self.too_young, &self.referenced, &self.highest].into_iter().flatten();
        let kept: String = keeps.map(|test| format!("WHEN {test} THEN 0 ")).collect();
        if kept.is_empty() {
            return format!("CASE WHEN {} THEN 1 ELSE 0 END = 1", self.expired());
        }
        format!("CASE WHEN {} THEN CASE {kept}ELSE 1 END ELSE 0 END = 1", self.expired())
    }

    /// One letter for what becomes of a row, as `RowCounts` counts it.
    pub fn verdict(&self) -> String {
        let keeps = [
            (&self.held, 'h'),
            (&self.too_young, 'm'),
            (&self.referenced, 'r'),
            (&self.highest, 'i'),
        ];
        let kept = keeps
            .iter()
            .filter_map(|(test, letter)| Some(format!("WHEN {} THEN '{letter}' ", test.as_ref()?)));
        let newest = self.surplus.iter().map(|test| format!("WHEN NOT ({test}) THEN 'k' "));
        let mut expired = match newest.chain(kept).collect::<String>() {
            kept if kept.is_empty() => "'x'".to_owned(),
            kept => format!("CASE {kept}ELSE 'x' END"),
        };
        if let Some(state) = &self.period {
            expired = format!(
                "CASE {state} WHEN {NO_PERIOD} THEN 'p' WHEN 0 THEN '-' ELSE {expired} END"
            );
        }
        let ageless =
            self.ageless().map(|test| format!("WHEN {test} THEN 'n' ")).unwrap_or_default();
        format!("CASE WHEN {} THEN {expired} {ageless}ELSE '-' END", self.old())
    }

    /// Rows that the policy is about, but whose age cannot be read.
    pub fn ageless(&self) -> Option<String> {
        Some(self.with_age(Some(&self.age.as_ref()?.ageless)))
    }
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
    let link = child_of(dialect, own, &alias, above);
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
            let names =
                |alias: &str| KeyColumns::new(dialect, alias, &own.table, &own.table.key).names();
            format!("({}) = ({})", names(alias), names(root))
        }
        Some(0) => child_of(dialect, own, alias, (root, family.root())),
        Some(parent) => {
            let above = format!("_b{parent}");
            let link = child_of(dialect, own, alias, (&above, &family.members[parent].table));
            let rest = belongs(dialect, family, root, parent, &above);
            exists(dialect, &family.members[parent].table, &above, &link, &rest)
        }
    }
}

/// `only` is a condition on the referencing row, `_r`.
fn reference_test(
    dialect: &dyn Dialect,
    family: &Family,
    root: &str,
    reference: &Reference,
    only: Option<&str>,
) -> String {
    let referenced = (&*alias_of(root, reference.member), &family.members[reference.member].table);
    let mut test = joined(dialect, &reference.join, "_r", referenced);
    if let Some(member) = family.tables().position(|table| table.name == reference.from) {
        let own = belongs(dialect, family, root, member, "_r");
        test += &format!(" AND CASE WHEN {own} THEN 0 ELSE 1 END = 1");
    }
    test.extend(only.map(|only| format!(" AND {only}")));
    let used =
        format!("EXISTS (SELECT 1 FROM {} AS _r WHERE {test})", dialect.table(&reference.from));
    in_family(dialect, family, root, reference.member, used)
}
