//! Disk space: how much a table takes, how much of that is free, and the engine's own ways to
//! return it. Every estimate errs low, so that no rebuild is started for nothing.

mod mysql;
mod postgres;
mod sqlite;
mod storage;
mod supervise;

pub use storage::{Method, Part, Rebuild, Storage};

use crate::model::schema::Engine;

pub fn storage_of(engine: Engine) -> &'static dyn Storage {
    match engine {
        Engine::Postgres => &postgres::Heap,
        Engine::Mysql | Engine::Mariadb => &mysql::Innodb,
        Engine::Sqlite => &sqlite::DatabaseFile,
    }
}
