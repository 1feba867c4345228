//! Walks a range in bounded windows, and reads whole families.

use std::collections::HashSet;
use std::ops::Bound;

use crate::db::source::{MAX_FAMILY_BYTES, SPARSE, Source};
use crate::db::{MAX_KEY_LIST, Order, Range};
use crate::model::error::{Kind, Result};
use crate::model::row::{Chunk, FamilyId, Row, Rows, family_id};
use crate::model::schema::Family;
use crate::run::context::sizes::Sizes;

/// A family past this, or past [`MAX_FAMILY_BYTES`], stays in the source, counted as `failed`.
pub const MAX_FAMILY_ROWS: usize = 250_000;

/// What a window should weigh, and the weight at which it is cut short.
const PAGE_BYTES: usize = 3 << 20;
const MAX_PAGE_BYTES: usize = 12 << 20;

/// A window this long, and mostly young, shows that a dense stretch has ended.
const TELLING_WINDOW: usize = 1_000;

/// A range of keys costs less than a list of them while it passes over no more rows than this for
/// each that it deletes.
const ROWS_PER_LISTED_KEY: usize = 3;

/// About how many rows PostgreSQL passes over in the time that it takes to find one by its key.
const ROWS_PER_LOOKUP: usize = 32;

#[derive(Default)]
pub struct ScannedPage {
    pub chunk: Chunk,
    /// Whether a range statement over these rows would pass over few others.
    pub is_dense: bool,
    /// In a walk by position, where each root is.
    pub positions: Rows,
    pub covered: usize,
    pub oversized: u64,
}

pub struct Scanner {
    /// `None` once the walk has ended.
    pub left: Option<Range>,
    /// The age index can find the rest more cheaply than a walk over young rows.
    ends_when_sparse: bool,
    window: usize,
    max_window: usize,
    /// A row whose age changes can be met twice, and one segment must name a family once.
    seen: HashSet<FamilyId>,
    /// The keys to read in place of the range, in their own order, and how many have been read.
    list: Option<(Rows, usize)>,
}

impl Scanner {
    pub fn new(range: Range, ends_when_sparse: bool, sizes: Sizes) -> Self {
        Self {
            ends_when_sparse,
            left: Some(range),
            window: sizes.first_window,
            max_window: sizes.max_window,
            seen: HashSet::new(),
            list: None,
        }
    }

    /// `range` holds the keys, and is what a checkpoint says is left until all have been read.
    pub fn of_list(keys: Rows, range: Range, sizes: Sizes) -> Self {
        Self { list: Some((keys, 0)), ..Self::new(range, false, sizes) }
    }

    pub fn has_list(&self) -> bool {
        self.list.is_some()
    }

    pub fn start_segment(&mut self) {
        self.seen.clear();
    }

    /// The size of the next window of a walk that reads only keys.
    pub fn widen(&mut self) -> usize {
        self.window = self.window.saturating_mul(4).min(self.max_window);
        self.window
    }

    /// Takes the next `rows` rows, removable or not, off the walk. Says if there were that many.
    pub async fn window(
        &mut self,
        source: &mut dyn Source,
        rows: usize,
    ) -> Result<Option<(Range, bool)>> {
        let Some(left) = self.left.clone() else { return Ok(None) };
        let Some(boundary) = source.boundary(&left, rows).await? else {
            self.left = None;
            return Ok(Some((left, false)));
        };
        let (window, rest) = left.split(boundary);
        self.left = Some(rest);
        Ok(Some((window, true)))
    }

    /// Takes note of how many rows of a window were removable, and says if that is dense.
    pub fn observe(&mut self, order: Order, covered: usize, removable: usize) -> bool {
        if self.ends_when_sparse
            && covered >= TELLING_WINDOW.min(self.max_window)
            && removable * SPARSE < covered
        {
            self.left = None;
        }
        match order {
            Order::Key => removable * ROWS_PER_LISTED_KEY >= covered,
            Order::Age => false,
            Order::Position => removable * ROWS_PER_LOOKUP >= covered,
        }
    }

    /// Reads the removable families among the next rows, of which it passes over at most `limit`.
    pub async fn page(
        &mut self,
        source: &mut dyn Source,
        family: &Family,
        limit: usize,
    ) -> Result<ScannedPage> {
        let before = self.left.clone();
        loop {
            let most = if family.has_children() || self.has_list() {
                limit.min(MAX_KEY_LIST)
            } else {
                limit
            };
            let rows = self.window.min(most).max(1);
            match self.try_page(source, family, rows).await {
                Ok(Some(page)) => {
                    if let Some((keys, read)) = &mut self.list {
                        *read += rows;
                        self.left.take_if(|_| *read >= keys.len());
                    }
                    return Ok(page);
                }
                Ok(None) => {}
                Err(error) if error.kind == Kind::Interrupted && rows > 1 => {}
                Err(error) => return Err(error),
            }
            self.left = before.clone();
            self.window = (rows / 4).max(1);
        }
    }

    /// `None` if the window's families are too heavy to read together.
    async fn try_page(
        &mut self,
        source: &mut dyn Source,
        family: &Family,
        rows: usize,
    ) -> Result<Option<ScannedPage>> {
        if let Some((keys, read)) = &self.list {
            let keys: Rows = (*read..keys.len().min(read + rows)).map(|at| keys.row(at)).collect();
            let bytes = if keys.len() > 1 { MAX_PAGE_BYTES } else { MAX_FAMILY_BYTES };
            return match source.read_listed(&keys, bytes).await? {
                Some(roots) => {
                    let page = ScannedPage { covered: keys.len(), ..ScannedPage::default() };
                    self.with_children(source, family, roots, (rows, Order::Key), page).await
                }
                None => Ok((rows == 1).then(|| oversized(family))),
            };
        }
        let end = self.left.as_ref().and_then(|left| left.end.clone());
        let Some((window, is_full)) = self.window(source, rows).await? else {
            return Ok(Some(ScannedPage::default()));
        };
        let page = source.read(&window, MAX_PAGE_BYTES).await?;
        let (mut roots, mut positions) = (page.rows, page.positions);
        let covered = if page.cut.is_some() { roots.len() } else { rows };
        if let Some(cut) = page.cut {
            self.left = Some(Range { order: window.order, start: Bound::Excluded(cut), end });
        }
        let is_dense = self.observe(window.order, covered, roots.len());
        let covered = if is_full { covered } else { roots.len() };
        if roots.bytes() > MAX_FAMILY_BYTES {
            self.window = 1;
            return Ok(Some(oversized(family)));
        }
        // Along the age index, a position that stands in for a key may have got a new row meanwhile.
        if window.order == Order::Position
            || window.order == Order::Age && family.is_walked_by_position()
        {
            (roots, positions) = self.first_met(family, roots, positions);
        }
        let page = ScannedPage { is_dense, positions, covered, ..ScannedPage::default() };
        self.with_children(source, family, roots, (rows, window.order), page).await
    }

    /// Fills a page with the roots of a window of `rows` rows, and with their children.
    async fn with_children(
        &mut self,
        source: &mut dyn Source,
        family: &Family,
        mut roots: Rows,
        (rows, order): (usize, Order),
        page: ScannedPage,
    ) -> Result<Option<ScannedPage>> {
        let mut chunk = Chunk { tables: vec![Rows::default(); family.members.len()] };
        if family.has_children() && !roots.is_empty() {
            let keys;
            (roots, keys) = self.unseen(family, &roots);
            let (mut room, mut bytes) =
                (MAX_FAMILY_ROWS, if keys.len() > 1 { MAX_PAGE_BYTES } else { MAX_FAMILY_BYTES });
            for member in 1..family.members.len() {
                match source.read_children(member, &keys, room, bytes).await? {
                    Some(children) => {
                        (room, bytes) = (room - children.len(), bytes - children.bytes());
                        chunk.tables[member] = children;
                    }
                    None if keys.len() > 1 && rows > 1 => return Ok(None),
                    None => return Ok(Some(oversized(family))),
                }
            }
            if order == Order::Age {
                self.seen.extend(keys.iter().map(family_id));
            }
        }
        chunk.tables[0] = roots;
        let fitting = page.covered.max(1).saturating_mul(PAGE_BYTES) / chunk.bytes().max(1);
        self.window = fitting.min(self.window.saturating_mul(4)).clamp(1, self.max_window);
        Ok(Some(ScannedPage { chunk, ..page }))
    }

    /// Leaves out each row that an update has moved ahead of the walk since this segment took it.
    fn first_met(&mut self, family: &Family, roots: Rows, positions: Rows) -> (Rows, Rows) {
        let keys = roots.project(family.key_columns());
        let is_new: Vec<bool> = keys.iter().map(|key| self.seen.insert(family_id(key))).collect();
        if !is_new.contains(&false) {
            return (roots, positions);
        }
        let kept =
            |rows: Rows| rows.iter().zip(&is_new).filter(|it| *it.1).map(|it| it.0).collect();
        (kept(roots), kept(positions))
    }

    /// The roots that this segment does not have yet, and their keys.
    fn unseen(&self, family: &Family, roots: &Rows) -> (Rows, Rows) {
        let (mut rows, mut keys, mut key) = (Rows::default(), Rows::default(), Vec::new());
        for root in roots.iter() {
            key.clear();
            root.project(family.root().key_columns(), &mut key);
            if !self.seen.contains(&family_id(Row(&key))) {
                rows.push(root);
                keys.push(Row(&key));
            }
        }
        (rows, keys)
    }
}

fn oversized(family: &Family) -> ScannedPage {
    tracing::warn!(
        "a row of {} stays: with its children it is over {MAX_FAMILY_ROWS} rows or {} MiB",
        family.root().label,
        MAX_FAMILY_BYTES >> 20
    );
    let chunk = Chunk { tables: vec![Rows::default(); family.members.len()] };
    ScannedPage { chunk, covered: 1, oversized: 1, ..ScannedPage::default() }
}
