//! Connection URLs: which engine they name, which options they may hold, and how they are shown.

use std::path::PathBuf;

use secrecy::ExposeSecret;
use url::Url;

use crate::model::error::{Error, Result};
use crate::policy::Endpoint;

const POSTGRES_OPTIONS: &[&str] = &[
    "sslmode",
    "ssl-mode",
    "sslrootcert",
    "ssl-root-cert",
    "ssl-ca",
    "sslcert",
    "ssl-cert",
    "sslkey",
    "ssl-key",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

const MYSQL_OPTIONS: &[&str] = &[
    "ssl-mode",
    "sslmode",
    "ssl-ca",
    "sslca",
    "ssl-cert",
    "sslcert",
    "ssl-key",
    "sslkey",
    "tls-sni-servername",
    "socket",
];

/// Not `Debug`: a URL may hold a password.
pub enum Address {
    Postgres(Url),
    Mysql(Url),
    Sqlite(PathBuf),
}

impl Address {
    pub fn of(endpoint: &Endpoint) -> Result<Self> {
        let secret = endpoint.resolve()?;
        let text = secret.expose_secret();
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => parse(text, POSTGRES_OPTIONS).map(Address::Postgres),
            "mysql" | "mariadb" => parse(text, MYSQL_OPTIONS).map(Address::Mysql),
            "sqlite" => Ok(Address::Sqlite(rest.strip_prefix("//").unwrap_or(rest).into())),
            _ => Err(Error::refused("a database URL starts with postgres://, mysql:// or sqlite:")),
        }
    }

    /// The address without its password or any option that could hold one.
    pub fn shown(&self) -> String {
        let url = match self {
            Address::Sqlite(path) => return format!("sqlite:{}", path.display()),
            Address::Postgres(url) | Address::Mysql(url) => url,
        };
        let user = if url.username().is_empty() { "" } else { "@" };
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let host = url.host_str().unwrap_or_default();
        let mut text = format!("{}://{}{user}{host}{port}", url.scheme(), url.username());
        text.push_str(url.path());
        let places = ["host", "hostaddr", "port", "dbname", "socket"];
        let options = url.query_pairs().filter(|(key, _)| places.contains(&key.as_ref()));
        for (position, (key, value)) in options.enumerate() {
            text.push_str(&format!("{}{key}={value}", if position == 0 { '?' } else { '&' }));
        }
        text
    }
}

/// The endpoint as it may appear in messages.
pub fn redacted(endpoint: &Endpoint) -> String {
    Address::of(endpoint).map_or_else(|_| "an unreadable URL".to_owned(), |it| it.shown())
}

/// Equal for two endpoints that differ only in the account or in options. `None` if unreadable.
pub fn place(endpoint: &Endpoint) -> Option<String> {
    let mut address = Address::of(endpoint).ok()?;
    if let Address::Postgres(url) | Address::Mysql(url) = &mut address {
        // A URL with no host has no account to take out.
        let _ = url.set_username("");
    }
    Some(address.shown())
}

fn parse(text: &str, known: &[&str]) -> Result<Url> {
    const ENCODE: &str = "Percent-encode any / ? # or @ in the password.";
    let url = Url::parse(text).map_err(|cause| {
        Error::refused(format!("the database URL cannot be read: {cause}")).advise(ENCODE)
    })?;
    // An unencoded password can spill into any later part, which must then not be shown.
    let stray_at = url.query_pairs().any(|(key, _)| key.contains('@'));
    if url.fragment().is_some() || url.path().contains('@') || stray_at {
        return Err(Error::refused("the database URL has a stray # or @").advise(ENCODE));
    }
    let is_word = |key: &str| key.chars().all(|it| it.is_ascii_alphabetic() || "-_".contains(it));
    if url.path().contains('=') || url.query_pairs().any(|(key, _)| !is_word(&key)) {
        return Err(Error::refused("the options of the database URL cannot be read")
            .advise("Write them as ?name=value&name=value."));
    }
    // The driver ignores what it does not know, so a misspelt `sslmode` would mean plain text.
    if let Some((key, _)) = url.query_pairs().find(|(key, _)| !known.contains(&key.as_ref())) {
        let advice = match crate::model::words::nearest(&key, known.iter().copied()) {
            Some(nearest) => format!("Did you mean `{nearest}`?"),
            None => format!("The options are: {}", known.join(", ")),
        };
        return Err(Error::refused(format!("the database URL has an unknown option, `{key}`"))
            .advise(advice));
    }
    Ok(url)
}

/// Whether the URL names a certificate authority, which is then meant to be checked against.
pub fn names_authority(url: &Url) -> bool {
    let names = ["sslrootcert", "ssl-root-cert", "ssl-ca", "sslca"];
    url.query_pairs().any(|(key, _)| names.contains(&key.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_address_keeps_the_place_and_drops_the_password() {
        let url =
            "postgres://me:hunter2@db:5433/shop?password=hunter2&host=/run/pg&sslmode=require";
        let address = Address::Postgres(parse(url, POSTGRES_OPTIONS).unwrap());
        assert_eq!(address.shown(), "postgres://me@db:5433/shop?host=/run/pg");
    }

    #[test]
    fn a_mistyped_password_option_is_refused_without_being_shown() {
        for option in ["&password=hunter2", ";password=hunter2", "?password:hunter2"] {
            let error =
                parse(&format!("postgres://me@db/shop{option}"), POSTGRES_OPTIONS).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn an_unencoded_password_is_refused_without_being_shown() {
        for password in ["hunter2/x", "12/hunter2", "12?hunter2", "12#hunter2", "hunter2?x"] {
            let error =
                parse(&format!("mysql://me:{password}@db/shop"), MYSQL_OPTIONS).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
