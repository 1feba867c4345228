//! Guesses polymorphic children: rows that name their parent's table in one column, and its id in
//! another.

use super::id_column::id_column;
use crate::db::driver::{Driver, first_cells};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Table, Type};

/// How many rows are read to learn which kinds of parent a table has.
const SAMPLED_ROWS: usize = 10_000;

pub struct PolymorphicChild {
    pub table: String,
    /// The child's column, and its parent's.
    pub on: (String, String),
    pub clause: String,
}

/// Gives each child with the position of its parent in `tables`.
pub(super) async fn children(
    driver: &mut dyn Driver,
    tables: &[&Table],
) -> Result<Vec<(usize, PolymorphicChild)>> {
    let (dialect, mut found) = (driver.dialect(), Vec::new());
    let mut keys = Vec::new();
    for table in tables {
        keys.push(id_column(driver, table).await?);
    }
    for child in tables {
        for id in &child.columns {
            let Some(kind) = child.kind_column_of(&id.name).filter(|it| it.kind == Type::Text)
            else {
                continue;
            };
            let (column, from) = (dialect.name(&kind.name), dialect.table(&child.name));
            let sample = format!("SELECT {column} FROM {from} LIMIT {SAMPLED_ROWS}");
            let kinds =
                match driver.query(&format!("SELECT DISTINCT * FROM ({sample}) AS _s")).await {
                    Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => continue,
                    rows => first_cells(&rows?),
                };
            for (position, parent) in tables.iter().enumerate() {
                let Some(key) = keys[position].map(|key| &parent.columns[key]) else { continue };
                let fits = !dialect.syntax().has_typed_columns
                    || key.kind == id.kind
                    || key.kind.is_integer() && id.kind.is_integer();
                let mut own = kinds.iter().filter(|kind| names_table(kind, &parent.name.name));
                if let (Some(value), None, true) = (own.next(), own.next(), fits)
                    && parent.name != child.name
                {
                    let on = (id.name.clone(), key.name.clone());
                    let clause = format!("{column} = {}", dialect.text(value));
                    found.push((
                        position,
                        PolymorphicChild { table: child.label.clone(), on, clause },
                    ));
                }
            }
        }
    }
    Ok(found)
}

/// Whether a class, such as `BlogPost` or `App\Models\BlogPost`, is that of `blog_posts`.
fn names_table(class: &str, table: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace('_', "");
    let (class, table) =
        (plain(class.rsplit(['\\', ':', '.']).next().unwrap_or(class)), plain(table));
    table.strip_prefix(&class).is_some_and(|end| ["", "s", "es"].contains(&end))
        || class.strip_suffix('y').is_some_and(|stem| table == format!("{stem}ies"))
}
