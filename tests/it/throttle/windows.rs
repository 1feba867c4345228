//! Windows and the ceiling, on the real clock.

use jiff::{SignedDuration, Timestamp};

use super::{purging, sizes, start};
use crate::support::Engine;

const ZONE: &str = "Asia/Kathmandu";

/// A window that opens and closes so many hours from now.
fn window(opens: i64, closes: i64, keys: &str) -> String {
    let clock = |hours| {
        let at = Timestamp::now() + SignedDuration::from_hours(hours);
        at.in_tz(ZONE).unwrap().strftime("%H:%M").to_string()
    };
    format!("{{ hours = '{}-{}', zone = '{ZONE}', {keys} }}", clock(opens), clock(closes))
}

#[test]
fn a_window_that_pauses_stops_the_run_as_planned() {
    let sandbox = purging(Engine::Sqlite, 200);
    // At any time of day, one of two windows this long crosses midnight.
    for (opens, closes) in [(-1, 21), (-21, 1)] {
        sandbox.throttle(&format!("windows = [{}]", window(opens, closes, "pause = true")));
        let summary = sandbox.ebbtide("run --json").exits(3).says(ZONE).json();
        assert_eq!((&summary["reason"], &summary["deleted"]), (&"window".into(), &0.into()));
    }
    sandbox.throttle(&format!("windows = [{}]", window(1, -1, "pause = true")));
    assert_eq!(sandbox.run()["deleted"], 100);
}

#[test]
fn the_first_open_window_sets_the_limits() {
    let sandbox = purging(Engine::Sqlite, 200);
    let windows = [
        window(2, 4, "max_batch = 5"),
        window(-1, 1, "max_batch = 9"),
        window(-2, 2, "pause = true"),
    ];
    sandbox.throttle(&format!("max_batch = 50\nwindows = [{}]", windows.join(", ")));
    assert_eq!(sizes(&start(&sandbox).wait().exits(0).stderr).into_iter().max(), Some(9));
}

#[test]
fn the_ceiling_holds_for_all_workers_together() {
    let sandbox = purging(Engine::Postgres, 2_000);
    let summary = sandbox.throttle("max_rows_per_second = 1000\nworkers = 4").run();
    assert_eq!(summary["deleted"], 1_000);
    assert!(summary["elapsed_ms"].as_u64() >= Some(1_000), "{summary}");
    assert!(summary["rows_per_batch"].as_u64() <= Some(200), "{summary}");
}
