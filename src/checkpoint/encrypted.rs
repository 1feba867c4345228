//! A pass's position is a key of a row, so beside an encrypted archive it is encrypted too.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::archive::encryption::{Keyring, SideContent};
use crate::model::error::{Context, Kind, Result};

const NAME: &str = "a checkpoint";

/// The record itself, or with a key its envelope as a string in Base64.
pub fn encode(record: &impl Serialize, keys: &Keyring) -> Result<Value> {
    let record =
        serde_json::to_value(record).or_kind(Kind::Failed, "cannot encode a checkpoint")?;
    let Some(key) = keys.current()? else { return Ok(record) };
    let envelope = SideContent::new(record.to_string().into(), None)?.wrap(Some(&key), NAME)?;
    Ok(BASE64_STANDARD.encode(envelope).into())
}

pub fn decode<T: DeserializeOwned>(stored: Value, keys: &Keyring) -> Result<T> {
    let activity = "cannot read a checkpoint";
    let record = match stored {
        Value::String(text) => {
            let envelope = BASE64_STANDARD.decode(text).or_kind(Kind::Failed, activity)?;
            serde_json::from_slice(&SideContent::open(envelope.into(), keys, NAME)?.bytes)
        }
        record => serde_json::from_value(record),
    };
    record.or_kind(Kind::Failed, activity)
}
