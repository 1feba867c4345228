//! Readings of how the database and its replicas are doing.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

/// Over half an hour of readings. Past it, the newest note is moved along instead.
const MAX_MARKS: usize = 50_000;

/// Something that can limit a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    BatchTime,
    MaxBatch,
    Ceiling,
    Lag,
    /// We waited on a lock.
    LockWait,
    /// Somebody waited on a lock of ours.
    ApplicationWait,
    HistoryLength,
    ActiveSessions,
    SlotBacklog,
    /// The log that PostgreSQL's `archive_command` has yet to copy.
    WalArchiveBacklog,
    /// A cluster holds all writers back for its slowest node.
    FlowControl,
    /// A cluster turned a batch down for its size.
    TransactionSize,
    /// The application's latency.
    Slowdown,
    Probe,
    WalSize,
    /// SQLite has one writer at a time.
    OtherWriters,
    Window,
    Operator,
}

impl Signal {
    /// Its name in summaries, `status` and metrics.
    pub fn word(self) -> &'static str {
        match self {
            Signal::BatchTime => "batch_time",
            Signal::MaxBatch => "max_batch",
            Signal::Ceiling => "max_rows_per_second",
            Signal::Lag => "lag",
            Signal::LockWait => "lock_wait",
            Signal::ApplicationWait => "application_wait",
            Signal::HistoryLength => "history_length",
            Signal::ActiveSessions => "active_sessions",
            Signal::SlotBacklog => "slot_backlog",
            Signal::WalArchiveBacklog => "wal_archive_backlog",
            Signal::FlowControl => "flow_control",
            Signal::TransactionSize => "transaction_size",
            Signal::Slowdown => "slowdown",
            Signal::Probe => "probe",
            Signal::WalSize => "wal_size",
            Signal::OtherWriters => "other_writers",
            Signal::Window => "window",
            Signal::Operator => "operator",
        }
    }
}

/// A place in a primary's log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The file's number, and the offset in it.
    pub log: (u64, u64),
    /// The last transaction from each origin. Empty without GTIDs.
    pub gtids: BTreeMap<String, u64>,
    /// On a node of a cluster, how many of the cluster's transactions it has committed.
    pub in_cluster: Option<u64>,
}

impl Position {
    /// Either measure proves it: offsets trail under parallel replication, and a replica may for
    /// ever lack the GTIDs of an origin that it never followed.
    fn has_reached(&self, mark: &Position) -> bool {
        if let Some((own, marked)) = self.in_cluster.zip(mark.in_cluster) {
            return own >= marked;
        }
        let has = |(origin, last): (&String, &u64)| self.gtids.get(origin) >= Some(last);
        self.log >= mark.log || (!mark.gtids.is_empty() && mark.gtids.iter().all(has))
    }
}

/// How far behind the slowest replica is.
#[derive(Clone, Debug)]
pub struct Lag {
    pub replica: String,
    pub behind: Duration,
    /// Every replica has all that was committed before this. `None` until they have reached the
    /// first position that we noted, since the true lag may until then be any amount.
    pub applied: Option<Instant>,
}

impl Lag {
    /// The lag of the replicas of two primaries, taken together.
    pub fn with(self, other: Lag) -> Lag {
        let applied = self.applied.min(other.applied);
        Lag { applied, ..if other.behind > self.behind { other } else { self } }
    }
}

/// Translates the position of a replica's replica, which is in the log of the server between, into
/// a position in the primary's log.
#[derive(Default)]
pub struct Relay {
    /// The end of the log of the server between, and what that server had applied before then.
    marks: VecDeque<(Position, Position)>,
    reached: Position,
}

impl Relay {
    pub fn note(&mut self, log_end: Position, applied: Position) {
        while self.marks.pop_back_if(|(last, _)| last.log >= log_end.log).is_some() {}
        if self.marks.len() >= MAX_MARKS {
            self.marks.pop_back();
        }
        self.marks.push_back((log_end, applied));
    }

    pub fn translate(&mut self, at: &Position) -> Position {
        while let Some((_, applied)) = self.marks.pop_front_if(|(end, _)| at.has_reached(end)) {
            self.reached = applied;
        }
        self.reached.clone()
    }
}

struct Mark {
    position: Position,
    first_seen: Instant,
    last_seen: Instant,
}

/// The primary's positions that some replica has yet to reach, with when we saw each.
#[derive(Default)]
pub struct Trail {
    marks: VecDeque<Mark>,
    applied: Option<Instant>,
}

impl Trail {
    /// `asked` is when the question was sent, so all commits before it are inside the position.
    /// `end` is the true end of the log, of which the position may be a cautious estimate.
    pub fn note(&mut self, position: Position, end: (u64, u64), asked: Instant) {
        // After a failover or a reset, later offsets say nothing about these.
        while self.marks.pop_back_if(|last| last.position.log > end).is_some() {}
        let is_full = self.marks.len() >= MAX_MARKS;
        match self.marks.back_mut() {
            Some(last) if position.log <= last.position.log => last.last_seen = asked,
            Some(last) if is_full => (last.position, last.last_seen) = (position, asked),
            _ => self.marks.push_back(Mark { position, first_seen: asked, last_seen: asked }),
        }
    }

    pub fn lag(&mut self, replicas: &[(String, Position)], now: Instant) -> Lag {
        while let Some(mark) = self.marks.front() {
            if let Some((name, _)) = replicas.iter().find(|(_, at)| !at.has_reached(&mark.position))
            {
                let behind = now.saturating_duration_since(mark.first_seen);
                return Lag { replica: name.clone(), behind, applied: self.applied };
            }
            self.applied = Some(mark.last_seen);
            self.marks.pop_front();
        }
        let replica = replicas.first().map(|(name, _)| name.clone()).unwrap_or_default();
        Lag { replica, behind: Duration::ZERO, applied: self.applied }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> Position {
        Position { log: (1, offset), ..Position::default() }
    }

    #[test]
    fn lag_is_the_age_of_the_oldest_position_that_some_replica_lacks() {
        let (mut trail, start) = (Trail::default(), Instant::now());
        let second = |n| start + Duration::from_secs(n);
        for (time, offset) in [(0, 10), (1, 10), (2, 20), (3, 30), (4, 30)] {
            trail.note(at(offset), (1, offset), second(time));
        }
        assert_eq!(trail.lag(&[("a".into(), at(5))], second(4)).applied, None);
        let lag = trail.lag(&[("a".into(), at(30)), ("b".into(), at(15))], second(5));
        assert_eq!((&*lag.replica, lag.behind.as_secs(), lag.applied), ("b", 3, Some(second(1))));
        assert_eq!(trail.lag(&[("a".into(), at(30))], second(900)).behind, Duration::ZERO);
    }

    #[test]
    fn only_a_log_that_really_went_back_clears_the_lag() {
        let (mut trail, start) = (Trail::default(), Instant::now());
        let (replica, later) = ([("a".to_owned(), at(15))], start + Duration::from_secs(9));
        trail.note(at(20), (1, 20), start);
        trail.note(at(10), (1, 30), later);
        assert_eq!(trail.lag(&replica, later).behind.as_secs(), 9);
        trail.note(at(15), (1, 15), later);
        assert_eq!(trail.lag(&replica, later).behind, Duration::ZERO);
    }

    #[test]
    fn gtids_prove_a_position_that_the_offset_has_not_reached() {
        let with =
            |offset, last| Position { gtids: [("origin".into(), last)].into(), ..at(offset) };
        assert!(with(5, 7).has_reached(&with(10, 7)));
        assert!(!with(5, 6).has_reached(&with(10, 7)));
        assert!(!at(5).has_reached(&with(10, 7)));
    }
}
