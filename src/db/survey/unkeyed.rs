//! Guesses children that have no foreign key: `order_id` is likely the key of `orders`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::db::driver::Driver;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Table, TableName};

/// How many of a schema's largest tables are looked into.
const MOST_EXAMINED: usize = 500;

pub struct LikelyChild {
    pub table: String,
    /// The child's column, and its parent's.
    pub on: (String, String),
}

pub(super) struct LikelyChildren<'a> {
    /// Largest first.
    all: &'a [TableName],
    described: HashMap<&'a TableName, Option<Table>>,
}

pub(super) fn singular(table: &str) -> String {
    let table = table.to_lowercase();
    let endings =
        [("ies", "y"), ("sses", "ss"), ("ches", "ch"), ("xes", "x"), ("ss", "ss"), ("s", "")];
    let stem =
        |(plural, single): &(&str, &str)| Some(table.strip_suffix(plural)?.to_owned() + single);
    endings.iter().find_map(stem).unwrap_or(table)
}

impl<'a> LikelyChildren<'a> {
    pub fn among(all: &'a [TableName]) -> Self {
        Self { all, described: HashMap::new() }
    }

    pub async fn of(
        &mut self,
        driver: &mut dyn Driver,
        parent: &Table,
        key: usize,
    ) -> Result<Vec<LikelyChild>> {
        let (key, mut found) = (&parent.columns[key], Vec::new());
        let plain = |name: &str| name.to_lowercase().replace('_', "");
        let names = [&singular(&parent.name.name), &parent.name.name].map(|it| plain(it) + "id");
        let is_typed = driver.dialect().syntax().has_typed_columns;
        let beside = |it: &&TableName| it.schema == parent.name.schema && **it != parent.name;
        for name in self.all.iter().filter(beside).take(MOST_EXAMINED) {
            let child = match self.described.entry(name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(match driver.describe(name).await {
                    Err(error) if error.kind == Kind::Denied => None,
                    child => child?,
                }),
            };
            let Some(child) = child else { continue };
            let column = child.columns.iter().find(|column| {
                let is_alike =
                    column.kind == key.kind || column.kind.is_integer() && key.kind.is_integer();
                names.contains(&plain(&column.name)) && (is_alike || !is_typed)
            });
            let on = column.map(|column| (column.name.clone(), key.name.clone()));
            found.extend(on.map(|on| LikelyChild { table: child.label.clone(), on }));
        }
        Ok(found)
    }
}
