//! The controller, shared between the loop and the watchers, and on the real clock.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::gate::{Admission, BatchEnd, BatchReport, Gate};
use super::orders::{OrderIds, Orders, Status};
use super::progress::Progress;
use crate::model::health::{Lag, Signal};
use crate::model::outcome::Reason;
use crate::policy::{Limits, Policy};
use crate::throttle::{BatchEnding, Controller, Decision, Directions, TimedBatch, spelt};

/// The rate that is shown is the average over this long.
const RATE_SPAN: Duration = Duration::from_secs(5);

/// After this long at the least rate, a person should know.
const FLOOR_PATIENCE: Duration = Duration::from_secs(5);

pub struct LiveGate {
    pub policy: Arc<Policy>,
    progress: Arc<Progress>,
    state: Mutex<GateState>,
}

struct GateState {
    controller: Controller,
    orders: Orders,
    obeyed: OrderIds,
    owns_table: bool,
    deleting: Vec<u64>,
    reader: Option<u64>,
    /// Since when the run is paused, and by what.
    pause: Option<(Instant, Signal)>,
    /// How many rows were done at recent moments.
    counts: VecDeque<(Instant, u64)>,
    /// Whether replicas have to apply what `into` inserts.
    into_is_followed: bool,
    /// `None` after a checkpoint of ours, which changes it as a write does.
    data_version: Option<u64>,
    has_warned_of_floor: bool,
}

fn directions(policy: &Policy, orders: &Orders) -> Directions {
    let now = Timestamp::now();
    let (limits, window) = policy.throttle.at(now);
    Directions {
        limits: orders.overrides.over(limits, now),
        window: window.map(ToString::to_string),
        pause: orders.pause_at(now).map(ToString::to_string),
    }
}

impl LiveGate {
    pub fn new(
        policy: Arc<Policy>,
        orders: Orders,
        takes_turns: bool,
        progress: Arc<Progress>,
    ) -> Self {
        let state = GateState {
            controller: Controller::new(directions(&policy, &orders), takes_turns, Instant::now()),
            obeyed: orders.ids(),
            orders,
            owns_table: false,
            deleting: Vec::new(),
            reader: None,
            pause: None,
            counts: VecDeque::new(),
            into_is_followed: policy
                .into
                .as_ref()
                .is_some_and(|it| !it.database.replicas.is_empty()),
            data_version: None,
            has_warned_of_floor: false,
        };
        Self { policy, progress, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, GateState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state, under the window and the orders that are in force now.
    fn directed(&self) -> MutexGuard<'_, GateState> {
        let mut state = self.state();
        let directions = directions(&self.policy, &state.orders);
        state.controller.direct(directions, Instant::now());
        state
    }

    pub fn control<T>(&self, act: impl FnOnce(&mut Controller) -> T) -> T {
        act(&mut self.state().controller)
    }

    pub fn limits(&self) -> Limits {
        *self.directed().controller.limits()
    }

    pub fn set_into_is_followed(&self, is_followed: bool) {
        self.state().into_is_followed = is_followed;
    }

    pub fn note_checkpoint(&self) {
        self.state().data_version = None;
    }

    pub fn observe_lag(&self, lag: &Lag) {
        self.control(|it| it.observe_lag(lag, Instant::now()));
        self.progress.update(|now| {
            (now.lag, now.peak_lag) = (Some(lag.behind), now.peak_lag.max(lag.behind))
        });
    }

    pub fn obey(&self, orders: Orders) {
        self.state().orders = orders;
    }

    pub fn own_table(&self, owned: bool) {
        self.state().owns_table = owned;
    }

    pub fn deleting_sessions(&self) -> Vec<u64> {
        self.state().deleting.clone()
    }

    pub fn all_sessions(&self) -> Vec<u64> {
        let state = self.state();
        state.deleting.iter().copied().chain(state.reader).collect()
    }

    /// Brings the progress up to date. There is a status only while we hold the table's lock.
    pub fn status(&self) -> Option<Status> {
        let mut state = self.directed();
        let (now, rows) = (Instant::now(), self.progress.update(|now| now.rows));
        state.counts.push_back((now, rows));
        while state.counts.pop_front_if(|(at, _)| now - *at > RATE_SPAN).is_some() {}
        if let Some((then, before)) = state.counts.front().filter(|(then, _)| *then < now) {
            let rate = rows.saturating_sub(*before) as f64 / (now - *then).as_secs_f64();
            self.progress.update(|now| now.rows_per_second = rate);
        }
        self.show(&mut state);
        // A pause is acknowledged only once the last batch has ended.
        if state.orders.pause_at(Timestamp::now()).is_none() || !state.controller.is_running() {
            state.obeyed = state.orders.ids();
        }
        state.owns_table.then(|| Status::new(state.obeyed.clone(), &self.progress.snapshot()))
    }

    /// Fills in the throttle's half of the progress, and logs the start and end of a pause.
    fn show(&self, state: &mut GateState) -> Signal {
        let now = Instant::now();
        let limit = state.controller.limit(now);
        // Waiting for a checkpoint is routine, unless it goes on.
        let is_routine =
            |signal, since: Instant| signal == Signal::WalSize && now - since < RATE_SPAN / 5;
        match state.pause {
            Some((_, signal)) if limit.paused && signal == limit.signal => {}
            _ if limit.paused => {
                let since = state.controller.held_since().unwrap_or(now);
                if !is_routine(limit.signal, since) && limit.signal != Signal::Window {
                    tracing::info!(signal = limit.signal.word(), "paused: {}", limit.words);
                    state.pause = Some((state.pause.map_or(now, |(since, _)| since), limit.signal));
                }
            }
            Some((since, signal)) => {
                let word = signal.word();
                tracing::info!(
                    signal = word,
                    "resumed after {}, paused by {word}",
                    spelt(now - since)
                );
                state.pause = None;
            }
            None => {}
        }
        let (controller, slowdown) = (&state.controller, state.controller.slowdown());
        if slowdown.is_some_and(|it| it.at_floor() >= FLOOR_PATIENCE)
            && !std::mem::replace(&mut state.has_warned_of_floor, true)
        {
            tracing::warn!(
                "max_slowdown and the run's deadline conflict: the application is too slow even \
                 at the least rate, so the run keeps to that rate and may not finish in time"
            );
        }
        self.progress.update(|progress| {
            (progress.slowdown, progress.latest_slowdown) =
                (slowdown, controller.latest_slowdown());
            (progress.batch_size, progress.workers) =
                (controller.batch_size(), controller.workers());
            (progress.paused, progress.limit) = (limit.paused, limit.words);
            limit.signal.word().clone_into(&mut progress.signal);
            let lost = controller.lost().iter().filter(|(_, time)| time.as_millis() > 0);
            progress.throttled =
                lost.map(|(signal, time)| (signal.word().to_owned(), *time)).collect();
        });
        limit.signal
    }
}

impl Gate for LiveGate {
    fn admit(&self) -> Admission {
        let mut state = self.directed();
        let decision = state.controller.admit(Instant::now());
        self.show(&mut state);
        match decision {
            Decision::Go(rows) => Admission::Go { rows },
            Decision::Wait(time) => Admission::Wait(time),
            Decision::Stop(Signal::Window, words) => Admission::Stop(Reason::Window, words),
            Decision::Stop(_, words) => Admission::Stop(Reason::MaxPause, words),
        }
    }

    fn report(&self, BatchReport { allowed, covered, rows, elapsed, end }: BatchReport) {
        let ending = match end {
            BatchEnd::Committed => BatchEnding::Committed,
            BatchEnd::Conflict => BatchEnding::Conflict,
            BatchEnd::LockWait => BatchEnding::LockWait,
            BatchEnd::Interrupted => BatchEnding::Interrupted,
            BatchEnd::TooLarge => BatchEnding::TooLarge,
        };
        let mut state = self.state();
        state
            .controller
            .report(TimedBatch { allowed, covered, rows, elapsed, ending }, Instant::now());
        let signal = self.show(&mut state).word();
        drop(state);
        if covered + rows > 0 {
            let ms = elapsed.as_micros() as f64 / 1000.0;
            let lag_ms = self.progress.update(|now| now.lag).unwrap_or_default().as_millis() as u64;
            tracing::debug!(target: "ebbtide::batch", rows, size = allowed, ms, lag_ms, signal, ?end, "batch");
        }
    }

    fn admit_read(&self) -> Admission {
        match self.directed().controller.admit_read(Instant::now()) {
            Decision::Wait(time) => Admission::Wait(time),
            Decision::Go(rows) => Admission::Go { rows },
            Decision::Stop(_, words) => Admission::Stop(Reason::MaxPause, words),
        }
    }

    fn report_read(&self, elapsed: Duration) {
        self.control(|it| it.report_read(elapsed, Instant::now()));
    }

    fn largest_insert(&self) -> usize {
        let state = self.state();
        state.controller.largest_insert(state.into_is_followed)
    }

    fn report_data_version(&self, version: Option<u64>) {
        let mut state = self.state();
        let before = std::mem::replace(&mut state.data_version, version);
        let another_wrote = version.is_none() || before.is_some() && before != version;
        state.controller.observe_writers(another_wrote, Instant::now());
    }

    fn workers(&self) -> usize {
        self.control(|it| it.workers())
    }

    fn rate(&self) -> Option<f64> {
        self.control(|it| it.rate(Instant::now()))
    }

    fn register_workers(&self, sessions: &[u64]) {
        self.state().deleting = sessions.to_vec();
    }

    fn register_reader(&self, session: Option<u64>) {
        self.state().reader = session;
    }
}
