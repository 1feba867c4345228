use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::archive::*;
use crate::model::selector::{Hold, Selector};

fn run(outcome: &str) -> Event {
    let summary = json!({ "outcome": outcome });
    Event::Run { policy: "old".into(), rule: json!({}), summary, waived: Vec::new() }
}

async fn place(log: &Log, id: &str, all_shards: bool) {
    let record = HoldRecord {
        hold: id.into(),
        policy: "old".into(),
        rule: json!({}),
        reason: "case".into(),
        placed: Timestamp::now(),
        until: None,
        subject: "orders".into(),
        columns: Vec::new(),
        all_shards,
        sha256: String::new(),
    };
    let hold = Hold { id: id.into(), selector: Selector::default(), ..Hold::default() };
    log.place_hold(record, hold).await.unwrap();
}

#[tokio::test]
async fn opening_reads_only_the_tail_and_forgets_nothing() {
    let store = memory();
    let log = claimed(&store).await;
    place(&log, "h1", true).await;
    drop(open_segment(&log, orders(), chunk([1])).await);
    log.append(run("complete")).await.unwrap();
    for _ in 0..100 {
        log.append(run("stopped")).await.unwrap();
    }
    assert_eq!(log.head().unwrap().sequence, 104, "a summary is no entry of its own");
    for sequence in 1..96 {
        log.shelf.0.remove(&format!("{sequence:012}.json")).await.unwrap();
    }
    for hint in [None, Some("junk")] {
        if let Some(junk) = hint {
            log.control.put("summary.json", junk.into()).await.unwrap();
        }
        let again = claimed(&store).await;
        assert_eq!(again.head(), log.head());
        assert_eq!(again.holds(Timestamp::now()).await.unwrap().len(), 1);
        assert_eq!(again.unsealed().len(), 1);
        let runs = again.recent_runs();
        assert_eq!((runs.len(), &runs[0].summary["outcome"]), (6, &json!("complete")));
    }
}

#[tokio::test]
async fn a_gap_or_a_lost_tail_is_damage() {
    for lost in [34..=34, 33..=38, 30..=40] {
        let (_folder, on_disk) = folder();
        for store in [on_disk, memory()] {
            let log = claimed(&store).await;
            for _ in 0..40 {
                log.append(run("complete")).await.unwrap();
            }
            for sequence in lost.clone() {
                log.shelf.0.remove(&format!("{sequence:012}.json")).await.unwrap();
            }
            let error = store.log("shop", "orders").await.err().unwrap();
            assert_eq!(error.kind, Kind::Damage, "{lost:?}");
        }
    }
}

#[tokio::test]
async fn a_hold_from_elsewhere_is_folded_in_and_a_segment_supersedes() {
    let store = memory();
    let (runner, other) = (claimed(&store).await, claimed(&store).await);
    place(&other, "h1", true).await;
    assert_eq!(runner.append(run("complete")).await.unwrap().sequence, 2);
    assert_eq!(runner.hold_revision(), 1);

    drop(Tally::open(&other, orders()).await.unwrap());
    assert_eq!(runner.append(run("complete")).await.unwrap_err().kind, Kind::Superseded);
    assert_eq!(runner.refresh().await.unwrap_err().kind, Kind::Superseded);
}

#[tokio::test]
async fn abandoning_a_draft_that_was_opened_after_all_removes_nothing() {
    let log = claimed(&memory()).await;
    let segment = open_segment(&log, orders(), chunk([1])).await;
    log.append(Event::Abandon { drafts: vec![segment.id().to_owned()] }).await.unwrap();
    log.clear_leftovers().await.unwrap();
    assert_eq!(ids(&archived(&log, 0, None).await), [1]);
}

#[tokio::test]
async fn a_new_shard_adopts_holds_once() {
    let store = memory();
    let old = claimed(&store).await;
    place(&old, "everywhere", true).await;
    place(&old, "here", false).await;
    let new = store.log("new", "orders").await.unwrap();
    new.adopt_holds(&old, false, jiff::Timestamp::now()).await.unwrap();
    let holds = new.holds(Timestamp::now()).await.unwrap();
    assert_eq!(holds.iter().map(|hold| &hold.id).collect::<Vec<_>>(), ["everywhere"]);

    new.append(Event::Release { hold: "everywhere".into(), reason: "over".into() }).await.unwrap();
    new.adopt_holds(&old, false, jiff::Timestamp::now()).await.unwrap();
    assert!(new.hold_records().is_empty());
}

#[tokio::test]
async fn a_hold_without_its_side_file_is_an_error() {
    let log = claimed(&memory()).await;
    place(&log, "h1", true).await;
    log.control.remove(&log.control.list("holds/").await.unwrap()[0]).await.unwrap();
    assert_eq!(log.holds(Timestamp::now()).await.unwrap_err().kind, Kind::Damage);
}
