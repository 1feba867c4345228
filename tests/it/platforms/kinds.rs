//! `plan` names the kind of server, and refuses what it cannot work on. Only the test of
//! unmaintained releases has the real product. The others have a stand-in that gives its answers.

use super::*;

#[track_caller]
fn refused(s: &Sandbox, words: &str) {
    for command in ["plan", "run"] {
        s.ebbtide(command).exits(2).says(words);
    }
    assert_eq!(s.count("events"), 4);
}

fn calling_itself(s: &Sandbox, version: &str, variables: &[(&str, &str)]) -> Proxy {
    let proxy = with_variables(s, variables);
    proxy.rewrite("VERSION()", &format!("'{version}'"));
    proxy
}

#[test]
fn products_that_only_speak_mysql_and_old_releases_are_refused_by_name() {
    let s = Sandbox::with_events(Engine::Mysql, 4);
    for (version, words) in [
        ("8.0.11-TiDB-v8.5.1", "the server is TiDB"),
        ("8.4.6-Vitess", "hides foreign keys"),
        ("5.7.44-log", "MySQL 5.7.44 is too old"),
        ("10.3.39-MariaDB", "Upgrade the server to MariaDB 10.11"),
    ] {
        let _proxy = calling_itself(&s, version, &[]);
        refused(&s, words);
    }
    let _proxy = calling_itself(&s, "8.0.42", &[]);
    s.ebbtide("plan").exits(0).says("MySQL 8.0.42, which is no longer maintained");
    assert_eq!(s.run()["deleted"], 2);
}

#[test]
fn products_that_only_speak_postgres_and_old_releases_are_refused_by_name() {
    for (banner, words) in [
        ("CockroachDB CCL v25.2.1 (x86_64-pc-linux-gnu)", "the server is CockroachDB"),
        ("PostgreSQL 15.12-YB-2025.1.0.0-b0 on x86_64", "the server is YugabyteDB"),
        (
            "PostgreSQL 8.0.2 on i686-pc-linux-gnu, Redshift 1.0.77467",
            "the server is Amazon Redshift",
        ),
        ("PostgreSQL 11.22 on x86_64-pc-linux-gnu", "PostgreSQL 11.22 is too old"),
    ] {
        let s = Sandbox::with_events(Engine::Postgres, 4);
        replace_function(&s, "version", "text", &format!("RETURN '{banner}'"));
        refused(&s, words);
    }
}

on_engines!([postgres, mysql]: an_unmaintained_release_is_named);

/// `tests/slow` also runs this on the releases just below the oldest that is supported.
fn an_unmaintained_release_is_named(engine: Engine) {
    let s = Sandbox::with_events(engine, 4);
    let version = s.text(engine.pick("SHOW server_version", "SELECT VERSION()", ""));
    if engine == Engine::Postgres && version.starts_with("14.") {
        refused(&s, "Upgrade it to PostgreSQL 15");
        s.policy("waive = ['version']");
    } else if version.starts_with("8.0.") {
        s.ebbtide("plan").exits(0).says("Upgrade it to MySQL 8.4");
    }
    assert_eq!(s.run()["deleted"], 2);
    // A restore needs no waiver.
    s.policy("waive = []").ebbtide("restore old").exits(0);
    assert_eq!(s.count("events_restored"), 2);
}

#[test]
fn services_that_run_mysql_are_named() {
    let s = Sandbox::with_events(Engine::Mysql, 4);
    let plain = s.ebbtide("plan").exits(0);
    assert!(!plain.mentions("[platform]"), "{plain}");
    for (version, variables, words) in [
        ("8.4.6", &[("basedir", "/rdsdbbin/mysql-8.4.6.R1/")][..], "MySQL 8.4.6 on Amazon RDS"),
        ("8.4.6-google", &[], "MySQL 8.4.6 on Google Cloud SQL"),
        ("8.4.5-azure", &[], "MySQL 8.4.5 on Azure"),
        ("8.0.39", &[("aurora_version", "3.08.2")], "MySQL 8.0.39 on Amazon Aurora"),
    ] {
        let _proxy = calling_itself(&s, version, variables);
        s.ebbtide("plan").exits(0).says(words);
    }
}

#[test]
fn services_that_run_postgres_are_named() {
    let s = Sandbox::on(&Server::private(Engine::Postgres, &[]));
    s.load_events(4);
    for (role, words) in [
        ("azure_pg_admin", "on Azure"),
        ("cloudsqlsuperuser", "on Google Cloud SQL"),
        ("alloydbsuperuser", "on Google AlloyDB"),
        ("rds_superuser", "on Amazon RDS"),
    ] {
        s.sql(&format!("CREATE ROLE {role}"));
        s.ebbtide("plan").exits(0).says(words);
    }
}

#[test]
fn percona_strict_mode_is_refused_before_any_lock_is_asked_for() {
    let s = Sandbox::on(&Server::private(Engine::Mariadb, &["--galera"]));
    s.load_events(4);
    let proxy = with_variables(&s, &[("pxc_strict_mode", "ENFORCING")]);
    proxy.count("GET_LOCK");
    refused(&s, "pxc_strict_mode = MASTER");
    assert_eq!(proxy.count("GET_LOCK"), 0);

    let _proxy = with_variables(&s, &[("pxc_strict_mode", "MASTER")]);
    s.ebbtide("plan").exits(0).says("in a Percona XtraDB Cluster");
    assert_eq!(s.run()["deleted"], 2);
}

fn list_extension(s: &Sandbox, name: &str) {
    s.sql(&format!(
        "INSERT INTO pg_extension (oid, extname, extowner, extnamespace, extrelocatable, extversion)
         VALUES (4000000000, '{name}', 10, 11, false, '1')"
    ));
}

#[test]
fn only_the_tables_that_citus_distributes_are_refused() {
    let s = Sandbox::with_events(Engine::Postgres, 4);
    list_extension(&s, "citus");
    s.sql(
        "CREATE TABLE history (LIKE events);
         CREATE TABLE pg_dist_partition AS SELECT 'events'::regclass AS logicalrelid;
         ALTER TABLE pg_dist_partition SET SCHEMA pg_catalog",
    );
    refused(&s, "events is distributed by Citus");
    s.sql("UPDATE pg_dist_partition SET logicalrelid = 'history'");
    refused(s.policy(INTO_HISTORY), "history in main is distributed by Citus");
    s.unset("policies.old.into").ebbtide("plan").exits(0).says("with Citus");
    assert_eq!(s.run()["deleted"], 2);
}

#[test]
fn only_the_hypertables_of_timescale_are_refused() {
    let s = Sandbox::with_events(Engine::Postgres, 4);
    list_extension(&s, "timescaledb");
    s.sql(
        "CREATE SCHEMA timescaledb_information;
         CREATE TABLE timescaledb_information.chunks (chunk_schema name, chunk_name name);
         CREATE TABLE timescaledb_information.hypertables (hypertable_schema name, hypertable_name name);
         INSERT INTO timescaledb_information.hypertables VALUES ('public', 'events')",
    );
    refused(&s, "add_retention_policy");
    s.sql("UPDATE timescaledb_information.hypertables SET hypertable_name = 'other'");
    s.ebbtide("plan").exits(0).says("with TimescaleDB");
    assert_eq!(s.run()["deleted"], 2);
}
