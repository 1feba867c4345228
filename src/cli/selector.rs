//! The flags of the row selector.

use crate::error::{Error, Result};
use crate::policy::parse_date;
use crate::selector::Selector;

#[derive(clap::Args)]
pub struct SelectorArgs {
    /// Only rows with this value. Repeat it: the same column means or, different columns mean and
    #[arg(long = "match", value_name = "COLUMN=VALUE")]
    matches: Vec<String>,
    /// Only rows whose age column is at or after this date
    #[arg(long, value_name = "DATE")]
    since: Option<String>,
    /// Only rows whose age column is before this date
    #[arg(long, value_name = "DATE")]
    before: Option<String>,
}

impl SelectorArgs {
    pub fn resolve(&self) -> Result<Selector> {
        let date = |text: &Option<String>, flag: &str| {
            text.as_deref().map(parse_date).transpose().map_err(|error| error.during(flag))
        };
        let mut selector = Selector {
            matches: Vec::new(),
            since: date(&self.since, "--since")?,
            before: date(&self.before, "--before")?,
        };
        if selector.since.zip(selector.before).is_some_and(|(since, before)| since >= before) {
            return Err(Error::refused("--since is not before --before, so no row can match"));
        }
        for text in &self.matches {
            let pair = text.split_once('=').filter(|(column, _)| !column.trim().is_empty());
            let (column, value) = pair.ok_or_else(|| {
                Error::refused("--match takes COLUMN=VALUE, as in --match customer_id=42")
            })?;
            let column = column.trim();
            match selector
                .matches
                .iter_mut()
                .find(|(known, _)| known.to_lowercase() == column.to_lowercase())
            {
                Some((_, values)) => values.push(value.to_owned()),
                None => selector.matches.push((column.to_owned(), vec![value.to_owned()])),
            }
        }
        Ok(selector)
    }
}
