//! One test's own folder, database and policy file.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use parquet::file::reader::{FileReader, SerializedFileReader};
use tempfile::TempDir;
use toml::{Table, Value};

use super::{Bucket, Cloud, Command, Engine, Output, Server, Session};
use super::{project_file, required_env, tool, unique_name};

const POLICY_FILE: &str = r#"
archive = "archive"
state = "state"

[policies.old]
database = "main"
table = "events"
action = "archive"
age_column = "created_at"
retain = "90 days"
"#;

/// A temporary folder with an empty database and [`POLICY_FILE`]. It dereferences to an
/// administrator's [`Session`] on that database, so a test can call `sandbox.sql(…)`.
pub struct Sandbox {
    pub engine: Engine,
    /// The database's name on its server. The policy file calls it `main`.
    pub database: String,
    pub url: String,
    session: Session,
    server: Option<Server>,
    bucket: Mutex<Option<Bucket>>,
    folder: TempDir,
}

/// An account that can connect, and has no other grant.
pub struct User {
    /// The account's name, in the form that a GRANT statement needs.
    pub name: String,
    pub password: String,
    pub url: String,
}

impl Sandbox {
    /// Creates the database on the engine's shared server.
    pub fn new(engine: Engine) -> Self {
        Self::create(engine, (engine != Engine::Sqlite).then(|| Server::shared(engine)))
    }

    /// Creates the database on the given server, which is usually a private one.
    pub fn on(server: &Server) -> Self {
        Self::create(server.engine, Some(server.clone()))
    }

    /// A new sandbox after [`Sandbox::load_events`].
    pub fn with_events(engine: Engine, rows: u64) -> Self {
        let sandbox = Self::new(engine);
        sandbox.load_events(rows);
        sandbox
    }

    fn create(engine: Engine, server: Option<Server>) -> Self {
        let folder = TempDir::with_prefix("ebbtide-test.").unwrap();
        let database = unique_name();
        let url = match &server {
            Some(server) => {
                server.admin().sql(&format!("CREATE DATABASE {database}"));
                server.url(&database)
            }
            None => format!("sqlite:{}", folder.path().join("source.db").display()),
        };
        let session = Session::new(&url);
        if engine == Engine::Sqlite {
            session.sql("PRAGMA journal_mode = WAL");
        }
        let sandbox = Self { engine, database, url, session, server, bucket: None.into(), folder };
        sandbox.write("ebbtide.toml", POLICY_FILE);
        sandbox.connect_by(&sandbox.url);
        sandbox
    }

    /// Makes `events` from tests/workloads: ids 1 to `rows`, of which the lower half has expired.
    pub fn load_events(&self, rows: u64) {
        let dialect = self.engine.pick("postgres", "mysql", "sqlite");
        let script = project_file(&format!("tests/workloads/events.{dialect}.sql"));
        let script = fs::read_to_string(script).unwrap();
        let script = script.replace(":rows", "@rows").replace("@rows", &rows.to_string());
        for statement in script.split_terminator(";\n") {
            self.sql(statement);
        }
    }

    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("SQLite has no server")
    }

    /// Another session, to hold locks or to write beside a run.
    pub fn session(&self) -> Session {
        Session::new(&self.url)
    }

    pub fn create_user(&self) -> User {
        let (name, password) = (unique_name(), format!("pw-{}", unique_name()));
        let phrase = self.engine.pick("PASSWORD", "IDENTIFIED BY", "");
        self.sql(&format!("CREATE USER {name} {phrase} '{password}'"));
        User { url: self.server().url_as(&name, &password, &self.database), name, password }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Every file under a folder of the sandbox, sorted. Empty if there is no such folder.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.folder().join(folder)).into_iter().flatten();
        let below = |path: PathBuf| if path.is_dir() { self.files(path) } else { vec![path] };
        let mut files: Vec<_> = entries.flat_map(|entry| below(entry.unwrap().path())).collect();
        files.sort();
        files
    }

    /// Deletes the state folder, as when a host is lost.
    pub fn lose_state(&self) {
        if self.path("state").exists() {
            fs::remove_dir_all(self.path("state")).unwrap();
        }
    }

    /// Merges TOML into the policy file, key by key.
    pub fn configure(&self, toml: &str) -> &Self {
        self.edit(|file| merge(file, toml.parse().unwrap()))
    }

    /// Sets keys of the policy `old`.
    pub fn policy(&self, keys: &str) -> &Self {
        self.configure(&format!("[policies.old]\n{keys}"))
    }

    pub fn throttle(&self, keys: &str) -> &Self {
        self.configure(&format!("[throttle]\n{keys}"))
    }

    /// Fixes the batch size, which the throttle would otherwise reduce after one slow batch.
    pub fn batches_of(&self, rows: usize) -> &Self {
        self.throttle(&format!("min_batch = {rows}\nmax_batch = {rows}"))
    }

    /// Removes a key or table, such as `policies.old.retain`.
    pub fn unset(&self, path: &str) -> &Self {
        let mut names: Vec<_> = path.split('.').collect();
        let key = names.pop().unwrap();
        self.edit(|file| {
            let table = names.iter().fold(file, |at, name| at[*name].as_table_mut().unwrap());
            table.remove(key).unwrap();
        })
    }

    /// Points the policy at this table, and selects rows by a `where` clause instead of by age.
    pub fn policy_where(&self, table: &str, clause: &str) -> &Self {
        self.policy("age_column = ''\nretain = ''");
        self.unset("policies.old.age_column").unset("policies.old.retain");
        self.policy(&format!("table = {}\nwhere = {}", Value::from(table), Value::from(clause)))
    }

    /// Sets the URL of the database `main`, to connect as another user or through a proxy.
    pub fn connect_by(&self, url: &str) -> &Self {
        self.configure(&format!("databases.main.url = {}", Value::from(url)))
    }

    /// Moves `archive` to a new bucket. The test's name must contain `s3`.
    pub fn archive_to_s3(&self) -> Bucket {
        self.archive_to(Bucket::create(Cloud::S3))
    }

    pub fn archive_to(&self, bucket: Bucket) -> Bucket {
        self.configure(&format!("archive = '{}'", bucket.location()));
        self.bucket.lock().unwrap().insert(bucket).clone()
    }

    fn edit(&self, change: impl FnOnce(&mut Table)) -> &Self {
        let mut file = self.read("ebbtide.toml").parse().unwrap();
        change(&mut file);
        self.write("ebbtide.toml", file.to_string());
        self
    }

    pub fn command(&self, arguments: &str) -> Command {
        Command::new(self.folder(), arguments)
    }

    #[track_caller]
    pub fn ebbtide(&self, arguments: &str) -> Output {
        self.command(arguments).run()
    }

    /// Runs `ebbtide run --json`, asserts that it exits 0, and returns its summary.
    #[track_caller]
    pub fn run(&self) -> serde_json::Value {
        self.ebbtide("run --json").exits(0).json()
    }

    /// The archive's folder. An archive in a bucket is first downloaded to a new folder.
    pub fn archive(&self) -> PathBuf {
        let Some(bucket) = &*self.bucket.lock().unwrap() else { return self.path("archive") };
        let copy = self.path(&unique_name());
        bucket.download(&copy);
        copy.join("archive")
    }

    /// An integer column of the data files of `DATABASE/TABLE`, sorted, with any duplicates.
    pub fn archived(&self, table: &str, column: &str) -> Vec<i64> {
        let mut values = Vec::new();
        for file in self.files(self.archive().join(table).join("data")) {
            if file.extension().is_none_or(|extension| extension != "parquet") {
                continue;
            }
            if fs::read(&file).unwrap().starts_with(b"PARE") {
                values.extend(self.decrypted(&file, column));
                continue;
            }
            let reader = SerializedFileReader::new(fs::File::open(file).unwrap()).unwrap();
            for row in reader.get_row_iter(None).unwrap().map(Result::unwrap) {
                let (_, value) = row.get_column_iter().find(|(name, _)| *name == column).unwrap();
                values.push(value.to_string().parse().unwrap());
            }
        }
        values.sort_unstable();
        values
    }

    /// Asserts that ids 1 to `rows` of `events` are each in the source or the archive, once.
    #[track_caller]
    pub fn assert_each_event_once(&self, rows: i64) {
        let mut ids = self.archived("main/events", "id");
        ids.extend(self.ints("SELECT id FROM events"));
        ids.sort_unstable();
        let twice: Vec<_> = ids.windows(2).filter(|pair| pair[0] == pair[1]).take(10).collect();
        let lost: Vec<_> =
            (1..=rows).filter(|id| ids.binary_search(id).is_err()).take(10).collect();
        assert!(lost.is_empty() && twice.is_empty(), "lost: {lost:?}, twice: {twice:?}");
        assert_eq!(ids.len() as i64, rows);
    }

    /// Runs DuckDB in the archive's folder: `FROM 'main/events/data/**/*.parquet'`.
    /// The test's name must contain `duckdb`.
    #[track_caller]
    pub fn duckdb(&self, sql: &str) -> Vec<Vec<String>> {
        let printed = tool(
            std::process::Command::new(required_env("EBBTIDE_TEST_DUCKDB"))
                .args(["-init", "/dev/null", "-csv", "-noheader", "-nullvalue", "NULL"])
                .args(["-c", &format!("SET autoinstall_known_extensions = false; {sql}")])
                .env("TZ", "UTC")
                .current_dir(self.archive()),
        );
        let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(printed.as_bytes());
        reader.into_deserialize().map(Result::unwrap).collect()
    }
}

impl Deref for Sandbox {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.session.disconnect();
        if let Some(server) = self.server.as_ref().filter(|server| !server.is_private()) {
            let database = &self.database;
            // This only saves space, so errors are ignored. The server is deleted after the tests.
            let _ = server.admin().try_sql(&match self.engine {
                Engine::Postgres => format!("DROP DATABASE {database} WITH (FORCE)"),
                _ => format!("SET lock_wait_timeout = 1; DROP DATABASE {database}"),
            });
        }
    }
}

fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
