//! The user's DuckDB, as a child process.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::fs::Access;

use super::answer::Answer;
use super::scratch::Scratch;
use super::view::{DuckdbViews, ViewDialect};
use crate::model::error::{Context, Error, Kind, Result};

pub struct DuckdbShell(PathBuf);

/// Ends the process if the query is given up.
struct RunningShell(Child);

impl Drop for RunningShell {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl DuckdbShell {
    pub fn find() -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut places = std::env::split_paths(&path).map(|folder| folder.join("duckdb"));
        let runs =
            |file: &PathBuf| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok();
        places.find(runs).map(Self).ok_or_else(|| {
            Error::refused("`ebbtide sql` runs DuckDB, and there is no `duckdb` on the PATH")
                .advise(
                    "It is one file. Get it from https://duckdb.org/install, or with \
                 `conda install -c conda-forge duckdb-cli`.\n  \
                 `ebbtide sql --print duckdb` and `ebbtide find` work without it.",
                )
        })
    }

    /// The whole answer is in a file before any of it is shown, so a query that fails shows none.
    pub async fn run(
        &self,
        views: &[String],
        query: &[String],
        scratch: &Scratch,
    ) -> Result<Answer> {
        let spill = DuckdbViews.text(&scratch.path.join("spill").to_string_lossy());
        let mut script = format!(
            ".mode quote\n.separator ,\n.headers on\n\
             SET autoinstall_known_extensions = false;\nSET temp_directory = {spill};\n"
        );
        // Adding a key prints a heading, which is no part of the answer.
        script.push_str(".output /dev/null\n");
        script.extend(views.iter().map(|statement| format!("{statement};\n")));
        script.push_str(".output\n");
        script.extend(query.iter().map(|statement| format!("{statement};\n.print\n")));

        let [input, output] = ["sql", "txt"].map(|kind| scratch.path.join(scratch.name(kind)));
        let activity = format!("cannot run {}", self.0.display());
        let start = || {
            std::fs::write(&input, script)?;
            Command::new(&self.0)
                .args(["-init", "/dev/null", "-batch", "-bail"])
                .env("TZ", "UTC")
                .stdin(File::open(&input)?)
                .stdout(File::create_new(&output)?)
                .stderr(Stdio::piped())
                .spawn()
        };
        let mut shell = RunningShell(start().or_kind(Kind::Failed, &activity)?);
        let stderr = shell.0.stderr.take();
        let complaints = tokio::task::spawn_blocking(move || {
            let mut bytes = Vec::new();
            let _ = stderr.map(|mut stderr| stderr.read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let complaints = complaints.await.or_kind(Kind::Failed, &activity)?;
        let status = shell.0.wait().or_kind(Kind::Failed, &activity)?;
        if !status.success() {
            let complaints =
                complaints.trim().replace(|it: char| it.is_control() && it != '\n', " ");
            return Err(Error::failed(match complaints.is_empty() {
                true => format!("DuckDB ended with {status}"),
                false => format!("DuckDB says: {complaints}"),
            }));
        }
        // DuckDB's shell does not notice that its output could not be written.
        if scratch.free_bytes() == 0 {
            let message =
                format!("{} is full, so the answer may be cut short", scratch.path.display());
            return Err(Error::new(Kind::Storage, message).advise("Set TMPDIR to a larger volume."));
        }
        File::open(output).map(Answer::new).or_kind(Kind::Failed, "cannot read DuckDB's answer")
    }
}
