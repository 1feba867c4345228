//! The rules that all engines share for finding a table and choosing its key.

use super::catalog::Index;
use crate::model::error::{Error, Result};
use crate::model::schema::{Column, KeyPart, Table, TableName, Type};

/// Each way to split a spelling: as a bare name, and split at each dot into schema and name.
pub fn splits(spelling: &str) -> Vec<(Option<&str>, &str)> {
    fn unquoted(name: &str) -> &str {
        let inside = |quote| name.strip_prefix(quote)?.strip_suffix(quote);
        inside('"').or_else(|| inside('`')).unwrap_or(name)
    }
    let mut readings = vec![(None, spelling), (None, unquoted(spelling))];
    for (dot, _) in spelling.match_indices('.') {
        readings.push((Some(unquoted(&spelling[..dot])), unquoted(&spelling[dot + 1..])));
    }
    readings.dedup();
    readings
}

/// Picks the table that a spelling means, from those that match it in some letter case.
/// Each comes with whether it is found without naming its schema.
pub fn choose_table(spelling: &str, found: &[(TableName, bool)]) -> Result<Option<TableName>> {
    let exactly: fn(&str, &str) -> bool = |left, right| left == right;
    for same in [exactly, |left, right| left.to_lowercase() == right.to_lowercase()] {
        for (schema, name) in splits(spelling) {
            let mut fitting = found.iter().filter(|(table, visible)| {
                same(&table.name, name) && schema.map_or(*visible, |it| same(&table.schema, it))
            });
            match (fitting.next(), fitting.next()) {
                (Some((table, _)), None) => return Ok(Some(table.clone())),
                (Some((one, _)), Some((other, _))) => {
                    return Err(Error::refused(format!(
                        "{spelling} could mean {}.{} or {}.{}",
                        one.schema, one.name, other.schema, other.name
                    ))
                    .advise("Spell it in the same letter case as the one that you mean."));
                }
                _ => {}
            }
        }
    }
    Ok(None)
}

/// Whether literals for the column can be trusted to equal what it stores.
pub fn is_not_float(column: &Column) -> bool {
    !matches!(column.kind, Type::Float32 | Type::Float64)
}

/// Gives the table its best key: unique, ordered, and on columns that are exact and never NULL.
pub fn choose_key(table: &mut Table, indexes: &[Index], is_exact: fn(&Column) -> bool) {
    let parts = |index: &Index| -> Option<Vec<KeyPart>> {
        let part = |(name, descending): &(String, bool)| {
            let column = table.find(name)?;
            let usable = !table.columns[column].nullable && is_exact(&table.columns[column]);
            usable.then_some(KeyPart { column, descending: *descending })
        };
        index.columns.iter().map(part).collect()
    };
    let best = indexes
        .iter()
        .filter(|index| index.unique && index.ordered && !index.columns.is_empty())
        .filter_map(|index| Some((index, parts(index)?)))
        .min_by_key(|(index, parts)| (!index.primary, index.prefixed, parts.len(), &index.name));
    if let Some((index, key)) = best {
        table.key = key;
        table.key_index = Some(index.name.clone()).filter(|name| !name.is_empty());
    }
}
