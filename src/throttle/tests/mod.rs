//! The controller against a modelled primary and replica, in steps of a millisecond.

mod slowdown;

use std::collections::VecDeque;
use std::ops::Range;

use super::*;
use crate::model::health::{Position, Trail};

const MS: Duration = Duration::from_millis(1);
const SEEDS: Range<u64> = 0..12;

struct Model {
    controller: Controller,
    random: fastrand::Rng,
    start: Instant,
    clock: u32,
    /// What a batch costs whatever its size, in milliseconds.
    overhead: f64,
    /// The rows a second of all workers together, by their number.
    speed: fn(usize) -> f64,
    replica_speed: Option<f64>,
    /// How long a commit takes to reach the replica, in milliseconds.
    distance: u32,
    running: Vec<(u32, TimedBatch)>,
    /// When each commit happened, and the rows that the replica has yet to apply of it.
    queue: VecDeque<(u32, f64)>,
    commits: u64,
    trail: Trail,
}

#[derive(Default)]
struct Figures {
    /// The rows of each second.
    rows: Vec<f64>,
    peak_lag: u32,
    paused: u32,
    sizes: Vec<usize>,
}

impl Figures {
    fn rate(&self) -> f64 {
        self.rows.iter().sum::<f64>() / self.rows.len() as f64
    }
}

impl Model {
    fn new(seed: u64, limits: Limits, replica_speed: Option<f64>) -> Self {
        let start = Instant::now();
        let mut controller =
            Controller::new(Directions { limits, ..Directions::default() }, false, start);
        if replica_speed.is_some() {
            controller.watch(Signal::Lag, "replica", start);
        }
        Self {
            controller,
            random: fastrand::Rng::with_seed(seed),
            start,
            clock: 0,
            overhead: 2.0,
            speed: |_| 120_000.0,
            replica_speed,
            distance: 1,
            running: Vec::new(),
            queue: VecDeque::new(),
            commits: 0,
            trail: Trail::default(),
        }
    }

    fn now(&self) -> Instant {
        self.start + MS * self.clock
    }

    fn noise(&mut self) -> f64 {
        0.8 + 0.4 * self.random.f64()
    }

    fn run(&mut self, seconds: usize) -> Figures {
        self.run_for(seconds * 1000)
    }

    fn run_for(&mut self, millis: usize) -> Figures {
        let mut figures = Figures { rows: vec![0.0; millis.div_ceil(1000)], ..Figures::default() };
        for step in 0..millis {
            self.clock += 1;
            while let Some(done) = self.running.iter().position(|(end, _)| *end <= self.clock) {
                let (_, batch) = self.running.remove(done);
                figures.rows[step / 1000] += batch.rows as f64;
                figures.sizes.push(batch.rows);
                let work = batch.rows as f64 * self.noise();
                self.queue.push_back((self.clock, work));
                self.commits += 1;
                self.controller.report(batch, self.now());
            }
            if let Some(speed) = self.replica_speed {
                self.replicate(speed);
                let lag = self.queue.front().map_or(0, |(committed, _)| self.clock - committed);
                figures.peak_lag = figures.peak_lag.max(lag);
            }
            if self.running.len() < self.controller.workers() {
                match self.controller.admit(self.now()) {
                    Decision::Go(rows) => self.begin(rows),
                    _ => figures.paused += u32::from(self.controller.held_since.is_some()),
                }
            }
        }
        figures
    }

    fn begin(&mut self, rows: usize) {
        let workers = self.controller.workers();
        let cost = self.overhead + (rows * workers) as f64 * 1000.0 / (self.speed)(workers);
        let millis = (cost * self.noise()).ceil() as u32;
        let (elapsed, ending) = (MS * millis, BatchEnding::Committed);
        self.running.push((
            self.clock + millis,
            TimedBatch { allowed: rows, covered: rows, rows, elapsed, ending },
        ));
    }

    fn replicate(&mut self, speed: f64) {
        let mut effort = speed / 1000.0;
        while let Some((_, left)) =
            self.queue.front_mut().filter(|(at, _)| at + self.distance <= self.clock)
        {
            (*left, effort) = (*left - effort, effort - *left);
            if *left > 0.0 {
                break;
            }
            self.queue.pop_front();
        }
        if self.clock.is_multiple_of(50) {
            let at = |commits| Position { log: (0, commits), ..Position::default() };
            self.trail.note(at(self.commits), (0, self.commits), self.now());
            let replica = ("replica".to_owned(), at(self.commits - self.queue.len() as u64));
            let lag = self.trail.lag(&[replica], self.now());
            self.controller.observe_lag(&lag, self.now());
        }
    }
}

#[test]
fn the_rate_settles_at_the_replicas_own_with_lag_under_the_limit() {
    for seed in SEEDS {
        let speed = [400.0, 3_000.0, 30_000.0, 40_000.0][seed as usize % 4];
        let limits = Limits { workers: 1 + seed as usize % 3, ..Limits::default() };
        let mut model = Model::new(seed, limits, Some(speed));
        let (start, steady) = (model.run(3), model.run(20));
        assert!(start.peak_lag.max(steady.peak_lag) < 750, "seed {seed}: {}", steady.peak_lag);
        assert!(start.rate() > 0.75 * speed, "seed {seed}: {}", start.rate());
        assert!(steady.rate() > 0.97 * speed, "seed {seed}: {}", steady.rate());
        assert_eq!(steady.paused, 0, "seed {seed}");
        assert_eq!(model.controller.limit(model.now()).signal, Signal::Lag);
    }
}

#[test]
fn neither_rate_nor_size_oscillates() {
    for seed in SEEDS {
        let mut model = Model::new(seed, Limits::default(), Some(30_000.0));
        model.run(3);
        let Figures { rows, sizes, .. } = model.run(30);
        // One second holds only seven or eight batches, too few to give a rate.
        let mut rates = rows.windows(3).map(|rows| rows.iter().sum::<f64>() / 3.0);
        assert!(rates.all(|rate| (25_500.0..34_500.0).contains(&rate)), "seed {seed}: {rows:?}");
        let (least, most) = (sizes.iter().min().unwrap(), sizes.iter().max().unwrap());
        assert!(most * 2 < least * 3, "seed {seed}: {least} to {most}");
    }
}

#[test]
fn it_recovers_from_a_step_in_load_either_way() {
    for seed in SEEDS {
        let mut model = Model::new(seed, Limits::default(), Some(40_000.0));
        model.run(5);
        model.replica_speed = Some(10_000.0);
        // What was already sent now takes four times as long.
        let peak = model.run(5).peak_lag;
        assert!(peak < 4 * 750, "seed {seed}: {peak}");
        let loaded = model.run(10);
        assert!(
            loaded.peak_lag < 750 && loaded.rate() > 9_500.0,
            "seed {seed}: {}",
            loaded.peak_lag
        );
        model.replica_speed = Some(40_000.0);
        model.run(3);
        let rate = model.run(10).rate();
        assert!(rate > 38_000.0, "seed {seed}: {rate}");
    }
}

#[test]
fn a_replica_that_keeps_up_costs_almost_nothing() {
    for seed in SEEDS {
        let alone = Model::new(seed, Limits::default(), None).run(10).rate();
        let followed = Model::new(seed, Limits::default(), Some(500_000.0)).run(10).rate();
        assert!(alone > 112_000.0 && followed > 0.93 * alone, "seed {seed}: {alone}, {followed}");
    }
}

#[test]
fn a_delay_that_smaller_batches_cannot_remove_does_not_starve_the_run() {
    for seed in SEEDS {
        let mut far = Model::new(seed, Limits::default(), Some(30_000.0));
        far.distance = 500;
        far.run(30);
        let figures = far.run(30);
        assert!(
            figures.rate() > 10_000.0 && figures.peak_lag < 1_000,
            "seed {seed}: {}",
            figures.rate()
        );

        let mut slow_commits = Model::new(seed, Limits::default(), None);
        slow_commits.overhead = 200.0;
        slow_commits.run(20);
        let rate = slow_commits.run(30).rate();
        assert!(rate > 1_000.0, "seed {seed}: {rate}");
    }
}

#[test]
fn a_stalled_replica_stops_the_run_at_once_and_ends_it_after_max_pause() {
    let limits = Limits { max_pause: Duration::from_secs(5), ..Limits::default() };
    let mut model = Model::new(1, limits, Some(30_000.0));
    model.run(5);
    let size = model.controller.batch_size();
    model.replica_speed = Some(0.0);
    assert!(model.run(2).rate() < 5_000.0);
    assert!(model.controller.batch_size() < size / 3);
    assert!(model.controller.limit(model.now()).paused);
    assert_eq!(model.run(5).rate(), 0.0);
    let Decision::Stop(Signal::Lag, words) = model.controller.admit(model.now()) else { panic!() };
    assert!(words.contains("the lag of replica"), "{words}");
}

#[test]
fn batches_grow_by_half_until_they_take_batch_time() {
    let sizes = Model::new(1, Limits::default(), None).run(5).sizes;
    assert_eq!(sizes[..3], [500, 750, 1125]);
    assert!(sizes[12..].iter().all(|size| (9_000..15_000).contains(size)), "{sizes:?}");
}

#[test]
fn the_ceiling_is_met_and_never_passed() {
    for rate in [1, 7, 500, 20_000] {
        let limits = Limits { max_rows_per_second: Some(rate), workers: 3, ..Limits::default() };
        let figures = Model::new(rate, limits, None).run(30);
        assert!(
            (0.95..=1.0).contains(&(figures.rate() / rate as f64)),
            "{rate}: {}",
            figures.rate()
        );
        assert!(figures.sizes.iter().all(|size| *size as u64 <= rate));
    }
}

#[test]
fn workers_fall_when_more_are_slower_and_come_back_but_ignore_noise() {
    for seed in 0..4 {
        let mut model = Model::new(seed, Limits { workers: 4, ..Limits::default() }, None);
        let usual = |model: &mut Model| {
            let mut counts: Vec<_> =
                (0..9).map(|_| (model.run(1), model.controller.workers()).1).collect();
            counts.sort_unstable();
            counts[4]
        };
        model.run(100);
        assert_eq!(usual(&mut model), 4, "seed {seed}");
        model.speed = |workers| [100_000.0, 150_000.0, 100_000.0, 60_000.0][workers - 1];
        model.run(100);
        assert_eq!(usual(&mut model), 2, "seed {seed}");
        model.speed = |workers| 50_000.0 * workers as f64;
        model.run(150);
        assert_eq!(usual(&mut model), 4, "seed {seed}");
    }
}

#[test]
fn one_locked_row_halves_the_size_once_and_a_waiting_application_keeps_it_down() {
    let mut model = Model::new(1, Limits::default(), None);
    model.run(3);
    let before = model.controller.batch_size();
    for halvings in 0..14 {
        let (allowed, covered) = (model.controller.batch_size(), (before >> halvings).max(1));
        let batch =
            TimedBatch { allowed, covered, rows: 0, elapsed: MS, ending: BatchEnding::LockWait };
        model.controller.report(batch, model.now());
    }
    assert!(model.controller.batch_size().abs_diff(before / 2) <= 1);

    model.controller.application_waits(model.now());
    assert_eq!(model.controller.limit(model.now()).signal, Signal::ApplicationWait);
    assert!(model.run(1).sizes[1..].iter().all(|size| *size <= before / 4 + 1));
    model.run(1);
    assert!(model.controller.batch_size() > before / 2);
}

#[test]
fn a_signal_slows_the_run_near_its_limit_and_pauses_it_when_past_it_stale_or_blind() {
    let mut model =
        Model::new(1, Limits { max_active_sessions: Some(100), ..Limits::default() }, None);
    model.controller.watch(Signal::ActiveSessions, "", model.now());
    assert_eq!(model.run(1).rate(), 0.0, "before the first reading");
    let mut rate_at = |sessions: f64| {
        model.controller.observe(Signal::ActiveSessions, "", sessions, model.now());
        model.run(1);
        model.run(1).rate()
    };
    let free = rate_at(50.0);
    assert!((0.2..0.6).contains(&(rate_at(85.0) / free)));
    assert_eq!([rate_at(101.0), rate_at(85.0)], [0.0, 0.0]);
    assert!(rate_at(60.0) > 0.5 * free);
    assert_eq!(model.run(3).rows[2], 0.0, "once the reading is stale");
    model.controller.blind(Signal::ActiveSessions, "denied".to_owned(), model.now());
    assert_eq!(model.controller.limit(model.now()).words, "denied");

    let mut by_default = Model::new(1, Limits::default(), None);
    by_default.controller.blind(Signal::HistoryLength, "denied".to_owned(), by_default.now());
    assert!(by_default.run(1).rate() > 0.0);
}

#[test]
fn an_operators_pause_outlasts_max_pause() {
    let limits = Limits { max_pause: Duration::from_secs(1), ..Limits::default() };
    let mut model = Model::new(1, limits, None);
    model
        .controller
        .direct(Directions { limits, window: None, pause: Some("by hand".into()) }, model.now());
    assert_eq!(model.run(3).rate(), 0.0);
    assert!(matches!(model.controller.admit(model.now()), Decision::Wait(_)));
    assert_eq!(model.controller.lost()[&Signal::Operator].as_secs(), 2);
}

#[test]
fn on_sqlite_batches_are_long_only_while_nobody_else_writes() {
    let usual_size = |limits: Limits, another_writes: bool| {
        let mut model = Model::new(1, limits, None);
        model.controller =
            Controller::new(Directions { limits, ..Directions::default() }, true, model.start);
        model.speed = |_| 50_000.0;
        model.controller.observe_writers(false, model.now());
        model.run(5);
        model.controller.observe_writers(another_writes, model.now());
        model.run(5);
        model.controller.batch_size()
    };
    let limits = Limits::default();
    assert!((20_000..32_000).contains(&usual_size(limits, false)));
    assert!((4_000..6_500).contains(&usual_size(limits, true)));
    assert!(usual_size(Limits { lone_batch_time: limits.batch_time, ..limits }, false) < 6_500);
    assert!(usual_size(Limits { max_slowdown: Some(2.0), ..limits }, true) < 650);
}
