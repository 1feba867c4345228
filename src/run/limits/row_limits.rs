//! `max_rows` and `max_share`, for `run` and for `plan`.

use crate::db::source::Source;
use crate::db::{Order, Range};
use crate::model::error::Result;
use crate::policy::Policy;

/// Counts only as much of the table as it takes to decide.
pub struct RowLimits {
    max_rows: Option<u64>,
    max_share: Option<f64>,
    removable: u64,
    rows: u64,
    left: Option<Range>,
    window: usize,
}

impl RowLimits {
    pub fn new(policy: &Policy, removable: u64, window: usize) -> Self {
        let left = Some(Range::whole(Order::Key));
        Self {
            max_rows: policy.max_rows,
            max_share: policy.max_share,
            removable,
            rows: 0,
            left,
            window,
        }
    }

    /// Goes by `max_share` alone, of a table that has already lost `gone` rows to this run.
    pub fn of_share(policy: &Policy, removable: u64, gone: u64, window: usize) -> Self {
        Self { max_rows: None, rows: gone, ..Self::new(policy, removable, window) }
    }

    /// The most rows that `max_share` allows of those counted so far.
    pub fn allowed_by_share(&self) -> u64 {
        self.max_share.map_or(u64::MAX, |share| (share * self.rows as f64) as u64)
    }

    pub fn is_whole(&self) -> bool {
        self.left.is_none()
    }

    pub fn is_decided(&self) -> bool {
        self.left.is_none() || self.passed_rows().is_some() || self.passed_share().is_none()
    }

    pub async fn step(&mut self, source: &mut dyn Source) -> Result<()> {
        let Some(left) = self.left.take() else { return Ok(()) };
        match source.boundary(&left, self.window).await? {
            Some(boundary) => {
                let (window, rest) = left.split(boundary);
                self.rows += match source.walks_positions(Order::Key) {
                    true => source.count(&window, i32::MAX as usize).await?.seen,
                    false => self.window as u64,
                };
                self.left = Some(rest);
            }
            None => self.rows += source.count(&left, self.window).await?.seen,
        }
        Ok(())
    }

    /// What is wrong, and the remedy.
    pub fn breach(&self, table: &str) -> Option<(String, String)> {
        let remedy = |key: &str| format!("Check the cutoff and the `where`, or raise {key}.");
        if let Some(limit) = self.passed_rows() {
            let message = format!(
                "at least {} rows of {table} would be removed, and max_rows is {limit}",
                self.removable
            );
            return Some((message, remedy("max_rows")));
        }
        let limit = self.passed_share()?;
        let share = 100.0 * self.removable as f64 / self.rows.max(1) as f64;
        let message = format!(
            "{} of the {} rows of {table} would be removed, which is {share:.1}%, and max_share is {:.1}%",
            self.removable,
            self.rows,
            limit * 100.0
        );
        Some((message, remedy("max_share")))
    }

    fn passed_rows(&self) -> Option<u64> {
        self.max_rows.filter(|limit| self.removable > *limit)
    }

    fn passed_share(&self) -> Option<f64> {
        self.max_share.filter(|limit| self.removable as f64 > limit * self.rows as f64)
    }
}
