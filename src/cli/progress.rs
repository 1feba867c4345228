//! A progress bar on a terminal, and a log line now and then elsewhere.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::logging;
use super::output::count;
use crate::monitor::{Progress, Snapshot};

/// Shows `progress` until `work` ends.
pub async fn show<T>(name: &str, progress: &Progress, work: impl Future<Output = T>) -> T {
    let bar = logging::has_person().then(|| {
        let style = ProgressStyle::with_template("{prefix:.bold} {bar:20.cyan/blue} {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        logging::BARS.add(ProgressBar::new(1).with_style(style).with_prefix(name.to_owned()))
    });
    let interval = if bar.is_some() { Duration::from_millis(100) } else { Duration::from_secs(10) };
    tokio::pin!(work);
    loop {
        if let Ok(done) = tokio::time::timeout(interval, &mut work).await {
            bar.inspect(ProgressBar::finish_and_clear);
            return done;
        }
        let now = progress.snapshot();
        match &bar {
            Some(bar) => {
                bar.set_length(now.expected.unwrap_or(u64::MAX).max(now.rows).max(1));
                bar.set_position(now.rows);
                bar.set_message(describe(&now));
            }
            None => tracing::info!(policy = name, "{}", describe(&now)),
        }
    }
}

fn describe(now: &Snapshot) -> String {
    let mut parts = vec![
        format!("{} rows", count(now.rows)),
        format!("{}/s", count(now.rows_per_second as u64)),
    ];
    parts.extend(now.time_left().map(|left| format!("{} left", humantime::format_duration(left))));
    parts.extend((now.batch_size > 0).then(|| format!("batch {}", count(now.batch_size as u64))));
    parts.extend((!now.limit.is_empty()).then(|| now.limit.clone()));
    parts.join(", ")
}
