use arrow_array::ArrayRef;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::*;

const ERASE: &str = "erase old --match email=ann@example.org --reason 'request 12' --yes";

/// Looks in the bytes of every file, and in the decoded rows of every Parquet file.
fn files_holding(s: &Sandbox, value: &str) -> Vec<PathBuf> {
    let holds = |path: &PathBuf| {
        let bytes = fs::read(path).unwrap();
        let found = |bytes: &[u8]| bytes.windows(value.len()).any(|part| part == value.as_bytes());
        let in_column =
            |column: &ArrayRef| column.to_data().buffers().iter().any(|data| found(data));
        found(&bytes)
            || ParquetRecordBatchReader::try_new(bytes::Bytes::from(bytes), 1024).is_ok_and(
                |mut file| file.any(|batch| batch.unwrap().columns().iter().any(in_column)),
            )
    };
    s.files("archive").into_iter().chain(s.files("state")).filter(holds).collect()
}

each_engine!(erase_removes_a_subject_with_its_children_and_logs_only_the_count);

fn erase_removes_a_subject_with_its_children_and_logs_only_the_count(engine: Engine) {
    let s = shop(engine);
    sign(&s, "key");
    s.configure("[policies.export]\ndatabase='main'\ntable='orders'\naction='copy'\nwhere='id<9'");
    s.ebbtide("run export").exits(0);
    s.ebbtide("run old").exits(0);
    let hold = add_hold(&s, &format!("old --match email={ANN}"));
    s.ebbtide(&format!("hold release {hold} --reason over")).exits(0);

    let before = s.files("archive");
    s.ebbtide(ERASE.trim_end_matches("--yes")).exits(0).says("would erase 7").says("--yes");
    assert_eq!(s.files("archive"), before);
    assert_eq!(files_holding(&s, ANN).len(), 5);

    let command = ERASE.replace("request 12", "request 12 by Ann@example.org");
    let said = s.ebbtide(&command).exits(0).says("10 rows of items").says("still has 1 live row");
    assert!(!said.mentions("not covered"), "{said}");
    assert_archived(&s, not_anns());
    assert_eq!(files_holding(&s, "nn@example.org"), [] as [PathBuf; 0]);
    s.ebbtide("verify --public-key key.pub").exits(0);
    let erasures: Vec<_> =
        entries(&s).into_iter().filter(|entry| entry["cause"] == "erase").collect();
    assert!(erasures.iter().all(|entry| entry["reason"] == "request 12 by […]"));
    assert_eq!(
        erasures.iter().filter_map(|entry| entry["destroyed"]["orders"].as_u64()).sum::<u64>(),
        7
    );
}

#[test]
fn erase_takes_a_key_out_of_the_checkpoints_too() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql("CREATE TABLE people (email text PRIMARY KEY, gone integer) WITHOUT ROWID");
    s.sql(&format!(
        "INSERT INTO people VALUES ('{ANN}', 1), ('bob@example.org', 1), ('cy@example.org', 1)"
    ));
    s.policy_where("people", "gone = 1").throttle("max_batch = 1");
    s.command("run").crash_at("checkpointed").run().exits(137);
    s.ebbtide(ERASE).exits(0).says("erased 1");
    for spelling in [ANN.to_owned(), hex::encode(ANN)] {
        assert_eq!(files_holding(&s, &spelling), [] as [PathBuf; 0]);
    }
}

#[test]
fn erase_survives_a_kill_at_each_step() {
    for step in
        ["rewrite-announced", "erase-rewritten", "erase-logged", "erase-removed", "erase-swept"]
    {
        let s = archived_shop();
        s.command(ERASE).crash_at(step).run().exits(137);
        s.ebbtide("verify").exits(0);
        s.lose_state();
        s.ebbtide(ERASE).exits(0);
        assert_archived(&s, not_anns());
        assert_eq!(files_holding(&s, ANN), [] as [PathBuf; 0], "{step}");
        assert_settled(&s);
    }
}

#[test]
fn expire_survives_a_kill_at_each_step() {
    let steps = [
        "expire-approved",
        "rewrite-announced",
        "expire-rewritten",
        "expire-logged",
        "expire-removed",
        "expire-swept",
    ];
    for step in steps {
        let s = archived_shop();
        s.policy("keep_archive = '1 year'")
            .command("expire --yes")
            .crash_at("expire-approved")
            .run();
        let years = years_since_2015();
        s.policy(&format!("keep_archive = '{years} years'"));
        s.command("expire").crash_at(step).run().exits(137);
        s.ebbtide("verify").exits(0);
        s.ebbtide("expire").exits(0);
        assert_archived(&s, 11..=20);
        assert_settled(&s);
    }
}

#[test]
fn a_new_or_shortened_period_waits_for_one_yes() {
    let s = archived_shop();
    s.ebbtide("expire").exits(0).says("no keep_archive");
    s.policy("keep_archive = '99 years'").ebbtide("expire").exits(2).says("expire old --yes");
    s.ebbtide("expire --yes").exits(0).says("destroyed 0");
    s.policy("keep_archive = '100 years'").ebbtide("expire").exits(0);
    s.policy("keep_archive = '99 years'").ebbtide("expire").exits(2);
    s.policy("keep_archive = '1 year'").ebbtide("expire").exits(2).says("would destroy 20");
    assert_archived(&s, 1..=20);

    s.ebbtide("expire --yes").exits(0).says("destroyed 20").says("40 rows of items");
    assert_archived(&s, []);
    add_orders(&s, [30], "2019-01-01 00:00:00");
    s.run();
    s.ebbtide("expire").exits(0).says("destroyed 1");
    s.unset("policies.old.keep_archive").run();
    s.policy("keep_archive = '1 year'").ebbtide("expire").exits(2);
    assert_settled(&s);
}

#[test]
fn holds_on_a_parent_or_a_child_stop_erase_and_expire() {
    let s = archived_shop();
    s.configure("[policies.lines]\ndatabase='main'\ntable='items'\naction='purge'\nwhere='id<0'");
    add_hold(&s, "old --match id=4");
    add_hold(&s, "lines --match id=81");
    s.ebbtide(ERASE).exits(0).says("erased 3").says("legal hold: 2 rows");
    s.policy("keep_archive = '1 year'").ebbtide("expire --yes").exits(0).says("legal hold: 2 rows");
    assert_archived(&s, [4, 8]);

    fs::remove_dir_all(s.path("archive/main/items/control/holds")).unwrap();
    s.ebbtide(ERASE).exits(1).says("cannot be read");
    assert_archived(&s, [4, 8]);
}

#[test]
fn erase_refuses_to_guess_and_says_what_it_left() {
    let s = shop(Engine::Sqlite);
    s.configure(
        "[policies.lines]\ndatabase='main'\ntable='items'\naction='archive'\nwhere='id=40'",
    );
    s.ebbtide("run lines").exits(0);
    s.ebbtide("run old").exits(0);
    s.ebbtide("erase old --reason r --yes").exits(2).says("--match");
    s.ebbtide("erase old --match emial=x --reason r --yes").exits(2).says("no column emial");
    assert_archived(&s, 1..=20);
    s.ebbtide(ERASE).exits(0).says("not covered: 1 file of items that another table's policy");
}

each_engine!(erase_takes_a_subject_out_of_text_exports_and_leaves_every_other_byte);
fn erase_takes_a_subject_out_of_text_exports_and_leaves_every_other_byte(engine: Engine) {
    let s = shop(engine);
    let kinds = ["decimal(9,2)", "double precision", "date", engine.pick("bytea", "blob", "blob")];
    let values = ["-1.50", "1e-7", "'2020-02-29'", engine.pick("'\\x00ff'", "x'00ff'", "x'00ff'")];
    for (number, (kind, value)) in kinds.iter().zip(values).enumerate() {
        s.sql(&format!("ALTER TABLE orders ADD COLUMN c{number} {kind}"));
        s.sql(&format!("UPDATE orders SET c{number} = {value} WHERE id % 3 > 0"));
    }
    s.sql("UPDATE items SET note = '=1,\"2\"\n3' WHERE id = 10");
    s.policy("action = 'copy'\nformat = 'csv'").run();
    s.policy("format = 'jsonl'").run();
    let text = || {
        let files =
            ["orders", "items"].map(|table| s.files(format!("archive/main/{table}/copies")));
        files.concat().iter().map(|path| fs::read_to_string(path).unwrap()).collect::<String>()
    };
    let before = text();
    s.ebbtide(ERASE).exits(0).says("erased 10").says("20 rows of items").says("in the export");
    let others: String = before.split_inclusive('\n').filter(|line| !line.contains(ANN)).collect();
    assert_eq!(text(), others);
    assert_settled(&s);
}

#[test]
fn archived_rows_are_erased_and_expire_after_their_table_is_gone() {
    for engine in [Engine::Postgres, Engine::Mysql, Engine::Sqlite] {
        let s = shop(engine);
        s.run();
        s.sql("DROP TABLE items");
        s.sql("DROP TABLE orders");
        s.ebbtide(ERASE).exits(0).says("erased 5");
        assert_archived(&s, not_anns());
        s.policy("keep_archive = '1 year'").ebbtide("expire --yes").exits(0).says("destroyed 15");
        assert_settled(&s);
    }
}

#[test]
fn erase_waits_its_turn_behind_a_runner() {
    let s = shop(Engine::Sqlite);
    let mut run = s.command("run").hold_at("before-batch").spawn();
    run.wait_at("before-batch");
    s.ebbtide(ERASE).exits(3);
    run.release("before-batch");
    run.wait().exits(0);
    assert_archived(&s, 1..=20);
}

#[test]
fn small_files_are_merged_and_a_kill_in_the_merge_loses_nothing() {
    let s = archived_shop();
    for id in 101..115 {
        add_orders(&s, [id], "2019-01-01 00:00:00");
        s.run();
    }
    add_orders(&s, [115], "2019-01-01 00:00:00");
    for step in ["merge-announced", "merge-rewritten", "merge-logged"] {
        s.command("run").crash_at(step).run().exits(137);
        s.ebbtide("verify").exits(0).says("unfinished");
    }
    s.run();
    assert_archived(&s, (1..=20).chain(101..=115));
    assert_eq!(s.files("archive/main/orders/data").len(), 2);
    assert_settled(&s);

    let before = entries(&s).len();
    s.run();
    assert_eq!(entries(&s).len(), before + 1);
    s.ebbtide(ERASE).exits(0);
    assert_archived(&s, (1..=20).chain(101..=115).filter(|id| id % 4 != 0));
}

#[test]
fn expiry_leaves_rows_that_were_archived_by_another_age_column() {
    let s = archived_shop();
    s.sql("ALTER TABLE orders ADD COLUMN closed text");
    s.policy("age_column = 'closed'\nkeep_archive = '1 year'");
    s.ebbtide("expire old --yes").exits(0).says("another age_column");
    assert_archived(&s, 1..=20);
}
