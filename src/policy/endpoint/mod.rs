//! Where databases and archives are.

pub mod encryption;
mod password;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};

pub(super) use self::password::PASSWORD_KEYS;
pub use self::password::{Password, PasswordSource};
use super::document::{Field, Section, shown};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::Engine;

pub(super) const URL_KEYS: [&str; 3] = ["url", "url_env", "url_file"];
const MAX_URL_FILE_KIB: u64 = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    /// `s3://bucket/prefix`, `gs://bucket/prefix` or `az://container/prefix`
    Bucket(String),
}

impl Location {
    /// A relative folder starts at `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let text = text.trim();
        let Some((scheme, rest)) = text.split_once("://") else {
            return anchored(text, base).map(Location::Folder);
        };
        let bucket = rest.split('/').next().unwrap_or_default();
        let is_name = bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let has_extras = rest.contains(['?', '#', '@']);
        let scheme = scheme.to_ascii_lowercase();
        if !["s3", "gs", "az"].contains(&&*scheme) || bucket.is_empty() || !is_name || has_extras {
            let message = "an archive is a folder, or s3://bucket/prefix, gs://bucket/prefix \
                           or az://container/prefix";
            return Err(Error::refused(message).advise(
                "The endpoint and credentials come from the AWS_*, GOOGLE_* or AZURE_* variables.",
            ));
        }
        Ok(Location::Bucket(format!("{scheme}://{}", rest.trim_end_matches('/'))))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Folder(path) => path.display().fmt(f),
            Location::Bucket(url) => f.write_str(url),
        }
    }
}

/// Makes a path absolute, starting at `base`.
pub(super) fn anchored(text: &str, base: &Path) -> Result<PathBuf> {
    if text.is_empty() || text.contains("://") {
        return Err(Error::refused("this must be the path of a file or folder"));
    }
    if text.starts_with(['~', '$']) {
        return Err(Error::refused(format!("{} is not expanded", shown(text)))
            .advise("Write the path in full, or put ./ in front if that is really its name."));
    }
    std::path::absolute(base.join(text)).or_kind(Kind::Refused, "cannot resolve the path")
}

/// Reads a text file, without its byte-order mark and with plain line ends.
pub(super) fn read_text(path: &Path, max_kib: u64) -> Result<String> {
    let name = shown(&path.to_string_lossy());
    let reading = format!("cannot read {name}");
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_kib * 1024 + 1).read_to_end(&mut bytes))
        .or_kind(Kind::Refused, &reading)?;
    if bytes.len() as u64 > max_kib * 1024 {
        return Err(Error::refused(format!("{name} is larger than the limit of {max_kib} KiB")));
    }
    let text = String::from_utf8(bytes).or_kind(Kind::Refused, &reading);
    let text = text.map_err(|error| error.advise("Save the file as UTF-8."))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Where a database is. Its `Debug` never shows a password.
#[derive(Clone, Debug)]
pub struct Endpoint {
    origin: Origin,
    password: Option<Password>,
}

#[derive(Clone, Debug)]
enum Origin {
    Literal(SecretString),
    Variable { name: String, base: PathBuf },
    File { path: PathBuf, base: PathBuf },
}

/// Checks a URL, and gives its usual spelling. A path in it starts at the folder.
type Normalise = fn(&str, &Path) -> Result<SecretString>;

impl Origin {
    fn read(field: Field<'_>, base: &Path, normalise: Normalise) -> Result<Self> {
        let is_variable = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        field.parsed(|text| match field.key {
            "url_env" if is_variable(text) => {
                Ok(Origin::Variable { name: text.to_owned(), base: base.to_owned() })
            }
            "url_env" => Err(Error::refused("this must be a variable's name, such as SHOP_URL")),
            "url_file" => Ok(Origin::File { path: anchored(text, base)?, base: base.to_owned() }),
            _ => normalise(text, base).map(Origin::Literal),
        })
    }

    fn resolve(&self, normalise: Normalise) -> Result<SecretString> {
        match self {
            Origin::Literal(url) => Ok(url.clone()),
            Origin::Variable { name, base } => {
                // The error for a value that is not UTF-8 would quote the value.
                let url = std::env::var(name).map_err(|_| {
                    Error::refused(format!("the variable {name}, named by url_env, is not set"))
                })?;
                normalise(&url, base).map_err(|error| error.during(format!("the variable {name}")))
            }
            Origin::File { path, base } => normalise(&read_text(path, MAX_URL_FILE_KIB)?, base)
                .map_err(|error| error.during(path.display())),
        }
    }
}

/// An `http` or `https` URL, which may hold a password or a token.
#[derive(Clone, Debug)]
pub struct WebAddress(Origin);

impl WebAddress {
    /// Reads a URL, or a table with `url`, `url_env` or `url_file`.
    pub(super) fn read(field: Field<'_>, base: &Path) -> Result<Self> {
        let field = match field.is_table() {
            true => field
                .section(&URL_KEYS)?
                .one_of(&URL_KEYS)?
                .ok_or_else(|| field.must_be("a URL"))?,
            false => field,
        };
        Origin::read(field, base, Self::normalise).map(Self)
    }

    /// Reads `url_env` or `url_file` anew.
    pub fn resolve(&self) -> Result<SecretString> {
        self.0.resolve(Self::normalise)
    }

    fn normalise(url: &str, _base: &Path) -> Result<SecretString> {
        match url::Url::parse(url.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(String::from(url).into()),
            _ => Err(Error::refused("this must be a URL that starts with http:// or https://")),
        }
    }
}

impl Endpoint {
    /// A relative SQLite path starts at the working folder.
    pub fn literal(url: &str) -> Result<Self> {
        Ok(Self { origin: Origin::Literal(normalise(url, Path::new("."))?), password: None })
    }

    /// Reads a `url_env` or `url_file` key, and any other key as a URL.
    pub(super) fn read(field: Field<'_>, base: &Path) -> Result<Self> {
        Ok(Self { origin: Origin::read(field, base, normalise)?, password: None })
    }

    /// Adds the source of the password that a section names, if it names one.
    pub(super) fn with_password(self, section: &Section<'_>, base: &Path) -> Result<Self> {
        if self.engines() == [Engine::Sqlite] {
            section.forbid(&PASSWORD_KEYS, "does not apply to SQLite")?;
        }
        Ok(Self { password: Password::read(section, base, anchored)?, ..self })
    }

    /// A replica with no password of its own logs in as its primary does.
    pub(super) fn or_password_of(self, primary: &Self) -> Self {
        let inherited = primary.password.clone().map(|it| Password { is_inherited: true, ..it });
        Self { password: self.password.or(inherited), ..self }
    }

    pub fn password(&self) -> Option<&Password> {
        self.password.as_ref()
    }

    /// Reads `url_env` or `url_file` anew. A SQLite path comes back absolute, as `sqlite:/path`.
    pub fn resolve(&self) -> Result<SecretString> {
        self.origin.resolve(normalise)
    }

    /// The engines that it may be, as far as the policy file alone tells.
    pub(super) fn engines(&self) -> &'static [Engine] {
        let Origin::Literal(url) = &self.origin else {
            return &[Engine::Postgres, Engine::Mysql, Engine::Sqlite];
        };
        match url.expose_secret().split(':').next() {
            Some("postgres") => &[Engine::Postgres],
            Some("mysql") => &[Engine::Mysql],
            _ => &[Engine::Sqlite],
        }
    }
}

/// Spells the scheme as `postgres`, `mysql` or `sqlite`.
fn normalise(url: &str, base: &Path) -> Result<SecretString> {
    let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
    if rest.contains(char::is_control) {
        return Err(Error::refused("a database URL must be one line"));
    }
    let url = match (scheme.to_lowercase().as_str(), rest.strip_prefix("//")) {
        ("postgres" | "postgresql", Some(rest)) => format!("postgres://{rest}"),
        ("mysql" | "mariadb", Some(rest)) => format!("mysql://{rest}"),
        ("sqlite", path) => format!("sqlite:{}", anchored(path.unwrap_or(rest), base)?.display()),
        _ => {
            return Err(Error::refused(
                "a database URL starts with postgres://, mysql:// or sqlite:",
            ));
        }
    };
    Ok(url.into())
}
