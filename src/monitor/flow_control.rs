//! How near the clusters that a run writes to are to holding all their writers back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::MonitorConnection;
use crate::db::driver::FlowControl;
use crate::model::error::Result;
use crate::model::health::Signal;

/// Galera's pauses are taken as a share of at least this long, so that a short one stops no run.
const SPAN: Duration = Duration::from_secs(1);

pub struct FlowWatcher {
    nodes: Vec<(Arc<MonitorConnection>, Pauses)>,
}

impl FlowWatcher {
    /// `None` unless one of the lines reaches a cluster.
    pub async fn of(lines: &[Arc<MonitorConnection>]) -> Option<Self> {
        let mut nodes = Vec::new();
        for line in lines {
            if line.platform().await.is_ok_and(|it| it.cluster.is_some()) {
                nodes.push((line.clone(), Pauses::default()));
            }
        }
        (!nodes.is_empty()).then_some(Self { nodes })
    }

    /// From 0, and about 1 where writes are held back.
    pub async fn read(&mut self) -> Result<f64> {
        let mut worst: f64 = 0.0;
        for (line, pauses) in &mut self.nodes {
            let reading = line.ask(Signal::FlowControl, |it| Box::pin(it.flow_control())).await;
            let reading =
                reading.map_err(|error| error.during("cannot read the signal flow_control"));
            worst = worst.max(match reading? {
                Some(FlowControl::Queue(share)) => share,
                Some(FlowControl::Pauses { total, is_paused }) => {
                    pauses.share(total, is_paused, Instant::now())
                }
                None => 0.0,
            });
        }
        Ok(worst)
    }
}

/// A Galera node's total of paused time, at recent moments.
#[derive(Default)]
struct Pauses(Vec<(Instant, Duration)>);

impl Pauses {
    fn share(&mut self, total: Duration, is_paused: bool, now: Instant) -> f64 {
        // The total starts again after FLUSH STATUS, and differs on another node.
        if self.0.last().is_some_and(|(at, last)| total < *last || total - *last > now - *at + SPAN)
        {
            self.0.clear();
        }
        let older = self.0.iter().take_while(|(at, _)| now - *at >= SPAN).count();
        self.0.drain(..older.saturating_sub(1));
        let share = match self.0.first() {
            Some((then, before)) => (total - *before).div_duration_f64((now - *then).max(SPAN)),
            None => f64::from(u8::from(is_paused)),
        };
        self.0.push((now, total));
        share.min(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_count_as_a_share_of_the_last_second() {
        let (mut pauses, start) = (Pauses::default(), Instant::now());
        let mut look = |at, total| {
            let at = start + Duration::from_millis(at);
            (pauses.share(Duration::from_millis(total), false, at) * 100.0).round()
        };
        assert_eq!([look(0, 9_000), look(500, 9_050), look(1_000, 9_500)], [0.0, 5.0, 50.0]);
        assert_eq!([look(1_500, 9_500), look(2_000, 9_500)], [45.0, 0.0]);
        assert_eq!([look(2_500, 10), look(3_000, 70_000)], [0.0, 0.0], "other nodes' totals");
    }
}
