//! DuckDB on an encrypted archive.

use super::*;

#[test]
fn views_span_files_with_no_key_an_old_key_and_a_new_one() {
    let s = shop(Engine::Sqlite);
    s.run();
    take_before(s.encrypt_with("its[old].key"), 2003);
    s.run();
    s.write("binary.key", [[0xff, b'\n']; 16].concat());
    s.configure("encryption_key = 'binary.key'\nold_encryption_keys = ['its[old].key']");
    take_before(&s, 2004);
    s.run();
    s.ebbtide("restore old --match id=15 --in-place").exits(0);
    let query = "SELECT count(*), sum(quantity) FROM orders JOIN items ON order_id = orders.id";
    assert_eq!(ask(&s, "", query), "60,495");
    assert_eq!(ask(&s, "--live", query), "80,860");
    assert_eq!(ask_printed(&s, query).rsplit('|').next(), Some("60,495"));
    assert!(!s.read("views.sql").contains(s.read("its[old].key").trim()));
    s.ebbtide("sql --print spark").exits(2).says("Spark view cannot take its key");
    sql(&s, "--archive archive", query).run().exits(2).says("--encryption-key");
}

/// In the clear, each of these columns would have several pages, and the dictionary would overflow.
#[test]
fn duckdb_reads_large_encrypted_chunks_with_the_documented_key() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(
        "CREATE TABLE t AS SELECT n AS id, n / 8.0::float8 AS share, n::numeric AS amount,
           CASE WHEN n < 9000 THEN 'same' ELSE md5(n::text) END AS word, repeat('x', 400) AS long
         FROM generate_series(1, 70000) n; ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t",
    );
    let totals = "SELECT count(DISTINCT word), sum(share)::bigint, sum(length(long)) FROM";
    let expected = s.rows(&format!("{totals} t"));
    s.encrypt_with("a.key").policy_where("t", "id > 0").run();
    assert_eq!(ask(&s, "", &format!("{totals} t")), expected[0].join(","));
    assert_eq!(
        ask(&s, "", "SELECT sum(amount), min(word) FROM t WHERE id = 45000"),
        s.rows("SELECT 45000, md5('45000')")[0].join(",")
    );

    let newest = "SELECT a.id FROM t a JOIN t b ON a.id = b.id + 1 WHERE b.share < 8000 ORDER BY a.share DESC LIMIT 1";
    assert_eq!(ask(&s, "", newest), "64000");

    let recipe =
        "printf 'ebbtide parquet key:%s' \"$(cat a.key)\" | openssl dgst -sha256 -binary | base64";
    let key = tool(std::process::Command::new("sh").args(["-c", recipe]).current_dir(s.folder()));
    let files = "read_parquet('main/t/data/**/*.parquet', encryption_config = {footer_key: 'k'})";
    let read =
        s.duckdb(&format!("PRAGMA add_parquet_key('k', '{}'); {totals} {files}", key.trim()));
    assert_eq!(read.last(), expected.last());
}

#[test]
fn an_encrypted_archive_on_gcs_is_queried_through_copies() {
    let s = shop(Engine::Sqlite);
    let bucket = s.encrypt_with("a.key").archive_to(Bucket::create(Cloud::Gcs));
    s.run();
    let options = format!("--archive {} --encryption-key a.key", bucket.location());
    assert_eq!(ask(&s, &options, "SELECT sum(id) FROM orders"), "55");
}
