//! `max_slowdown` against a modelled application, whose statements wait for our batches.

use super::*;
use crate::model::latency::Latency;

struct Application {
    model: Model,
    /// Statements a millisecond.
    load: f64,
    /// A statement's least latency, in milliseconds.
    base: f64,
    /// The share of a running batch's time for which a statement waits.
    contention: f64,
    /// The milliseconds that it loses for a while after any batch, however small.
    grudge: f64,
    last_batch: u32,
    is_hidden: bool,
}

impl Application {
    fn new(seed: u64, max_slowdown: f64) -> Self {
        let limits = Limits { max_slowdown: Some(max_slowdown), workers: 2, ..Limits::default() };
        let mut model = Model::new(seed, limits, None);
        model.controller.watch(Signal::Slowdown, "", model.now());
        model.overhead = 1.0;
        Self {
            model,
            load: 0.2,
            base: 1.0,
            contention: 1.0,
            grudge: 0.0,
            last_batch: 0,
            is_hidden: false,
        }
    }

    /// The rows a second, and the application's p99 as a multiple of what it is alone.
    fn run(&mut self, seconds: usize) -> (f64, f64) {
        let (mut rows, mut alone, mut all, mut unseen) = (0.0, Vec::new(), Vec::new(), Vec::new());
        for _ in 0..seconds * 1000 {
            rows += self.model.run_for(1).rows[0];
            let Model { random, running, clock, .. } = &mut self.model;
            self.last_batch = if running.is_empty() { self.last_batch } else { *clock };
            if random.f64() < self.load {
                let own = self.base * (1.0 - 0.4 * random.f64().ln());
                let waits = running.iter().map(|(end, _)| f64::from(*end - *clock));
                let wait = self.contention * waits.fold(0.0, f64::max);
                let millis =
                    own + wait + if *clock - self.last_batch < 40 { self.grudge } else { 0.0 };
                alone.push(own);
                all.push(millis);
                unseen.push(Latency { seconds: millis / 1e3, weight: 1.0 });
            }
            if clock.is_multiple_of(15) {
                let latencies = std::mem::take(&mut unseen);
                let activity = Activity {
                    is_at_work: !latencies.is_empty(),
                    latencies,
                    is_hidden: self.is_hidden,
                };
                self.model.controller.observe_activity(Some(activity), self.model.now());
            }
        }
        let p99 = |mut all: Vec<f64>| {
            all.sort_by(f64::total_cmp);
            all.get(all.len() * 99 / 100).copied().unwrap_or(1.0)
        };
        (rows / seconds as f64, p99(all) / p99(alone))
    }
}

#[test]
fn the_rate_settles_where_the_budget_is_just_met() {
    for seed in SEEDS {
        let (rate, slowdown) = Application::new(seed, 2.0).run(40);
        assert!(
            (1.4..2.4).contains(&slowdown) && rate > 7_500.0,
            "seed {seed}: {rate}, {slowdown}"
        );
        let (faster, slowdown) = Application::new(seed, 4.0).run(40);
        assert!(slowdown < 4.8 && faster > 1.5 * rate, "seed {seed}: {faster}, {slowdown}");
    }
}

#[test]
fn it_follows_the_load_up_and_down_within_ten_seconds() {
    for seed in SEEDS {
        let mut application = Application::new(seed, 2.0);
        let (before, _) = application.run(20);
        (application.load, application.base, application.contention) = (0.8, 3.0, 6.0);
        application.run(10);
        let (rate, slowdown) = application.run(15);
        assert!(slowdown < 2.5 && rate > 1_000.0, "seed {seed}: {rate}, {slowdown}");
        (application.load, application.base, application.contention) = (0.2, 1.0, 1.0);
        application.run(10);
        let (rate, slowdown) = application.run(15);
        assert!(slowdown < 2.5 && rate > 0.6 * before, "seed {seed}: {rate}, {slowdown}");
    }
}

#[test]
fn a_slowdown_that_is_not_ours_costs_little() {
    for seed in SEEDS {
        let mut application = Application::new(seed, 2.0);
        let (before, _) = application.run(20);
        application.base = 10.0;
        application.run(10);
        assert!(application.run(10).0 > before, "seed {seed}");
    }
}

#[test]
fn a_budget_that_no_rate_meets_leaves_the_floor_and_says_so() {
    let mut application = Application::new(1, 2.0);
    application.grudge = 20.0;
    application.run(15);
    assert!((200.0..900.0).contains(&application.run(20).0));
    let Model { controller, .. } = &application.model;
    let slowdown = controller.slowdown().unwrap();
    assert!(slowdown.at_floor_ms > 20_000 && slowdown.measured > Some(2.0), "{slowdown:?}");
    assert!(controller.limit(application.model.now()).words.contains("least rate"));

    let (now, controller) = (application.model.now(), &mut application.model.controller);
    let on = controller.directions.clone();
    let mut off = on.clone();
    off.limits.max_slowdown = None;
    controller.direct(off, now);
    controller.direct(on, now);
    let kept = controller.slowdown().unwrap();
    assert_eq!((kept.at_floor_ms, kept.measured), (slowdown.at_floor_ms, slowdown.measured));
}

#[test]
fn with_no_application_it_runs_at_full_speed_until_one_arrives() {
    let full = Model::new(1, Limits { workers: 2, ..Limits::default() }, None).run(5).rate();
    let mut application = Application::new(1, 2.0);
    application.load = 0.0;
    assert!(application.run(5).0 > 0.97 * full);
    application.load = 0.2;
    application.run(2);
    assert!(application.run(20).1 < 2.5);
    application.load = 0.0;
    application.run(6);
    assert!(application.run(5).0 > 0.95 * full);
}

#[test]
fn a_hidden_application_gets_a_cautious_rate() {
    let mut application = Application::new(1, 2.0);
    (application.is_hidden, application.contention) = (true, 0.0);
    assert!((5_000.0..10_000.0).contains(&application.run(30).0));
}

#[test]
fn reads_rest_too_and_get_a_share_of_the_time() {
    let mut application = Application::new(1, 2.0);
    application.model.controller.direct(
        Directions {
            pause: Some(String::new()),
            ..application.model.controller.directions.clone()
        },
        application.model.now(),
    );
    application.run(2);
    let (now, controller) = (application.model.now(), &mut application.model.controller);
    assert_eq!(controller.admit_read(now), Decision::Go(600));
    controller.report_read(MS * 10, now + MS * 10);
    assert!(matches!(controller.admit_read(now + MS * 20), Decision::Wait(_)));
    assert!(matches!(controller.admit_read(now + MS * 50), Decision::Go(_)));
}
