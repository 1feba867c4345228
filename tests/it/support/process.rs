//! Runs the binary, either to completion or in the background, with signals and fail points.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{bucket, tool, wait_for};

pub struct Command {
    inner: std::process::Command,
    /// A folder for the process's output and the marker files of its fail points.
    scratch: TempDir,
    fail_points: Vec<String>,
}

impl Command {
    /// `ebbtide` with the arguments as a shell would split them, in a clean environment.
    pub fn new(folder: &Path, arguments: &str) -> Self {
        Self::under(&[], folder, arguments)
    }

    /// Like [`Command::new`], but started through a wrapper program such as `prlimit`.
    pub fn under(wrapper: &[&str], folder: &Path, arguments: &str) -> Self {
        // Pointing this at an older build shows whether a new test fails without its fix.
        let other = std::env::var("EBBTIDE_TEST_BINARY");
        let words =
            [wrapper, &[other.as_deref().unwrap_or(env!("CARGO_BIN_EXE_ebbtide"))]].concat();
        let mut inner = std::process::Command::new(words[0]);
        inner.args(&words[1..]).args(shlex::split(arguments).unwrap()).current_dir(folder);
        let duckdb = PathBuf::from(std::env::var_os("EBBTIDE_TEST_DUCKDB").unwrap_or_default());
        let path = std::env::var_os("PATH").unwrap();
        let path = std::env::split_paths(&path).chain(duckdb.parent().map(Path::to_owned));
        inner.env_clear().env("HOME", folder).env("PATH", std::env::join_paths(path).unwrap());
        inner.envs(bucket::cloud_variables());
        Self { inner, scratch: TempDir::new().unwrap(), fail_points: Vec::new() }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.inner.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.inner.env_remove(name);
        self
    }

    /// Makes the process exit 137 at a fail point. `step@n` means the n-th time it gets there.
    pub fn crash_at(mut self, step: &str) -> Self {
        self.fail_points.push(format!("{step}=crash"));
        self
    }

    /// Makes the process wait at the fail point `step` or `step@n` until [`Process::release`].
    pub fn hold_at(mut self, step: &str) -> Self {
        self.fail_points.push(format!("{step}=hold:{}", self.scratch.path().join(step).display()));
        self
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    pub fn spawn(mut self) -> Process {
        let file = |name| File::create(self.scratch.path().join(name)).unwrap();
        self.inner.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        self.inner.env("EBBTIDE_FAILPOINT", self.fail_points.join(","));
        Process { child: self.inner.spawn().unwrap(), scratch: self.scratch }
    }
}

/// A running `ebbtide`. Dropping it kills the process, and prints its log if the test is failing.
pub struct Process {
    child: Child,
    scratch: TempDir,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for a condition, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        let met = wait_for(what, || {
            let running = self.is_running();
            let met = condition();
            (met || !running).then_some(met)
        });
        assert!(met, "the process ended while waiting for: {what}\n{}", self.printed("stdout"));
    }

    /// Waits until the process reaches a step given to [`Command::hold_at`].
    #[track_caller]
    pub fn wait_at(&mut self, step: &str) {
        let marker = self.file(step);
        self.wait_until(step, || marker.exists());
    }

    /// Lets the process continue from a step given to [`Command::hold_at`].
    pub fn release(&self, step: &str) {
        std::fs::remove_file(self.file(step)).unwrap();
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        let log = self.file("stderr");
        self.wait_until(text, || read(&log).contains(text));
    }

    /// What the process has written to standard output so far.
    pub fn stdout(&self) -> String {
        self.printed("stdout")
    }

    pub fn stderr(&self) -> String {
        self.printed("stderr")
    }

    /// Sends a Unix signal, given by a name such as `TERM`, `HUP` or `STOP`.
    pub fn signal(&self, name: &str) {
        tool(std::process::Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]));
    }

    /// Sends SIGKILL and waits. The exit code is 137, unless the process had already ended.
    pub fn kill(mut self) -> Output {
        self.child.kill().unwrap();
        self.wait()
    }

    #[track_caller]
    pub fn terminate(self) -> Output {
        self.signal("TERM");
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        Output { code, stdout: self.stdout(), stderr: self.stderr() }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn printed(&self, stream: &str) -> String {
        read(&self.file(stream))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of process {}\n{}", self.id(), self.stderr());
        }
    }
}

fn read(file: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

#[derive(Clone, Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit {code}, got {self}");
        self
    }

    /// Asserts that standard output or standard error contains the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.mentions(text), "expected {text:?} in {self}");
        self
    }

    /// Whether standard output or standard error contains the text.
    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The one line that `--json` printed.
    #[track_caller]
    pub fn json(&self) -> Value {
        let mut lines = self.json_lines();
        assert!(lines.len() == 1, "expected one line of JSON in {self}");
        lines.remove(0)
    }

    pub fn json_lines(&self) -> Vec<Value> {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {self}"));
        self.stdout.lines().map(parse).collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit {}\n--- stdout\n{}--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}
