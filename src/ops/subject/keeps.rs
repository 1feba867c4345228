//! The holds and minimums that keep rows of a live or restored table, and until when.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::live::LiveTable;
use super::map::BlockMap;
use super::sight::{SearchSite, Sight};
use crate::archive::{Archive, KeptRows, SubjectStore};
use crate::holds::HoldIndex;
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::schema::Family;
use crate::model::selector::{AgeReader, Hold};
use crate::ops::destroy::keepers::filter_of;
use crate::ops::hold::shared_id;
use crate::policy::Config;
use crate::preflight::minimums::{Binding, Minimums};

pub struct Keeps {
    keeps: Vec<Keep>,
    members: usize,
    now: Timestamp,
}

struct Keep {
    /// For each table of the family.
    holds: Vec<Vec<Hold>>,
    ground: Ground,
}

enum Ground {
    Hold { id: String, until: Option<Timestamp> },
    Minimum(Box<Binding>),
}

pub fn under_hold(id: &str, until: Option<Timestamp>) -> KeptRows {
    let id = Hold::group_id(id).to_owned();
    KeptRows { rows: 1, why: format!("legal hold {id}"), hold: Some(id), until }
}

pub fn under_minimum(policy: &str, period: &str, until: Option<Timestamp>) -> KeptRows {
    KeptRows {
        rows: 1,
        why: format!("keep_at_least = \"{period}\" of policy {policy}"),
        hold: None,
        until,
    }
}

/// The reason that lasts longest.
fn longest(reasons: impl Iterator<Item = KeptRows>) -> Option<KeptRows> {
    reasons.max_by_key(|kept| kept.until.unwrap_or(Timestamp::MAX))
}

impl Keeps {
    /// A restored table is bound by what binds the table that its rows came from.
    pub async fn load(
        config: &Config,
        map: &BlockMap,
        site: &SearchSite,
        opened: &mut LiveTable,
    ) -> Result<Self> {
        let (database, store) = (&map.database().name, Archive::for_reading(config)?.store);
        let server = opened.session.driver().server().await?;
        let (now, source) =
            (HoldIndex::clock(&server), Family::lone(map.tables[site.table].member.table.clone()));
        let (family, servers, minimums) = match site.place.place {
            SubjectStore::Live => (
                &*opened.family,
                vec![&server.identity],
                Minimums::load(config, database, &opened.family, Some(opened.session.driver()))
                    .await?,
            ),
            _ => {
                (&source, Vec::new(), Minimums::for_archive(config, database, &source, &[]).await?)
            }
        };
        let index = HoldIndex::read(&store, now).await?;
        let kin = index.kin_of(
            &crate::holds::index::DatabaseNames::of(config, database),
            (database, &map.block.policy.shards),
            family,
            &servers,
        );
        index.refuse_lost(database, &kin, family).await?;

        let (mut holds, mut keeps) = (Vec::new(), Vec::new());
        for table in family.tables() {
            holds.push(kin.holds(&store, &*store.log(database, &table.label).await?, now).await?);
        }
        for id in BTreeSet::from_iter(holds.iter().flatten().map(|hold| shared_id(&hold.id))) {
            let own = |holds: &Vec<Hold>| {
                holds.iter().filter(|hold| shared_id(&hold.id) == id).cloned().collect()
            };
            let until =
                index.places.iter().find(|place| place.hold == id).and_then(|place| place.until);
            keeps.push(Keep {
                holds: holds.iter().map(own).collect(),
                ground: Ground::Hold { id: id.to_owned(), until },
            });
        }
        let members = family.members.len();
        for (member, binding) in
            (0..members).flat_map(|member| minimums.binding(member).map(move |it| (member, it)))
        {
            let mut holds = vec![Vec::new(); members];
            holds[member].push(binding.hold(now)?);
            keeps.push(Keep { holds, ground: Ground::Minimum(Box::new(binding.clone())) });
        }
        Ok(Self { keeps, members, now })
    }

    /// For each root, what keeps its family. `sights` has the roots first, and starts at `first`.
    pub async fn in_live(
        &self,
        opened: &mut LiveTable,
        keys: &Rows,
        sights: &[Sight],
        first: usize,
    ) -> Result<Vec<Option<KeptRows>>> {
        let of_member =
            |member: usize| self.keeps.iter().flat_map(|keep| keep.holds[member].clone()).collect();
        let all: Vec<Vec<Hold>> = (0..self.members).map(of_member).collect();
        let held = opened.session.held_among(keys, &all).await?;
        let held: Rows = held.iter().map(|key| key.row()).collect();
        let mut families = vec![Vec::new(); keys.len()];
        sights.iter().enumerate().for_each(|(at, sight)| {
            families[sight.root.map_or(at, |root| root - first)].push(sight)
        });

        let mut kept = vec![None; keys.len()];
        for keep in self.keeps.iter().filter(|_| !held.is_empty()) {
            let held = opened.session.held_among(&held, &keep.holds).await?;
            for root in (0..keys.len()).filter(|root| held.contains(&keys.row(*root).to_key())) {
                kept[root] = longest(
                    kept[root].take().into_iter().chain([self.reason(keep, &families[root])]),
                );
            }
        }
        Ok(kept)
    }

    /// The same for copies, with no database to ask. A row whose parent was found has that one's
    /// fate, and so needs no test that goes through the `ancestors`.
    pub fn in_copy(
        &self,
        sights: &[Sight],
        has_parent: impl Fn(&Sight) -> bool,
        ancestors: &[String],
    ) -> Result<Vec<Option<KeptRows>>> {
        let Some(table) = sights.first().map(|sight| &sight.table) else { return Ok(Vec::new()) };
        let holds =
            self.keeps.iter().flat_map(|keep| keep.holds[0].iter().map(move |hold| (keep, hold)));
        let is_inherited = |hold: &Hold| {
            hold.ancestors.first().is_some_and(|(_, parent)| ancestors.contains(&parent.label))
        };
        let filters: Vec<_> =
            holds.map(|(keep, hold)| (keep, is_inherited(hold), filter_of(hold, table))).collect();
        let reason = |sight: &Sight| {
            let binding = filters.iter().filter(|(_, is_inherited, filter)| {
                !(*is_inherited && has_parent(sight)) && filter.may_take(sight.row.row())
            });
            longest(binding.map(|(keep, ..)| self.reason(keep, &[sight])))
        };
        Ok(sights.iter().map(reason).collect())
    }

    fn reason(&self, keep: &Keep, family: &[&Sight]) -> KeptRows {
        let binding = match &keep.ground {
            Ground::Hold { id, until } => return under_hold(id, *until),
            Ground::Minimum(binding) => binding,
        };
        let minimum = &binding.minimum;
        let aged = family.iter().filter(|sight| {
            binding.is_direct()
                && sight.table.find(&minimum.age.column).is_some()
                && sight.table.may_be_called(&binding.root)
                || sight.place.table == binding.root
        });
        let age = |sight: &&Sight| {
            AgeReader::new(&sight.table, &minimum.age).ok().flatten()?.of_row(sight.row.row())
        };
        // Where the age is in a parent that was not read, the latest that it can be is now.
        let until = match aged.map(age).collect::<Option<Vec<_>>>() {
            Some(ages) => {
                minimum.until(ages.into_iter().max().unwrap_or(self.now.as_microsecond()))
            }
            None => None,
        };
        under_minimum(&minimum.policy, &minimum.describe(), until)
    }
}
