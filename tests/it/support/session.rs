//! One connection to any engine, with every value as text.

use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Row, ValueRef};

use super::{PATIENCE, block_on};

enum Connection {
    Postgres(PgConnection),
    Mysql(MySqlConnection),
    Sqlite(SqliteConnection),
}

/// Dropping it ends the session, and so rolls back and frees its locks.
pub struct Session {
    url: String,
    connection: Mutex<Option<Connection>>,
}

impl Session {
    /// Connects at the first statement.
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), connection: Mutex::default() }
    }

    /// Ends the session. The next statement starts a new one, as is needed after a restart.
    pub fn disconnect(&self) {
        let connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner).take();
        // A server that has gone cannot be told.
        let _ = block_on(async {
            match connection {
                Some(Connection::Postgres(connection)) => connection.close().await,
                Some(Connection::Mysql(connection)) => connection.close().await,
                Some(Connection::Sqlite(connection)) => connection.close().await,
                None => Ok(()),
            }
        });
    }

    /// Runs one statement or several, and returns how many rows they changed.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> u64 {
        succeeded(sql, self.try_sql(sql))
    }

    pub fn try_sql(&self, sql: &str) -> Result<u64, String> {
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        self.with(async |connection| {
            Ok(match connection {
                Connection::Postgres(link) => query.execute(link).await?.rows_affected(),
                Connection::Mysql(link) => query.execute(link).await?.rows_affected(),
                Connection::Sqlite(link) => query.execute(link).await?.rows_affected(),
            })
        })
    }

    /// NULL reads as `NULL`.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        succeeded(sql, self.try_rows(sql))
    }

    pub fn try_rows(&self, sql: &str) -> Result<Vec<Vec<String>>, String> {
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        self.with(async |connection| {
            Ok(match connection {
                Connection::Postgres(link) => as_text(&query.fetch_all(link).await?, |row, i| {
                    let value = row.try_get_raw(i).unwrap();
                    (!value.is_null()).then(|| value.as_bytes().unwrap().to_vec())
                }),
                Connection::Mysql(link) => {
                    as_text(&query.fetch_all(link).await?, |row, i| row.get_unchecked(i))
                }
                Connection::Sqlite(link) => {
                    as_text(&query.fetch_all(link).await?, |row, i| row.get_unchecked(i))
                }
            })
        })
    }

    /// The first value of the first row.
    #[track_caller]
    pub fn text(&self, sql: &str) -> String {
        let Some(mut row) = self.rows(sql).into_iter().next() else { panic!("no row: {sql}") };
        row.swap_remove(0)
    }

    #[track_caller]
    pub fn int(&self, sql: &str) -> i64 {
        self.text(sql).parse().unwrap()
    }

    /// The first column.
    #[track_caller]
    pub fn ints(&self, sql: &str) -> Vec<i64> {
        self.rows(sql).iter().map(|row| row[0].parse().unwrap()).collect()
    }

    /// Takes a table, perhaps followed by a WHERE clause.
    #[track_caller]
    pub fn count(&self, from: &str) -> i64 {
        self.int(&format!("SELECT count(*) FROM {from}"))
    }

    fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut Connection) -> sqlx::Result<T>,
    ) -> Result<T, String> {
        let mut slot = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let attempt = async {
            let connection = match &mut *slot {
                Some(connection) => connection,
                empty => empty.insert(connect(&self.url).await?),
            };
            work(connection).await
        };
        block_on(async { tokio::time::timeout(PATIENCE, attempt).await })
            .map_err(|_| "no answer".to_owned())?
            .map_err(|error| error.to_string())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.disconnect();
    }
}

async fn connect(url: &str) -> sqlx::Result<Connection> {
    Ok(if let Some(path) = url.strip_prefix("sqlite:") {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
        let options = options.busy_timeout(PATIENCE).synchronous(SqliteSynchronous::Off);
        Connection::Sqlite(options.connect().await?)
    } else if url.starts_with("mysql:") {
        let options = MySqlConnectOptions::from_str(url)?.pipes_as_concat(false);
        Connection::Mysql(options.connect().await?)
    } else {
        let options = PgConnectOptions::from_str(url)?.extra_float_digits(None);
        Connection::Postgres(options.connect().await?)
    })
}

fn as_text<R: Row>(rows: &[R], cell: impl Fn(&R, usize) -> Option<Vec<u8>>) -> Vec<Vec<String>> {
    let text = |row, column| match cell(row, column) {
        Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        None => "NULL".to_owned(),
    };
    rows.iter().map(|row| (0..row.len()).map(|column| text(row, column)).collect()).collect()
}

#[track_caller]
fn succeeded<T>(sql: &str, result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}\nin: {sql:.2000}"),
    }
}
