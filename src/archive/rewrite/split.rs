//! Splitting a segment by age when expiry first reaches it.
//!
//! A file cannot lose a row without being written again. So the rows that expire next go into a
//! small file, and each later stretch into a larger one, which is split in its turn. A row is then
//! written about once for each size, and not once for each expiry.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::archive::files::draft::Written;
use crate::archive::log::event::Piece;
use crate::archive::{Cause, Event, Log, Segment, origin};
use crate::model::error::Result;
use crate::model::failpoint;

/// How much larger each piece is than the one before, and the first than what has just expired.
const GROWTH: usize = 3;
const SMALLEST: usize = 64;

/// The positions of the rows that stay, piece by piece. Rows with no age wait in a piece of their
/// own. Fewer than two pieces mean that a split is not worth its files.
pub(super) fn pieces(marked: &[bool], ages: &[Option<i64>]) -> Vec<Vec<usize>> {
    let staying = (0..ages.len()).filter(|row| !marked[*row]);
    let (mut aged, ageless): (Vec<_>, Vec<_>) = staying.partition(|row| ages[*row].is_some());
    let mut size = SMALLEST.max((ages.len() - aged.len() - ageless.len()) * GROWTH);
    if aged.len() + ageless.len() <= 2 * size {
        return Vec::new();
    }
    aged.sort_by_key(|row| ages[*row]);
    let (mut pieces, mut rest) = (Vec::new(), aged.as_slice());
    while rest.len() > 2 * size {
        let piece;
        (piece, rest) = rest.split_at(size);
        pieces.push(piece.to_vec());
        size *= GROWTH;
    }
    pieces.extend([rest.to_vec(), ageless].into_iter().filter(|piece| !piece.is_empty()));
    pieces
}

impl Segment {
    /// One entry names all the pieces, so a crash leaves either them or the segment.
    pub(super) async fn split(
        &self,
        log: &Arc<Log>,
        pieces: &[Vec<usize>],
        rows: usize,
        cause: Cause,
    ) -> Result<BTreeMap<String, u64>> {
        let (mut written, mut spans): (Vec<Written>, _) = (Vec::new(), Vec::new());
        for piece in pieces {
            let mut others = vec![true; rows];
            piece.iter().for_each(|row| others[*row] = false);
            spans.push(origin::kept(&self.spans, &others));
            match self.write_without(log, &others).await {
                Ok(rewritten) => written.extend(rewritten.written),
                Err(error) => {
                    if let Err(later) = abandon(log, &written).await {
                        tracing::debug!("the next run will clear up: {later}");
                    }
                    return Err(error);
                }
            }
        }
        failpoint::reach("expire-rewritten").await;
        let piece = |(one, spans): (&Written, Vec<u64>)| Piece {
            spans,
            segment: one.id.clone(),
            paths: one.files.iter().map(|file| file.path.clone()).collect(),
        };
        let files: Vec<_> = written.iter().flat_map(|one| one.files.clone()).collect();
        let lost = self.rows_missing_from(&files);
        let event = Event::Split {
            cause,
            source: self.id.clone(),
            destroyed: lost.clone(),
            pieces: written.iter().zip(spans).map(piece).collect(),
            files: files.clone(),
            retired: self.files.iter().map(|file| file.path.clone()).collect(),
        };
        log.append_naming(&files, event).await.map(|()| lost)
    }
}

async fn abandon(log: &Log, written: &[Written]) -> Result<()> {
    if !written.is_empty() {
        let drafts = written.iter().map(|one| one.id.clone()).collect();
        log.append(Event::Abandon { drafts }).await?;
    }
    log.remove_retired().await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Expires `daily` rows until none is left, and returns how many were written meanwhile.
    fn rows_written(rows: i64, daily: i64) -> usize {
        let mut ages: Vec<_> = (0..rows).map(Some).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut ages);
        let (mut files, mut written) = (vec![ages], 0);
        for cutoff in (1..=rows / daily).map(|day| Some(day * daily)) {
            // The file with the oldest rows is last.
            while let Some(ages) = files.pop_if(|ages| ages.iter().any(|age| *age < cutoff)) {
                let marked: Vec<_> = ages.iter().map(|age| *age < cutoff).collect();
                let mut parts = pieces(&marked, &ages);
                if parts.len() < 2 {
                    parts = vec![(0..ages.len()).filter(|row| !marked[*row]).collect()];
                }
                for part in parts.iter().rev().filter(|part| !part.is_empty()) {
                    written += part.len();
                    files.push(part.iter().map(|row| ages[*row]).collect());
                }
                assert!(files.len() < 20);
            }
        }
        assert!(files.is_empty());
        written
    }

    #[test]
    fn a_row_is_written_only_a_few_times_before_it_expires() {
        for (rows, daily) in [(8_000, 80), (80_000, 80)] {
            assert!(rows_written(rows, daily) < 7 * rows as usize);
        }
    }
}
