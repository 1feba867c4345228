//! What stands in the way of changing live rows: a refusal of preflight, or a row that references them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::live::{self, selector_for};
use super::sight::{RowFate, Survey};
use crate::archive::{KeptRows, SubjectStore};
use crate::db::source::Session;
use crate::db::{self, Reference, Role, Selection};
use crate::holds::erasures::{Mark, Marker, marked_columns};
use crate::model::error::{Error, Result};
use crate::model::row::Value;
use crate::model::schema::{Family, Table, TableName};
use crate::policy::{Config, Policy};
use crate::preflight;

pub struct ReferenceCheck<'a> {
    pub config: &'a Config,
    pub marker: &'a Marker,
    /// Words an error without the person's value.
    pub words: &'a (dyn Fn(&Error) -> String + Sync),
}

/// A row that uses a foreign key into one of the person's families.
struct Referrer {
    /// The position of the family's root among the sights.
    root: usize,
    database: String,
    table: String,
    mark: Mark,
}

pub async fn judge(check: &ReferenceCheck<'_>, survey: &mut Survey) {
    let mut referrers = Vec::new();
    for site in 0..survey.sites.len() {
        let is_due = survey.at(site).any(|it| it.fate == RowFate::Due);
        let Some((policy, family)) = survey.sites[site].live.clone().filter(|_| is_due) else {
            continue;
        };
        match inspect(check, survey, site, &policy, &family).await {
            Ok((policy, found)) => {
                survey.sites[site].live = Some((policy, family));
                referrers.extend(found);
            }
            Err(error) => {
                let due = survey
                    .sights
                    .iter_mut()
                    .filter(|it| it.site == site && it.fate == RowFate::Due);
                due.for_each(|sight| sight.fate = RowFate::Left((check.words)(&error)));
            }
        }
    }
    while block(survey, &referrers) {}
}

/// Keeps each family that a row which stays references. Returns whether any fate changed.
fn block(survey: &mut Survey, referrers: &[Referrer]) -> bool {
    let mut fates: HashMap<(&str, Mark), RowFate> = HashMap::new();
    for sight in &survey.sights {
        let site = &survey.sites[sight.site];
        let Some((policy, _)) = &site.live else { continue };
        // A redacted row stays.
        let fate = if site.redacts && !matches!(sight.fate, RowFate::Kept(_)) {
            RowFate::Unchanged
        } else {
            sight.fate.clone()
        };
        let known = fates.entry((&policy.database.name, sight.mark)).or_insert(RowFate::Unchanged);
        if fate.strength() > known.strength() {
            *known = fate;
        }
    }
    let mut blocked: HashMap<usize, RowFate> = HashMap::new();
    for Referrer { root, database, table, mark } in
        referrers.iter().filter(|it| survey.sights[it.root].fate == RowFate::Due)
    {
        let fate = match (fates.get(&(&**database, *mark)), blocked.get(root)) {
            (Some(RowFate::Due), _) | (_, Some(RowFate::Left(_))) => continue,
            (Some(RowFate::Kept(kept)), Some(RowFate::Kept(known)))
                if known.until.is_none() || kept.until.is_some() && kept.until <= known.until =>
            {
                continue;
            }
            (Some(RowFate::Kept(kept)), _) => RowFate::Kept(KeptRows {
                why: format!("kept rows of {table} reference them"),
                ..kept.clone()
            }),
            _ => RowFate::Left(format!(
                "rows of {table} reference them. Give {table} a block that deletes its rows, or add it to `children` or `unlink`, or give this block `redact`"
            )),
        };
        blocked.insert(*root, fate);
    }
    for (at, sight) in survey.sights.iter_mut().enumerate() {
        if let Some(fate) = blocked.get(&sight.root.unwrap_or(at)) {
            sight.fate = fate.clone();
        }
    }
    !blocked.is_empty()
}

/// Returns the policy that a run is to have, once it has passed preflight.
async fn inspect(
    check: &ReferenceCheck<'_>,
    survey: &Survey,
    site: usize,
    policy: &Policy,
    family: &Family,
) -> Result<(Arc<Policy>, Vec<Referrer>)> {
    let mut policy = policy.clone();
    if policy.action.removes_rows() {
        policy.keep_referenced_by = cascading(&policy, family).await?;
    }
    let plan = preflight::inspect(check.config, &policy).await?.approve()?;
    let mut referrers = Vec::new();
    for reference in plan.selection().references.iter().filter(|it| !it.is_unlinked()) {
        referrers.extend(
            referrers_by(
                check,
                survey,
                site,
                &policy,
                &family.members[reference.member].table,
                reference,
            )
            .await?,
        );
    }
    Ok((Arc::new(policy), referrers))
}

/// No cascade may fire, since holds and minimums would not see it. Its rows keep their parent instead.
async fn cascading(policy: &Policy, family: &Family) -> Result<Vec<String>> {
    let (mut driver, root) = (db::connect(&policy.database.url, Role::Read).await?, family.root());
    let label =
        |name: &TableName| match root.label == root.name.name && name.schema == root.name.schema {
            true => name.name.clone(),
            false => format!("{}.{}", name.schema, name.name),
        };
    let is_unlinked = |label: &String| {
        policy
            .unlink
            .iter()
            .any(|it| it.to_lowercase().starts_with(&format!("{}.", label.to_lowercase())))
    };
    let mut tables = std::collections::BTreeSet::new();
    for table in family.tables() {
        let keys = driver.inbound_keys(&table.name).await?.items;
        let outside = keys
            .iter()
            .filter(|key| key.action.is_some() && family.position_of(&key.from).is_none());
        tables.extend(outside.map(|key| label(&key.from)).filter(|it| !is_unlinked(it)));
    }
    driver.close().await;
    Ok(Vec::from_iter(tables))
}

async fn referrers_by(
    check: &ReferenceCheck<'_>,
    survey: &Survey,
    site: usize,
    policy: &Policy,
    referenced: &Table,
    reference: &Reference,
) -> Result<Vec<Referrer>> {
    let own = survey.sights.iter().enumerate().filter(|(_, it)| {
        it.site == site && it.fate == RowFate::Due && it.table.name == referenced.name
    });
    let pairs: Vec<_> = reference.join.iter().map(|(from, to)| (from, to)).collect();
    let Some(selector) =
        selector_for(&pairs, own.clone().map(|(_, it)| (&*it.table, it.row.row())))
    else {
        return Ok(Vec::new());
    };

    let mut driver = db::connect(&policy.database.url, Role::Read).await?;
    let table = driver.describe(&reference.from).await?;
    let table =
        table.ok_or_else(|| Error::failed(format!("{} cannot be read", reference.from.name)))?;
    let family = Arc::new(Family::lone(table.clone()));
    driver.prepare_session(&family, None).await?;
    let mut session = Session::new(driver, Arc::new(Selection::everything(family)));
    let rows = live::read(&mut session, &selector, None).await;
    session.driver().close().await;

    let tuple = |table: &Table, row: crate::model::row::Row<'_>, is_from: bool| -> Vec<u64> {
        let value = |(from, to): &(String, String)| {
            table
                .find(if is_from { from } else { to })
                .and_then(|at| row.get(at))
                .unwrap_or(Value::Null)
        };
        reference.join.iter().map(|pair| check.marker.value(value(pair), &mut Vec::new())).collect()
    };
    let roots: HashMap<_, _> = own
        .map(|(at, it)| (tuple(&it.table, it.row.row(), false), it.root.unwrap_or(at)))
        .collect();
    let is_restored = survey.sites[site].place.place == SubjectStore::Restored;
    let labels: HashSet<&String> = survey
        .sights
        .iter()
        .filter(|it| is_restored && it.table.name == table.name)
        .map(|it| &it.place.table)
        .collect();
    let label = labels.into_iter().next().unwrap_or(&table.label);
    let referrer = |row| {
        let root = *roots.get(&tuple(&table, row, true))?;
        Some(Referrer {
            root,
            database: policy.database.name.clone(),
            table: table.label.clone(),
            mark: check.marker.row(label, &table, &marked_columns(&table), row).unwrap_or_default(),
        })
    };
    Ok(rows?.iter().filter_map(referrer).collect())
}
