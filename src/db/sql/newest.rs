//! `keep_newest`: whether a row is *surplus*, because enough rows of its group are newer.
//!
//! Those newer rows are its *witnesses*. A deleting statement locks them, and passes over any that
//! another transaction has locked, so they are still there when it commits. It takes the newest rows
//! of the group, which are never surplus, so that workers do not want each other's witnesses.
//!
//! Looking for witnesses costs an index search for each row. So a statement on a window first finds
//! one *threshold* for each group in it, the age of the last witness, and searches only for the rows
//! that this leaves undecided.

use super::terms::{all, column_of, qualify};
use crate::db::dialect::age::END_OF_TIME;
use crate::db::dialect::{AgeTests, Dialect};
use crate::db::selection::{NewestRule, Selection};
use crate::model::error::{Error, Result};
use crate::model::schema::{Column, Engine, Table};
use crate::model::selector::age_column::AgeFormat;

/// The most rows of a window that thresholds decide, so that the server can hash them.
const MAX_WINDOW: usize = 100_000;
/// Above this many, a threshold costs less than searching from each of the rows that stay.
const FEW_ROWS: u64 = 50;

/// The rows that a statement judges.
pub struct JudgedRows {
    /// A FROM and a WHERE that select them, under the root's own name.
    pub from: String,
    /// Their order, where only the first so many are judged.
    pub first: Option<(String, usize)>,
    /// The order that puts their last key first, where they are a bounded range of keys.
    pub last_first: Option<String>,
}

/// What orders the rows of a group, under one alias.
struct Rank {
    /// From old to young, these rise.
    position: Vec<String>,
    /// The column from which the first of them is worked out.
    stored: String,
    is_unsorted: bool,
    age: Option<AgeTests>,
}

pub struct Surplus<'a> {
    pub dialect: &'a dyn Dialect,
    pub selection: &'a Selection,
    pub rule: &'a NewestRule,
    pub locks: bool,
}

impl Surplus<'_> {
    /// A condition on a root row that has a readable age. It is never NULL.
    pub fn test(&self, window: Option<&JudgedRows>) -> Result<String> {
        let root = self.dialect.name(&self.table().name.name);
        let (group, rank) = (self.group(&root), self.rank(&root)?);
        let measure = &rank.position[0];
        let is_many = self.rule.rows > FEW_ROWS;
        if self.follows_index() {
            return self.has_witnesses(&group, &rank);
        }
        let mut arms = String::new();
        if group.is_empty() {
            arms += &format!("WHEN {measure} < {} THEN 1 ", self.threshold(&[], false)?);
            if is_many || !rank.is_unsorted {
                arms += &format!(
                    "WHEN COALESCE({measure} > {}, 1 = 1) THEN 0 ",
                    self.threshold(&[], true)?
                );
            }
        } else if let Some(window) = window {
            arms += &self.by_thresholds(window, &group, measure, is_many)?;
        }
        // InnoDB would read the whole group for each row that has too few witnesses.
        let guard =
            match self.dialect.engine().speaks_mysql() && !rank.is_unsorted && !group.is_empty() {
                true => format!(
                    "{measure} <= {} AND ",
                    self.last_of(&self.same_group(&group, &[]), true, false)?
                ),
                false => String::new(),
            };
        Ok(format!(
            "CASE {arms}WHEN {guard}{} THEN 1 ELSE 0 END = 1",
            self.has_witnesses(&group, &rank)?
        ))
    }

    /// A threshold would cost a whole group where the index does not order it. Witnesses are then
    /// searched for from the group's end in the index, where the newest rows usually are.
    fn follows_index(&self) -> bool {
        self.rule.is_unordered && self.rule.rows <= FEW_ROWS
    }

    /// The arms of a CASE. They match rows by group and age and not by key, so they are right even
    /// for a row that changes while the statement runs.
    fn by_thresholds(
        &self,
        window: &JudgedRows,
        group: &[String],
        measure: &str,
        is_many: bool,
    ) -> Result<String> {
        let names =
            |alias: &str| (0..group.len()).map(|n| format!("{alias}._g{n}")).collect::<Vec<_>>();
        let named = group.iter().enumerate().map(|(n, column)| format!("{column} AS _g{n}"));
        let named = named.collect::<Vec<_>>().join(", ");
        let end = match &window.first {
            Some((order, rows)) => format!("ORDER BY {order} LIMIT {}", MAX_WINDOW.min(*rows)),
            None => format!("LIMIT {MAX_WINDOW}"),
        };
        let rows = |more: &str| format!("(SELECT {named}{more} FROM {} {end}) AS _w", window.from);
        // Each LIMIT makes the server work a table out once.
        let thresholds = |is_exact: bool| {
            Ok::<_, Error>(format!(
                "(SELECT _g.*, {} AS _m FROM (SELECT DISTINCT * FROM {}) AS _g LIMIT {MAX_WINDOW}) AS _t",
                self.threshold(&names("_g"), is_exact)?,
                rows("")
            ))
        };
        let is_set = all(group.iter().map(|column| format!("{column} IS NOT NULL")).collect());
        let (own, theirs) = (group.join(", "), names("_t").join(", "));
        let among = |is_exact: bool, test: &str| {
            let link = self.equal(&names("_t"), &names("_w")).join(" AND ");
            Ok::<_, Error>(format!(
                "{is_set} AND (({own}, {measure}) IN (SELECT * FROM (SELECT {theirs}, _w._m FROM {} \
                 JOIN {} ON {link} WHERE {test} LIMIT {MAX_WINDOW}) AS _x)) IS TRUE",
                thresholds(is_exact)?,
                rows(&format!(", {measure} AS _m"))
            ))
        };
        let mut arms = String::new();
        // Where ages rise with the key, one age decides most groups as a whole.
        if let Some(order) = &window.last_first {
            let last = format!("(SELECT {measure} FROM {} ORDER BY {order} LIMIT 1)", window.from);
            arms += &format!(
                "WHEN {is_set} AND {measure} <= {last} AND (({own}) IN (SELECT {theirs} FROM {} WHERE _t._m > {last})) IS TRUE THEN 1 ",
                thresholds(false)?
            );
        }
        arms += &format!("WHEN {} THEN 1 ", among(false, "_w._m < _t._m")?);
        if is_many || window.first.is_some() && !self.rank("_n")?.is_unsorted {
            arms += &format!("WHEN {} THEN 0 ", among(true, "_t._m IS NULL OR _w._m > _t._m")?);
        }
        Ok(arms)
    }

    /// An age that enough rows of the group reach, or NULL. If `is_exact`, no later one is. Only the
    /// other kind proves a row surplus, so only it locks.
    fn threshold(&self, group: &[String], is_exact: bool) -> Result<String> {
        self.last_of(&self.equal(&self.group("_n"), group), is_exact, self.locks && !is_exact)
    }

    /// The search for one row's witnesses.
    fn has_witnesses(&self, group: &[String], own: &Rank) -> Result<String> {
        let other = self.rank("_n")?;
        let mut newer =
            vec![format!("({}) > ({})", other.position.join(", "), own.position.join(", "))];
        let format = self.selection.age.as_ref().and_then(|age| age.format);
        if !own.is_unsorted {
            newer.insert(0, format!("{} >= {}", other.position[0], own.position[0]));
        } else if self.dialect.engine() == Engine::Sqlite && format == Some(AgeFormat::Iso8601) {
            // No two offsets are further apart.
            newer.insert(
                0,
                format!("{} >= date(substr({}, 1, 10), '-3 days')", other.stored, own.stored),
            );
        }
        // PostgreSQL has no equality that takes NULL and can use an index.
        let columns = self.rule.per.iter().map(|column| &self.table().columns[*column]);
        let nullable = columns
            .enumerate()
            .filter(|(_, it)| it.nullable && self.dialect.engine() == Engine::Postgres);
        self.for_each_null(group, &nullable.map(|(n, _)| n).collect::<Vec<_>>(), &[], &newer)
    }

    fn for_each_null(
        &self,
        group: &[String],
        open: &[usize],
        nulls: &[usize],
        newer: &[String],
    ) -> Result<String> {
        let Some((next, open)) = open.split_first() else {
            let tests = [&self.same_group(group, nulls), newer].concat();
            return Ok(format!("{} IS NOT NULL", self.last_of(&tests, false, self.locks)?));
        };
        Ok(format!(
            "CASE WHEN {} IS NULL THEN {} ELSE {} END",
            group[*next],
            self.for_each_null(group, open, &[nulls, &[*next]].concat(), newer)?,
            self.for_each_null(group, open, nulls, newer)?
        ))
    }

    /// A subquery for the least age among the newest rows `_n` that pass the tests, or NULL if there
    /// are too few of them.
    fn last_of(&self, tests: &[String], is_exact: bool, locks: bool) -> Result<String> {
        let (dialect, rows, rank) = (self.dialect, self.rule.rows, self.rank("_n")?);
        let (engine, measure) = (dialect.engine(), &rank.position[0]);
        let mut tests = tests.to_vec();
        if let Some(age) = &rank.age {
            tests.push(format!("{} IS NOT NULL AND NOT {}", rank.stored, age.ageless));
        }
        tests.extend(self.clause());
        // Any rows will do as witnesses where the least of their ages is taken.
        let takes_least = matches!(engine, Engine::Mysql | Engine::Sqlite);
        let by =
            if rank.is_unsorted && (is_exact || !takes_least) { measure } else { &rank.stored };
        let next = self.rule.next_column.as_ref().map(|name| qualify(dialect, "_n", name));
        let by = if self.follows_index() { next.as_ref() } else { Some(by) };
        let order =
            self.group("_n").iter().chain(by).map(|it| format!("{it} DESC")).collect::<Vec<_>>();
        let hint = self.rule.index.as_ref().filter(|_| dialect.syntax().has_index_hints);
        let from = format!(
            "{} AS _n{} WHERE {} ORDER BY {}",
            dialect.table(&self.table().name),
            hint.map(|index| format!(" FORCE INDEX ({})", dialect.name(index))).unwrap_or_default(),
            all(tests),
            order.join(", ")
        );
        let lock = match engine {
            _ if !locks => "",
            Engine::Postgres => " FOR KEY SHARE SKIP LOCKED",
            Engine::Mysql => " FOR SHARE SKIP LOCKED",
            Engine::Mariadb => " LOCK IN SHARE MODE SKIP LOCKED",
            Engine::Sqlite => "",
        };
        // MySQL unlocks the rows that an OFFSET passes over.
        Ok(match takes_least && (locks || rank.is_unsorted) {
            true => format!(
                "(SELECT CASE WHEN COUNT(*) = {rows} THEN MIN(_m) END \
                 FROM (SELECT {measure} AS _m FROM {from} LIMIT {rows}{lock}) AS _k)"
            ),
            false => format!("(SELECT {measure} FROM {from} LIMIT 1 OFFSET {}{lock})", rows - 1),
        })
    }

    /// The policy's `where`, about the row `_n`.
    fn clause(&self) -> Option<String> {
        let (clause, table) = (self.selection.clause.as_ref()?, self.table());
        if !clause.to_lowercase().contains(&table.name.name.to_lowercase()) && !self.has_odd_name()
        {
            return Some(format!("({clause})"));
        }
        // It may qualify a column, so it needs a row under the table's own name.
        let root = self.dialect.name(&table.name.name);
        let same = table.key_columns().map(|column| {
            let column = &table.columns[column];
            let [ours, theirs] =
                [&*root, "_n"].map(|alias| qualify(self.dialect, alias, &column.name));
            format!("{ours} {} {theirs}", self.dialect.operator(column, "="))
        });
        let (from, same) = (self.dialect.table(&table.name), all(same.collect()));
        Some(format!("(SELECT CASE WHEN ({clause}) THEN 1 END FROM {from} WHERE {same}) = 1"))
    }

    /// Whether the table's name is spelt differently inside quotes.
    fn has_odd_name(&self) -> bool {
        self.table().name.name.contains(['"', '`', '\''])
    }

    fn rank(&self, alias: &str) -> Result<Rank> {
        let (dialect, table) = (self.dialect, self.table());
        let quoted = |column: &Column| qualify(dialect, alias, &column.name);
        // These types sort in one way, and compare in a list of columns in another.
        let compared = |column: &Column| match dialect.engine() {
            Engine::Postgres if column.operator_schema.is_some() => {
                format!("{}::text", quoted(column))
            }
            Engine::Mysql | Engine::Mariadb if column.declared_type().is(&["enum", "set"]) => {
                format!("CONCAT({})", quoted(column))
            }
            _ => quoted(column),
        };
        let mut key = table
            .key_columns()
            .filter(|it| !self.rule.per.contains(it))
            .map(|it| &table.columns[it]);
        let (column, measure, age) = match &self.selection.age {
            Some(age) => {
                let column = column_of(table, &age.column)?;
                let tests = dialect.age(&quoted(column), column, age, END_OF_TIME)?;
                (column, tests.measure.clone(), Some(tests))
            }
            None => {
                let column = key.next().ok_or_else(|| Error::failed("keep_newest has no order"))?;
                (column, compared(column), None)
            }
        };
        let is_unsorted = age.as_ref().map_or(measure != quoted(column), |age| age.is_unsorted);
        let position = [measure].into_iter().chain(key.map(compared)).collect();
        Ok(Rank { position, stored: quoted(column), is_unsorted, age })
    }

    fn group(&self, alias: &str) -> Vec<String> {
        self.rule
            .per
            .iter()
            .map(|it| qualify(self.dialect, alias, &self.table().columns[*it].name))
            .collect()
    }

    /// Two rows have the same group, and it has no NULL.
    fn equal(&self, one: &[String], other: &[String]) -> Vec<String> {
        let operators =
            self.rule.per.iter().map(|it| self.dialect.operator(&self.table().columns[*it], "="));
        one.iter()
            .zip(other)
            .zip(operators)
            .map(|((one, other), equals)| format!("{one} {equals} {other}"))
            .collect()
    }

    /// The row `_n` is in the group. On PostgreSQL, `nulls` says which of its columns are NULL.
    fn same_group(&self, group: &[String], nulls: &[usize]) -> Vec<String> {
        let own = self.group("_n");
        let test = |(n, equal): (usize, String)| match self.dialect.engine() {
            Engine::Postgres if nulls.contains(&n) => format!("{} IS NULL", own[n]),
            // After `=` it would drop the ORDER BY, and read the index forwards.
            Engine::Postgres if self.follows_index() && n + 1 == group.len() => {
                let column = &self.table().columns[self.rule.per[n]];
                let [from, to] = [">=", "<="].map(|sign| self.dialect.operator(column, sign));
                format!("{0} {from} {1} AND {0} {to} {1}", own[n], group[n])
            }
            Engine::Postgres => equal,
            Engine::Mysql | Engine::Mariadb => format!("{} <=> {}", own[n], group[n]),
            Engine::Sqlite => format!("{} IS {}", own[n], group[n]),
        };
        self.equal(&own, group).into_iter().enumerate().map(test).collect()
    }

    fn table(&self) -> &Table {
        self.selection.family.root()
    }
}
