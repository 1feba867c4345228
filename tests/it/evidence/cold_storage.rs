//! Data files that a lifecycle rule has moved to Glacier, or to Azure's archive tier.

use super::*;
use crate::support::http::Reply;

/// Orders 1 to 10 and 11 to 20 in a segment each. The second value sends a command to a bucket
/// in which these files, and no later ones, are cold.
fn frozen(cloud: Cloud) -> (Sandbox, (&'static str, String)) {
    let s = shop(Engine::Sqlite);
    let bucket = s.archive_to(Bucket::create(cloud));
    s.policy("where = 'id <= 10'").run();
    s.unset("policies.old.where").run();
    let names = s
        .files(s.archive())
        .into_iter()
        .map(|it| it.file_name().unwrap().to_str().unwrap().to_owned());
    let cold: Vec<_> = names.filter(|name| name.ends_with(".parquet")).collect();
    let proxy = in_front_of(&bucket, move |request| {
        let is_cold = request.method == "GET" && cold.iter().any(|it| request.path().ends_with(it));
        is_cold.then(|| match cloud {
            Cloud::Azure => Reply::error(
                409,
                "BlobArchived",
                "This operation is not permitted on an archived blob.",
            ),
            _ => Reply::error(
                403,
                "InvalidObjectState",
                "The operation is not valid for the object's storage class",
            ),
        })
    });
    (s, proxy)
}

#[test]
fn commands_name_the_files_to_thaw_and_go_on_on_s3() {
    commands_name_the_files_to_thaw_and_go_on(Cloud::S3);
}

#[test]
fn commands_name_the_files_to_thaw_and_go_on_on_azure() {
    commands_name_the_files_to_thaw_and_go_on(Cloud::Azure);
}

fn commands_name_the_files_to_thaw_and_go_on(cloud: Cloud) {
    let (s, cold) = frozen(cloud);
    add_orders(&s, [28], "2021-06-01 12:00:00");
    through(&s, &cold, "run").exits(0);
    let verdict = through(&s, &cold, "verify --json").exits(0).json();
    assert_eq!(verdict["tables"][0]["cold"].as_array().unwrap().len(), 4);
    through(&s, &cold, "report --out report.html").exits(0);
    assert!(s.read("report.html").contains("thawed"));
    through(&s, &cold, "find old").exits(1).says(".parquet is in cold storage");

    let erase = format!("erase old --match email={ANN} --reason r --yes --json");
    let erased = through(&s, &cold, &erase).exits(3).json();
    assert_eq!((&erased["rows"], erased["cold"].as_array().unwrap().len()), (&1.into(), 4));
    assert!(events(&s, "sweep")[0]["not_covered"][0].as_str().unwrap().contains("thawed"));
    assert_archived(&s, 1..=20);
    s.ebbtide(&erase).exits(0);
    assert_archived(&s, not_anns());
}

#[test]
fn a_wholly_expired_file_on_s3_goes_unread_unless_something_may_keep_a_row() {
    let (s, cold) = frozen(Cloud::S3);
    s.policy(&format!("keep_archive = '{} years'", years_since_2015()));
    for selector in ["--match id=3", "--before 2011-01-01"] {
        let hold = add_hold(&s, &format!("old {selector}"));
        through(&s, &cold, "expire --yes").exits(3).says("until it is thawed");
        assert_archived(&s, 1..=20);
        s.ebbtide(&format!("hold release {hold} --reason over")).exits(0);
    }
    add_hold(&s, "old --since 2019-01-01");
    let expired = through(&s, &cold, "expire --yes --json").exits(0).json();
    assert_eq!([&expired["rows"], &expired["children"]["items"]], [10, 20]);
    assert_archived(&s, 11..=20);
    assert_settled(&s);
}

#[test]
fn a_person_in_cold_files_on_s3_is_not_reported_as_erased() {
    let (s, cold) = frozen(Cloud::S3);
    s.ebbtide("keygen --secret privacy.key").exits(0);
    s.configure(
        "privacy_key = 'privacy.key'
         [[subjects.customer]]\ndatabase = 'main'\ntable = 'orders'\ncolumn = 'email'\nchildren = ['items']",
    );
    let erase = format!("subject erase customer={ANN} --reason r --yes --json");
    let report = through(&s, &cold, &erase).says("until it is thawed");
    assert!(report.code != 0 && report.json()["outcome"] != "complete", "{report}");
    s.ebbtide(&erase).exits(0);
    assert_archived(&s, not_anns());
}

#[test]
fn encrypting_on_s3_waits_for_cold_files() {
    let (s, cold) = frozen(Cloud::S3);
    through(s.encrypt_with("a.key"), &cold, "encrypt --yes")
        .exits(3)
        .says("thaw from cold storage");
    assert!(events(&s, "encrypted").is_empty());
    s.ebbtide("encrypt --yes").exits(0).says("encrypted 4 files");
}
