//! What an engine must implement: one trait for each concern, with the types that it speaks in.

mod access;
mod advice;
mod catalog;
mod changes;
mod client;
mod history;
mod lookup;
mod partitions;
pub mod platform;
mod server_id;
mod settings;
pub mod signals;
mod slots;
mod text_rows;

pub use access::{Access, Account, GrantNeed, GrantRules, Privilege, denied_writes, is_denied};
pub use advice::{Advice, index_name};
pub use catalog::{
    Catalog, ForeignKey, Index, ListedTable, OidColumn, OnDelete, PENDING_PREFIX, PendingIndex,
    Publication, TableProperties, TableSize, TriggerEvent, UniqueIndex, UpdateFacts, Visible,
    pending_index_name, table_name,
};
pub use changes::{
    ChangeCounters, ChangeCounts, Counter, CounterSupport, Excess, FingerprintCheck,
    no_such_counter, parse_changes, total,
};
pub use client::{Client, Role, Server, Sink};
pub use history::{DurabilityRisk, HistoryStorage, InsertRules, OWN_KEY, without_value};
pub use lookup::{choose_key, choose_table, is_not_float, splits};
pub use partitions::{Partition, Partitioning, no_longer_fits};
pub use platform::Platform;
pub use server_id::ServerId;
pub use settings::{Quoting, Settings, Zone, read_zone};
pub use signals::{
    Backlog, FOLLOWS_ANOTHER, FOLLOWS_NONE, FlowControl, Following, LogHead, SeenStatement,
    SeenStatements, Signals, Standby, Upstream, Waiter, no_such_signal, read_waiters, session_list,
};
pub use slots::{host_name, lock_number, runner_name};
pub use text_rows::{TextRows, cell, digest, first_cells, first_row, number, parse_count};

/// One connection to any engine.
pub trait Driver:
    Client
    + Catalog
    + Access
    + Settings
    + ChangeCounters
    + Partitioning
    + Signals
    + HistoryStorage
    + Advice
{
}
