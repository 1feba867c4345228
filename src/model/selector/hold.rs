//! Which rows a legal hold keeps.

use serde::{Deserialize, Serialize};

use super::Selector;
use super::age_column::Age;
use crate::model::schema::{Condition, Join, Table};

/// A legal hold, as it bears on the table whose log names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    /// Applies to the last table of `ancestors`, or to the log's own table if there are none.
    pub selector: Selector,
    /// The column that `since` and `before` are about.
    pub age: Option<Age>,
    /// The way up to the table that the hold was placed on, nearest parent first.
    pub ancestors: Vec<(Join, Table)>,
    /// The `where` of the child at each such step that has one. A reader that ignores these only
    /// keeps more rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<(usize, Condition)>,
}

impl Hold {
    /// How the id starts where a hold stands for the rows that a `keep_at_least` keeps.
    pub const MINIMUM: &str = "keep_at_least";

    /// The id by which people know a hold. A subject's has a part for each block.
    pub fn group_id(id: &str) -> &str {
        id.split(['-', '.']).next().unwrap_or(id)
    }

    pub fn is_minimum(&self) -> bool {
        self.id.starts_with(Self::MINIMUM)
    }
    pub fn has_same_path(&self, other: &Hold) -> bool {
        (&self.ancestors, &self.conditions) == (&other.ancestors, &other.conditions)
    }

    /// Joins holds that differ only in the values of their one column, so that a row is looked up
    /// once and not once for each hold.
    pub fn merged<'a>(holds: impl IntoIterator<Item = &'a Hold>) -> Vec<Hold> {
        let (mut single, mut others): (Vec<Hold>, _) = (Vec::new(), Vec::new());
        for hold in holds {
            let [(column, values)] = hold.selector.matches.as_slice() else {
                others.push(hold.clone());
                continue;
            };
            let is_alike = |known: &&mut Hold| {
                let (one, other) = (&known.selector, &hold.selector);
                (one.since, one.before, &one.matches[0].0) == (other.since, other.before, column)
                    && one.within == other.within
                    && known.age == hold.age
                    && known.has_same_path(hold)
            };
            match single.iter_mut().find(is_alike) {
                Some(known) => known.selector.matches[0].1.extend_from_slice(values),
                None => single.push(hold.clone()),
            }
        }
        single.extend(others);
        single
    }
}
