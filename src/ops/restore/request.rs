//! What a restore is asked to do.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Shape;
use super::hold::RestoreHome;
use crate::archive::Log;
use crate::model::selector::Selector;
use crate::monitor::{Gate, Progress};
use crate::policy::{Config, Endpoint};

pub struct Restore {
    /// The policy, or `DATABASE/TABLE`.
    pub name: String,
    pub log: Arc<Log>,
    /// The table's other policies, whose rows are theirs to restore.
    pub other_policies: Vec<String>,
    pub selector: Selector,
    /// Only the rows that these runs took, as typed.
    pub runs: Vec<String>,
    pub all_versions: bool,
    pub to: Endpoint,
    /// That database's name in the policy file.
    pub to_name: Option<String>,
    pub shape: Shape,
    /// Set where the rows return to a table from which a run would take them again.
    pub home: Option<RestoreHome>,
    /// Says where to find rows that were archived `into` a table.
    pub config: Option<Arc<Config>>,
    pub gate: Option<Arc<dyn Gate>>,
    pub progress: Arc<Progress>,
    pub stop: CancellationToken,
}
