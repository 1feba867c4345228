//! SQL for an index's columns: their order, a range of them, a list of them.

use std::collections::HashSet;
use std::ops::Bound;
use std::sync::LazyLock;

use super::range::Range;
use super::terms::{Named, any, value_of};
use crate::db::dialect::{Dialect, KeyListSyntax, Query};
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::{Column, Derived, KeyPart, Table, Type};

/// The most keys in one statement. InnoDB gives up its index for a much longer list.
pub const MAX_KEY_LIST: usize = 5_000;

pub struct KeyColumns<'a> {
    dialect: &'a dyn Dialect,
    parts: Vec<KeyPart>,
    pub named: Named<'a>,
    /// The columns are those of an InnoDB index that is not unique. They may be NULL, which sorts
    /// first, and a list must tell apart texts that their collation takes for equal.
    is_loose: bool,
}

impl<'a> KeyColumns<'a> {
    pub fn new(dialect: &'a dyn Dialect, alias: &str, table: &'a Table, parts: &[KeyPart]) -> Self {
        let columns = parts.iter().map(|part| &table.columns[part.column]);
        let named = columns.map(|column| (value_of(dialect, alias, column), column)).collect();
        Self { dialect, parts: parts.to_vec(), named, is_loose: false }
    }

    /// PostgreSQL's `ctid`, as if an index had it.
    pub fn of_position(dialect: &'a dyn Dialect, alias: &str) -> Self {
        static POSITION: LazyLock<Column> = LazyLock::new(|| Column {
            derived: Some(Derived::Position),
            ..Column::new("ctid", "tid", Type::Text)
        });
        let named = vec![(value_of(dialect, alias, &POSITION), &*POSITION)];
        Self {
            dialect,
            parts: vec![KeyPart { column: 0, descending: false }],
            named,
            is_loose: false,
        }
    }

    pub fn loose(self, is_loose: bool) -> Self {
        Self { is_loose, ..self }
    }

    /// The index's order, in which rows whose keys have the same bytes are also neighbours.
    pub fn order_exactly(&self) -> String {
        let texts = self.named.iter().filter(|(_, column)| self.is_collated(column));
        texts.fold(self.order_by(false), |order, (name, _)| format!("{order}, {}", bytes_of(name)))
    }

    fn is_collated(&self, column: &Column) -> bool {
        self.is_loose && column.charset.is_some()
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
            let test =
                format!("{name} {} {}", self.dialect.operator(column, sign), literals[index]);
            match (position.get(index), sign) {
                _ if !self.is_loose || !column.nullable => test,
                (Some(Value::Null), ">") => format!("{name} IS NOT NULL"),
                (Some(Value::Null), ">=") => "1 = 1".to_owned(),
                (Some(Value::Null), "<") => "1 = 0".to_owned(),
                (Some(Value::Null), _) => format!("{name} IS NULL"),
                (_, "<" | "<=") => format!("({test} OR {name} IS NULL)"),
                _ => test,
            }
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
        if one_direction
            && !self.is_loose
            && self.dialect.syntax().has_row_ranges
            && !self.has_own_operators()
        {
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
        let is_collated = self.named.iter().any(|(_, column)| self.is_collated(column));
        let is_nullable = self.named.iter().any(|(_, column)| column.nullable);
        let is_odd =
            |key: &Row<'_>| is_collated || is_nullable && key.values().any(|it| it == Value::Null);
        let mut tests: Vec<_> = keys.iter().filter(is_odd).map(|key| self.equals(key)).collect();
        if tests.is_empty() {
            return self.listed(keys);
        }
        let others: Rows = keys.iter().filter(|key| !is_odd(key)).collect();
        tests.extend((!others.is_empty()).then(|| self.listed(&others)));
        any(tests).unwrap_or_default()
    }

    /// Unlike IN, this finds a key that has a NULL, and does not take a text for another.
    pub fn equals(&self, key: Row<'_>) -> String {
        let cells = self.named.iter().zip(key.values().zip(self.literals(key)));
        let tests = cells.map(|((name, column), (value, literal))| match value {
            Value::Null => format!("{name} IS NULL"),
            _ if self.is_collated(column) => {
                format!("{name} = {literal} AND {} = {}", bytes_of(name), bytes_of(&literal))
            }
            _ => format!("{name} {} {literal}", self.dialect.operator(column, "=")),
        });
        tests.collect::<Vec<_>>().join(" AND ")
    }

    fn listed(&self, keys: &Rows) -> String {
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

/// A MySQL text as bytes that are the same in every character set.
fn bytes_of(text: &str) -> String {
    format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)")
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
