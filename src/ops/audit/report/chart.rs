//! Rows over time, as the shapes of a bar chart.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;

const LEFT: f64 = 70.0;
const WIDTH: f64 = 600.0;
const BASE: f64 = 150.0;
const HEIGHT: f64 = 135.0;
const FEWEST_DAYS: i32 = 14;
const MOST_BARS: usize = 120;

pub struct Chart {
    pub period: &'static str,
    pub bars: Vec<Bar>,
    /// The height and the value of each line across.
    pub levels: Vec<(f64, u64)>,
}

pub struct Bar {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
    pub label: String,
    pub is_labelled: bool,
    pub rows: u64,
}

impl Chart {
    /// Runs up to today, so that a policy that has stopped working shows as a gap.
    pub fn new(rows_by_day: &BTreeMap<Date, u64>, today: Date) -> Option<Self> {
        let last = today.max(*rows_by_day.keys().next_back()?);
        let first =
            (*rows_by_day.keys().next()?).min(last.saturating_sub((FEWEST_DAYS - 1).days()));
        let (period, start, step, format) = match first.duration_until(last).as_hours() / 24 {
            ..=92 => ("day", first, 1.day(), "%Y-%m-%d"),
            93..=2900 => ("month", first.first_of_month(), 1.month(), "%Y-%m"),
            _ => ("year", first.first_of_year(), 1.year(), "%Y"),
        };
        let starts: Vec<_> =
            start.series(step).take_while(|day| *day <= last).take(MOST_BARS).collect();
        let total = |start: &Date| {
            let days = rows_by_day.range(*start..start.saturating_add(step));
            days.map(|(_, rows)| *rows).fold(0, u64::saturating_add)
        };
        let most = starts.iter().map(total).max().filter(|most| *most > 0)?;
        let power = 10u64.pow((most / 4).max(1).ilog10());
        let unit = [1, 2, 5, 10]
            .map(|times| times * power)
            .into_iter()
            .find(|unit| most.div_ceil(*unit) <= 4);
        let unit = unit.unwrap_or(20 * power);
        let scale = HEIGHT / (most.div_ceil(unit) as f64 * unit as f64);
        let (slot, every) = (WIDTH / starts.len() as f64, starts.len().div_ceil(6));
        let bar = |(index, start): (usize, &Date)| {
            let rows = total(start);
            let height = if rows == 0 { 0.0 } else { (rows as f64 * scale).max(1.0) };
            Bar {
                x: LEFT + slot * (index as f64 + 0.15),
                y: BASE - height,
                width: slot * 0.7,
                height,
                label: start.strftime(format).to_string(),
                is_labelled: (starts.len() - 1 - index).is_multiple_of(every),
                rows,
            }
        };
        let values = (0..=most.div_ceil(unit)).map(|level| level.saturating_mul(unit));
        let levels = values.map(|value| (BASE - value as f64 * scale, value)).collect();
        Some(Self { period, bars: starts.iter().enumerate().map(bar).collect(), levels })
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn a_long_history_is_summed_by_month_up_to_today() {
        let rows = [(date(2020, 1, 5), 30), (date(2020, 1, 31), 40), (date(2020, 3, 1), 5)];
        let chart = Chart::new(&rows.into(), date(2020, 6, 1)).unwrap();
        assert_eq!(chart.bars.iter().map(|bar| bar.rows).collect::<Vec<_>>(), [70, 0, 5, 0, 0, 0]);
        assert_eq!(
            chart.levels.iter().map(|level| level.1).collect::<Vec<_>>(),
            [0, 20, 40, 60, 80]
        );
    }
}
