//! SQL for an index's columns: their order, a range of them, a list of them.

use std::collections::HashSet;
use std::ops::Bound;

use super::range::Range;
use super::terms::{Named, qualify};
use crate::db::dialect::{Dialect, KeyListSyntax, Query};
use crate::model::row::{Row, Rows};
use crate::model::schema::{Column, KeyPart, Table};

/// The most keys in one statement. InnoDB gives up its index for a much longer list.
pub const MAX_KEY_LIST: usize = 5_000;

pub struct KeyColumns<'a> {
    dialect: &'a dyn Dialect,
    parts: Vec<KeyPart>,
    pub named: Named<'a>,
}

impl<'a> KeyColumns<'a> {
    pub fn new(dialect: &'a dyn Dialect, alias: &str, table: &'a Table, parts: &[KeyPart]) -> Self {
        let columns = parts.iter().map(|part| &table.columns[part.column]);
        let named = columns.map(|column| (qualify(dialect, alias, &column.name), column)).collect();
        Self { dialect, parts: parts.to_vec(), named }
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> + '_ {
        self.parts.iter().map(|part| part.column)
    }

    /// Selects these columns. `from` is all that follows the word FROM.
    pub fn select(&self, from: &str) -> Query<'a> {
        self.dialect.select(&self.named, from)
    }

    pub fn names(&self) -> String {
        self.named.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub fn order_by(&self, reversed: bool) -> String {
        let terms = self.named.iter().zip(&self.parts).map(|((name, _), part)| {
            if part.descending == reversed { name.clone() } else { format!("{name} DESC") }
        });
        terms.collect::<Vec<_>>().join(", ")
    }

    pub fn within(&self, range: &Range) -> String {
        let start = match &range.start {
            Bound::Included(key) => Some(self.compare(key.row(), true, true)),
            Bound::Excluded(key) => Some(self.compare(key.row(), true, false)),
            Bound::Unbounded => None,
        };
        let end = range.end.as_ref().map(|key| self.compare(key.row(), false, true));
        match (start, end) {
            (Some(start), Some(end)) => format!("{start} AND {end}"),
            (start, end) => start.or(end).unwrap_or_else(|| "1 = 1".to_owned()),
        }
    }

    /// Rows after, or else before, a position in the index's order.
    fn compare(&self, position: Row<'_>, after: bool, inclusive: bool) -> String {
        let literals = self.literals(position);
        let sign = |index: usize| if after == self.parts[index].descending { "<" } else { ">" };
        let or_equal = if inclusive { "=" } else { "" };
        let term = |index: usize, sign: &str| {
            let (name, column) = &self.named[index];
            format!("{name} {} {}", self.dialect.operator(column, sign), literals[index])
        };
        let last = literals.len() - 1;
        let mut test = term(last, &format!("{}{or_equal}", sign(last)));
        if last == 0 {
            return test;
        }
        // The bound on the first column alone is what every planner can turn into a range.
        let lead = term(0, &format!("{}=", sign(0)));
        let one_direction =
            self.parts.iter().all(|part| part.descending == self.parts[0].descending);
        if one_direction && self.dialect.syntax().has_row_ranges && !self.has_own_operators() {
            return format!(
                "{lead} AND ({}) {}{or_equal} ({})",
                self.names(),
                sign(0),
                literals.join(", ")
            );
        }
        for index in (0..last).rev() {
            test = format!("({} OR ({} AND {test}))", term(index, sign(index)), term(index, "="));
        }
        format!("{lead} AND {test}")
    }

    /// Row comparisons and IN take no operator with a schema.
    fn has_own_operators(&self) -> bool {
        self.named.iter().any(|(_, column)| column.operator_schema.is_some())
    }

    pub fn among(&self, keys: &Rows) -> String {
        let each = |spell: &dyn Fn(Vec<String>) -> String, separator: &str| {
            keys.iter().map(|key| spell(self.literals(key))).collect::<Vec<_>>().join(separator)
        };
        let tuple = |literals: Vec<String>| format!("({})", literals.join(","));
        match (self.named.as_slice(), self.dialect.syntax().key_list) {
            _ if keys.is_empty() => "1 = 0".to_owned(),
            (named, _) if self.has_own_operators() => {
                let equal = |(index, (name, column)): (usize, &(String, &Column))| {
                    format!(
                        "{name} {} _keys.column{}",
                        self.dialect.operator(column, "="),
                        index + 1
                    )
                };
                let tests: Vec<String> = named.iter().enumerate().map(equal).collect();
                let (list, tests) = (each(&tuple, ","), tests.join(" AND "));
                format!("EXISTS (SELECT FROM (VALUES {list}) AS _keys WHERE {tests})")
            }
            ([(name, column)], _) => {
                let mut list = format!("{name} IN (");
                for value in keys.iter().flat_map(Row::values) {
                    self.dialect.literal(column, value, &mut list);
                    list.push(',');
                }
                list.pop();
                list + ")"
            }
            (_, KeyListSyntax::Values) => {
                format!("({}) IN (VALUES {})", self.names(), each(&tuple, ","))
            }
            (_, KeyListSyntax::SelectValues) => {
                format!("({}) IN (SELECT * FROM (VALUES {}))", self.names(), each(&tuple, ","))
            }
            (named, KeyListSyntax::Alternatives) => {
                let equal = |literals: Vec<String>| {
                    let pairs = named.iter().zip(literals);
                    let tests = pairs.map(|((name, _), literal)| format!("{name} = {literal}"));
                    format!("({})", tests.collect::<Vec<_>>().join(" AND "))
                };
                format!("({})", each(&equal, " OR "))
            }
        }
    }

    fn literals(&self, key: Row<'_>) -> Vec<String> {
        let spell = |((_, column), value): (&(String, &Column), _)| {
            let mut literal = String::new();
            self.dialect.literal(column, value, &mut literal);
            literal
        };
        self.named.iter().zip(key.values()).map(spell).collect()
    }
}

/// Distinct keys, in lists that fit a statement.
pub fn key_lists<'a>(keys: impl Iterator<Item = Row<'a>>) -> Vec<Rows> {
    const MAX_BYTES: usize = 64 << 10;
    let (mut seen, mut lists) = (HashSet::new(), Vec::<Rows>::new());
    for key in keys.filter(|key| seen.insert(*key)) {
        match lists.last_mut() {
            Some(list) if list.len() < MAX_KEY_LIST && list.bytes() < MAX_BYTES => list.push(key),
            _ => lists.push(Rows::from_iter([key])),
        }
    }
    lists
}
