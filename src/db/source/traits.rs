//! The traits through which a run reaches its database. The simulation implements them too.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::chains::Chains;
use super::first_match::FirstMatch;
use super::periods::PeriodCounts;
use super::referrers::{ChainOrder, CircleKeys, Referrers};
use crate::db::driver::{Driver, Partition, Server};
use crate::db::sql::{Order, PartitionView, Range, Span};
use crate::model::error::{Error, Result};
use crate::model::row::{Key, Roster, Rows};
use crate::model::schema::{Family, Table, TableName};
use crate::model::selector::Hold;

/// What a pass takes as expired, and what keeps a row all the same.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub cutoff: Option<Timestamp>,
    /// The holds in each family member's log.
    pub holds: Vec<Vec<Hold>>,
    /// The only rows that may be read as removable, where the `where` reads its own table.
    pub first_match: Option<Arc<FirstMatch>>,
    /// Under `unlink`, the rows that may go before a removable row that references them.
    pub on_circles: Arc<CircleKeys>,
    /// In an erasure, the only rows that are removable.
    pub only: Option<Arc<crate::model::selector::Selector>>,
}

/// Removable rows of a range, in its order.
#[derive(Debug, Default)]
pub struct Page {
    pub rows: Rows,
    /// In a range of [`Order::Position`], where each row is.
    pub positions: Rows,
    /// Where the page ends, if its byte budget ran out before the range did.
    pub cut: Option<Key>,
}

/// What an open transaction has deleted so far.
#[derive(Debug, Default)]
pub struct Taken {
    pub roster: Roster,
    /// Rows of each family member, and then what [`Family::unlinked_in`] reads.
    pub counts: Vec<u64>,
}

/// The rows of a stretch, by what becomes of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowCounts {
    pub seen: u64,
    pub removable: u64,
    pub held: u64,
    pub minimum: u64,
    pub referenced: u64,
    pub highest_id: u64,
    pub no_age: u64,
    pub newest: u64,
    pub no_period: u64,
}

impl std::ops::AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.seen += other.seen;
        self.removable += other.removable;
        self.held += other.held;
        self.minimum += other.minimum;
        self.referenced += other.referenced;
        self.highest_id += other.highest_id;
        self.no_age += other.no_age;
        self.newest += other.newest;
        self.no_period += other.no_period;
    }
}

/// Reads the selection's rows, and changes nothing.
#[async_trait]
pub trait Reader: Send {
    /// Sets what "removable" means in every later call.
    async fn set_scope(&mut self, scope: &Scope) -> Result<()>;

    async fn last_key(&mut self) -> Result<Option<Key>>;

    /// A range of keys or positions with many expired rows, if the age index shows one.
    async fn dense_range(&mut self) -> Result<Option<Range>>;

    /// All of the table's positions, if that is the cheapest way to this many expired rows.
    async fn range_of_positions(&mut self, _expired: u64) -> Result<Option<Range>> {
        Ok(None)
    }

    /// The position of the range's `rows`-th row, removable or not.
    async fn boundary(&mut self, range: &Range, rows: usize) -> Result<Option<Key>>;

    /// A boundary at or after this one, across which no row can move while its age stays the same.
    fn firm_boundary(&self, _order: Order, boundary: Key) -> Key {
        boundary
    }

    /// Whether ranges in this order are of physical positions. A boundary may then come after fewer rows than
    /// were asked for, and only a range that a boundary ends is sure to be quick to read.
    fn walks_positions(&self, _order: Order) -> bool {
        false
    }

    async fn read(&mut self, range: &Range, max_bytes: usize) -> Result<Page>;

    async fn read_keys(&mut self, range: &Range) -> Result<Rows>;

    /// The rows of one child table that belong to these roots. `None` if they pass either limit.
    async fn read_children(
        &mut self,
        member: usize,
        roots: &Rows,
        max_rows: usize,
        max_bytes: usize,
    ) -> Result<Option<Rows>>;

    /// The families that have these keys now, expired or not, as `family` describes them.
    async fn present(&mut self, family: &Family, keys: &Rows) -> Result<Roster>;

    /// Counts the range's first `rows` rows. In age order it sees only those rows with no age
    /// that lie among the old ones.
    async fn count(&mut self, range: &Range, rows: usize) -> Result<RowCounts>;

    /// Counts the other rows with no age through the age index, up to a limit.
    async fn count_ageless(&mut self) -> Result<u64>;

    /// The age of the range's oldest removable row.
    async fn oldest(&mut self, range: &Range) -> Result<Option<Timestamp>>;

    /// About how many rows are expired.
    async fn estimate(&mut self) -> Result<Option<u64>>;

    /// Whether a second connection's reads would hold up our own commits, as without SQLite's WAL.
    async fn reads_block_writes(&mut self) -> Result<bool>;

    /// The range's expired rows, whether or not something keeps them, for [`FirstMatch::new`].
    async fn hash_expired(&mut self, range: &Range) -> Result<Vec<u64>>;

    /// Adds the range's roots, and the references to them from inside the family.
    async fn add_chains(&mut self, range: &Range, chains: &mut Chains) -> Result<()>;

    /// Adds the range's removable roots, and the references to them that `unlink` would clear.
    async fn add_referrers(&mut self, range: &Range, referrers: &mut Referrers) -> Result<()>;

    async fn order_chains(&mut self, referrers: &Referrers) -> Result<ChainOrder>;

    /// The removable rows that have these keys, in the keys' order. `None` if they pass the limit.
    async fn read_listed(&mut self, keys: &Rows, max_bytes: usize) -> Result<Option<Rows>>;
}

/// Deletes one batch in one transaction.
#[async_trait]
pub trait Mutator: Send {
    /// Starts a deleting transaction. Fails with `Kind::SchemaChanged` rather than go on to a
    /// DELETE that could not be rolled back.
    async fn begin(&mut self) -> Result<()>;

    /// The span's removable rows under each period of `retain_from`. `None` without that rule.
    async fn removable_by_period(&mut self, _span: Span<'_>) -> Result<Option<PeriodCounts>> {
        Ok(None)
    }

    /// Deletes the removable families of the span, and returns exactly what they held.
    async fn take(&mut self, span: Span<'_>) -> Result<Taken>;

    /// Deletes the removable families of the span, and returns the rows of each member. Under
    /// `action = "redact"` it redacts them instead, after which they are no longer removable.
    async fn purge(&mut self, span: Span<'_>) -> Result<Vec<u64>>;

    /// Fails with `Kind::SchemaChanged` unless the tables are as preflight saw them, and with
    /// `Kind::UnexpectedChanges` if the server counted more than these rows of each member.
    async fn confirm(&mut self, deleted: &[u64]) -> Result<()>;

    async fn commit(&mut self) -> Result<()>;

    /// Fails with `Kind::PartialRollback` if the server says that some changes stay.
    async fn rollback(&mut self) -> Result<()>;

    /// Those of the keys whose rows nobody has locked. `None` if this server or account cannot tell.
    async fn unlocked(&mut self, keys: &Rows) -> Result<Option<Rows>>;
}

/// The slot locks that keep other runners off the family's tables.
#[async_trait]
pub trait Locks: Send {
    /// Takes the slot on every table of the family, or fails with `Kind::Busy`.
    async fn lock(&mut self, slot: u8) -> Result<()>;

    async fn unlock(&mut self, slot: u8) -> Result<()>;
}

/// Removes a whole partition: moves its rows to a private table, then drops or returns them.
#[async_trait]
pub trait Partitions: Send {
    /// Partitions by the age column whose whole range is before the cutoff.
    async fn expired_partitions(&mut self, cutoff: Timestamp) -> Result<Vec<Partition>>;

    /// Whether a partition is a table with a name of its own, as on PostgreSQL.
    fn partitions_are_tables(&self) -> bool;

    /// Sets which rows every later call of [`Reader`] sees.
    fn look_at(&mut self, view: PartitionView<'_>);

    async fn has_rows_in(&mut self, partition: &Partition) -> Result<bool>;

    /// Whether the partition exists, and has at least this many rows.
    async fn has_at_least(&mut self, partition: &Partition, rows: u64) -> Result<bool>;

    /// Whether the bounds of the partition in view, which lie before the cutoff, leave no row that
    /// must stay.
    async fn bounds_suffice(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Ranges of positions that together cover a table. `None` where it cannot be read by its pages.
    async fn page_windows(&mut self, _table: &TableName) -> Result<Option<Vec<Range>>> {
        Ok(None)
    }

    /// Counts the rows in one of those windows, and those of them that are removable.
    async fn count_pages(
        &mut self,
        _view: PartitionView<'_>,
        _window: &Range,
    ) -> Result<RowCounts> {
        Err(Error::failed("the table cannot be read by its pages"))
    }

    /// Whether removing the rows in view would make the server give out their automatic ids again.
    async fn holds_highest_id(&mut self) -> Result<bool>;

    /// Notes what putting the partition back will need to know. `None` if that would take inserts
    /// that fire a trigger, which could change the rows or others.
    async fn prepare_return(&mut self, partition: &Partition) -> Result<Option<Partition>>;

    /// Moves the partition's rows to the private table. It gives up rather than queue for its lock.
    async fn detach(&mut self, partition: &Partition) -> Result<()>;

    /// Describes a private table, or a partition that is a table.
    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>>;

    async fn drop_private(&mut self, partition: &Partition) -> Result<()>;

    /// Drops the partition if detaching left it in place and empty, as on MySQL.
    async fn drop_if_empty(&mut self, partition: &Partition) -> Result<()>;

    /// Returns the private table's rows to the table. It can be repeated from any point.
    async fn put_back(&mut self, partition: &Partition) -> Result<()>;

    /// Lets the default partition take rows of the partition's range again.
    async fn unfence(&mut self, partition: &Partition) -> Result<()>;

    async fn is_detached(&mut self, partition: &Partition) -> Result<bool> {
        Ok(self.describe(&partition.private).await?.is_some())
    }
}

/// One connection to the source, bound to one selection. It is all that a run sees of a database.
#[async_trait]
pub trait Source: Reader + Mutator + Locks + Partitions {
    fn session_id(&self) -> Option<u64>;

    async fn server(&mut self) -> Result<Server>;

    async fn ping(&mut self) -> Result<()>;

    async fn close(&mut self);

    /// The raw connection, for checks of the catalog. The simulation has none.
    fn driver(&mut self) -> Option<&mut dyn Driver>;
}
