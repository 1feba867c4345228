//! Reads typed values out of TOML, with errors that show the line and never a password.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::model::error::{Error, Result};
use crate::model::words::nearest;

const SHOWN_CHARACTERS: usize = 100;
const LISTED_NAMES: usize = 40;
/// What web pages and word processors put in place of spaces and quotes.
const PASTED: [char; 5] = ['\u{a0}', '“', '”', '‘', '’'];
/// Text with one of these may be a URL or a connection string, even a malformed one.
const SECRET_MARKS: [&str; 5] = [":/", "@", "password", "pwd", "secret"];
const SECRET_KEYS: [&str; 8] = ["url", "uri", "dsn", "replica", "pass", "token", "key", "cred"];

#[derive(Clone, Copy)]
pub struct Document<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> Document<'a> {
    pub fn parse(self) -> Result<Spanned<DeValue<'a>>> {
        let table = DeTable::parse(self.text).map_err(|cause| {
            let mut error = Error::refused(format!("this is not valid TOML: {}", cause.message()));
            let at = cause.span().map(|span| span.start);
            let line = at.and_then(|at| self.text.lines().nth(self.line_index(at)));
            if line.is_some_and(|line| line.contains(PASTED)) {
                error =
                    error.advise("The line has a no-break space or a curly quote. Type it again.");
            }
            self.locate(error, at)
        })?;
        Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner())))
    }

    pub fn root(self, parsed: &'a Spanned<DeValue<'a>>) -> Field<'a> {
        Field { document: self, key: "the file", at: None, value: parsed.get_ref(), heir: None }
    }

    fn line_index(self, at: usize) -> usize {
        self.text.bytes().take(at).filter(|byte| *byte == b'\n').count()
    }

    fn locate(self, mut error: Error, at: Option<usize>) -> Error {
        let Some(at) = at else { return error.during(self.path.display()) };
        let breaks = self.line_index(at);
        let lines: Vec<_> = self.text.lines().take(breaks + 1).map(str::trim).collect();
        // A list can go on for many lines after its key.
        let opening = lines.iter().rfind(|line| bare_key(line).is_some() || line.starts_with('['));
        let is_in_secret =
            opening.and_then(|line| bare_key(line)).is_some_and(|key| has_any(key, &SECRET_KEYS));
        let line = match lines.get(breaks).copied().unwrap_or_default() {
            line if bare_key(line).is_none() && is_in_secret => "…".to_owned(),
            line => without_secrets(line),
        };
        let (path, number) = (self.path.display(), breaks + 1);
        error.message = format!("{path}, line {number}: {}\n  {number} | {line}", error.message);
        error
    }
}

fn has_any(text: &str, marks: &[&str]) -> bool {
    let text = text.to_lowercase();
    marks.iter().any(|mark| text.contains(mark))
}

fn clipped(text: &str) -> String {
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let mut start: String = text.chars().take(SHOWN_CHARACTERS).map(printable).collect();
    start.extend(text.chars().nth(SHOWN_CHARACTERS).map(|_| '…'));
    start
}

fn bare_key(line: &str) -> Option<&str> {
    let is_bare = |key: &&str| key.chars().all(|c| c.is_alphanumeric() || "_-. \t".contains(c));
    line.split_once('=').map(|(key, _)| key).filter(is_bare)
}

fn without_secrets(line: &str) -> String {
    let key = bare_key(line);
    let names_secret = has_any(line.rsplit_once('=').map_or("", |(keys, _)| keys), &SECRET_KEYS);
    match key {
        _ if !names_secret && !has_any(line, &SECRET_MARKS) => clipped(line),
        Some(key) => format!("{}= …", clipped(key)),
        None => "…".to_owned(),
    }
}

/// Quotes the user's text for a message, unless it may hold a password.
pub fn shown(text: &str) -> String {
    if has_any(text, &SECRET_MARKS) { "`…`".to_owned() } else { format!("`{}`", clipped(text)) }
}

/// Quotes a key or a name. One plain word is no URL or connection string, whatever it spells.
fn named(name: &str) -> String {
    let is_word = name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if is_word { format!("`{}`", clipped(name)) } else { shown(name) }
}

pub fn unknown<'k>(what: &str, name: &str, known: impl Iterator<Item = &'k str>) -> Error {
    let mut known: Vec<&str> = known.collect();
    known.dedup();
    let advice = match (nearest(name, known.iter().copied()), known.len()) {
        (Some(nearest), _) => format!("The nearest known {what} is {}.", named(nearest)),
        (None, 0) => format!("The policy file defines no {what}."),
        (None, count) => {
            let names: Vec<_> = known.iter().take(LISTED_NAMES).map(|name| named(name)).collect();
            let more = if count > LISTED_NAMES { ", …" } else { "" };
            format!("The choices are: {}{more}", names.join(", "))
        }
    };
    Error::refused(format!("unknown {what} {}", named(name))).advise(advice)
}

/// One value, and where it stands in the file.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    document: Document<'a>,
    pub key: &'a str,
    at: Option<usize>,
    value: &'a DeValue<'a>,
    /// The policy that takes it from `[defaults]`.
    heir: Option<&'a str>,
}

impl<'a> Field<'a> {
    pub fn blame(self, error: Error) -> Error {
        let error = match self.heir {
            Some(policy) => error.during(format!("as a default of policy {policy}")),
            None => error,
        };
        self.document.locate(error, self.at)
    }

    pub fn as_default_of(self, policy: &'a str) -> Self {
        Self { heir: Some(policy), ..self }
    }

    pub fn file(self) -> &'a Path {
        self.document.path
    }

    /// Where a relative path in it starts.
    pub fn folder(self) -> &'a Path {
        self.file().parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    pub fn is_false(self) -> bool {
        self.value.as_bool() == Some(false)
    }

    pub fn refuse(self, message: impl Into<String>) -> Error {
        self.blame(Error::refused(message))
    }

    pub fn must_be(self, expected: impl Display) -> Error {
        self.refuse(format!("{} must be {expected}", named(self.key)))
    }

    pub fn is_table(self) -> bool {
        self.value.is_table()
    }

    /// Whether the value switches its key off, or leaves it empty.
    pub fn is_off(self) -> bool {
        let is_word = |text: &str| ["off", "none", "false"].contains(&&*text.trim().to_lowercase());
        self.value.as_bool() == Some(false)
            || self.value.as_str().is_some_and(is_word)
            || self.value.as_array().is_some_and(|items| items.is_empty())
    }

    pub fn text(self) -> Result<String> {
        match self.value.as_str().map(str::trim) {
            Some("") => Err(self.refuse(format!("{} is empty", named(self.key)))),
            Some(text) if text.contains('\0') => Err(self.must_be("free of NUL characters")),
            Some(text) => Ok(text.to_owned()),
            None => Err(self.must_be("text in quotes")),
        }
    }

    /// A value that is data: text keeps its spaces, and may be empty.
    pub fn verbatim(self) -> Result<String> {
        match self.value.as_str() {
            Some(text) if !text.contains('\0') => Ok(text.to_owned()),
            _ => self.parsed(|text| Ok(text.to_owned())),
        }
    }

    /// Hands the value to a parser as text, whether or not it was written in quotes.
    pub fn parsed<T>(self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let text = match self.value {
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Datetime(date) => date.to_string(),
            _ => self.text()?,
        };
        parse(&text).map_err(|error| self.blame(error.during(named(self.key))))
    }

    pub fn whole(self, least: u64, most: u64) -> Result<u64> {
        let number = self.parsed(|text| Ok(text.parse().ok()))?;
        number.filter(|number| (least..=most).contains(number)).ok_or_else(|| match most {
            u64::MAX => self.must_be(format!("a whole number, at least {least}")),
            _ => self.must_be(format!("a whole number from {least} to {most}")),
        })
    }

    pub fn flag(self) -> Result<bool> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.parsed(|text| Ok(text.to_lowercase()))?;
        let chosen = choices.iter().find(|(name, _)| *name == word).map(|(_, value)| *value);
        chosen.ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            self.must_be(format!("one of: {}", names.join(", ")))
        })
    }

    /// The items of a list. A lone value is a list of one.
    pub fn items(self) -> Vec<Field<'a>> {
        let Some(items) = self.value.as_array() else { return vec![self] };
        let item = |item: &'a Spanned<_>| Field {
            at: Some(item.span().start),
            value: item.get_ref(),
            ..self
        };
        items.iter().map(item).collect()
    }

    pub fn names<List: FromIterator<String>>(self) -> Result<List> {
        let mut seen = HashSet::new();
        let name = |item: Field<'_>| match item.text()? {
            name if seen.insert(name.clone()) => Ok(name),
            name => Err(item.refuse(format!("{} is listed twice", shown(&name)))),
        };
        self.items().into_iter().map(name).collect()
    }

    /// The entries of a table whose keys the user chooses, in the file's order.
    pub fn entries(self) -> Result<Vec<Field<'a>>> {
        let table = self.value.as_table().ok_or_else(|| self.must_be("a table of keys"))?;
        let mut entries: Vec<Field<'a>> = Vec::new();
        for (key, value) in table {
            let (key, at) = (key.get_ref(), Some(key.span().start));
            entries.push(Field { key, at, value: value.get_ref(), ..self });
        }
        entries.sort_by_key(|entry| entry.at);
        Ok(entries)
    }

    /// A table that may have only the known keys.
    pub fn section(self, known: &[&str]) -> Result<Section<'a>> {
        let entries = self.entries()?;
        match entries.iter().find(|entry| !known.contains(&entry.key)) {
            Some(entry)
                if [
                    "archive",
                    "state",
                    "signing_key",
                    "privacy_key",
                    "encryption_key",
                    "old_encryption_keys",
                    "include",
                ]
                .contains(&entry.key) =>
            {
                let error = Error::refused(format!("unknown key `{}` in this section", entry.key));
                Err(entry.blame(
                    error.advise("It belongs at the top of the file, before any [section]."),
                ))
            }
            Some(entry) if entry.key == "password" && known.contains(&"url") => {
                let advice = "Keep the password out of this file, with password_file, password_command, url_env or url_file.";
                Err(entry.blame(Error::refused("unknown key `password`").advise(advice)))
            }
            Some(entry) => Err(entry.blame(unknown("key", entry.key, known.iter().copied()))),
            None => Ok(Section { header: self, entries }),
        }
    }
}

pub struct Section<'a> {
    pub header: Field<'a>,
    entries: Vec<Field<'a>>,
}

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.entries.iter().find(|entry| entry.key == key).copied()
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'a>> {
        self.entries.iter().copied()
    }

    pub fn with(&self, more: impl Iterator<Item = Field<'a>>) -> Self {
        Self { header: self.header, entries: self.fields().chain(more).collect() }
    }

    pub fn without(&self, keys: &[&str]) -> Self {
        let entries = self.entries.iter().filter(|entry| !keys.contains(&entry.key));
        Self { header: self.header, entries: entries.copied().collect() }
    }

    pub fn need(&self, key: &str) -> Result<Field<'a>> {
        self.get(key).ok_or_else(|| self.header.refuse(format!("the key `{key}` is missing")))
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Whichever of some keys that exclude each other is there.
    pub fn one_of(&self, keys: &[&str]) -> Result<Option<Field<'a>>> {
        let mut found = self.entries.iter().filter(|entry| keys.contains(&entry.key));
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => {
                Err(second.refuse(format!("give `{}` or `{}`, not both", first.key, second.key)))
            }
            (first, _) => Ok(first.copied()),
        }
    }

    /// Refuses any of these keys that is switched on.
    pub fn forbid(&self, keys: &[&str], why: &str) -> Result<()> {
        match self.entries.iter().find(|entry| keys.contains(&entry.key) && !entry.is_off()) {
            Some(entry) => Err(entry.refuse(format!("`{}` {why}", entry.key))),
            None => Ok(()),
        }
    }
}
