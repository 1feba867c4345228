//! Chooses what stands in for the key of a policy's table, where it has none that holds for all of
//! its rows.

use crate::db::Driver;
use crate::db::driver::{Index, is_not_float};
use crate::model::error::Result;
use crate::model::schema::{Column, Derived, Engine, KeyPart, Keyless, Member, Table, Type};
use crate::policy::Policy;

/// Leaves the root with no key and no stand-in if there is none, which a check then refuses.
pub async fn choose(driver: &mut dyn Driver, policy: &Policy, root: &mut Member) -> Result<()> {
    let table = &mut root.table;
    let (mut has_heirs, mut is_partitioned) = (false, false);
    if table.engine == Engine::Postgres {
        let properties = driver.properties(&table.name).await?;
        (has_heirs, is_partitioned) = (!properties.heirs.is_empty(), properties.is_partitioned);
    }
    // A parent's unique index does not cover its heirs.
    if has_heirs {
        (table.key, table.key_index) = (Vec::new(), None);
    }
    if !table.key.is_empty() || table.engine == Engine::Sqlite {
        return Ok(());
    }

    let age = policy.age.as_ref().and_then(|age| table.find(&age.column));
    let indexes = driver.indexes(&table.name).await?;
    let usable = indexes.iter().map(|index| (index, usable_parts(table, index)));
    let best = usable.filter(|(_, parts)| !parts.is_empty()).max_by_key(|(index, parts)| {
        (Some(parts[0].column) == age, index.unique, parts.len(), std::cmp::Reverse(&index.name))
    });
    let indexed: Vec<usize> =
        best.iter().flat_map(|(_, parts)| parts).map(|part| part.column).collect();
    // A row whose age is NULL never expires.
    let is_set = |column: &usize| !table.columns[*column].nullable || Some(*column) == age;
    let others = age.into_iter().chain(0..table.columns.len());
    let others = others.filter(|column| is_comparable(&table.columns[*column]));

    if table.engine == Engine::Postgres {
        let mut in_history: Vec<_> = others.clone().filter(is_set).take(1).collect();
        let mut in_restore = indexed;
        if in_restore.is_empty() {
            in_restore.extend(others.take(1));
        }
        if driver.pages(&table.name).await?.is_some() {
            let column = table.derive("_position", "tid", Type::Text, Derived::Position);
            table.derive("_version", "text", Type::Text, Derived::Version);
            if has_heirs {
                table.derive("_heir", "text", Type::Text, Derived::Heir);
            }
            let walk = vec![KeyPart { column, descending: false }];
            in_history.push(column);
            let spans_tables = has_heirs || is_partitioned;
            root.keyless = Some(Keyless { walk, in_history, in_restore, spans_tables });
        }
    } else if let Some((index, walk)) = best {
        let mut in_history: Vec<_> = indexed.iter().copied().filter(is_set).collect();
        if in_history.is_empty() {
            in_history.extend(others.filter(is_set).take(1));
        }
        table.key_index = Some(index.name.clone());
        root.keyless = Some(Keyless { walk, in_history, in_restore: indexed, spans_tables: false });
    }
    Ok(())
}

/// The index's leading columns, as far as literals find exactly their rows.
fn usable_parts(table: &Table, index: &Index) -> Vec<KeyPart> {
    let part = |(name, descending): &(String, bool)| {
        let column = table.find(name).filter(|column| is_comparable(&table.columns[*column]))?;
        Some(KeyPart { column, descending: *descending })
    };
    index.columns.iter().filter(|_| index.ordered && !index.prefixed).map_while(part).collect()
}

/// Whether the type has an equality and an order that a literal takes part in.
pub fn is_comparable(column: &Column) -> bool {
    let declared = column.declared_type();
    let texts =
        ["text", "character", "character varying", "char", "varchar", "uuid", "inet", "numeric"];
    match column.kind {
        Type::Text => declared.is(&texts) && !column.declared.ends_with(']'),
        Type::Bytes => declared.is(&["bytea", "binary", "varbinary"]),
        _ => is_not_float(column),
    }
}
