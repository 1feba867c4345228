//! One legal hold on a person's rows in every table that knows them.

use std::time::Duration;

use jiff::Timestamp;

use super::map;
use super::person::Person;
use crate::model::error::Result;
use crate::model::selector::Selector;
use crate::ops::checked_reason;
use crate::ops::hold::{self, Added, HoldPart};
use crate::policy::Config;

pub async fn hold(
    config: &Config,
    person: &Person,
    reason: &str,
    until: Option<Timestamp>,
    patience: Duration,
) -> Result<Added> {
    let reason = person.scrub(&checked_reason(reason)?);
    let maps = map::resolve(config, &config.blocks_of(&person.kind)?).await?;
    let key =
        config.privacy_key_file.as_ref().map(|_| config.privacy_key("a subject")).transpose()?;
    let (mut parts, mut number) = (Vec::new(), 0);
    for (position, map) in maps.iter().enumerate() {
        // A block's shards are next to each other, and share their part of the hold.
        let is_shard = position > 0
            && map.block.policy.shards.first() != Some(&map.database().name)
            && maps[position - 1].block.policy.name == map.block.policy.name;
        number += usize::from(!is_shard);
        let selector = Selector {
            matches: vec![(
                map.block.column.clone(),
                map.values_for(&person.value, key.as_deref()),
            )],
            ..Selector::default()
        };
        let family = map
            .policy
            .is_none()
            .then(|| map.tables.iter().map(|it| it.member.clone()).collect::<Vec<_>>());
        let family = family
            .filter(|it| !it.is_empty())
            .map(|members| crate::model::schema::Family { members });
        parts.push(HoldPart {
            policy: map.policy.clone().unwrap_or(map.block.policy.clone()),
            selector,
            number: Some(number),
            family,
            is_gone: map.block.is_gone(),
            every_table_of: map.block.state.as_ref().map(|_| map.block.group_name()),
        });
    }
    let added = hold::add_parts(config, &parts, (&reason, until), true, patience).await;
    Ok(Added {
        policy: format!("subject:{}", person.kind),
        ..added.map_err(|error| person.scrub_error(error))?
    })
}
