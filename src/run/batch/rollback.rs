//! Rolling a batch back, and making sure of it where the server says that some changes stay.

use std::collections::HashMap;

use super::outcome::BatchFailure;
use super::rows::Batch;
use crate::db::key_lists;
use crate::db::source::Source;
use crate::model::error::{Error, Kind, Result};
use crate::model::flaw::{self, Flaw};
use crate::model::row::Digest;
use crate::model::schema::Family;

/// `cause` is the error that the batch met. Success means that none of its rows was deleted.
pub async fn roll_back(
    source: &mut dyn Source,
    family: &Family,
    batch: &Batch,
    cause: Option<&Error>,
) -> Result<(), BatchFailure> {
    let failure = match source.rollback().await {
        Err(failure) if failure.kind == Kind::PartialRollback => failure,
        Err(failure) => {
            return Err(cause
                .filter(|it| it.kind == Kind::Disconnected)
                .cloned()
                .unwrap_or(failure)
                .into());
        }
        Ok(()) => return Ok(()),
    };
    if flaw::is(Flaw::TrustsWarnedRollback) {
        return Ok(());
    }
    let advice = "Every copy that was archived is kept. Check that table against a backup, and convert it to InnoDB.";
    let failure = failure.during(format!("a batch of {}", family.root().label)).advise(advice);
    // An allowed trigger that writes to a MyISAM table makes every rollback warn.
    let error = match presence(source, family, batch).await {
        Ok(_) if cause.is_some_and(|it| it.kind == Kind::UnexpectedChanges) => {
            failure.during("a foreign key or a trigger changed rows that were not accounted for")
        }
        Ok(Presence::Identical) => return Ok(()),
        Ok(Presence::Changed) => failure.with_kind(Kind::Interrupted),
        Ok(Presence::Missing) => failure,
        Err(error) => error,
    };
    Err(BatchFailure { error, may_have_committed: true })
}

enum Presence {
    Identical,
    /// Every key is there, but a different row under a key does not prove that ours came back.
    Changed,
    Missing,
}

async fn presence(source: &mut dyn Source, family: &Family, batch: &Batch) -> Result<Presence> {
    let listed = match batch {
        Batch::Keys(listed) => listed,
        Batch::Range(range, rows) => {
            let is_whole = source.count(range, *rows).await?.seen == *rows as u64;
            return Ok(if is_whole { Presence::Identical } else { Presence::Missing });
        }
    };
    let mut present: Vec<Digest> = Vec::new();
    for keys in key_lists(listed.keys().iter()) {
        present.extend(source.present(family, &keys).await?.digests);
    }
    // Twins have one digest, and each must be there.
    let mut copies: HashMap<Digest, usize> = HashMap::new();
    present.iter().for_each(|digest| *copies.entry(*digest).or_default() += 1);
    let mut is_there =
        |digest| copies.get_mut(&digest).filter(|it| **it > 0).map(|it| *it -= 1).is_some();
    Ok(if present.len() < listed.members.len() {
        Presence::Missing
    } else if listed.digests().into_iter().flatten().all(&mut is_there) {
        Presence::Identical
    } else {
        Presence::Changed
    })
}
