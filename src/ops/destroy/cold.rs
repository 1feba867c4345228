//! Judging a segment in cold storage by what the log says of it.

use jiff::{SignedDuration, Timestamp};

use super::keepers::Keepers;
use super::order::Erasure;
use crate::archive::Segment;
use crate::model::selector::Selector;

/// The log has a file's ages as UTC days. A date or a wall clock can be this far from those.
const ZONE_SLACK: SignedDuration = SignedDuration::from_hours(72);

/// Whether every family in it is surely meant, and surely kept by nothing.
pub fn goes_whole(
    segment: &Segment,
    erasure: &Erasure<'_>,
    keepers: &Keepers,
    archived: Timestamp,
) -> bool {
    let (info, before) = (&segment.info, erasure.selector.before);
    let ages = segment.file(0).and_then(|file| file.ages);
    let (Some(age), Some(ages), Some(before)) = (&info.age, ages, before) else { return false };
    let is_by_age_alone = *erasure.selector
        == Selector { before: Some(before), ..Selector::default() }
        && erasure.member_in(&info.family) == Some(0)
        && erasure.narrow.is_none()
        && erasure.edit.is_none();
    // The recorded ages leave out rows that have none, and only a cutoff rules those out.
    let root = info.family.root();
    let has_every_age = ["retain", "before"].iter().any(|key| !info.rule[key].is_null())
        && root.find(&age.column).is_some_and(|column| !root.columns[column].is_redacted);
    is_by_age_alone
        && has_every_age
        && before.duration_since(ages.1) >= ZONE_SLACK
        && !keepers.may_keep_any((age, ages), archived)
}
