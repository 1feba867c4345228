//! Why a run ended, for a person and for the archive.

use crate::model::error::{Error, Kind};
use crate::model::outcome::Reason;

/// Why a run is not complete.
pub struct Ending {
    pub reason: Reason,
    pub message: String,
    /// The message as it may be stored in the archive.
    pub cause: String,
}

impl Ending {
    pub fn stopped(reason: Reason, message: String) -> Self {
        Self { reason, cause: message.clone(), message }
    }

    /// A server's error may quote a row, and the archive's records hold no values.
    pub fn failed(reason: Reason, error: &Error) -> Self {
        let may_start_value = |c: char| c.is_ascii_digit() || "'\"(«»“„".contains(c);
        let cause = match error.kind {
            Kind::Constraint => "a constraint or a trigger rejected a statement".to_owned(),
            // A trigger can raise this kind too, with any text.
            Kind::Denied if reason != Reason::Preflight && !error.message.contains("denied") => {
                "the server denied a statement".to_owned()
            }
            Kind::Failed => match error.message.split_once(may_start_value) {
                Some((start, _)) => format!("{start}…"),
                None => error.message.clone(),
            },
            _ => error.to_string(),
        };
        Self { reason, message: error.to_string(), cause }
    }
}
