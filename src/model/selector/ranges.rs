//! A set of integers in one column, too large to list, as ranges.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntegerRanges {
    pub column: String,
    /// Inclusive and ascending.
    pub ranges: Vec<(i64, i64)>,
}

impl IntegerRanges {
    /// Exact if `most` ranges are enough. Otherwise it also takes the narrowest gaps.
    pub fn covering(column: &str, mut values: Vec<i64>, most: usize) -> Self {
        values.sort_unstable();
        values.dedup();
        let gaps = values.windows(2).map(|pair| pair[1].abs_diff(pair[0]));
        let mut gaps: Vec<u64> = gaps.filter(|gap| *gap > 1).collect();
        gaps.sort_unstable_by(|one, other| other.cmp(one));
        let bridged = gaps.get(most - 1).copied().unwrap_or(1);
        let runs = values.chunk_by(|one, next| next.abs_diff(*one) <= bridged);
        Self {
            column: column.to_owned(),
            ranges: runs.map(|run| (run[0], run[run.len() - 1])).collect(),
        }
    }

    /// Whether it has any number from `least` to `most`.
    pub fn meets(&self, least: i64, most: i64) -> bool {
        let first = self.ranges.partition_point(|(_, end)| *end < least);
        self.ranges.get(first).is_some_and(|(start, _)| *start <= most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_narrowest_gaps_are_bridged() {
        let ranges =
            |most| IntegerRanges::covering("id", vec![20, 1, 2, 3, 5, i64::MIN, 2], most).ranges;
        assert_eq!(ranges(4), [(i64::MIN, i64::MIN), (1, 3), (5, 5), (20, 20)]);
        assert_eq!(ranges(3), [(i64::MIN, i64::MIN), (1, 5), (20, 20)]);
        assert_eq!(ranges(1), [(i64::MIN, 20)]);
    }
}
