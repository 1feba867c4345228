//! What every engine's connection shares: deadlines, and never trusting one after a doubt.

pub mod login;

use std::io::ErrorKind;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use sqlx::Either;
use sqlx::error::DatabaseError;

use super::driver::Role;
use crate::model::error::{Error, Kind, Result};

pub const CONNECT_TIME: Duration = Duration::from_secs(15);

/// How long after the server should have stopped a statement we stop waiting for it.
const GRACE: Duration = Duration::from_secs(10);

/// Gives the kind of an engine's own error.
pub type Classify = fn(&dyn DatabaseError) -> Kind;

impl Role {
    /// The server stops a statement that runs longer.
    pub(super) fn statement_time(self) -> Duration {
        Duration::from_secs(match self {
            Role::Delete => 30,
            Role::Read => 60,
            Role::Write => 120,
            Role::Watch => 5,
            Role::Rebuild => 7 * 86_400,
        })
    }

    /// The server ends a session that says nothing for longer inside a transaction.
    pub(super) fn silence_time(self) -> Duration {
        Duration::from_secs(if self == Role::Delete { 5 } else { 60 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transaction {
    None,
    Open,
    /// A statement failed. The server may have rolled back, and would commit the next one alone.
    Spoilt,
}

/// A call takes the connection out and puts it back, so a call dropped midway closes it.
pub struct Link<C> {
    connection: Option<C>,
    pub transaction: Transaction,
    pub role: Role,
    classify: Classify,
}

/// What a call gave, or `None` if its deadline passed.
pub type CallResult<T> = Option<sqlx::Result<T>>;

impl<C> Link<C> {
    pub fn new(connection: C, role: Role, classify: Classify) -> Self {
        Self { connection: Some(connection), transaction: Transaction::None, role, classify }
    }

    pub fn take(&mut self) -> Result<C> {
        if self.connection.is_some() && self.transaction == Transaction::Spoilt {
            return Err(Error::failed("the transaction failed earlier, and must be rolled back"));
        }
        self.connection.take().ok_or_else(closed)
    }

    pub fn discard(&mut self) -> Option<C> {
        self.connection.take()
    }

    pub fn within<F: Future>(
        &self,
        call: F,
    ) -> impl Future<Output = Option<F::Output>> + use<C, F> {
        let deadline = self.role.statement_time() + GRACE;
        async move { tokio::time::timeout(deadline, call).await.ok() }
    }

    /// Puts the connection back, unless the outcome leaves a doubt about it.
    pub fn settle<T>(&mut self, connection: C, outcome: CallResult<T>) -> Result<T> {
        let error = match outcome {
            Some(Ok(value)) => {
                self.connection = Some(connection);
                return Ok(value);
            }
            Some(Err(sqlx::Error::Database(cause))) => {
                server_error((self.classify)(&*cause), cause)
            }
            Some(Err(
                cause @ (sqlx::Error::ColumnIndexOutOfBounds { .. }
                | sqlx::Error::ColumnDecode { .. }
                | sqlx::Error::Encode(_)),
            )) => return Err(Error::failed(cause.to_string()).caused_by(cause)),
            Some(Err(cause)) => {
                Error::new(Kind::Disconnected, format!("the connection was lost: {cause}"))
                    .caused_by(cause)
            }
            None => Error::new(Kind::Disconnected, "the database did not answer in time"),
        };
        if error.kind != Kind::Disconnected {
            self.connection = Some(connection);
        }
        if self.transaction == Transaction::Open {
            self.transaction = Transaction::Spoilt;
        }
        Err(error)
    }

    /// Whether a transaction is in this state, as `begin` and `commit` require.
    pub fn require(&self, state: Transaction) -> Result<()> {
        match &self.connection {
            None => Err(closed()),
            Some(_) if self.transaction == state => Ok(()),
            Some(_) => Err(Error::failed(match self.transaction {
                Transaction::None => "no transaction is open",
                Transaction::Open => "a transaction is already open",
                Transaction::Spoilt => "the transaction failed, and was not committed",
            })),
        }
    }

    /// Forgets the transaction, and says whether the server needs a ROLLBACK.
    pub fn abandon(&mut self) -> Result<bool> {
        self.connection.as_ref().ok_or_else(closed)?;
        Ok(std::mem::replace(&mut self.transaction, Transaction::None) != Transaction::None)
    }

    /// Ends a connection whose transaction is in an unknown state.
    pub fn distrust(&mut self, error: Error) -> Error {
        self.connection = None;
        error.with_kind(Kind::Disconnected)
    }
}

fn server_error(kind: Kind, cause: Box<dyn DatabaseError>) -> Error {
    let sql_code = cause.code().map(Box::from);
    Error { sql_code, ..Error::new(kind, cause.message()) }.caused_by(cause.into_error())
}

fn closed() -> Error {
    Error::new(Kind::Disconnected, "the connection is closed")
}

/// Hands each row to `each`, and returns how many rows the statements changed.
pub async fn drain<Done, Row>(
    mut results: BoxStream<'_, sqlx::Result<Either<Done, Row>>>,
    changed: fn(&Done) -> u64,
    mut each: impl FnMut(&Row) -> sqlx::Result<()>,
) -> sqlx::Result<u64> {
    let mut total = 0;
    while let Some(result) = results.try_next().await? {
        match result {
            Either::Left(done) => total += changed(&done),
            Either::Right(row) => each(&row)?,
        }
    }
    Ok(total)
}

/// Waits for a new connection. Only a cause that may pass is `Disconnected`.
pub async fn dial<C>(
    connecting: impl Future<Output = sqlx::Result<C>>,
    classify: Classify,
) -> Result<C> {
    let cause = match tokio::time::timeout(CONNECT_TIME, connecting).await {
        Ok(Ok(connection)) => return Ok(connection),
        Ok(Err(cause)) => cause,
        Err(_) => return Err(Error::new(Kind::Disconnected, "the server did not answer in time")),
    };
    let error = match cause {
        sqlx::Error::Database(cause) => {
            return Err(match classify(&*cause) {
                kind @ (Kind::Disconnected | Kind::LockTimeout) => server_error(kind, cause),
                _ => server_error(Kind::Refused, cause),
            });
        }
        // A certificate that fails its check arrives as invalid data.
        sqlx::Error::Io(ref io) => match io.kind() {
            ErrorKind::InvalidData => Error::refused(format!("TLS failed: {io}")),
            ErrorKind::PermissionDenied | ErrorKind::InvalidInput => Error::refused(io.to_string()),
            _ => Error::new(Kind::Disconnected, io.to_string()),
        },
        _ => Error::refused(cause.to_string()),
    };
    Err(error.caused_by(cause))
}

/// The certificates and keys that a URL names must exist: a missing one will not turn up.
pub fn require_files(url: &url::Url) -> Result<()> {
    let is_file = |key: &str| key.starts_with("ssl") && !key.ends_with("mode");
    for (key, path) in url.query_pairs().filter(|(key, _)| is_file(key)) {
        if !path.starts_with("-----") {
            std::fs::File::open(&*path)
                .map_err(|cause| Error::refused(format!("cannot read {key} {path}: {cause}")))?;
        }
    }
    Ok(())
}
