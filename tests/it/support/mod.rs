//! What every test builds on: a sandbox on a real server, and the real binary to run in it.

mod bucket;
mod google;
pub mod http;
mod keys;
mod process;
mod proxy;
mod sandbox;
mod server;
mod session;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use bucket::each_cloud;
pub use bucket::{Bucket, Cloud};
pub use process::{Command, Output, Process};
pub use proxy::{Cut, Proxy};
pub use sandbox::{Sandbox, User};
pub use server::Server;
pub use session::Session;

/// The limit on any wait. It allows for a loaded machine, and only a failing test reaches it.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    Mysql,
    Mariadb,
    Sqlite,
}

impl Engine {
    /// Returns the argument that is meant for this engine. MariaDB gets the MySQL one.
    pub fn pick<T>(self, postgres: T, mysql: T, sqlite: T) -> T {
        match self {
            Engine::Postgres => postgres,
            Engine::Mysql | Engine::Mariadb => mysql,
            Engine::Sqlite => sqlite,
        }
    }

    pub fn speaks_mysql(self) -> bool {
        self.pick(false, true, false)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Turns each `fn f(engine: Engine)` into one test for each listed engine. For example,
/// `on_engines!([mysql, mariadb]: f);` makes the tests `f::mysql` and `f::mariadb`.
macro_rules! on_engines {
    ($engines:tt: $($test:ident),+ $(,)?) => {
        $($crate::support::on_engines!(@module $test $engines);)+
    };
    (@module $test:ident [$($engine:ident),+]) => {
        mod $test {
            $(#[test]
            fn $engine() {
                super::$test($crate::support::on_engines!(@engine $engine));
            })+
        }
    };
    (@engine postgres) => { $crate::support::Engine::Postgres };
    (@engine mysql) => { $crate::support::Engine::Mysql };
    (@engine mariadb) => { $crate::support::Engine::Mariadb };
    (@engine sqlite) => { $crate::support::Engine::Sqlite };
}

/// Like `on_engines!`, for all four engines.
macro_rules! each_engine {
    ($($test:ident),+ $(,)?) => {
        $crate::support::on_engines!([postgres, mysql, mariadb, sqlite]: $($test),+);
    };
}

/// Like `on_engines!`, for every engine except SQLite.
macro_rules! each_server {
    ($($test:ident),+ $(,)?) => {
        $crate::support::on_engines!([postgres, mysql, mariadb]: $($test),+);
    };
}

pub(crate) use {each_engine, each_server, on_engines};

/// Polls until the condition is true. `what` describes it in the failure message.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until the function returns a value, and returns that value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting: {what}");
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

/// A path in the checkout.
pub fn project_file(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The password of `admin` on every server.
pub fn admin_password() -> String {
    required_env("EBBTIDE_TEST_PASSWORD")
}

/// Runs a program other than Ebbtide, asserts that it succeeds, and returns its standard output.
#[track_caller]
pub fn tool(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

fn required_env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use tests/run"))
}

fn unique_name() -> String {
    format!("t{:012x}", fastrand::u64(..1 << 48))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
    });
    RUNTIME.block_on(future)
}
