//! Reads a pt-archiver command line. No error quotes a value, since any may be a password.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::options::{self, Known};
use super::script::ShellCommand;
use crate::model::error::{Error, Result};

const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const DSN_KEYS: &str = "aAbDFhiLmpPsStu";

pub struct Line {
    /// The five fields in front of a crontab's command.
    pub cron: Option<String>,
    pub zone: Option<String>,
    pub options: Vec<(Known, String)>,
}

impl Line {
    pub fn parse(ShellCommand { cron, zone, arguments }: ShellCommand) -> Result<Self> {
        let mut options = Vec::new();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            if word.trim_start_matches(['1', '2']).starts_with(['>', '<', '|', '&', ';']) {
                break;
            }
            let (known, attached) = option(word, options.last().map(|(known, _)| known))?;
            let value = match (known.takes_value, attached) {
                (true, _) => attached.or_else(|| words.next().map(String::as_str)),
                (false, None) => Some(""),
                (false, Some(_)) => {
                    return Err(Error::refused(format!("--{} takes no value", known.name)));
                }
            };
            let value = value.filter(|value| !value.starts_with("--") || attached.is_some());
            let value =
                value.ok_or_else(|| Error::refused(format!("--{} needs a value", known.name)))?;
            options.push((known, value.to_owned()));
        }
        Ok(Self { cron, zone, options })
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let is_named = move |known: &Known| known.name.replace("replica", "slave") == name;
        self.options.iter().filter(move |(known, _)| is_named(known)).map(|(_, value)| &**value)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last()
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The parts of a DSN that options give.
    pub fn defaults(&self, names: &[(char, &str)]) -> Dsn {
        Dsn(names.iter().filter_map(|(key, name)| Some((*key, self.get(name)?.into()))).collect())
    }
}

fn option<'a>(word: &'a str, previous: Option<&Known>) -> Result<(Known, Option<&'a str>)> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) =
            long.split_once('=').map_or((long, None), |(name, it)| (name, Some(it)));
        let unknown = || Error::refused(format!("pt-archiver has no option --{name:.40}"));
        return Ok((options::long(&name.to_lowercase()).ok_or_else(unknown)?, value));
    }
    let mut letters = word.chars();
    let known =
        letters.next().filter(|first| *first == '-').and_then(|_| options::short(letters.next()?));
    let known = known.ok_or_else(|| {
        let place = previous.map_or("at the start".to_owned(), |it| format!("after --{}", it.name));
        Error::refused(format!("the word {place} is not an option of pt-archiver")).advise(
            "Put the whole command line in single quotes, and its --where in double quotes.",
        )
    })?;
    Ok((known, Some(letters.as_str()).filter(|rest| !rest.is_empty())))
}

/// `h=db1,D=shop,t=orders`. Not `Debug`: it may hold a password.
#[derive(Clone, Default)]
pub struct Dsn(BTreeMap<char, String>);

impl Dsn {
    pub fn parse(option: &str, text: &str, defaults: &Dsn) -> Result<Self> {
        let mut dsn = defaults.clone();
        // An argument cannot hold NUL, so it can stand for an escaped comma.
        for (at, part) in text.replace("\\,", "\0").split(',').enumerate() {
            let (key, value) = match part.trim().split_once('=') {
                Some((key, value)) => {
                    (key.parse().ok().filter(|key| DSN_KEYS.contains(*key)), value)
                }
                // Further on, a bare word is more likely the rest of a password than a host.
                None => (Some('h').filter(|_| at == 0), part.trim()),
            };
            let key = key.ok_or_else(|| {
                Error::refused(format!("part {} of --{option} is not a known KEY=VALUE", at + 1))
                    .advise("A comma inside a value is written \\, and the DSN is quoted.")
            })?;
            dsn.0.insert(key, value.replace('\0', ","));
        }
        if dsn.get('P').is_some_and(|port| port.parse::<u16>().is_err()) {
            return Err(Error::refused(format!("the port of --{option} is not a number")));
        }
        Ok(dsn)
    }

    pub fn get(&self, key: char) -> Option<&str> {
        self.0.get(&key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Only these parts, and then all of `others`.
    pub fn only(&self, keys: &str, others: Dsn) -> Self {
        let kept = self.0.iter().filter(|(key, _)| keys.contains(**key));
        Self(kept.map(|(key, value)| (*key, value.clone())).chain(others.0).collect())
    }

    /// Without the password.
    pub fn url(&self) -> String {
        let part = |key, before: &str, after: &str| match self.get(key) {
            Some(value) => format!("{before}{}{after}", utf8_percent_encode(value, IN_URL)),
            None => String::new(),
        };
        let host = match self.get('h') {
            Some(host) if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]"),
            Some(_) => part('h', "", ""),
            None => "localhost".to_owned(),
        };
        // The MySQL client takes a socket only for the local host.
        let socket = if host == "localhost" { part('S', "?socket=", "") } else { String::new() };
        let (user, port, database) = (part('u', "", "@"), part('P', ":", ""), part('D', "/", ""));
        format!("mysql://{user}{host}{port}{database}{socket}")
    }
}
