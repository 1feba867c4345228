//! The servers that `tests/servers` starts: shared ones, and ones that a test has to itself.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::{Engine, Session, admin_password, project_file, required_env, tool, unique_name};

/// A handle to a server. A private server is shut down when its last handle is dropped.
#[derive(Clone)]
pub struct Server {
    pub engine: Engine,
    pub port: u16,
    folder: Arc<Folder>,
    gtid: bool,
}

struct Folder {
    path: PathBuf,
    private: bool,
}

impl Server {
    /// Other tests use it too, so its settings must be left alone.
    pub fn shared(engine: Engine) -> Self {
        Self::at(
            engine,
            Folder { path: servers_folder().join(engine.name()), private: false },
            false,
        )
    }

    /// An option is one of those that `tests/servers` lists, or a server setting as `name=value`.
    pub fn private(engine: Engine, options: &[&str]) -> Self {
        let folder = Folder::create("create", engine.name().as_ref(), options);
        Self::at(engine, folder, options.contains(&"--gtid"))
    }

    /// Starts a replica of this private server. It starts with all of the server's data.
    pub fn replica(&self, options: &[&str]) -> Self {
        let options = [options, if self.gtid { &["--gtid"] } else { &[] }].concat();
        Self::at(self.engine, Folder::create("replica", self.folder(), &options), self.gtid)
    }

    /// Starts another node of the cluster that this private server began with the same options.
    pub fn node(&self, options: &[&str]) -> Self {
        Self::at(self.engine, Folder::create("node", self.folder(), options), self.gtid)
    }

    /// Starts PgBouncer for this server, in `session` or `transaction` mode. Only `admin` can log in.
    pub fn pgbouncer(&self, mode: &str) -> Self {
        Self::at(self.engine, Folder::create("pgbouncer", self.folder(), &[mode]), false)
    }

    fn at(engine: Engine, folder: Folder, gtid: bool) -> Self {
        Self { engine, port: read_port(&folder.path.join("port")), folder: Arc::new(folder), gtid }
    }

    /// The server's folder: `log`, `data/` and the Unix socket (named `socket` on MySQL and MariaDB).
    /// With `--tls` it also has `ca.pem`. The certificate is for `localhost`, not for 127.0.0.1.
    pub fn folder(&self) -> &Path {
        &self.folder.path
    }

    pub(super) fn is_private(&self) -> bool {
        self.folder.private
    }

    pub fn url(&self, database: &str) -> String {
        self.url_as("admin", &admin_password(), database)
    }

    pub fn url_as(&self, user: &str, password: &str, database: &str) -> String {
        let scheme = if self.engine.speaks_mysql() { "mysql" } else { "postgres" };
        format!("{scheme}://{user}:{password}@127.0.0.1:{}/{database}", self.port)
    }

    /// A new session as the administrator, outside any test's database.
    pub fn admin(&self) -> Session {
        Session::new(&self.url(if self.engine.speaks_mysql() { "mysql" } else { "postgres" }))
    }

    pub fn stop(&self) {
        self.control("stop");
    }

    /// Kills the server without a clean shutdown, as a crash would.
    pub fn kill(&self) {
        self.control("kill");
    }

    /// Starts it again on the same port.
    pub fn start(&self) {
        self.control("start");
    }

    fn control(&self, verb: &str) {
        assert!(self.is_private(), "other tests are using this server");
        tool(&mut servers_script(verb, self.folder()));
    }
}

impl Folder {
    fn create(verb: &str, subject: &Path, options: &[&str]) -> Self {
        let folder = Self { path: servers_folder().join(unique_name()), private: true };
        tool(servers_script(verb, &folder.path).arg(subject).args(options));
        folder
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.private {
            // If this fails, the final `tests/servers down` stops the server.
            let _ = servers_script("down", &self.path).output();
        }
    }
}

fn servers_script(verb: &str, folder: &Path) -> Command {
    let mut command = Command::new(project_file("tests/servers"));
    command.arg(verb).arg(folder);
    command
}

pub(super) fn servers_folder() -> PathBuf {
    required_env("EBBTIDE_TEST_SERVERS").into()
}

pub(super) fn read_port(file: &Path) -> u16 {
    let text = std::fs::read_to_string(file);
    text.unwrap_or_else(|error| panic!("no such server: {file:?}: {error}")).trim().parse().unwrap()
}
