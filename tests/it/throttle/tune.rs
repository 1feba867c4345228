//! `ebbtide tune`

use super::purging;
use crate::support::{Engine, Sandbox, each_engine};

each_engine!(tune_measures_each_size_on_rows_that_it_really_archives);

fn tune_measures_each_size_on_rows_that_it_really_archives(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 6_000);
    sandbox.throttle("batch_time = '10s'");
    sandbox.ebbtide("tune old").exits(2).says("deletes").says("--yes");
    assert_eq!(sandbox.count("events"), 6_000);

    let result =
        sandbox.ebbtide("tune old --yes --sizes 200,1,20 --batches 5 --json").exits(0).json();
    let rungs = result["sizes"].as_array().unwrap();
    assert_eq!(
        rungs.iter().map(|rung| rung["size"].as_u64().unwrap()).collect::<Vec<_>>(),
        [1, 20, 200]
    );
    assert!(rungs.iter().any(|rung| rung["size"] == result["recommended"]), "{result}");
    assert_eq!(result["run"]["deleted"], 6_000 - sandbox.count("events"));
    assert!((1_000..=1_105).contains(&result["run"]["deleted"].as_u64().unwrap()), "{result}");

    sandbox
        .ebbtide("tune old --yes")
        .exits(0)
        .says("█")
        .says("max_batch = ")
        .says("too few expired rows");
    sandbox.assert_each_event_once(6_000);
}

#[test]
fn tune_stays_under_the_throttle() {
    let sandbox = purging(Engine::Sqlite, 20_000);
    sandbox
        .throttle("max_batch = 100")
        .ebbtide("tune old --yes --sizes 500")
        .exits(2)
        .says("max_batch");
    sandbox.ebbtide("throttle --max-batch 30").exits(0);
    let result = sandbox.ebbtide("tune old --yes --batches 2 --json").exits(0).json();
    assert_eq!(result["sizes"].as_array().unwrap().len(), 2, "{result}");
    assert!(
        result["note"].as_str().unwrap().contains("the throttle keeps batches smaller"),
        "{result}"
    );
}
