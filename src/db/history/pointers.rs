//! Filling in the references of restored rows, once the rows that they lead to are there.

use super::table::HistoryTable;
use crate::db::driver::Driver;
use crate::db::sql::qualify;
use crate::model::error::Result;
use crate::model::row::{Row, Value};

impl HistoryTable {
    /// Each of `rows` is a key, and then the values of the columns in `pointers`. A pointer that is
    /// no longer NULL is left alone. `only` is the position in `pointers` of the one to fill in.
    pub async fn fill_pointers(
        &self,
        driver: &mut dyn Driver,
        (pointers, only): (&[usize], Option<usize>),
        rows: &[Row<'_>],
    ) -> Result<()> {
        let (dialect, table) = (driver.dialect(), &self.table);
        let (keys, width) = (self.keys(&*dialect), table.key.len());
        let alias = dialect.name(&table.name.name);
        let mut self_updating = driver.self_updating_columns(&table.name).await?;
        let (mut set, mut nulls) = (Vec::new(), Vec::new());
        for (position, column) in pointers.iter().map(|at| &table.columns[*at]).enumerate() {
            let mut cases = String::new();
            for (key, values) in rows.iter().map(|row| row.split(width)) {
                let Some(value) = values.get(position).filter(|it| *it != Value::Null) else {
                    continue;
                };
                cases += &format!(" WHEN {} THEN ", keys.equals(key));
                dialect.literal(column, value, &mut cases);
            }
            if cases.is_empty() || only.is_some_and(|only| only != position) {
                continue;
            }
            let name = dialect.name(&column.name);
            set.push(format!("{name} = CASE WHEN {name} IS NOT NULL THEN {name}{cases} END"));
            nulls.push(format!("{} IS NULL", qualify(&*dialect, &alias, &column.name)));
            self_updating.retain(|other| *other != column.name);
        }
        if set.is_empty() {
            return Ok(());
        }
        set.extend(self_updating.iter().map(|name| format!("{0} = {0}", dialect.name(name))));
        let among = keys.among(&rows.iter().map(|row| row.split(width).0).collect());
        let (from, set, nulls) = (self.own_rows(&*dialect), set.join(", "), nulls.join(" OR "));
        driver.atomically(&[format!("UPDATE {from} SET {set} WHERE {among} AND ({nulls})")]).await
    }
}
