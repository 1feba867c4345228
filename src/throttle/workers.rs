//! How many batches run at once: as many as configured, unless fewer prove to be faster.
//!
//! Now and then it tries one fewer, or one more, in turns with the present number. It changes only
//! if every turn of the other number clearly beat every turn of this one, so neither noise nor a
//! drift in the load can do it.

use std::time::{Duration, Instant};

use super::{BatchEnding, TimedBatch};

const FIRST_TRIAL: Duration = Duration::from_secs(8);
const RAREST_TRIAL: Duration = Duration::from_mins(10);
const TURN: Duration = Duration::from_secs(1);
const TURN_BATCHES: usize = 10;
/// The present number has the first and the last.
const TURNS: usize = 5;
const CLEARLY: f64 = 1.1;

pub struct Workers {
    most: usize,
    count: usize,
    tries_more: bool,
    next_trial: Instant,
    interval: Duration,
    trial: Option<Trial>,
}

struct Trial {
    other: usize,
    /// The rows a second of each finished turn.
    rates: Vec<f64>,
    began: Instant,
    batches: usize,
    rows: usize,
}

impl Workers {
    pub fn new(most: usize, now: Instant) -> Self {
        let (next_trial, interval) = (now + FIRST_TRIAL, FIRST_TRIAL);
        Self { most, count: most, tries_more: false, next_trial, interval, trial: None }
    }

    pub fn count(&self) -> usize {
        let on_trial = self.trial.as_ref().filter(|trial| trial.rates.len() % 2 == 1);
        on_trial.map_or(self.count, |trial| trial.other)
    }

    /// While something else sets the rate, it says nothing about the workers.
    pub fn was_held_back(&mut self) {
        self.trial = None;
    }

    pub fn learn(&mut self, batch: &TimedBatch, now: Instant) {
        let Some(trial) = &mut self.trial else {
            if self.most > 1 && now >= self.next_trial {
                let more = self.count == 1 || (self.tries_more && self.count < self.most);
                let other = if more { self.count + 1 } else { self.count - 1 };
                self.trial =
                    Some(Trial { other, rates: Vec::new(), began: now, batches: 0, rows: 0 });
                self.next_trial = now + self.interval;
            }
            return;
        };
        trial.batches += 1;
        trial.rows += if batch.ending == BatchEnding::Committed { batch.weight() } else { 0 };
        if trial.batches < TURN_BATCHES || now - trial.began < TURN {
            return;
        }
        trial.rates.push(trial.rows as f64 / (now - trial.began).as_secs_f64());
        (trial.began, trial.batches, trial.rows) = (now, 0, 0);

        let best_of_ours = trial.rates.iter().step_by(2).copied().fold(0.0, f64::max);
        let is_winning =
            trial.rates.iter().skip(1).step_by(2).all(|rate| *rate > best_of_ours * CLEARLY);
        let tried_more = trial.other > self.count;
        if !is_winning {
            (self.interval, self.tries_more) = ((self.interval * 2).min(RAREST_TRIAL), !tried_more);
            (self.trial, self.next_trial) = (None, now + self.interval);
        } else if trial.rates.len() == TURNS {
            (self.count, self.interval, self.tries_more) = (trial.other, FIRST_TRIAL, tried_more);
            (self.trial, self.next_trial) = (None, now);
        }
    }
}
