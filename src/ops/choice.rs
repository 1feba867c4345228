//! The rows that a person chose, and the selector that this means.

use jiff::tz::TimeZone;

use crate::archive::{Inventory, Log};
use crate::model::error::{Error, Result};
use crate::model::privacy::{PrivacyKey, RedactRule};
use crate::model::selector::age_column::Age;
use crate::model::selector::{Rounding, Selector};
use crate::policy::{Policy, parse_date};

/// As typed. Dates can be read only once their zone is known.
#[derive(Clone)]
pub struct RowChoice {
    /// Each is `COLUMN=VALUE`.
    pub matches: Vec<String>,
    pub since: Option<String>,
    pub before: Option<String>,
}

impl RowChoice {
    /// Reads dates with no offset in the policy's zone.
    pub fn for_policy(&self, policy: &Policy, rounding: Rounding) -> Result<Selector> {
        with_hashes(self.resolve(policy.age.as_ref(), rounding)?, policy)
    }

    /// For reading an archive. Without a policy that has an age, the newest rows give the zone.
    pub async fn for_log(&self, policy: Option<&Policy>, log: &Log) -> Result<Selector> {
        let mut age = policy.and_then(|policy| policy.age.clone());
        if age.is_none() && (self.since.is_some() || self.before.is_some()) {
            let inventory = Inventory::read_with(log, |_| {}).await?;
            age = inventory.all().filter_map(|segment| segment.info.age.clone()).last();
        }
        let selector = self.resolve(age.as_ref(), Rounding::ByEnd)?;
        match policy {
            Some(policy) => with_hashes(selector, policy),
            None => Ok(selector),
        }
    }

    fn resolve(&self, age: Option<&Age>, rounding: Rounding) -> Result<Selector> {
        let zone = age.and_then(Age::time_zone).unwrap_or(TimeZone::UTC);
        let date = |text: &Option<String>, flag: &str| {
            let date = text.as_deref().map(|text| parse_date(text, &zone));
            date.transpose().map_err(|error| error.during(flag))
        };
        let (since, before) = (date(&self.since, "--since")?, date(&self.before, "--before")?);
        if since.zip(before).is_some_and(|(since, before)| since.earliest >= before.earliest) {
            return Err(Error::refused("--since is not before --before, so no row can match"));
        }
        let is_local = since.iter().chain(&before).any(|bound| bound.is_local);
        let (is_inward, is_outward) = (rounding == Rounding::Inward, rounding == Rounding::Outward);
        let mut selector = Selector {
            since: since.map(|at| if is_inward { at.latest } else { at.earliest }),
            before: before.map(|at| if is_outward { at.latest } else { at.earliest }),
            zone: zone.iana_name().filter(|_| is_local && age.is_some()).map(str::to_owned),
            ..Selector::default()
        };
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
        Ok(selector.rounded(rounding))
    }
}

/// A value of a column that the policy hashes is also looked for as its hash.
fn with_hashes(mut selector: Selector, policy: &Policy) -> Result<Selector> {
    let bare = |name: &str| name.rsplit('.').next().unwrap_or_default().to_lowercase();
    for (column, values) in &mut selector.matches {
        let Some((_, rule)) = policy.redact.iter().find(|(name, _)| bare(name) == bare(column))
        else {
            continue;
        };
        match (rule, &policy.privacy_key_file) {
            (RedactRule::Hash, Some(path)) => {
                let key = PrivacyKey::load(path)?;
                let hashes: Vec<_> = values.iter().map(|it| key.pseudonym(it.as_bytes())).collect();
                values.extend(hashes);
            }
            _ => tracing::warn!(
                "{column} is {rule} by policy {}, so --match misses the rows in which that was done",
                policy.name
            ),
        }
    }
    Ok(selector)
}
