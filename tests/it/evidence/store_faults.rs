//! Stores that are strict, busy or set up wrongly. A proxy gives the replies that only a cloud gives.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use super::*;
use crate::support::http::Reply;

fn on_s3() -> (Sandbox, Bucket) {
    let s = shop(Engine::Sqlite);
    let bucket = s.archive_to_s3();
    (s, bucket)
}

#[test]
fn every_write_to_s3_has_the_checksum_that_object_lock_demands() {
    let (s, bucket) = on_s3();
    s.sql("UPDATE items SET note = randomblob(6000000) WHERE id = 10");
    let locked = in_front_of(&bucket, |request| {
        let message = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object \
                       requests with Object Lock parameters";
        let is_bare = request.method == "PUT" && request.header("x-amz-checksum-sha256").is_none();
        is_bare.then(|| Reply::error(400, "InvalidRequest", message))
    });
    let bare = s.command("hold add old --reason r").env(locked.0, &locked.1);
    let bare = bare.env("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required");
    bare.run().exits(1).says("Object Lock needs checksums");
    through(&s, &locked, "run").exits(0);
    assert_archived(&s, 1..=20);
}

#[test]
fn a_burst_of_slow_down_from_s3_is_ridden_out() {
    let (s, bucket) = on_s3();
    s.run();
    let refused = AtomicUsize::new(0);
    // The first release gave up on a request after six tries.
    let busy = in_front_of(&bucket, move |request| {
        let is_entry = request.path().ends_with("000000000002.json");
        (is_entry && refused.fetch_add(1, Ordering::SeqCst) < 8)
            .then(|| Reply::error(503, "SlowDown", "Please reduce your request rate."))
    });
    through(&s, &busy, "verify").exits(0);
}

/// It takes the real timeout, since the fault was in how that compares with the time for retries.
#[test]
fn a_stalled_read_from_s3_is_sent_again() {
    let (s, bucket) = on_s3();
    s.run();
    let (end_stall, stall) = mpsc::channel::<()>();
    let stall = Arc::new(Mutex::new(Some(stall)));
    let waiting = stall.clone();
    let stalling = in_front_of(&bucket, move |request| {
        let is_rows = request.method == "GET" && request.path().ends_with(".parquet");
        let stall = waiting.lock().unwrap().take_if(|_| is_rows);
        stall.and_then(|stall| stall.recv().ok()).and(None)
    });
    through(&s, &stalling, "verify").exits(0);
    assert!(stall.lock().unwrap().is_none());
    drop(end_stall);
}

#[test]
fn s3_works_or_says_what_is_missing() {
    let (s, bucket) = on_s3();
    let denying = |is_denied: fn(&http::Request) -> bool| {
        in_front_of(&bucket, move |it| {
            is_denied(it).then(|| Reply::error(403, "AccessDenied", "Access Denied"))
        })
    };
    let no_delete = denying(|it| it.method == "DELETE");
    through(&s, &no_delete, "run").exits(0);
    through(&s, &no_delete, "run").exits(0);
    let erase = "erase old --match id=1 --reason r --yes";
    through(&s, &no_delete, erase).exits(1).says("s3:DeleteObject");
    let no_list = denying(|it| it.query("list-type").is_some());
    through(&s, &no_list, "verify").exits(1).says("s3:ListBucket");
    let moved = in_front_of(&bucket, |_| Some(Reply::error(301, "PermanentRedirect", "")));
    through(&s, &moved, "verify").exits(1).says("Set AWS_REGION");

    // The variable for S3 alone wins, also over one that would need TLS.
    let (_, endpoint) = bucket.endpoint(bucket.port);
    let own = s.command("verify").env("AWS_ENDPOINT", endpoint.replace("http", "https"));
    own.env("AWS_ENDPOINT_URL_S3", &endpoint).run().exits(0);

    fs::create_dir(s.path("no-roots")).unwrap();
    let rootless = s.command("verify").env("SSL_CERT_DIR", s.path("no-roots"));
    rootless.env("SSL_CERT_FILE", "/dev/null").run().exits(2).says("ca-certificates");
}

#[test]
fn a_profile_for_s3_is_refused_and_not_passed_over() {
    let (s, _) = on_s3();
    let metadata = http::serve(|_| Reply::error(404, "NotFound", ""));
    let run = s.command("run").env("AWS_PROFILE", "archive");
    let run = run.env("AWS_METADATA_ENDPOINT", format!("http://127.0.0.1:{metadata}"));
    let run = run.without_env("AWS_ACCESS_KEY_ID").without_env("AWS_SECRET_ACCESS_KEY");
    run.run().exits(2).says("does not read profiles");
    s.command("run").env("AWS_PROFILE", "archive").run().exits(0);
}

#[test]
fn s3_encrypts_every_file_with_the_kms_key_that_is_named() {
    let servers = PathBuf::from(std::env::var_os("EBBTIDE_TEST_SERVERS").unwrap());
    let folder = servers.join(format!("kms-{}", std::process::id()));
    let script = |verb: &str| {
        let mut script = std::process::Command::new(project_file("tests/servers"));
        script.arg(verb).arg(&folder);
        script
    };
    tool(
        script("create")
            .arg("minio")
            .env("MINIO_KMS_SECRET_KEY", format!("ours:{}=", "A".repeat(43))),
    );
    let port = fs::read_to_string(folder.join("port")).unwrap().trim().parse().unwrap();
    let s = shop(Engine::Sqlite);
    s.sql("UPDATE items SET note = randomblob(6000000) WHERE id = 10");
    let bucket = s.archive_to(Bucket::create_on(Cloud::S3, port));
    for command in ["run", "erase old --match id=2 --reason r --yes", "verify"] {
        let command = s.command(command).env("AWS_ENDPOINT", bucket.endpoint(port).1);
        let command = command.env("AWS_SERVER_SIDE_ENCRYPTION", "aws:kms");
        command.env("AWS_SSE_KMS_KEY_ID", "ours").run().exits(0);
    }
    let copy = s.archive();
    let files = s.files(&copy);
    assert!(files.len() > 8);
    for file in files {
        let path = format!("/archive/{}", file.strip_prefix(&copy).unwrap().display());
        let headers = bucket.request_with("GET", &path, "", &["-D", "-", "-o", "/dev/null"]);
        assert!(headers.contains("arn:aws:kms:ours"), "{path}: {headers}");
    }
    tool(&mut script("down"));
}

#[test]
fn a_folder_with_no_hard_links_is_refused_by_name() {
    let s = shop(Engine::Sqlite);
    let (library, source) = (s.path("no_links.so"), project_file("tests/it/evidence/no_links.c"));
    tool(
        std::process::Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]),
    );
    s.command("run").env("LD_PRELOAD", &library).run().exits(2).says("needs hard links");
    assert_eq!(s.count("orders"), 24);
}
