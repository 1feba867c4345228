//! Buckets that keep what is overwritten or removed.

use std::sync::{Arc, Mutex};

use super::*;
use crate::support::http::Reply;

const ERASE: &str = "erase old --match id=1 --reason r --yes --json";

fn versioned() -> (Sandbox, Bucket) {
    let s = shop(Engine::Sqlite);
    let bucket = s.archive_to_s3();
    let on = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    bucket.request("PUT", "?versioning=", on);
    (s, bucket)
}

/// How many versions, current ones too, have this in their name.
fn versions(bucket: &Bucket, text: &str) -> usize {
    let listing = bucket.request("GET", "?versions=", "");
    let versions = listing.split("<Version>").skip(1);
    versions.filter(|it| it.split("</Key>").next().unwrap().contains(text)).count()
}

fn recorded_gap(s: &Sandbox) -> String {
    events(s, "sweep").pop().unwrap()["not_covered"][0].as_str().unwrap().to_owned()
}

#[test]
fn an_erasure_on_s3_removes_old_versions_and_no_backup() {
    let (s, bucket) = versioned();
    s.policy("where = 'id <= 10'").run();
    s.unset("policies.old.where").run();
    let hold = add_hold(&s, "old --match id=1");
    s.ebbtide(&format!("hold release {hold} --reason over")).exits(0);
    // Somebody deletes a file that still counts, so that its old version is the only copy.
    let copy = s.archive();
    let lost = s.files(copy.join("main/items/data")).pop().unwrap();
    let lost = lost.strip_prefix(&copy).unwrap().to_str().unwrap();
    bucket.delete(&format!("archive/{lost}"));

    let erased = s.ebbtide(ERASE).exits(0).json();
    assert_eq!(
        (&erased["versions_removed"], &erased["not_covered"]),
        (&4.into(), &serde_json::json!([]))
    );
    assert_eq!([".parquet", lost, "control/holds/"].map(|it| versions(&bucket, it)), [4, 1, 0]);
    assert_eq!(events(&s, "sweep")[0]["versions_removed"], 4);
}

#[test]
fn encrypting_on_s3_leaves_no_version_in_the_clear() {
    let (s, bucket) = versioned();
    add_hold(&s, "old --match id=3");
    s.run();
    s.encrypt_with("a.key").ebbtide("encrypt --yes").exits(0).says("old version");
    assert_eq!([".parquet", "control/holds/"].map(|it| versions(&bucket, it)), [2, 2]);
    s.ebbtide("verify").exits(0);
}

#[test]
fn encrypting_on_s3_leaves_no_version_of_the_record_of_erasures_in_the_clear() {
    let (s, bucket) = versioned();
    s.ebbtide("keygen --secret privacy.key").exits(0);
    s.configure(
        "privacy_key = 'privacy.key'\n[[subjects.buyer]]\ndatabase = 'main'\ntable = 'orders'
        column = 'email'\nchildren = ['items']",
    );
    s.ebbtide("subject erase buyer=user1@example.org --reason r --yes").exits(0);
    let files = versions(&bucket, ".erasures/");
    s.encrypt_with("a.key").ebbtide("encrypt --yes").exits(0).says(".erasures: encrypted");
    assert_eq!(versions(&bucket, ".erasures/"), files);
    let denied = in_front_of(&bucket, |it| {
        it.query("versions").map(|_| Reply::error(403, "AccessDenied", ""))
    });
    let gaps = through(&s, &denied, "encrypt --yes --json").json()["not_covered"].to_string();
    assert!(gaps.contains("record of erasures may remain"), "{gaps}");
    s.unset("encryption_key").ebbtide("subject find buyer=user2@example.org").exits(2);
}

#[test]
fn under_object_lock_on_s3_the_log_says_that_versions_remain() {
    let (s, mut bucket) = versioned();
    bucket.name += "-locked";
    bucket.request_with("PUT", "", "", &["-H", "x-amz-bucket-object-lock-enabled: true"]);
    let rule = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>\
        <DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule>\
        </ObjectLockConfiguration>";
    bucket.request("PUT", "?object-lock=", rule);
    s.archive_to(bucket.clone());
    s.command("run").crash_at("opened").run().exits(137);
    s.run();
    assert_eq!(s.ebbtide(ERASE).exits(0).json()["versions_removed"], 0);
    assert!(recorded_gap(&s).contains("still keeps 4 old versions"), "{}", recorded_gap(&s));
    assert_archived(&s, 2..=20);
    assert_settled(&s);
}

#[test]
fn versions_on_s3_that_cannot_be_listed_may_remain_until_the_next_erasure() {
    let (s, bucket) = versioned();
    s.run();
    let denied = in_front_of(&bucket, |it| {
        it.query("versions").map(|_| Reply::error(403, "AccessDenied", ""))
    });
    through(&s, &denied, ERASE).exits(0);
    assert!(recorded_gap(&s).contains("may remain: cannot list them"));
    assert_eq!(s.ebbtide(ERASE).exits(0).json()["versions_removed"], 2);
}

#[test]
fn runs_on_s3_leave_few_versions() {
    let (s, bucket) = versioned();
    s.batches_of(1).throttle("max_rows_per_second = 10");
    let elapsed = s.run()["elapsed_ms"].as_u64().unwrap() as usize;
    s.run();
    assert!(elapsed > 1_500, "the run was too short to show a heartbeat");
    assert_eq!(versions(&bucket, "control/probe"), 1);
    assert!(versions(&bucket, "status.json") <= 3 + elapsed / 60_000);
}

#[test]
fn an_erasure_on_gcs_removes_old_generations() {
    let s = shop(Engine::Sqlite);
    s.archive_to(Bucket::create(Cloud::Gcs));
    for id in 1..=4 {
        s.policy(&format!("where = 'id <= {id} * 5'")).run();
    }
    let erase = format!("erase old --match email={ANN} --reason r --yes --json");
    let removed = || s.ebbtide(&erase).exits(0).json()["versions_removed"].clone();
    assert_eq!([removed(), removed()], [8, 0]);
    assert_archived(&s, not_anns());
}

/// Azurite has no versions, so a proxy lists one for the file that the erasure replaces.
#[test]
fn an_erasure_on_azure_removes_old_versions() {
    let s = shop(Engine::Sqlite);
    let bucket = s.archive_to(Bucket::create(Cloud::Azure));
    s.run();
    let file =
        format!("archive/main/{}", events(&s, "open")[0]["files"][0]["path"].as_str().unwrap());
    let (old, deleted) = (file.clone(), Arc::new(Mutex::new(Vec::new())));
    let seen = deleted.clone();
    let proxy = in_front_of(&bucket, move |request| {
        if let Some(version) = request.query("versionid") {
            seen.lock().unwrap().push(format!("{} {} {version}", request.method, request.path()));
            return Some(Reply::new(202, &[], ""));
        }
        let is_listing =
            request.query("include")? == "versions" && old.starts_with(&request.query("prefix")?);
        let blob =
            format!("<Blob><Name>{old}</Name><VersionId>2026-01-01T00:00:00.0Z</VersionId></Blob>");
        is_listing.then(|| {
            Reply::new(
                200,
                &[],
                format!(
                    "<EnumerationResults><Blobs>{blob}</Blobs><NextMarker/></EnumerationResults>"
                ),
            )
        })
    });
    assert_eq!(through(&s, &proxy, ERASE).exits(0).json()["versions_removed"], 1);
    let expected = format!("DELETE /admin/{}/{file} 2026-01-01T00:00:00.0Z", bucket.name);
    assert_eq!(*deleted.lock().unwrap(), [expected]);
}
