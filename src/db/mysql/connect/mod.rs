//! Dialling MySQL and MariaDB, setting up the session, and reading their errors.

mod platform;

use std::collections::HashSet;

use secrecy::ExposeSecret;
use sqlx::ConnectOptions;
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlSslMode};
use url::Url;

use self::platform::Description;
use super::client::{IDLE_SECONDS, Mysql};
use super::dialect::MysqlDialect;
use super::signals::statements::mark_as_ours;
use crate::db::address::names_authority;
use crate::db::driver::{Client, Platform, Role, cell, digest, first_row};
use crate::db::link::login::{self, Target};
use crate::db::link::{Link, dial, require_files};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::Engine;
use crate::policy::Password;

/// Restores every value as it was stored, and refuses what would be changed.
pub const WRITE_MODE: &str =
    "STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";

impl Mysql {
    pub async fn connect(url: &Url, password: Option<Password>, role: Role) -> Result<Self> {
        require_files(url)?;
        // A policy's `where` must mean what it does in the server's own client.
        let mut options = MySqlConnectOptions::from_url(url)
            .or_kind(Kind::Refused, "reading the URL")?
            .pipes_as_concat(false)
            .no_engine_substitution(false)
            .timezone(None)
            .statement_cache_capacity(0)
            .disable_statement_logging();
        match options.get_ssl_mode() {
            MySqlSslMode::Preferred | MySqlSslMode::Required if names_authority(url) => {
                options = options.ssl_mode(MySqlSslMode::VerifyCa);
            }
            MySqlSslMode::Preferred if options.get_socket().is_some() => {
                options = options.ssl_mode(MySqlSslMode::Disabled);
            }
            _ => {}
        }
        // The system's authorities are trusted too, so only the host's name proves who answers.
        let is_private = options.get_socket().is_some()
            || matches!(options.get_ssl_mode(), MySqlSslMode::VerifyIdentity);
        let options = options.enable_cleartext_plugin(is_private);
        let (mut driver, mode, logs_statements) = Self::dial(options, password, role).await?;
        driver.execute(&settings(driver.dialect.engine, role, &mode, logs_statements)).await?;
        if !driver.platform.forbids_locks {
            mark_as_ours(&mut driver).await?;
        }
        if role != Role::Watch {
            driver.catch_up().await?;
        }
        Ok(driver)
    }

    /// Also gives the server's SQL mode, and whether its binary log holds statements.
    pub(super) async fn dial(
        mut options: MySqlConnectOptions,
        password: Option<Password>,
        role: Role,
    ) -> Result<(Self, String, bool)> {
        if let Some(password) = &password {
            let (host, port, user) =
                (options.get_host(), options.get_port(), options.get_username());
            let secret = login::fetch(password, Target { host, port, user }).await?;
            options = options.password(secret.expose_secret());
        }
        let connection = dial(options.connect(), classify).await.map_err(explain_cleartext)?;
        let mut driver = Self {
            link: Link::new(connection, role, classify),
            options,
            password,
            platform: Platform::default(),
            membership: String::new(),
            dialect: MysqlDialect { engine: Engine::Mysql },
            session: 0,
            version: String::new(),
            ids: String::new(),
            database: String::new(),
            max_packet: 0,
            sees_all_keys: None,
            locks: HashSet::new(),
        };
        let server = Description::read(&mut driver).await?;
        (driver.dialect.engine, driver.platform) = (server.engine, server.platform());
        // A generated key is the table's key, and its values belong in the archive.
        if server.value("show_gipk_in_create_table_and_information_schema") == "OFF" {
            driver.execute("SET show_gipk_in_create_table_and_information_schema = ON").await?;
        }
        let sql = "SELECT CONNECTION_ID(), DATABASE(), @@max_allowed_packet, @@sql_mode,
                     @@log_bin AND @@binlog_format = 'STATEMENT', @@server_id, @@hostname, @@datadir
                   LIMIT 1";
        let rows = driver.query(sql).await?;
        let row = first_row(&rows);
        driver.session = cell(row, 0).parse().or_kind(Kind::Failed, "reading the session's id")?;
        driver.database = cell(row, 1).to_owned();
        driver.max_packet = cell(row, 2).parse().or_kind(Kind::Failed, "max_allowed_packet")?;
        driver.ids = match server.engine {
            Engine::Mariadb => {
                format!("{} on {} in {:.8}", cell(row, 5), cell(row, 6), digest(cell(row, 7)))
            }
            _ => server.value("server_uuid").to_owned(),
        };
        driver.version = server.version;
        Ok((driver, cell(row, 3).to_owned(), cell(row, 4) == "1"))
    }
}

fn explain_cleartext(error: Error) -> Error {
    if !error.message.contains("mysql_cleartext_plugin disabled") {
        return error;
    }
    Error::refused("the server asks for the password in clear text, and nothing proves who it is")
        .advise("The password was not sent. Add ?ssl-mode=verify_identity&ssl-ca=FILE to the URL, or connect through a socket.")
}

fn settings(engine: Engine, role: Role, server_mode: &str, logs_statements: bool) -> String {
    // Stored zero dates must be usable as literals, and CHAR must read the same on every server.
    let dropped = ["NO_ZERO_DATE", "NO_ZERO_IN_DATE", "TRADITIONAL", "PAD_CHAR_TO_FULL_LENGTH", ""];
    let kept = server_mode.split(',').filter(|flag| !dropped.contains(flag));
    let mode = match role {
        Role::Write => WRITE_MODE.to_owned(),
        _ => kept.chain(["ALLOW_INVALID_DATES"]).collect::<Vec<_>>().join(","),
    };
    let (row_wait, table_wait) = match (role, engine) {
        (Role::Delete, Engine::Mariadb) => (0, 1),
        (Role::Delete | Role::Watch | Role::Rebuild, _) => (1, 1),
        (Role::Read | Role::Write, _) => (5, 5),
    };
    let limit = role.statement_time();
    let own = match engine {
        Engine::Mariadb => format!(
            "max_statement_time = {}, in_predicate_conversion_threshold = 0",
            limit.as_secs()
        ),
        _ => format!(
            "max_execution_time = {}, range_optimizer_max_mem_size = {}",
            limit.as_millis(),
            256 << 20
        ),
    };
    let zone = if role == Role::Write { ", time_zone = '+00:00'" } else { "" };
    // A log of statements cannot record a change made under READ COMMITTED.
    let writes = matches!(role, Role::Delete | Role::Write);
    let isolation = if logs_statements && writes { "REPEATABLE READ" } else { "READ COMMITTED" };
    let access = if role == Role::Read { ", READ ONLY" } else { "" };
    // With binary results each column arrives in its own character set, byte for byte.
    format!(
        "SET sql_mode = '{mode}', character_set_results = binary, autocommit = 1,
           completion_type = 'NO_CHAIN', foreign_key_checks = 1, sql_safe_updates = 0,
           sql_quote_show_create = 1,
           sql_auto_is_null = 0, sql_big_selects = 1, sql_select_limit = {}, max_sort_length = 8192,
           innodb_lock_wait_timeout = {row_wait}, lock_wait_timeout = {table_wait},
           wait_timeout = {IDLE_SECONDS}, net_write_timeout = {}, {own}{zone};
         SET SESSION TRANSACTION ISOLATION LEVEL {isolation}{access}",
        u64::MAX,
        role.silence_time().as_secs(),
    )
}

fn classify(error: &dyn DatabaseError) -> Kind {
    let Some(error) = error.try_downcast_ref::<MySqlDatabaseError>() else { return Kind::Failed };
    let says = |words| error.message().contains(words);
    match error.number() {
        // Galera has no numbers of its own for these. 90 is the system's "message too long".
        1105 | 1180 if says("wsrep_max_ws_") || says("writeset size") || says("error 90 ") => {
            Kind::TooLarge
        }
        // A member that has left its group says the same as 3100, which `commit` tells apart.
        3231 => Kind::TooLarge,
        3100 if says("before_commit") => Kind::TooLarge,
        // A member that is leaving or rejoining its group, or a group that is changing its primary.
        3032 | 3100 | 3795..=3798 => Kind::Disconnected,
        _ if says("group_replication_set_as_primary") => Kind::Disconnected,
        1205 | 3572 => Kind::LockTimeout,
        1213 | 1020 | 3101 => Kind::Deadlock,
        1317 | 1969 | 3024 | 1028 => Kind::Interrupted,
        1054 | 1146 | 1176 | 1412 => Kind::SchemaChanged,
        1044 | 1045 | 1095 | 1142 | 1143 | 1227 | 1370 | 1698 => Kind::Denied,
        // No room for a connection, a shutdown, a killed or timed-out session, a node not ready.
        1040 | 1047 | 1053 | 1152..=1161 | 1184 | 1203 | 1226 | 1927 | 3169 | 4031 => {
            Kind::Disconnected
        }
        // An ambiguous column shares its state with the constraints.
        1052 => Kind::Failed,
        1644 | 3819 | 4025 => Kind::Constraint,
        _ if error.code() == Some("23000") || error.code() == Some("45000") => Kind::Constraint,
        _ => Kind::Failed,
    }
}
