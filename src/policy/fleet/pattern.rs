//! Patterns for the names of tables and policies.

use std::fmt;

use glob::Pattern;

use crate::model::error::{Error, Result};
use crate::model::schema::TableName;
use crate::policy::document::shown;

const WILDCARDS: [char; 3] = ['*', '?', '['];
const LONGEST: usize = 300;

/// `table` or `schema.table`, with wildcards in either part. Letter case does not count.
#[derive(Clone, Debug)]
pub struct TablePattern {
    text: String,
    schema: Option<Pattern>,
    name: Pattern,
}

impl TablePattern {
    pub fn has_wildcard(text: &str) -> bool {
        text.contains(WILDCARDS)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let refuse = |fault: &str| {
            Error::refused(format!("{} is not a pattern: {fault}", shown(text)))
                .advise("Write * for any characters, ? for one, and [0-9] for one of a range.")
        };
        if text.len() > LONGEST {
            return Err(refuse("it is longer than any name"));
        }
        let part = |part: &str| match part.trim().trim_matches(['"', '`']) {
            "" => Err(refuse("a name is missing beside the dot")),
            part => Pattern::new(&part.to_lowercase()).map_err(|cause| refuse(cause.msg)),
        };
        let (schema, name) = match text.split_once('.') {
            Some((schema, name)) => (Some(part(schema)?), name),
            None => (None, text),
        };
        Ok(Self { text: text.to_owned(), schema, name: part(name)? })
    }

    pub fn schema(&self) -> Option<&str> {
        self.schema.as_ref().map(|_| self.text.split('.').next().unwrap_or_default())
    }

    /// `is_visible` says that the table is found without its schema. No other matches a bare pattern.
    pub fn matches(&self, schema: &str, name: &str, is_visible: bool) -> bool {
        self.matches_name(name)
            && self.schema.as_ref().map_or(is_visible, |own| own.matches(&schema.to_lowercase()))
    }

    pub fn matches_name(&self, name: &str) -> bool {
        self.name.matches(&name.to_lowercase())
    }

    /// Why it leaves out a table that Ebbtide made, as far as the name tells. A pattern that
    /// spells out the ending of restored tables means them.
    pub fn why_ours(&self, name: &str) -> Option<&'static str> {
        let name = name.to_lowercase();
        if name.starts_with(TableName::DETACHED_PREFIX) {
            return Some("it is a partition that Ebbtide has detached");
        }
        let [is_restored, is_meant] =
            [&name, self.name.as_str()].map(|it| it.ends_with(TableName::RESTORED_SUFFIX));
        (is_restored && !is_meant).then_some("it holds restored rows")
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Whether what a person typed means a policy: by its name, by the name of the `tables` policy
/// that it is one table of, or by a pattern for either.
pub fn fits_name(typed: &str, name: &str) -> bool {
    let mut names = name.match_indices('/').map(|(at, _)| &name[..at]).chain([name]);
    let pattern = TablePattern::has_wildcard(typed).then(|| Pattern::new(typed).ok()).flatten();
    names.any(|name| name == typed || pattern.as_ref().is_some_and(|it| it.matches(name)))
}
