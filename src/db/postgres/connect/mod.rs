//! Dialling PostgreSQL, setting up the session, and reading its errors.

mod platform;

use std::collections::HashSet;
use std::time::Duration;

use secrecy::ExposeSecret;
use sqlx::ConnectOptions;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use super::client::{Postgres, transaction_pooling};
use crate::db::address::names_authority;
use crate::db::driver::{Client, Platform, Role, cell, first_row, runner_name};
use crate::db::link::login::{self, Target};
use crate::db::link::{Link, dial, require_files};
use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::Password;

/// How long a second client waits for a pooler, which in transaction mode serves it at once.
const POOL_WAIT: Duration = Duration::from_secs(3);
/// The zone and date order that `psql` would get. sqlx overrides both when it connects, and only
/// a superuser may read the configuration file, so `log_timezone` stands in for that.
const OWN_SETTINGS: &str = "
    SELECT 1 + (setrole = 0)::int * 2 + (setdatabase = 0)::int, 0,
           split_part(entry, '=', 1), substr(entry, strpos(entry, '=') + 1)
    FROM pg_db_role_setting, unnest(setconfig) entry
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
      AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
    UNION ALL SELECT 6, 0, 'timezone', current_setting('log_timezone')";
const FILE_SETTINGS: &str =
    "UNION ALL SELECT 5, -seqno, name, setting FROM pg_file_settings WHERE error IS NULL";

impl Postgres {
    pub async fn connect(url: &Url, password: Option<Password>, role: Role) -> Result<Self> {
        require_files(url)?;
        // sqlx logs a malformed line of .pgpass, password and all.
        let silent = tracing::subscriber::NoSubscriber::new();
        let parsed = tracing::subscriber::with_default(silent, || PgConnectOptions::from_url(url));
        let mut options = parsed
            .or_kind(Kind::Refused, "reading the URL")?
            .extra_float_digits(None)
            .disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name(&runner_name());
        }
        let authority = names_authority(url) || std::env::var_os("PGSSLROOTCERT").is_some();
        if authority && matches!(options.get_ssl_mode(), PgSslMode::Prefer | PgSslMode::Require) {
            options = options.ssl_mode(PgSslMode::VerifyCa);
        }
        Self::open(options, password, role).await
    }

    async fn dial(
        mut options: PgConnectOptions,
        password: Option<Password>,
        role: Role,
    ) -> Result<Self> {
        if let Some(password) = &password {
            let (host, port, user) =
                (options.get_host(), options.get_port(), options.get_username());
            let secret = login::fetch(password, Target { host, port, user }).await?;
            options = options.password(secret.expose_secret());
        }
        Ok(Self {
            link: Link::new(dial(options.connect(), classify).await?, role, classify),
            options,
            password,
            platform: Platform::default(),
            backend: 0,
            locks: HashSet::new(),
            lost_to_copy: false,
        })
    }

    pub(super) async fn open(
        options: PgConnectOptions,
        password: Option<Password>,
        role: Role,
    ) -> Result<Self> {
        let mut driver = Self::dial(options, password, role).await?;
        driver.platform = platform::recognise(&mut driver).await?;
        let rows = driver
            .query(
                "SELECT pg_backend_pid(), source = 'client',
                   has_table_privilege('pg_file_settings', 'SELECT')
                     AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')
                 FROM pg_settings WHERE name = 'application_name'",
            )
            .await?;
        let row = first_row(&rows);
        driver.backend = cell(row, 0).parse().or_kind(Kind::Failed, "reading the session's id")?;
        // A pooler applies our name with SET. Nothing else may be set until we know that the
        // session is ours alone, or the application would inherit it.
        if cell(row, 1) != "t" && driver.is_shared().await? {
            return Err(transaction_pooling());
        }
        driver.execute(&settings(role)).await?;
        // A writer needs the zone too, to read back an instant inside a composite as it was read.
        driver.adopt_own_settings(cell(row, 2) == "t").await?;
        Ok(driver)
    }

    /// Whether a second client is given our session, or pushes us onto another.
    async fn is_shared(&mut self) -> Result<bool> {
        let ours = self.backend.to_string();
        // The wait is for the pooler alone, so this takes the password that was read a moment ago.
        let options = self.options.clone();
        let second = async {
            let mut other = Self::dial(options, None, Role::Watch).await?;
            let rows = other.query("BEGIN; SELECT pg_backend_pid()").await?;
            Ok::<_, Error>((other, rows))
        };
        let (mut other, theirs) = match tokio::time::timeout(POOL_WAIT, second).await {
            Ok(second) => second?,
            Err(_) => return Ok(false),
        };
        let shared = cell(first_row(&theirs), 0) == ours
            || cell(first_row(&self.query("SELECT pg_backend_pid()").await?), 0) != ours;
        other.execute("ROLLBACK").await?;
        other.close().await;
        Ok(shared)
    }

    async fn adopt_own_settings(&mut self, reads_files: bool) -> Result<()> {
        let files = if reads_files { FILE_SETTINGS } else { "" };
        let sql = format!(
            "SELECT set_config(name, value, false) FROM (
               SELECT DISTINCT ON (lower(name)) name, value
               FROM ({OWN_SETTINGS} {files}) found (rank, line, name, value)
               WHERE lower(name) IN ('timezone', 'datestyle') ORDER BY lower(name), rank, line) own;
             SET DateStyle = 'ISO'"
        );
        self.execute(&sql).await.map(drop)
    }
}

fn settings(role: Role) -> String {
    let millis = |time: Duration| time.as_millis().to_string();
    let lock_wait = match role {
        Role::Delete => "200ms",
        Role::Watch => "1s",
        Role::Rebuild => "500ms",
        Role::Read | Role::Write => "5s",
    };
    let scans = if matches!(role, Role::Watch | Role::Rebuild) { "on" } else { "off" };
    let mut settings = vec![
        ("statement_timeout", millis(role.statement_time())),
        ("idle_in_transaction_session_timeout", millis(role.silence_time())),
        // This ends a session whose frozen client has stopped reading a result.
        ("tcp_user_timeout", millis(role.silence_time() * 2)),
    ];
    let fixed = [
        ("lock_timeout", lock_wait),
        ("idle_session_timeout", "0"),
        ("transaction_timeout", "0"),
        ("tcp_keepalives_idle", "15"),
        ("tcp_keepalives_interval", "5"),
        ("tcp_keepalives_count", "3"),
        ("default_transaction_isolation", "read committed"),
        ("client_min_messages", "error"),
        ("extra_float_digits", "3"),
        ("IntervalStyle", "postgres"),
        ("bytea_output", "hex"),
        ("lc_monetary", "C"),
        ("xmloption", "content"),
        ("array_nulls", "on"),
        ("row_security", "off"),
        ("jit", "off"),
        ("enable_seqscan", scans),
        ("max_parallel_workers_per_gather", "0"),
    ];
    settings.extend(fixed.map(|(name, value)| (name, value.to_owned())));
    if role == Role::Read {
        settings.push(("default_transaction_read_only", "on".to_owned()));
    }
    let pairs: Vec<_> = settings.iter().map(|(name, to)| format!("('{name}', '{to}')")).collect();
    // A SQL_ASCII database stores any bytes, and would fail on those that are not UTF-8.
    format!(
        "SELECT set_config(name, value, false) FROM (VALUES {}) wanted (name, value)
           WHERE current_setting(name, true) IS NOT NULL;
         SELECT set_config('client_encoding', 'SQL_ASCII', false)
           WHERE current_setting('server_encoding') = 'SQL_ASCII';
         SELECT set_config('synchronous_commit', 'local', false)
           WHERE current_setting('synchronous_commit') = 'off'",
        pairs.join(", ")
    )
}

fn classify(error: &dyn DatabaseError) -> Kind {
    let code = error.code().unwrap_or_default();
    let fatal = error
        .try_downcast_ref::<sqlx::postgres::PgDatabaseError>()
        .is_some_and(|error| !matches!(error.severity(), sqlx::postgres::PgSeverity::Error));
    match (&*code, code.get(..2).unwrap_or_default()) {
        // These also end the session, but would only do so again.
        (_, "28" | "3D") | ("42501", _) => Kind::Denied,
        ("08P01", _) if error.message().contains("authentication failed") => Kind::Denied,
        ("42704" | "22023", _) if fatal => Kind::Failed,
        _ if fatal => Kind::Disconnected,
        ("55P03", _) => Kind::LockTimeout,
        ("40P01" | "40001", _) => Kind::Deadlock,
        ("57014", _) => Kind::Interrupted,
        ("42P01" | "42703" | "3F000", _) => Kind::SchemaChanged,
        (_, "23" | "27" | "09" | "P0") => Kind::Constraint,
        _ if raised_by_function(error) => Kind::Constraint,
        _ => Kind::Failed,
    }
}

/// A trigger may raise any code that it likes.
fn raised_by_function(error: &dyn DatabaseError) -> bool {
    let error = error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>();
    error.and_then(|error| error.routine()) == Some("exec_stmt_raise")
}
