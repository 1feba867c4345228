//! A connection that reads one live or restored table.

use std::sync::Arc;

use super::map::BlockMap;
use crate::db::source::Session;
use crate::db::{self, Role, Selection};
use crate::model::error::Result;
use crate::model::privacy::{HASH_DIGITS, HASH_PREFIX, RedactRule};
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::{Condition, Family, Table, TableName};
use crate::model::selector::Selector;
use crate::policy::{Action, Database, Policy, SubjectBlock};
use crate::preflight;

/// The most values that one statement looks up.
const MOST_VALUES: usize = 2_000;

pub struct LiveTable {
    pub policy: Arc<Policy>,
    pub family: Arc<Family>,
    pub session: Session,
}

impl LiveTable {
    pub async fn open(policy: Arc<Policy>) -> Result<Self> {
        let mut driver = db::connect(&policy.database.url, Role::Read).await?;
        let family = Arc::new(preflight::family(&mut *driver, &policy).await?);
        driver.prepare_session(&family, None).await?;
        let session = Session::new(driver, Arc::new(Selection::everything(family.clone())));
        Ok(Self { policy, family, session })
    }

    /// One of a block's tables, or a copy of it, with no children. `None` if there is no such table.
    pub async fn alone(
        map: &BlockMap,
        table: usize,
        database: &Arc<Database>,
        name: &TableName,
    ) -> Result<Option<Self>> {
        let mut driver = db::connect(&database.url, Role::Read).await?;
        let found = driver.describe(name).await;
        driver.close().await;
        let Some(found) = found? else { return Ok(None) };
        let (own, rules) = (&map.block.policy, &map.tables[table].rules);
        let (mut rules, is_copy) = (
            rules.clone(),
            database.name != own.database.name || *name != map.tables[table].member.table.name,
        );
        // With no key, no hash can be written to its own row. One constant that looks like a hash can.
        for (_, rule) in rules
            .iter_mut()
            .filter(|(_, rule)| *rule == RedactRule::Hash && is_copy && found.key.is_empty())
        {
            *rule = RedactRule::Value(format!("{HASH_PREFIX}{}", "0".repeat(HASH_DIGITS)));
        }
        let is_own = table == 0
            && database.name == own.database.name
            && *name == map.tables[0].member.table.name;
        let source = &map.tables[table].member.table;
        let in_copy = |spelling: &String| {
            let is_own = table == 0 || source.find(spelling.trim()).is_none();
            let column =
                &source.columns[source.find_qualified(spelling.trim()).filter(|_| is_own)?];
            let copy = &found.columns[found.find(&column.name)?];
            (found.engine == source.engine && copy.declared == column.declared)
                .then(|| copy.name.clone())
        };
        let large_objects = own.large_objects.iter().filter_map(in_copy).collect();
        let policy = Policy {
            name: if is_own {
                own.name.clone()
            } else {
                SubjectBlock::policy_name(&map.block.kind, &found.label)
            },
            database: database.clone(),
            shards: if database.name == own.database.name {
                own.shards.clone()
            } else {
                [database.name.clone()].into()
            },
            table: if is_own { own.table.clone() } else { found.label },
            action: if rules.is_empty() { Action::Purge } else { Action::Redact },
            redact: rules,
            children: Vec::new(),
            unlink: Vec::new(),
            large_objects,
            ..(**own).clone()
        };
        Self::open(Arc::new(policy)).await.map(Some)
    }

    pub async fn close(mut self) {
        self.session.driver().close().await;
    }
}

pub async fn read(
    session: &mut Session,
    selector: &Selector,
    condition: Option<&Condition>,
) -> Result<Rows> {
    let (mut rows, mut part) = (Rows::default(), selector.clone());
    let Some((_, values)) = selector.matches.last() else { return Ok(rows) };
    for values in values.chunks(MOST_VALUES) {
        part.matches.last_mut().into_iter().for_each(|(_, own)| *own = values.to_vec());
        rows.extend(session.read_matching(&part, condition).await?.iter());
    }
    Ok(rows)
}

/// Takes the rows whose columns have the values that some of these rows have in theirs. Each pair
/// names the wanted column, and then that of these rows. `None` if it could take no row.
pub fn selector_for<'a>(
    pairs: &[(&String, &String)],
    rows: impl Iterator<Item = (&'a Table, Row<'a>)> + Clone,
) -> Option<Selector> {
    let mut matches = Vec::new();
    for (wanted, own) in pairs {
        let values = rows
            .clone()
            .filter_map(|(table, row)| row.get(table.find(own)?))
            .filter(|it| *it != Value::Null);
        let values = std::collections::BTreeSet::from_iter(values.map(|value| value.to_string()));
        values.first()?;
        matches.push(((*wanted).clone(), Vec::from_iter(values)));
    }
    Some(Selector { matches, ..Selector::default() })
}
