//! An entry's file: one JSON object on two lines. The second holds the checksum and the signature
//! of the first, so neither depends on how a JSON library would spell the object.

use std::sync::LazyLock;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::state::State;
use crate::archive::{Signer, sha256};
use crate::model::error::{Context, Error, Kind, Result};

const NEWEST_VERSION: u32 = 4;
pub const LARGEST: u64 = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    pub sequence: u64,
    /// The SHA-256 of the file before this one.
    pub previous: Option<String>,
    pub at: Timestamp,
    pub database: String,
    pub table: String,
    #[serde(flatten)]
    pub author: Author,
    /// Tells one attempt's entries from another's.
    pub writer: String,
    #[serde(flatten)]
    pub event: Event,
    /// Retired files that the writer has seen gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// The summary of all earlier entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::archive) state: Option<Box<State>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Author {
    pub user: String,
    pub host: String,
    pub program: String,
}

pub static THIS_PROCESS: LazyLock<Author> = LazyLock::new(|| {
    let unknown = |_| "unknown".to_owned();
    let user = whoami::username().unwrap_or_else(unknown);
    Author {
        user: match std::env::var("SUDO_USER") {
            Ok(person) if person != user => format!("{person} as {user}"),
            _ => user,
        },
        host: whoami::hostname().unwrap_or_else(unknown),
        program: concat!("ebbtide ", env!("CARGO_PKG_VERSION")).to_owned(),
    }
});

impl Entry {
    pub(super) fn needed_version(&self) -> u32 {
        self.event.version().max(self.state.as_ref().map_or(1, |state| state.version()))
    }
    pub(super) fn encode(&self, signer: Option<&Signer>) -> Result<Bytes> {
        let body = wrap_signed(self, signer)?;
        if body.len() as u64 > LARGEST {
            let limit = LARGEST >> 20;
            return Err(Error::failed(format!("a log entry would pass the limit of {limit} MiB")));
        }
        Ok(body.into())
    }

    /// The error completes the sentence "The entry …".
    pub(in crate::archive) fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let version = match serde_json::from_slice::<Self>(bytes) {
            Ok(entry) if entry.version == entry.needed_version() => return Ok(entry),
            Ok(entry) => entry.version,
            Err(cause) => match serde_json::from_slice(bytes) {
                Ok(Versioned { version }) if !(1..=NEWEST_VERSION).contains(&version) => version,
                _ => return Err(format!("cannot be read: {:.200}", cause.to_string())),
            },
        };
        Err(format!(
            "has format version {version}, which this Ebbtide does not read for such an entry"
        ))
    }
}

/// An object on one line, and its checksum and signature on a second.
pub fn wrap_signed(object: &impl Serialize, signer: Option<&Signer>) -> Result<String> {
    let mut body = serde_json::to_string(object).or_kind(Kind::Failed, "log entry")?;
    body.pop();
    body.push(',');
    let signature = signer.map(|signer| signer.sign(body.as_bytes()));
    let last_line = last_line(body.as_bytes(), signature.as_deref());
    Ok(body + &last_line)
}

fn last_line(body: &[u8], signature: Option<&str>) -> String {
    let checksum = sha256(body);
    match signature {
        Some(signature) => {
            format!("\n\"checksum\":\"{checksum}\",\"signature\":\"{signature}\"}}\n")
        }
        None => format!("\n\"checksum\":\"{checksum}\"}}\n"),
    }
}

/// The signed bytes and the signature. `None` unless the second line is exactly what the first
/// calls for, since anything else there would be covered by no signature.
pub fn unwrap_signed(bytes: &[u8]) -> Option<(&[u8], Option<&str>)> {
    let (body, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')?);
    let rest = std::str::from_utf8(rest).ok()?;
    let signature = rest.split('"').nth(7);
    (rest == last_line(body, signature)).then_some((body, signature))
}
