//! What verification trusts, and what it finds.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::archive::signing::PublicKey;

/// What the one who checks knows from elsewhere.
#[derive(Default)]
pub struct Trust {
    /// If there are any, every entry must be signed by one of them.
    pub keys: Vec<PublicKey>,
    /// Accepts unsigned entries before a log's first signed one.
    pub unsigned_start: bool,
    pub heads: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    pub place: String,
    pub problem: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings {
    pub damage: Vec<Damage>,
    /// How much more was found than is listed.
    pub more_damage: u64,
    /// Whether a log's first entry is unsigned, where signatures were demanded.
    #[serde(skip)]
    pub has_unsigned_start: bool,
    /// Whether an unsigned entry follows a signed one, which `endorse` can mend.
    #[serde(skip)]
    pub has_unendorsed: bool,
}

impl Findings {
    pub fn count(&self) -> u64 {
        self.damage.len() as u64 + self.more_damage
    }
    pub fn damage(&mut self, place: impl Into<String>, problem: impl Into<String>) {
        match self.damage.len() < MOST_LISTED {
            true => self.damage.push(Damage { place: place.into(), problem: problem.into() }),
            false => self.more_damage += 1,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct KeyUse {
    pub key: String,
    pub first: u64,
    pub last: u64,
}

pub const MOST_LISTED: usize = 1000;
