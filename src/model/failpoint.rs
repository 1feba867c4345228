//! Named steps at which a test can crash or hold the process. Release builds have none.
//!
//! `EBBTIDE_FAILPOINT=step[@n]=crash` ends the process the n-th time it reaches the step.
//! `step[@n]=hold:PATH` creates PATH there, and waits until the test removes it.
//! Several are separated by commas.

#[cfg(not(debug_assertions))]
pub async fn reach(_step: &str) {}

#[cfg(debug_assertions)]
pub async fn reach(step: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    struct Point {
        step: String,
        nth: u64,
        action: String,
        reached: AtomicU64,
    }

    static POINTS: LazyLock<Vec<Point>> = LazyLock::new(|| {
        let setting = std::env::var("EBBTIDE_FAILPOINT").unwrap_or_default();
        let point = |text: &str| {
            let (place, action) = text.split_once('=')?;
            let (step, nth) = place.split_once('@').unwrap_or((place, "1"));
            let (step, action) = (step.to_owned(), action.to_owned());
            Some(Point { step, nth: nth.parse().ok()?, action, reached: AtomicU64::new(0) })
        };
        setting.split(',').filter_map(point).collect()
    });

    for point in POINTS.iter().filter(|point| point.step == step) {
        if point.reached.fetch_add(1, Ordering::SeqCst) + 1 != point.nth {
            continue;
        }
        let Some(marker) = point.action.strip_prefix("hold:") else {
            // No destructor runs, as under SIGKILL.
            std::process::exit(137);
        };
        let _ = std::fs::write(marker, step);
        while std::path::Path::new(marker).exists() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }
}

/// Whether `EBBTIDE_SKIP_CHECKS` lists this preflight check, so that a test can show what the
/// checks inside a batch do alone.
pub fn skips(check: &str) -> bool {
    cfg!(debug_assertions)
        && std::env::var("EBBTIDE_SKIP_CHECKS")
            .is_ok_and(|list| list.split(',').any(|it| it == check))
}
