use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

each_cloud!(
    every_command_works_from_a_new_host,
    a_file_of_several_parts_comes_back,
    a_log_entry_whose_reply_was_lost_is_written_once
);

fn every_command_works_from_a_new_host(cloud: Cloud) {
    let s = shop(Engine::Postgres);
    let bucket = s.archive_to(Bucket::create(cloud));
    sign(&s, "key");
    let fresh = |arguments: &str| {
        s.lose_state();
        s.ebbtide(arguments)
    };
    let hold = add_hold(&s, "old --match id=3");
    let head = fresh("run --json").exits(0).json()["head"].as_str().unwrap().to_owned();
    fresh("hold list").exits(0).says(&hold);
    fresh("find old --match id=4").exits(0).says(ANN);
    fresh("erase old --match id=1 --reason r --yes").exits(0).says("may keep old copies");
    fresh(&format!("erase old --match email={ANN} --reason r --yes")).exits(0);
    fresh("pause").exits(0);
    fresh("status").exits(0).says("pause");
    fresh("resume").exits(0);
    s.encrypt_with("a.key");
    fresh("encrypt --yes").exits(0);
    fresh(&format!("hold release {hold} --reason over")).exits(0);
    fresh("run").exits(0);
    s.policy(&format!("keep_archive = '{} years'", years_since_2015()));
    fresh("expire --yes").exits(0);
    assert_archived(&s, not_anns().filter(|id| *id > 10));
    fresh("report --out report.html").exits(0).says("1 of 1");

    let archive = format!("--archive {}", bucket.location());
    fresh(&format!("find {archive} main/orders --encryption-key a.key")).exits(0).says("7 rows");
    let verify = format!("verify {archive} --public-key key.pub --expect-head {head}");
    fresh(&verify).exits(0);
    bucket.put("archive/main/items/data/added.parquet", "junk");
    bucket.delete("archive/main/orders/log/000000000002.json");
    fresh(&verify).exits(4).says("added.parquet was added").says("000000000002.json was removed");
}

fn a_log_entry_whose_reply_was_lost_is_written_once(cloud: Cloud) {
    let s = shop(Engine::Sqlite);
    let bucket = s.archive_to(Bucket::create(cloud));
    let (port, writes) = (bucket.port, Arc::new(AtomicUsize::new(0)));
    let seen = writes.clone();
    let (name, endpoint) = bucket.endpoint(http::serve(move |request| {
        let reply = request.forward(port);
        let is_entry = request.method == "PUT" && request.path().ends_with("log/000000000002.json");
        let is_lost = is_entry && seen.fetch_add(1, Ordering::SeqCst) == 0;
        if is_lost { http::Reply(Vec::new()) } else { reply }
    }));
    assert_eq!(s.command("run --json").env(name, endpoint).run().exits(0).json()["retries"], 0);
    assert_eq!(writes.load(Ordering::SeqCst), 2);
    assert_archived(&s, 1..=20);
    assert_settled(&s);
}

#[test]
fn a_request_to_s3_is_sent_again_after_a_reset_connection() {
    let s = shop(Engine::Sqlite);
    let bucket = s.archive_to_s3();
    s.run();
    let proxy = Proxy::to(bucket.port);
    for verb in ["DELETE /", "PUT /", "GET /"] {
        proxy.cut(Cut::Reset, verb, 1);
    }
    let endpoint = format!("http://127.0.0.1:{}", proxy.port);
    let erase = s.command("erase old --match id=1 --reason r --yes");
    erase.env("AWS_ENDPOINT", endpoint).run().exits(0);
    assert_eq!(proxy.cuts(), 3);
    assert_archived(&s, 2..=20);
}

fn a_file_of_several_parts_comes_back(cloud: Cloud) {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql("CREATE TABLE blobs (id integer PRIMARY KEY, body blob)");
    s.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12)
           INSERT INTO blobs SELECT i, randomblob(1000000) FROM n",
    );
    let body = s.text("SELECT lower(hex(body)) FROM blobs WHERE id = 11");
    let bucket = s.archive_to(Bucket::create(cloud));
    let proxy = Proxy::to(bucket.port);
    // The reply that completes the upload is lost.
    match cloud {
        Cloud::Azure => proxy.cut(Cut::After, "comp=blocklist", 1),
        _ => proxy.cut(Cut::After, "POST /", 2),
    }
    let (name, endpoint) = bucket.endpoint(proxy.port);
    let run = s.policy_where("blobs", "id > 0").command("run --json");
    let summary = run.env(name, endpoint).run().exits(0).json();
    assert_eq!((proxy.cuts(), &summary["retries"]), (1, &0.into()));
    s.ebbtide("verify").exits(0).says("12 rows");
    assert!(s.ebbtide("find old --match id=11 --json").json()["body"] == format!("\\x{body}"));
}

/// An empty bucket that accepts every write, whatever its conditions.
fn careless_store() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let lines = (&mut stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let _ = stream.read_exact(&mut vec![0; length.unwrap_or(0)]);
            let (status, body) = match head.first().map_or("", String::as_str) {
                line if line.contains("list-type") => {
                    (200, "<ListBucketResult></ListBucketResult>")
                }
                line if line.starts_with("GET") || line.starts_with("HEAD") => (404, ""),
                _ => (200, ""),
            };
            let headers =
                format!("ETag: \"1\"\r\nConnection: close\r\nContent-Length: {}", body.len());
            let _ = write!(stream.get_mut(), "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}");
        }
    });
    port
}

#[test]
fn a_store_that_ignores_create_if_absent_is_refused() {
    let s = shop(Engine::Sqlite);
    s.configure("archive = 's3://careless/archive'");
    let endpoint = format!("http://127.0.0.1:{}", careless_store());
    for command in ["run", "hold add old --reason r", "erase old --match id=1 --reason r --yes"] {
        let command = s.command(command).env("AWS_ENDPOINT", &endpoint);
        let command = command.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
        command.run().exits(2).says("If-None-Match");
    }
    assert_eq!(s.count("orders"), 24);
}
