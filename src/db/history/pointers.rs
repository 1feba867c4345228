//! Filling in the references of restored rows, once the rows that they lead to are there.

use super::table::HistoryTable;
use crate::db::driver::Driver;
use crate::db::sql::qualify;
use crate::model::error::Result;
use crate::model::row::Row;

impl HistoryTable {
    /// Each of `rows` is a key, and then the values of the columns in `pointers`. A row whose
    /// pointers are no longer all NULL is left alone.
    pub async fn fill_pointers(
        &self,
        driver: &mut dyn Driver,
        pointers: &[usize],
        rows: &[Row<'_>],
    ) -> Result<()> {
        let (dialect, table) = (driver.dialect(), &self.table);
        let (keys, width) = (self.keys(&*dialect), table.key.len());
        let alias = dialect.name(&table.name.name);
        let mut test = keys.among(&rows.iter().map(|row| row.split(width).0).collect());
        let mut set = Vec::new();
        for (position, column) in pointers.iter().map(|at| &table.columns[*at]).enumerate() {
            let mut cases = format!("{} = CASE", dialect.name(&column.name));
            for (key, values) in rows.iter().map(|row| row.split(width)) {
                let Some(value) = values.get(position) else { continue };
                cases += &format!(" WHEN {} THEN ", keys.equals(key));
                dialect.literal(column, value, &mut cases);
            }
            set.push(cases + " END");
            test += &format!(" AND {} IS NULL", qualify(&*dialect, &alias, &column.name));
        }
        let is_pointer = |name: &String| pointers.iter().any(|at| table.columns[*at].name == *name);
        for name in
            driver.self_updating_columns(&table.name).await?.iter().filter(|it| !is_pointer(it))
        {
            set.push(format!("{0} = {0}", dialect.name(name)));
        }
        let update =
            format!("UPDATE {} SET {} WHERE {test}", dialect.table(&table.name), set.join(", "));
        driver.atomically(&[update]).await
    }
}
