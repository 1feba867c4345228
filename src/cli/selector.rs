//! The flags of the row selector.

use crate::ops::choice::RowChoice;

#[derive(clap::Args)]
pub struct SelectorArgs {
    /// Only rows with this value. Repeat it: the same column means or, different columns mean and
    #[arg(long = "match", value_name = "COLUMN=VALUE")]
    matches: Vec<String>,
    /// Only rows whose age column is at or after this date. With no offset it is in age_zone
    #[arg(long, value_name = "DATE")]
    since: Option<String>,
    /// Only rows whose age column is before this date
    #[arg(long, value_name = "DATE")]
    before: Option<String>,
}

impl SelectorArgs {
    pub fn choice(&self) -> RowChoice {
        let Self { matches, since, before } = self;
        RowChoice { matches: matches.clone(), since: since.clone(), before: before.clone() }
    }
}
