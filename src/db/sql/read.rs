//! The statements that only read the root table: probes, pages and counts.

use super::builder::SqlBuilder;
use super::keys::KeyColumns;
use super::newest::JudgedRows;
use super::predicate::Predicate;
use super::range::{Order, Range};
use super::terms::all_columns;
use crate::db::dialect::{AgeTests, Query};
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::schema::{Engine, Family, KeyPart};

/// Counts that are only reported stop here, so that they cannot cost a whole table.
pub const COUNT_LIMIT: u64 = 1_000_000;

impl SqlBuilder {
    /// The highest value of the column that `keep_highest_id` is about.
    pub fn highest_id(&self) -> Option<Query<'_>> {
        let parts = [KeyPart { column: self.selection.highest_id?, descending: false }];
        let id = KeyColumns::new(&*self.dialect, &self.root, self.selection.family.root(), &parts);
        Some(id.select(&format!("{} ORDER BY {} LIMIT 1", self.from, id.order_by(true))))
    }

    /// Looks for a row that the next shorter range of the age index would miss.
    pub fn narrowing_probe(&self) -> Result<Option<String>> {
        let age = self.predicate()?.age.as_ref().filter(|_| self.selection.age_index.is_some());
        Ok(age.and_then(|age| age.narrowings.first()).map(|narrowing| {
            let (from, order) = (self.indexed(Order::Age), &self.keys(Order::Age).named[0].0);
            format!(
                "SELECT 1 FROM {from} WHERE {} ORDER BY {order} LIMIT 1",
                self.in_age_index(&narrowing.unused)
            )
        }))
    }

    pub fn last_key(&self) -> Query<'_> {
        let keys = self.keys(Order::Key);
        keys.select(&format!(
            "{} ORDER BY {} LIMIT 1",
            self.indexed(Order::Key),
            keys.order_by(true)
        ))
    }

    /// The position of the range's `rows`-th row, removable or not.
    pub fn boundary(&self, range: &Range, rows: usize) -> Result<Query<'_>> {
        let keys = self.keys(range.order);
        let (walk, order, offset) =
            (self.walk(range)?, keys.order_by(false), rows.saturating_sub(1));
        Ok(keys.select(&format!("{walk} ORDER BY {order} LIMIT 1 OFFSET {offset}")))
    }

    /// The position that follows the first `rows` rows of a range of positions. One table is read
    /// in that order anyway, so only several need a sort.
    pub fn position_after(&self, range: &Range, rows: usize) -> Result<Query<'_>> {
        let (keys, walk) = (self.keys(range.order), self.walk(range)?);
        let order = match self.selection.family.keyless().is_some_and(|it| it.spans_tables) {
            true => format!(" ORDER BY {}", keys.order_by(false)),
            false => String::new(),
        };
        Ok(keys.select(&format!("{walk}{order} LIMIT 1 OFFSET {rows}")))
    }

    /// Whether ranges in this order are of physical positions.
    pub fn walks_positions(&self, order: Order) -> bool {
        match order {
            Order::Key => self.selection.family.is_walked_by_position(),
            Order::Age => false,
            Order::Position => true,
        }
    }

    pub fn count_backward_steps(&self, rows: usize) -> String {
        let (root, from, order) = (&self.root, &self.from, self.keys(Order::Key).order_by(false));
        let steps = format!(
            "SELECT {root}.ctid < lag({root}.ctid) OVER (ORDER BY {order}) AS _is_back \
             FROM {from} ORDER BY {order} LIMIT {rows}"
        );
        format!("SELECT count(*) FROM ({steps}) AS _steps WHERE _is_back")
    }

    /// The file that holds a PostgreSQL table. A rewrite, which moves every row, changes it.
    pub fn file_number(&self) -> String {
        let table = self.dialect.table(&self.selection.family.root().name);
        format!("SELECT pg_relation_filenode(to_regclass({}))", self.dialect.text(&table))
    }

    /// Counts a range's rows, and those of them that are removable.
    pub fn count_removable(&self, range: &Range) -> Result<String> {
        let (walk, removable) = (self.walk(range)?, self.predicate()?.removable());
        Ok(format!("SELECT count(*), count(*) FILTER (WHERE {removable}) FROM {walk}"))
    }

    /// Whether a row's age is all that decides, and [`Self::count_ageless`] is quick.
    pub fn goes_by_age_alone(&self) -> Result<bool> {
        let predicate = self.predicate()?;
        let is_quick = |age: &AgeTests| {
            !age.has_ageless_among_old
                && (self.selection.age_index.is_some() || age.ageless_ranges.is_empty())
        };
        Ok(predicate.is_stable
            && predicate.highest.is_none()
            && predicate.age.as_ref().is_some_and(is_quick))
    }

    /// The first or last key or position among the oldest or youngest `rows` expired rows.
    pub fn sampled_key(
        &self,
        order: Order,
        rows: usize,
        youngest: bool,
        last: bool,
    ) -> Result<Query<'_>> {
        let (table, key) = (self.selection.family.root(), self.keys(order));
        let outer = match order {
            Order::Position => KeyColumns::of_position(&*self.dialect, "_s"),
            _ => KeyColumns::new(&*self.dialect, "_s", table, &table.key),
        };
        let named = key
            .named
            .iter()
            .map(|(name, column)| format!("{name} AS {}", self.dialect.name(&column.name)));
        let sample = format!(
            "SELECT {} FROM {} ORDER BY {} LIMIT {rows}",
            named.collect::<Vec<_>>().join(", "),
            self.walk(&Range::whole(Order::Age))?,
            self.keys(Order::Age).order_by(youngest)
        );
        Ok(outer.select(&format!("({sample}) AS _s ORDER BY {} LIMIT 1", outer.order_by(last))))
    }

    /// In a range of [`Order::Position`], each row has its position in front.
    pub fn removable_rows(&self, range: &Range) -> Result<Query<'_>> {
        let mut named = all_columns(&*self.dialect, None, self.selection.family.root());
        if range.order == Order::Position {
            named.splice(..0, self.keys(Order::Position).named);
        }
        Ok(self.dialect.select(&named, &self.removable_in(range, range.order)?))
    }

    pub fn removable_keys(&self, range: &Range) -> Result<Query<'_>> {
        // InnoDB stores rows in key order, so batches of neighbouring keys share their pages.
        let is_clustered =
            self.dialect.engine().speaks_mysql() && self.selection.family.keyless().is_none();
        let order = if is_clustered { Order::Key } else { range.order };
        Ok(self.keys(Order::Key).select(&self.removable_in(range, order)?))
    }

    /// Whether or not something keeps their rows.
    pub fn expired_keys(&self, range: &Range) -> Result<Query<'_>> {
        let (walk, expired) = (self.walk(range)?, self.predicate()?.expired());
        Ok(self
            .keys(Order::Key)
            .select(&format!("{walk} AND CASE WHEN {expired} THEN 1 ELSE 0 END = 1")))
    }

    /// The keys that would be removable if references from inside the family did not count.
    pub fn keys_free_of_outsiders(&self, range: &Range) -> Result<Query<'_>> {
        let predicate = self.predicate()?;
        let referenced = predicate.referenced_from_outside.clone();
        let free = Predicate { referenced, ..predicate.clone() }.removable();
        Ok(self.keys(Order::Key).select(&format!("{} AND {free}", self.walk(range)?)))
    }

    /// The root rows that have these keys, expired or not.
    pub fn read_roots<'a>(&'a self, family: &'a Family, keys: &Rows) -> Query<'a> {
        let (dialect, root) = (&*self.dialect, family.root());
        let own = KeyColumns::new(dialect, "_m0", root, family.key());
        let among = own.loose(family.is_walked_by_index()).among(keys);
        let rest = format!("{} AS _m0 WHERE {among}", dialect.table(&root.name));
        dialect.select(&all_columns(dialect, Some("_m0"), root), &rest)
    }

    /// Counts the range's first `rows` rows by the letter of [`Predicate::verdict`].
    pub fn count(&self, range: &Range, rows: usize) -> Result<String> {
        let (walk, order) = (self.walk(range)?, self.keys(range.order).order_by(false));
        let first = JudgedRows { first: Some((order.clone(), rows)), ..self.judged_in(range)? };
        let verdict = self.predicate_on(&first, false)?.verdict();
        // No index has positions, so their order would cost a sort.
        let order = match self.walks_positions(range.order) {
            true => String::new(),
            false => format!(" ORDER BY {order}"),
        };
        let judged = format!("SELECT {verdict} AS _verdict FROM {walk}{order} LIMIT {rows}");
        Ok(format!("SELECT _verdict, COUNT(*) FROM ({judged}) AS _rows GROUP BY _verdict"))
    }

    /// Counts the range's removable rows by their [period](super::period_name).
    pub fn count_by_period(&self, range: &Range) -> Result<Option<String>> {
        self.by_period(&self.judged_in(range)?)
    }

    /// A state of 0 or less is of rows that stay.
    pub(super) fn by_period(&self, rows: &JudgedRows) -> Result<Option<String>> {
        let mut predicate = self.predicate_on(rows, false)?;
        Ok(predicate.period.take().map(|state| {
            let (from, removable) = (&rows.from, predicate.removable());
            // MySQL counts each step of a GROUP BY as an update, which the batch cannot account for.
            match self.dialect.engine() {
                Engine::Mysql => format!("SELECT {state} AS _state, 1 FROM {from} AND {removable}"),
                _ => format!(
                    "SELECT {state} AS _state, COUNT(*) FROM {from} AND {removable} GROUP BY 1"
                ),
            }
        }))
    }

    /// Whether a count in this order meets rows with no age that [`Self::count_ageless`] leaves out.
    pub fn meets_ageless(&self, order: Order) -> Result<bool> {
        let age = self.predicate()?.age.as_ref();
        Ok(order != Order::Age || age.is_some_and(|age| age.has_ageless_among_old))
    }

    /// One count for each other range of the age index that may hold rows with no age.
    pub fn count_ageless(&self) -> Result<Vec<String>> {
        let predicate = self.predicate()?;
        let (Some(age), Some(ageless)) = (&predicate.age, predicate.ageless()) else {
            return Ok(Vec::new());
        };
        let test = |range: &String| {
            format!("({}) AND CASE WHEN {ageless} THEN 1 ELSE 0 END = 1", self.in_age_index(range))
        };
        Ok(age.ageless_ranges.iter().map(|range| count_limited(&self.from, &test(range))).collect())
    }

    /// Counts the rows before the cutoff through the age index.
    pub fn count_old(&self) -> Result<String> {
        Ok(format!("SELECT COUNT(*) FROM {}", self.walk(&Range::whole(Order::Age))?))
    }

    /// A statement for the planner to estimate, which is never run.
    pub fn all_expired(&self) -> Result<String> {
        Ok(format!("SELECT 1 FROM {} WHERE {}", self.from, self.predicate()?.old()))
    }

    /// The position in age order of the range's oldest removable row.
    pub fn oldest(&self, range: &Range) -> Result<Query<'_>> {
        let (keys, walk, removable) =
            (self.keys(Order::Age), self.walk(range)?, self.predicate()?.removable());
        Ok(keys.select(&format!("{walk} AND {removable} ORDER BY {} LIMIT 1", keys.named[0].0)))
    }

    /// The statement that reads a range, for `plan`.
    pub fn describe_read(&self, order: Order) -> Result<String> {
        let (from, keys) = (self.indexed(order), self.keys(order));
        Ok(format!(
            "SELECT * FROM {from} WHERE <range of {}> AND {} ORDER BY {}",
            keys.names(),
            self.predicate()?.removable(),
            keys.order_by(false)
        ))
    }

    /// The FROM and WHERE of a range, whatever its rows hold.
    fn walk(&self, range: &Range) -> Result<String> {
        let mut test = self.keys(range.order).within(range);
        if let (Order::Age, Some(age)) = (range.order, &self.predicate()?.age) {
            test = format!("({}) AND {test}", self.in_age_index(&age.before_range));
        }
        Ok(format!("{} WHERE {test}", self.indexed(range.order)))
    }

    fn removable_in(&self, range: &Range, order: Order) -> Result<String> {
        let order = self.keys(order).order_exactly();
        let removable = self.predicate_on(&self.judged_in(range)?, false)?.removable();
        Ok(format!("{} AND {removable} ORDER BY {order}", self.walk(range)?))
    }

    pub(super) fn judged_in(&self, range: &Range) -> Result<JudgedRows> {
        let has_last_key = range.order == Order::Key && range.end.is_some();
        let last_first = has_last_key.then(|| self.keys(Order::Key).order_by(true));
        Ok(JudgedRows { from: self.walk(range)?, first: None, last_first })
    }
}

/// Counts up to [`COUNT_LIMIT`] rows.
pub fn count_limited(from: &str, test: &str) -> String {
    let rows = format!("SELECT 1 AS one FROM {from} WHERE {test} LIMIT {COUNT_LIMIT}");
    format!("SELECT COUNT(*) FROM ({rows}) AS _rows")
}
