//! The program pg_repack, which copies a table beside the application and then swaps the files.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use secrecy::ExposeSecret;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::db::address::{Address, names_authority};
use crate::db::driver::{Driver, cell, first_row};
use crate::db::link::login::{self, Target};
use crate::db::space::supervise::interrupted;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::TableName;
use crate::model::words::shell_word;
use crate::policy::Endpoint;

const PROGRAM: &str = "pg_repack";
/// By default it ends the sessions that are in its way. With these it asks for its lock in tries of
/// up to about 0.6 s, and then gives up.
const OPTIONS: [&str; 4] =
    ["--no-order", "--no-kill-backend", "--wait-timeout=1", "--no-superuser-check"];
/// The first key of the advisory lock that pg_repack holds on a table.
const LOCK_CLASS: u32 = 16_185_446;
const TIDYING_TIME: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(100);

/// The variable of libpq's for each option that a URL can have.
const VARIABLES: [(&[&str], &str); 11] = [
    (&["host"], "PGHOST"),
    (&["hostaddr"], "PGHOSTADDR"),
    (&["port"], "PGPORT"),
    (&["dbname"], "PGDATABASE"),
    (&["user"], "PGUSER"),
    (&["password"], "PGPASSWORD"),
    (&["options"], "PGOPTIONS"),
    (&["sslmode", "ssl-mode"], "PGSSLMODE"),
    (&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT"),
    (&["sslcert", "ssl-cert"], "PGSSLCERT"),
    (&["sslkey", "ssl-key"], "PGSSLKEY"),
];

pub fn command_line(table: &str) -> String {
    format!("{PROGRAM} {} --table {}", OPTIONS.join(" "), shell_word(table))
}

/// The cause, with its remedy.
pub async fn why_not(driver: &mut dyn Driver, oid: &str) -> Result<Option<String>> {
    let sql = format!(
        "SELECT extversion, (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = 'repack'),
           EXISTS (SELECT FROM pg_index WHERE indrelid = {oid} AND indisunique AND indisvalid
             AND indimmediate AND indpred IS NULL AND indexprs IS NULL AND NOT EXISTS (
               SELECT FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey) AND NOT attnotnull))
         FROM (SELECT) one LEFT JOIN pg_extension ON extname = '{PROGRAM}'"
    );
    let facts = driver.query(&sql).await?;
    let (facts, mut asking) = (first_row(&facts), Command::new(PROGRAM));
    let program = asking.arg("--version").stdin(Stdio::null()).output().await;
    let program = program.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    let version = cell(facts, 0);
    Ok(Some(match program {
        _ if cell(facts, 2) != "t" => {
            "it needs a primary key, or a unique index on NOT NULL columns".into()
        }
        _ if version.is_empty() => {
            "this database lacks it. Install it on the server, and run: CREATE EXTENSION pg_repack;"
                .into()
        }
        _ if cell(facts, 1) != "t" => "this account may not use the schema repack".into(),
        Err(_) => format!("the program is not on this host's PATH. Install version {version}"),
        Ok(program) if program != format!("{PROGRAM} {version}") => {
            format!("this host has {program}, and the database has version {version}")
        }
        Ok(_) => return Ok(None),
    }))
}

pub async fn is_at_work(driver: &mut dyn Driver, oid: &str) -> Result<bool> {
    let log = format!(
        "pg_class WHERE relname = 'log_' || {oid}::oid AND relnamespace = to_regnamespace('repack')"
    );
    driver.has_rows(&log).await
}

pub fn left_behind() -> Error {
    Error::refused("it has the log table of a pg_repack that is at work, or that was killed").advise(
        "If none is running, run at a quiet time: DROP EXTENSION pg_repack CASCADE; CREATE EXTENSION pg_repack;",
    )
}

/// Everything goes through the environment, since other users can see a program's arguments.
async fn environment(endpoint: &Endpoint) -> Result<BTreeMap<&'static str, String>> {
    let Address::Postgres(url) = Address::of(endpoint)? else { return Ok(BTreeMap::new()) };
    let decoded =
        |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut variables = BTreeMap::from([
        ("PGHOST", decoded(url.host_str().unwrap_or_default().trim_matches(['[', ']']))),
        ("PGPORT", url.port().map(|port| port.to_string()).unwrap_or_default()),
        ("PGUSER", decoded(url.username())),
        ("PGPASSWORD", decoded(url.password().unwrap_or_default())),
        ("PGDATABASE", decoded(url.path().trim_start_matches('/'))),
    ]);
    for (option, value) in url.query_pairs() {
        let known = VARIABLES.iter().find(|(options, _)| options.contains(&&*option));
        variables.extend(known.map(|(_, variable)| (*variable, value.into_owned())));
    }
    // As on our own connections, an authority that is named is checked against.
    if names_authority(&url) && variables.get("PGSSLMODE").is_none_or(|mode| mode == "prefer") {
        variables.insert("PGSSLMODE", "verify-ca".to_owned());
    }
    if let Some(password) = login::source_for(&url, endpoint.password())? {
        let port = variables["PGPORT"].parse().unwrap_or(5432);
        let target = Target { host: &variables["PGHOST"], port, user: &variables["PGUSER"] };
        let password = login::fetch(&password, target).await?;
        variables.insert("PGPASSWORD", password.expose_secret().to_owned());
    }
    variables.retain(|_, value| !value.is_empty());
    Ok(variables)
}

pub async fn run(
    driver: &mut dyn Driver,
    endpoint: &Endpoint,
    table: &TableName,
    oid: &str,
    stop: &CancellationToken,
) -> Result<()> {
    let file = format!("SELECT pg_relation_filenode({oid})");
    let before = driver.first_cell(&file).await?;
    let mut command = Command::new(PROGRAM);
    command.args(OPTIONS).args(["--no-password", "--table", &driver.dialect().table(table)]);
    command.envs(environment(endpoint).await?).stdin(Stdio::null()).stdout(Stdio::null());
    // In a group of its own it gets one SIGINT, from us. A second would cut its cleaning up short.
    let child = command.stderr(Stdio::piped()).process_group(0).spawn();
    let child = child.or_kind(Kind::Failed, "cannot start pg_repack")?;
    let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let (mut ending, mut is_told) = (std::pin::pin!(child.wait_with_output()), false);
    let output = loop {
        if let Ok(output) = tokio::time::timeout(POLL, &mut ending).await {
            break output;
        }
        let signal = match cancel_cleaning(driver, oid).await {
            // It would ask again at once, for as long as the table is in use.
            Ok(true) => Signal::KILL,
            Ok(false) if !stop.is_cancelled() => continue,
            _ if std::mem::replace(&mut is_told, true) => continue,
            _ => Signal::INT,
        };
        // It may have ended just now.
        let _ = id.map(|id| kill_process(id, signal));
    };
    let output = output.or_kind(Kind::Failed, "cannot wait for pg_repack")?;
    if !tidy(driver, oid).await? {
        return Err(Error { kind: Kind::Failed, ..left_behind() });
    }
    // It can skip a table and still exit 0.
    if driver.first_cell(&file).await? != before {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let complaint = said.lines().find(|line| line.starts_with("ERROR") || line.starts_with("WARN"));
    let message =
        format!("pg_repack left the table as it was: {}", complaint.unwrap_or(said.trim()));
    Err(match said.contains("do not cancel conflicting backends") {
        _ if stop.is_cancelled() => interrupted(),
        true => Error::new(Kind::LockTimeout, message),
        false => Error::failed(message),
    })
}

/// When pg_repack gives up, it waits with no limit for an exclusive lock in order to clean up, and
/// the application queues behind it. Returns whether it was waiting.
async fn cancel_cleaning(driver: &mut dyn Driver, oid: &str) -> Result<bool> {
    let sql = format!(
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity
         WHERE usename = session_user AND datname = current_database() AND wait_event_type = 'Lock'
           AND query LIKE 'SELECT repack.repack_drop%' AND clock_timestamp() - query_start > '300ms'
           AND pid IN (SELECT pid FROM pg_locks WHERE relation = {oid} AND NOT granted)"
    );
    Ok(!driver.query(&sql).await?.is_empty())
}

/// Cleans up in short tries instead, since its trigger would log every write for good. Returns
/// whether the table is free of it.
async fn tidy(driver: &mut dyn Driver, oid: &str) -> Result<bool> {
    let began = Instant::now();
    let sql = format!(
        "SELECT CASE WHEN pg_try_advisory_xact_lock({LOCK_CLASS}, ({oid}::oid::int8 - 2147483648)::int)
           THEN repack.repack_drop({oid}, 4) END"
    );
    if is_at_work(driver, oid).await? {
        tracing::warn!("pg_repack gave up. Its trigger is removed as soon as the table is free");
    }
    while is_at_work(driver, oid).await? {
        if began.elapsed() > TIDYING_TIME {
            return Ok(false);
        }
        // Its last request can outlive it on the server.
        for _ in 0..20 {
            cancel_cleaning(driver, oid).await?;
            tokio::time::sleep(POLL).await;
        }
        match driver.execute(&sql).await {
            Err(error) if error.kind != Kind::LockTimeout => return Ok(false),
            _ => {}
        }
    }
    Ok(true)
}
