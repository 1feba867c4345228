//! The metrics as a file, for node_exporter's textfile collector.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Meters;
use super::series::LAST_SUCCESS;
use crate::model::error::{Context, Kind, Result};

impl Meters {
    /// Replaces the file in one step. A policy that did not complete keeps its last success.
    pub fn write_file(&self, path: &Path) -> Result<()> {
        let page = self.render()?;
        let activity = format!("cannot write the metrics to {}", path.display());
        replace(path, &page).or_kind(Kind::Failed, activity)
    }
}

fn replace(path: &Path, page: &str) -> std::io::Result<()> {
    let former = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        former => former?,
    };
    let successes: HashMap<_, _> = former.lines().filter_map(last_success).collect();
    let mut text = String::new();
    for line in page.lines() {
        match last_success(line).map(|(labels, time)| (labels, time, successes.get(labels))) {
            Some((labels, 0.0, Some(time))) => text += &format!("{LAST_SUCCESS}{labels} {time}\n"),
            _ => text += &format!("{line}\n"),
        }
    }
    // The collector reads only `*.prom`, and runs as another user.
    let draft = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let written = File::create(&draft).and_then(|mut file| {
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn last_success(line: &str) -> Option<(&str, f64)> {
    let (labels, time) = line.strip_prefix(LAST_SUCCESS)?.rsplit_once(' ')?;
    Some((labels, time.parse().ok()?))
}
