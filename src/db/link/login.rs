//! The password of a new connection, from a file or a command. No error here quotes what was read.

use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use url::Url;

use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::{Password, PasswordSource};

const MAX_KIB: usize = 64;

/// Who logs in where. A token is often good for only one server and account.
pub struct Target<'a> {
    pub host: &'a str,
    pub port: u16,
    pub user: &'a str,
}

/// The source of the password for this URL, unless the URL's own is to be used.
pub fn source_for(url: &Url, password: Option<&Password>) -> Result<Option<Password>> {
    let has_own = url.password().is_some() || url.query_pairs().any(|(key, _)| key == "password");
    match password {
        Some(password) if has_own && !password.is_inherited => Err(Error::refused(format!(
            "the URL has a password, and {} gives one too",
            key(password)
        ))
        .advise("Take the password out of the URL.")),
        password => Ok(password.filter(|_| !has_own).cloned()),
    }
}

fn key(password: &Password) -> &'static str {
    match *password.source {
        PasswordSource::File(_) => "password_file",
        PasswordSource::Command { .. } => "password_command",
    }
}

/// A command that fails or hangs is `Disconnected`, since its secret store may soon be back.
pub async fn fetch(password: &Password, target: Target<'_>) -> Result<SecretString> {
    let (PasswordSource::File(path) | PasswordSource::Command { program: path, .. }) =
        &*password.source;
    let name = format!("{} {}", key(password), path.display());
    let read = async {
        match &*password.source {
            PasswordSource::File(path) => read_file(path, &name).await,
            PasswordSource::Command { program, arguments, folder } => {
                let mut command = Command::new(program);
                command.args(arguments.iter().map(ExposeSecret::expose_secret)).current_dir(folder);
                command.env("EBBTIDE_DB_HOST", target.host).env("EBBTIDE_DB_USER", target.user);
                command.env("EBBTIDE_DB_PORT", target.port.to_string());
                run(command, &name).await
            }
        }
    };
    let Ok(bytes) = tokio::time::timeout(password.timeout, read).await else {
        let time = humantime::format_duration(password.timeout);
        return Err(Error::new(
            Kind::Disconnected,
            format!("{name} gave no password within {time}"),
        )
        .advise("If it needs longer, raise password_timeout."));
    };
    one_line(&bytes?).map_err(|problem| Error::refused(format!("{name} {problem}")))
}

async fn read_file(path: &Path, name: &str) -> Result<Vec<u8>> {
    let file = tokio::fs::File::open(path).await;
    read_limited(file.or_kind(Kind::Refused, format!("cannot read {name}"))?, name).await
}

async fn run(mut command: Command, name: &str) -> Result<Vec<u8>> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let running = format!("cannot run {name}");
    let mut child = command.spawn().or_kind(Kind::Refused, &running)?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let output = child.stdout.take().ok_or_else(|| Error::failed(&running))?;
    let bytes = read_limited(output, name).await?;
    let status = child.wait().await.or_kind(Kind::Failed, &running)?;
    group.0 = None;
    if !status.success() {
        return Err(Error::new(Kind::Disconnected, format!("{name} failed ({status})"))
            .advise("Its output is never shown. Run it yourself, as this user, to see why."));
    }
    Ok(bytes)
}

/// Kills a command that was not waited for, with whatever it started.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // This fails only if all of them have ended.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn read_limited(source: impl AsyncRead + Unpin, name: &str) -> Result<Vec<u8>> {
    let (mut bytes, most) = (Vec::new(), MAX_KIB * 1024);
    let read = source.take(most as u64 + 1).read_to_end(&mut bytes).await;
    if read.or_kind(Kind::Refused, format!("cannot read {name}"))? > most {
        return Err(Error::refused(format!("{name} gives more than the limit of {MAX_KIB} KiB")));
    }
    Ok(bytes)
}

fn one_line(bytes: &[u8]) -> Result<SecretString, &'static str> {
    let text = std::str::from_utf8(bytes).map_err(|_| "gives something other than UTF-8 text")?;
    match text.trim_start_matches('\u{feff}').trim_ascii() {
        "" => Err("gives no password"),
        text if text.contains(['\n', '\r', '\0']) => Err("gives more than one line"),
        text => Ok(text.into()),
    }
}
