//! A connection for readings, which is opened when needed and again after it breaks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use crate::db::driver::Platform;
use crate::db::{self, Driver, Role};
use crate::model::error::{Error, Kind, Result};
use crate::model::health::Signal;
use crate::model::schema::Engine;
use crate::policy::{Database, Endpoint};

const REDIAL: Duration = Duration::from_secs(1);

pub struct MonitorConnection {
    endpoint: Endpoint,
    role: Role,
    patience: Duration,
    must_redial: AtomicBool,
    state: Mutex<ConnectionState>,
}

#[derive(Default)]
struct ConnectionState {
    driver: Option<Box<dyn Driver>>,
    /// It stands until it is time to dial again.
    failure: Option<(Instant, Error)>,
}

impl MonitorConnection {
    pub fn new(endpoint: &Endpoint, role: Role) -> Self {
        let patience = Duration::from_secs(if role == Role::Watch { 3 } else { 10 });
        let (must_redial, state) = Default::default();
        Self { endpoint: endpoint.clone(), role, patience, must_redial, state }
    }

    /// Has the next reading connect anew, since the address may by now lead to another server.
    pub fn redial(&self) {
        self.must_redial.store(true, Ordering::Relaxed);
    }

    pub async fn platform(&self) -> Result<Platform> {
        self.ask(Signal::Probe, |driver| Box::pin(std::future::ready(Ok(driver.platform())))).await
    }

    /// Takes a reading. An error for want of a grant comes with the statement that mends it.
    pub async fn ask<T>(
        &self,
        signal: Signal,
        question: impl for<'d> FnOnce(&'d mut dyn Driver) -> BoxFuture<'d, Result<T>>,
    ) -> Result<T> {
        let mut state = self.state.lock().await;
        if let Some((_, error)) = state.failure.as_ref().filter(|(at, _)| at.elapsed() < REDIAL) {
            return Err(error.clone());
        }
        let mut open = state.driver.take();
        let old = open.take_if(|_| self.must_redial.load(Ordering::Relaxed));
        let mut patience = self.patience;
        if open.is_none() {
            self.must_redial.store(false, Ordering::Relaxed);
            patience += self.endpoint.password().map(|it| it.timeout).unwrap_or_default();
        }
        let exchange = async {
            if let Some(mut old) = old {
                old.close().await;
            }
            let mut driver = match open {
                Some(driver) => driver,
                None => db::connect(&self.endpoint, self.role).await?,
            };
            let answer = match question(&mut *driver).await {
                Err(error) if error.kind == Kind::Disconnected => return Err(error),
                Err(error) if error.kind == Kind::Denied => {
                    let advice = driver.grant_for_signal(signal).await;
                    Err(Error { grant: advice.as_deref().map(Box::from), advice, ..error })
                }
                answer => answer,
            };
            Ok((driver, answer))
        };
        let silent = format!("no answer within {} seconds", patience.as_secs());
        let outcome = tokio::time::timeout(patience, exchange).await;
        match outcome.unwrap_or_else(|_| Err(Error::new(Kind::Disconnected, silent))) {
            Ok((driver, answer)) => {
                state.driver = Some(driver);
                answer
            }
            Err(error) => {
                // A wrong URL is the reading's failure, and no verdict on the policy.
                let error = Error { kind: Kind::Disconnected, ..error };
                state.failure = Some((Instant::now(), error.clone()));
                Err(error)
            }
        }
    }

    pub async fn close(&self) {
        if let Some(mut driver) = self.state.lock().await.driver.take() {
            driver.close().await;
        }
    }
}

/// As far as the URL tells. MariaDB passes for MySQL.
pub fn protocol(database: &Database) -> Result<Engine> {
    Ok(match database.url.resolve()?.expose_secret().split(':').next() {
        Some("postgres") => Engine::Postgres,
        Some("mysql") => Engine::Mysql,
        _ => Engine::Sqlite,
    })
}

/// A server logs each connection that ends without a goodbye.
pub async fn close_all(lines: &[Arc<MonitorConnection>]) {
    join_all(lines.iter().map(|line| line.close())).await;
}

/// An error and its remedy, on one line.
pub fn one_line(error: &Error) -> String {
    match &error.advice {
        Some(advice) => format!("{} (remedy: {advice})", error.message),
        None => error.message.clone(),
    }
}
