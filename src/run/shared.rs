//! What all the attempts of one run share.

use std::sync::{Arc, OnceLock};

use super::context::environment::Environment;
use super::context::sizes::Sizes;
use super::context::stats::Stats;
use super::context::stop::StopSignal;
use super::limits::budget::Budget;
use crate::checkpoint::known_logs::Logs;
use crate::db::source::FirstMatch;
use crate::holds::index::DatabaseNames;
use crate::policy::Policy;

pub struct RunState {
    pub environment: Arc<dyn Environment>,
    pub policy: Arc<Policy>,
    pub logs: Logs,
    pub names: Arc<DatabaseNames>,
    pub stats: Arc<Stats>,
    pub stop: StopSignal,
    pub sizes: Sizes,
    /// Set by the first attempt that gets as far as counting, and kept by all later ones.
    pub budget: OnceLock<Arc<Budget>>,
    pub first_match: OnceLock<Arc<FirstMatch>>,
    /// Set where the run is part of an erasure, and its policy has no rule of its own.
    pub chosen: Option<ChosenRows>,
}

/// One person's rows in a table.
pub struct ChosenRows {
    pub keys: crate::model::row::Rows,
    /// Each statement checks it again, since a key may have gone to somebody else.
    pub selector: Arc<crate::model::selector::Selector>,
}
