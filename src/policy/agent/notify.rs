//! The `[notify]` section.

use std::path::Path;

use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::policy::WebAddress;
use crate::policy::document::{Field, Section};
use crate::policy::endpoint::URL_KEYS;

const PING_KEYS: [&str; 3] = ["ping_url", "ping_url_env", "ping_url_file"];

/// What a message can be sent for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Ended(Outcome),
    Recovered,
}

const OCCASIONS: [(&str, Occasion); 6] = [
    ("failed", Occasion::Ended(Outcome::Failed)),
    ("refused", Occasion::Ended(Outcome::Refused)),
    ("stuck", Occasion::Ended(Outcome::Stuck)),
    ("complete", Occasion::Ended(Outcome::Complete)),
    ("stopped", Occasion::Ended(Outcome::Stopped)),
    ("recovered", Occasion::Recovered),
];

impl Occasion {
    pub fn word(self) -> &'static str {
        OCCASIONS.iter().find(|(_, it)| *it == self).map_or("", |(word, _)| word)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Notify {
    /// Takes the messages.
    pub url: Option<WebAddress>,
    pub on: Vec<Occasion>,
    /// A dead-man service, which is called when all is well.
    pub ping: Option<WebAddress>,
}

impl Notify {
    pub(in crate::policy) fn read(field: Field<'_>, base: &Path) -> Result<Self> {
        let section = field.section(&[&URL_KEYS[..], &PING_KEYS, &["on"]].concat())?;
        let (url, ping) =
            (address(&section, &URL_KEYS, base)?, address(&section, &PING_KEYS, base)?);
        if url.is_none() && (ping.is_none() || section.get("on").is_some()) {
            return Err(field.refuse("one of `url`, `url_env` and `url_file` is needed"));
        }
        let on = match section.get("on") {
            Some(on) => {
                on.items().into_iter().map(|item| item.choice(&OCCASIONS)).collect::<Result<_>>()?
            }
            None => [Outcome::Failed, Outcome::Refused, Outcome::Stuck].map(Occasion::Ended).into(),
        };
        Ok(Self { url, on, ping })
    }
}

fn address(section: &Section<'_>, keys: &[&str], base: &Path) -> Result<Option<WebAddress>> {
    let Some(mut field) = section.one_of(keys)? else { return Ok(None) };
    field.key = field.key.trim_start_matches("ping_");
    WebAddress::read(field, base).map(Some)
}
