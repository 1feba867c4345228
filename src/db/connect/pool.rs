//! Keeps connections between one piece of work and the next.
//!
//! A new PostgreSQL session has a cold catalog, and a new SQLite one must read the whole schema.

use std::sync::Mutex;

use super::connect;
use crate::db::driver::{Driver, Role};
use crate::model::error::Result;
use crate::policy::Database;

struct IdleConnection {
    database: String,
    role: Role,
    driver: Box<dyn Driver>,
}

/// It holds connections to only one database at a time.
#[derive(Default)]
pub struct Pool {
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    idle: Vec<IdleConnection>,
    /// The server has refused a connection while others were idle, so none is kept any more.
    is_scarce: bool,
}

impl Pool {
    /// An idle connection that still answers, or else a new one.
    pub async fn take(&self, database: &Database, role: Role) -> Result<Box<dyn Driver>> {
        let elsewhere = self.remove(|idle| idle.database != database.name);
        close_all(elsewhere).await;
        for mut driver in self.remove(|idle| idle.role == role) {
            if driver.query("SELECT 1").await.is_ok() {
                return Ok(driver);
            }
        }
        let error = match connect(&database.url, role).await {
            Ok(driver) => return Ok(driver),
            Err(error) => error,
        };
        let idle = self.remove(|_| true);
        if idle.is_empty() {
            return Err(error);
        }
        self.with_state(|state| state.is_scarce = true);
        close_all(idle).await;
        connect(&database.url, role).await
    }

    /// The connection must be as it was taken: with no transaction, lock or setting of its own.
    pub async fn give_back(&self, database: &Database, role: Role, mut driver: Box<dyn Driver>) {
        // A node of a cluster catches up with the others only as it is connected to.
        if driver.platform().cluster.is_some() || self.with_state(|state| state.is_scarce) {
            return driver.close().await;
        }
        let idle = IdleConnection { database: database.name.clone(), role, driver };
        self.with_state(|state| state.idle.push(idle));
    }

    /// Closes the idle connections. The pool can be used again.
    pub async fn close(&self) {
        close_all(self.remove(|_| true)).await;
    }

    fn remove(&self, is_wanted: impl Fn(&IdleConnection) -> bool) -> Vec<Box<dyn Driver>> {
        self.with_state(|state| {
            state.idle.extract_if(.., |idle| is_wanted(idle)).map(|idle| idle.driver).collect()
        })
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut PoolState) -> T) -> T {
        work(&mut self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
    }
}

async fn close_all(drivers: Vec<Box<dyn Driver>>) {
    for mut driver in drivers {
        driver.close().await;
    }
}
