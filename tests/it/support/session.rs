//! One connection to any engine, with every value as text.

use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Row, ValueRef};

use super::{TIMEOUT, block_on};

enum Connection {
    Postgres(PgConnection),
    Mysql(MySqlConnection),
    Sqlite(SqliteConnection),
}

/// A database session. Dropping it disconnects, which rolls back its transaction and frees its locks.
pub struct Session {
    url: String,
    connection: Mutex<Option<Connection>>,
}

impl Session {
    /// The connection is opened when the first statement runs.
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), connection: Mutex::default() }
    }

    /// Closes the connection. The next statement reconnects, so call this after a server restart.
    pub fn disconnect(&self) {
        let connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner).take();
        // Closing fails if the server is down, which does not matter here.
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
        expect_success(sql, self.try_sql(sql))
    }

    pub fn try_sql(&self, sql: &str) -> Result<u64, String> {
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        self.with_connection(async |connection| {
            Ok(match connection {
                Connection::Postgres(connection) => {
                    query.execute(connection).await?.rows_affected()
                }
                Connection::Mysql(connection) => query.execute(connection).await?.rows_affected(),
                Connection::Sqlite(connection) => query.execute(connection).await?.rows_affected(),
            })
        })
    }

    /// Returns every value as text. SQL NULL becomes the string `NULL`.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        expect_success(sql, self.try_rows(sql))
    }

    pub fn try_rows(&self, sql: &str) -> Result<Vec<Vec<String>>, String> {
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        self.with_connection(async |connection| {
            Ok(match connection {
                Connection::Postgres(connection) => {
                    as_text(&query.fetch_all(connection).await?, |row, i| {
                        let value = row.try_get_raw(i).unwrap();
                        (!value.is_null()).then(|| value.as_bytes().unwrap().to_vec())
                    })
                }
                Connection::Mysql(connection) => {
                    as_text(&query.fetch_all(connection).await?, |row, i| row.get_unchecked(i))
                }
                Connection::Sqlite(connection) => {
                    as_text(&query.fetch_all(connection).await?, |row, i| row.get_unchecked(i))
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

    /// The first column of every row, as integers.
    #[track_caller]
    pub fn ints(&self, sql: &str) -> Vec<i64> {
        self.rows(sql).iter().map(|row| row[0].parse().unwrap()).collect()
    }

    /// Counts rows. `from` is a table name, optionally followed by a WHERE clause.
    #[track_caller]
    pub fn count(&self, from: &str) -> i64 {
        self.int(&format!("SELECT count(*) FROM {from}"))
    }

    fn with_connection<T>(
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
        block_on(async { tokio::time::timeout(TIMEOUT, attempt).await })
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
        let options = options.busy_timeout(TIMEOUT).synchronous(SqliteSynchronous::Off);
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
fn expect_success<T>(sql: &str, result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}\nin: {sql:.2000}"),
    }
}
