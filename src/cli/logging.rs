//! Logs, on standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};

use indicatif::MultiProgress;
use tracing_subscriber::EnvFilter;

use crate::model::error::{Error, Kind};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// Progress bars are drawn through this, so that a log line never tears one.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct AroundBars;

impl Write for AroundBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed standard error is no reason to stop a run.
        let _ = BARS.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(format: LogFormat) {
    FORMAT.get_or_init(|| format);
    let wanted = std::env::var("EBBTIDE_LOG").unwrap_or_default();
    let mut filter = EnvFilter::new("ebbtide=info");
    // The drivers' own logs can hold statements, with keys and values, so only ours can be raised.
    for directive in wanted.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
        let ours = if directive.starts_with("ebbtide") {
            directive.to_owned()
        } else {
            format!("ebbtide={directive}")
        };
        match ours.parse() {
            Ok(directive) => filter = filter.add_directive(directive),
            Err(_) => alert(&format!(
                "warning: EBBTIDE_LOG takes a level, such as debug, not {directive:?}"
            )),
        }
    }
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| AroundBars);
    match format {
        LogFormat::Json => logs.json().with_span_list(false).init(),
        LogFormat::Text if has_person() => logs.with_target(false).without_time().init(),
        LogFormat::Text => logs.with_target(false).with_ansi(false).init(),
    }
}

/// Whether somebody is watching standard error.
pub fn has_person() -> bool {
    FORMAT.get() != Some(&LogFormat::Json) && io::stderr().is_terminal()
}

/// Says why a command did not succeed.
pub fn alert(text: &str) {
    if FORMAT.get() == Some(&LogFormat::Json) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{text}");
    } else {
        let _ = AroundBars.write_all(format!("{text}\n").as_bytes());
    }
}

/// Prints an error, and returns its exit code.
pub fn complain(error: &Error) -> u8 {
    let (word, code) = match error.kind {
        Kind::Refused => ("refused", 2),
        Kind::Busy => ("stopped", 3),
        _ => ("error", 1),
    };
    alert(&format!("{word}: {error}"));
    code
}
