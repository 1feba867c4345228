//! The ways to walk a table. The choice decides the order, the index and the first range.

use std::ops::Bound;

use super::scanner::Scanner;
use crate::db::source::Source;
use crate::db::{Order, PositionUse, Range, Selection};
use crate::model::error::Result;

use crate::policy::Action;
use crate::run::context::sizes::Sizes;
use crate::run::summary::Kept;

/// The rows of the first look, which tells a run with nothing to do from one with a backlog.
pub const FIRST_LOOK_ROWS: usize = 2_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    /// Along the key, from end to end.
    Key,
    /// Along the key or the positions where expired rows lie close together, and along the age
    /// index elsewhere.
    Age,
    /// Through the table's pages, from end to end, where the key would jump between them.
    Position,
}

impl Walk {
    /// The walk that costs least. An export goes by key, since it leaves its rows behind.
    pub fn choose(selection: &Selection, action: Action) -> Self {
        if selection.age_index.is_some() && action.changes_source() {
            Walk::Age
        } else if selection.positions == PositionUse::Always {
            Walk::Position
        } else {
            Walk::Key
        }
    }

    /// The order in which the whole table is counted.
    pub fn order(self) -> Order {
        match self {
            Walk::Key => Order::Key,
            Walk::Age => Order::Age,
            Walk::Position => Order::Position,
        }
    }

    /// The order of the recount after a pass. An update can move a row that the pass had to spare
    /// behind a count by position, but not behind one by key.
    pub fn order_after(self, spared: &Kept) -> Order {
        match self {
            Walk::Position if spared.locked + spared.changed > 0 => Order::Key,
            _ => self.order(),
        }
    }

    /// The index's name, for `plan`.
    pub fn index(self, selection: &Selection) -> Option<String> {
        match self {
            Walk::Key => selection.family.root().key_index.clone(),
            Walk::Age => selection.age_index.clone(),
            Walk::Position => None,
        }
    }

    /// The range of the first fresh pass. `None` leaves the rest to the recount.
    pub async fn first_range(
        self,
        source: &mut dyn Source,
        has_resumed: bool,
    ) -> Result<Option<Range>> {
        Ok(match self {
            Walk::Key | Walk::Position if has_resumed => None,
            Walk::Position => source.range_of_positions(u64::MAX).await?,
            Walk::Key => source
                .last_key()
                .await?
                .map(|end| Range { end: Some(end), ..Range::whole(Order::Key) }),
            Walk::Age => source.dense_range().await?.or(Some(Range::whole(Order::Age))),
        })
    }

    pub fn scanner(self, range: Range, sizes: Sizes) -> Scanner {
        let ends_when_sparse = match self {
            Walk::Key | Walk::Position => false,
            Walk::Age => match range.order {
                Order::Key => true,
                Order::Age => false,
                Order::Position => matches!(range.start, Bound::Included(_)),
            },
        };
        Scanner::new(range, ends_when_sparse, sizes)
    }

    /// Where to look for the oldest expired row, and in windows of how many rows. Along the key
    /// this covers only the rest of the pass, and so gives a lower bound.
    pub fn search_for_oldest(self, left: Option<Range>, sizes: Sizes) -> (Range, usize) {
        match self {
            Walk::Key | Walk::Position => {
                (left.unwrap_or(Range::whole(self.order())), sizes.max_window)
            }
            Walk::Age => (Range::whole(Order::Age), FIRST_LOOK_ROWS),
        }
    }
}
