//! The file that says which rows a hold keeps.

use bytes::Bytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::archive::random_hex;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::selector::age_column::Age;
use crate::model::selector::{Hold, Rounding, Written};

#[derive(Serialize, Deserialize)]
struct SideFile {
    version: u32,
    /// Keeps the hash in the log from confirming a guess at the values.
    salt: String,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Body {
    /// Version 2. Readers of version 1 never look at the number, so the shape must stop them.
    Nested {
        hold: Hold,
    },
    Flat(Hold),
}

/// Writes version 1 wherever a reader of that version would keep the same rows.
pub fn encode(hold: Hold) -> Result<Bytes> {
    let (version, body) = match hold.selector.is_dated() {
        true => (2, Body::Nested { hold }),
        false => (1, Body::Flat(hold)),
    };
    let side_file = SideFile { version, salt: random_hex::<16>()?, body };
    Ok(serde_json::to_vec(&side_file).or_kind(Kind::Failed, "hold")?.into())
}

/// The bytes have the hash that the log gives, so what cannot be read is from a later release.
pub fn decode(id: &str, bytes: &[u8]) -> Result<Hold> {
    let hold = match serde_json::from_slice(bytes) {
        Ok(SideFile { version: 1, body: Body::Flat(hold), .. }) => with_operators(widened(hold)),
        Ok(SideFile { version: 2, body: Body::Nested { hold }, .. }) => hold,
        _ => {
            let message = format!("hold {id} is in a format that this release cannot read");
            return Err(Error::damage(message).advise("Nothing is deleted. Upgrade Ebbtide."));
        }
    };
    Ok(Hold { selector: hold.selector.rounded(Rounding::Outward), ..hold })
}

/// Version 1 may lack the schema of a type's operators. The name of a `citext` has it wherever
/// the search path does not.
fn with_operators(mut hold: Hold) -> Hold {
    for column in hold.ancestors.iter_mut().flat_map(|(_, table)| &mut table.columns) {
        if let Some(schema) = column.declared.strip_suffix(".citext") {
            let quoted = schema.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            column.operator_schema.get_or_insert(quoted.unwrap_or(schema).replace("\"\"", "\""));
        }
    }
    hold
}

/// Version 1 stored a date with no offset as if it were in UTC. Its author may have meant either
/// that instant or the same wall clock in the policy's zone, so the hold covers both.
fn widened(mut hold: Hold) -> Hold {
    let Some(zone) = hold.age.as_ref().and_then(Age::time_zone) else { return hold };
    let in_zone = |at: Timestamp| Written::on_wall_clock(TimeZone::UTC.to_datetime(at), &zone);
    let selector = &mut hold.selector;
    selector.since = selector.since.map(|at| in_zone(at).map_or(at, |it| at.min(it.earliest)));
    selector.before = selector.before.map(|at| in_zone(at).map_or(at, |it| at.max(it.latest)));
    hold
}
