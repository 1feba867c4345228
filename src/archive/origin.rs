//! Which `open` entry each archived row came from, through merges, erasures and expiry.
//!
//! A rewrite keeps the order of rows, so the roots of one entry stay together in a span.

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::Entry;

/// A point in a log, usually the entry that opened a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The hash of the log's table name.
    log: u64,
    pub sequence: u64,
    pub at: Timestamp,
    /// The hash of the attempt's id.
    pub writer: u64,
    /// When deleting from its segment was over.
    pub sealed: Option<Timestamp>,
}

impl Origin {
    /// For rows that are in the source, which are newer than any archived row.
    pub const LIVE: Self =
        Self { log: 0, sequence: u64::MAX, at: Timestamp::MAX, writer: 0, sealed: None };

    pub fn new(table: &str, sequence: u64, at: Timestamp) -> Self {
        Self { log: xxh3_64(table.as_bytes()), sequence, at, writer: 0, sealed: None }
    }

    pub fn of(entry: &Entry) -> Self {
        let writer = xxh3_64(entry.writer.as_bytes());
        Self { writer, ..Self::new(&entry.table, entry.sequence, entry.at) }
    }

    pub fn is_in(&self, table: &str) -> bool {
        self.log == xxh3_64(table.as_bytes())
    }

    /// Only entries of different logs depend on their hosts' clocks.
    pub fn precedes(&self, other: &Self) -> bool {
        if self.log == other.log { self.sequence < other.sequence } else { self.at < other.at }
    }
}

/// Consecutive roots of a segment.
#[derive(Clone, Debug)]
pub struct Span {
    pub rows: u64,
    /// Never empty. Several, if a rewrite did not record how many rows it kept of each.
    pub origins: Vec<Origin>,
}

/// How many rows each span keeps. The log needs no record of a single span.
pub(super) fn kept(spans: &[Span], is_dropped: &[bool]) -> Vec<u64> {
    let mut marks = is_dropped.iter();
    let left = |span: &Span| {
        span.rows - marks.by_ref().take(span.rows as usize).filter(|goes| **goes).count() as u64
    };
    if spans.len() > 1 { spans.iter().map(left).collect() } else { Vec::new() }
}

/// The spans of a file of `rows` rows that was rewritten from `spans`.
pub(super) fn after_rewrite(spans: Vec<Span>, kept: &[u64], rows: u64) -> Vec<Span> {
    let total = |counts: &mut dyn Iterator<Item = u64>| counts.fold(0, u64::saturating_add);
    if total(&mut spans.iter().map(|span| span.rows)) == rows {
        return spans;
    }
    if kept.len() == spans.len() && total(&mut kept.iter().copied()) == rows && rows > 0 {
        let shortened =
            spans.into_iter().zip(kept).map(|(span, rows)| Span { rows: *rows, ..span });
        return shortened.filter(|span| span.rows > 0).collect();
    }
    vec![Span { rows, origins: spans.into_iter().flat_map(|span| span.origins).collect() }]
}
