//! What a `Type=notify` service tells systemd. Elsewhere it does nothing.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

pub struct Systemd {
    /// A third of the watchdog's patience.
    interval: Option<Duration>,
    fed: Option<Instant>,
}

impl Systemd {
    pub fn new() -> Self {
        Self { interval: sd_notify::watchdog_enabled().map(|limit| limit / 3), fed: None }
    }

    pub fn ready(&self, status: &str) {
        notify(&[NotifyState::Ready, NotifyState::Status(status)]);
    }

    pub fn reloading(&self) {
        let time = NotifyState::monotonic_usec_now();
        notify(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
    }

    pub fn stopping(&self) {
        notify(&[NotifyState::Stopping, NotifyState::Status("Sealing the runs in progress")]);
    }

    /// Returns how soon it must be called again.
    pub fn feed_watchdog(&mut self) -> Duration {
        let Some(interval) = self.interval else { return Duration::MAX };
        if self.fed.is_none_or(|fed| fed.elapsed() >= interval) {
            notify(&[NotifyState::Watchdog]);
            self.fed = Some(Instant::now());
        }
        interval / 2
    }
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
