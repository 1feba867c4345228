//! What a search found: each row with its place and its fate, and the places that it could not read.

use std::sync::Arc;

use crate::archive::{KeptRows, SubjectPlace};
use crate::holds::erasures::Mark;
use crate::model::row::Key;
use crate::model::schema::{Family, Table};
use crate::model::selector::Selector;
use crate::policy::Policy;

/// From the weakest to the strongest. Where two blocks see one row, the stronger holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowFate {
    /// No rule would change it.
    Unchanged,
    /// Nobody can tell whether it is the erased person's.
    Undecided,
    Due,
    Left(String),
    Kept(KeptRows),
}

impl RowFate {
    pub fn strength(&self) -> u8 {
        match self {
            Self::Unchanged => 0,
            Self::Undecided => 1,
            Self::Due => 2,
            Self::Left(_) => 3,
            Self::Kept(_) => 4,
        }
    }
}

pub struct Sight {
    /// A position in [`Survey::sites`].
    pub site: usize,
    pub place: SubjectPlace,
    pub table: Arc<Table>,
    pub row: Key,
    pub mark: Mark,
    /// For a row that came with its parent in a live table, the position of its root's sight.
    pub root: Option<usize>,
    /// The site's selector took the row itself, and not one above it.
    pub is_match: bool,
    pub fate: RowFate,
    /// In a replay, the position of the erasure that it belongs to.
    pub erasure: Option<usize>,
}

/// One table of a block, in one live table or in the whole archive.
#[derive(Clone)]
pub struct SearchSite {
    pub map: usize,
    pub table: usize,
    pub place: SubjectPlace,
    pub selector: Selector,
    /// What a run there would go by. `None` for the archive.
    pub live: Option<(Arc<Policy>, Arc<Family>)>,
    /// Leave out the archived families in which the table hangs below these.
    pub skip_under: Vec<String>,
    pub redacts: bool,
}

#[derive(Default)]
pub struct Survey {
    /// Within a block, parents come first.
    pub sites: Vec<SearchSite>,
    pub sights: Vec<Sight>,
    pub troubles: Vec<(SubjectPlace, String)>,
}

impl Survey {
    pub fn at(&self, site: usize) -> impl Iterator<Item = &Sight> + Clone {
        self.sights.iter().filter(move |sight| sight.site == site)
    }

    pub fn due(&self) -> usize {
        self.sights.iter().filter(|sight| sight.fate == RowFate::Due).count()
    }
}
