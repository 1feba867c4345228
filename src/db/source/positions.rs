//! Cutting a PostgreSQL table into windows, by its rows' physical positions.

use std::ops::Bound;

use super::session::Session;
use crate::db::driver::Driver;
use crate::db::selection::Selection;
use crate::db::sql::{Order, Range, SqlBuilder};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Key, Value};

/// The most pages in one window, however few rows they have. That is 128 MiB of each table.
const MAX_PAGES: u32 = 16_384;

/// A `ctid`. Items count from 1, so item 0 lies before all of its page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    page: u32,
    item: u16,
}

impl Position {
    fn of(key: &Key) -> Result<Self> {
        let parse = || {
            let Value::Text(text) = key.row().get(0)? else { return None };
            let (page, item) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
            Some(Self { page: page.parse().ok()?, item: item.parse().ok()? })
        };
        parse().ok_or_else(|| Error::failed("a row's position cannot be read"))
    }

    fn key(self) -> Key {
        let mut key = Vec::new();
        Value::Text(&format!("({},{})", self.page, self.item)).encode(&mut key);
        Key(key)
    }
}

/// Cuts a table of this many pages into windows. The last has no end, in case the table grows.
pub(super) fn windows_of_pages(pages: u32) -> Vec<Range> {
    let (length, key) = (MAX_PAGES / 2, |page| Position { page, item: 0 }.key());
    let window = |first: u32| Range {
        order: Order::Position,
        start: Bound::Excluded(key(first)),
        end: first.checked_add(length).filter(|next| *next < pages).map(key),
    };
    (0..pages.max(1)).step_by(length as usize).map(window).collect()
}

/// Takes an age and a position, and gives that age with a position past every row.
pub(super) fn after_equal_ages(boundary: &Key) -> Key {
    let last = Position { page: u32::MAX, item: u16::MAX }.key();
    Key([boundary.row().split(1).0.0, last.row().0].concat())
}

/// How many of the first `keys` keys belong to a row that is stored before that of the key before.
pub async fn count_backward_steps(
    driver: &mut dyn Driver,
    selection: &Selection,
    keys: usize,
) -> Result<u64> {
    let sql = SqlBuilder::new(driver.dialect(), selection.clone().into());
    driver.count(&sql.count_backward_steps(keys)).await
}

impl Session {
    /// The table's pages, and a position past every row that it has now.
    pub(super) async fn extent(&mut self) -> Result<(u32, Key)> {
        let pages = self.driver.pages(&self.sql.selection.family.root().name).await?;
        let page = pages.ok_or_else(|| Error::failed("the table's size cannot be read"))?;
        Ok((page, Position { page, item: 0 }.key()))
    }

    /// A count to the table's end would miss rows that a rewrite moved behind it.
    pub(super) async fn confirm_file(&mut self, is_start: bool) -> Result<()> {
        let now = self.driver.first_cell(&self.sql.file_number()).await?;
        match self.file_number.replace(now.clone()) {
            Some(before) if before != now && !is_start => {
                let table = &self.sql.selection.family.root().label;
                Err(Error::new(Kind::SchemaChanged, format!("{table} was rewritten")))
            }
            _ => Ok(()),
        }
    }

    /// The end of a window that has at most `rows` rows, unless more share its one position. `None`
    /// if the range has no more than that.
    pub(super) async fn position_boundary(
        &mut self,
        range: &Range,
        rows: usize,
    ) -> Result<Option<Key>> {
        let start = match &range.start {
            Bound::Included(key) | Bound::Excluded(key) => Position::of(key)?,
            Bound::Unbounded => Position { page: 0, item: 0 },
        };
        let end = match &range.end {
            Some(end) => Position::of(end)?,
            None => {
                self.confirm_file(range.start == Bound::Unbounded).await?;
                Position::of(&self.extent().await?.1)?
            }
        };
        // Several tables must be sorted, so only about as many pages are read as the last window took.
        let mut pages = match self.sql.selection.family.keyless().is_some_and(|it| it.spans_tables)
        {
            true => ((self.pages_per_row * rows as f64 * 1.25) as u32).saturating_add(2),
            false => MAX_PAGES,
        };
        loop {
            pages = pages.min(MAX_PAGES);
            let limit = end.min(Position { page: start.page.saturating_add(pages), item: 0 });
            let part = Range { end: Some(limit.key()), ..range.clone() };
            if let Some(next) =
                self.driver.fetch_key(&self.sql.position_after(&part, rows)?).await?
            {
                let next = Position::of(&next)?;
                self.pages_per_row =
                    f64::from(next.page.saturating_sub(start.page)) / rows.max(1) as f64;
                let before = Position { item: next.item.saturating_sub(1), ..next };
                return Ok(Some(if before > start { before } else { next }.key()));
            }
            if limit == end || pages == MAX_PAGES {
                return Ok((limit < end).then(|| limit.key()));
            }
            pages *= 4;
        }
    }
}
