//! Detaching a partition of PostgreSQL, which is a table of its own.

use async_trait::async_trait;

use super::client::Postgres;
use crate::db::driver::{Client, Partition, Partitioning};
use crate::model::error::{Error, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Table, TableName};

const DIVISION_BY_ZERO: &str = "22012";

#[async_trait]
impl Partitioning for Postgres {
    fn partitions_are_tables(&self) -> bool {
        true
    }

    async fn partitions_before(
        &mut self,
        table: &Table,
        column: &Column,
        at_cutoff: Value<'_>,
    ) -> Result<Vec<(TableName, String)>> {
        let dialect = self.dialect();
        let mut cutoff = String::new();
        dialect.literal(column, at_cutoff, &mut cutoff);
        let sql = format!(
            "SELECT nspname, relname, bound FROM (
               SELECT n.nspname, c.relname, pg_get_expr(c.relpartbound, c.oid) AS bound,
                      substring(pg_get_expr(c.relpartbound, c.oid) FROM {upper})::{declared} AS upper
               FROM pg_partitioned_table p
               JOIN pg_attribute a ON a.attrelid = p.partrelid AND a.attnum = p.partattrs[0]
               JOIN pg_inherits i ON i.inhparent = p.partrelid
               JOIN pg_class c ON c.oid = i.inhrelid AND c.relkind = 'r'
               JOIN pg_namespace n ON n.oid = c.relnamespace
               WHERE p.partrelid = to_regclass({table}) AND p.partstrat = 'r' AND p.partnatts = 1 AND a.attname = {name}
                 AND NOT EXISTS (SELECT FROM pg_depend WHERE refobjid = c.oid AND classid = 'pg_rewrite'::regclass)
               OFFSET 0
             ) AS partitions WHERE upper <= {cutoff} ORDER BY upper",
            upper = dialect.text("TO [(]'?([-0-9][^')]*)'?[)]$"),
            declared = column.declared,
            table = dialect.text(&dialect.table(&table.name)),
            name = dialect.text(&column.name),
        );
        let rows = self.query(&sql).await?.into_iter().map(<[Option<String>; 3]>::try_from);
        Ok(rows
            .flatten()
            .filter_map(|[schema, name, bound]| {
                Some((TableName { schema: schema?, name: name? }, bound?))
            })
            .collect())
    }

    async fn holds_highest_id(&mut self, _table: &TableName, _from: &str) -> Result<bool> {
        Ok(false)
    }

    async fn prepare_return(&mut self, partition: &Partition) -> Result<Option<Partition>> {
        Ok(Some(partition.clone()))
    }

    fn statements_to_drop(&self, partition: &Partition) -> Vec<String> {
        self.detach_sql(partition).into_iter().chain([self.drop_private_sql(partition)]).collect()
    }

    async fn detach(&mut self, partition: &Partition) -> Result<()> {
        let dialect = self.dialect();
        let name = dialect.table(&partition.name);
        // The logged bound is the one that it is put back with. A division by zero ends the transaction.
        let same_bound = format!(
            "SELECT 1 / count(*) FROM pg_class WHERE oid = to_regclass({})
                AND pg_get_expr(relpartbound, oid) = {}",
            dialect.text(&name),
            dialect.text(&partition.bound)
        );
        let [lock, detach, rename] = self.detach_sql(partition);
        let detached = self.atomically(&[lock, same_bound, detach, rename]).await;
        detached.map_err(|error| match error.sql_code.as_deref() {
            Some(DIVISION_BY_ZERO) => Error::failed("its bounds have changed"),
            _ => error,
        })
    }

    async fn drop_if_empty(&mut self, _partition: &Partition) -> Result<()> {
        Ok(())
    }

    async fn put_back(&mut self, partition: &Partition, columns: &str, _key: &str) -> Result<()> {
        self.attach_or_insert(partition, columns).await
    }

    async fn unfence(&mut self, partition: &Partition) -> Result<()> {
        self.drop_fence(partition).await
    }
}

impl Postgres {
    fn detach_sql(&self, partition: &Partition) -> [String; 3] {
        let dialect = self.dialect();
        let (table, name) = (dialect.table(&partition.table), dialect.table(&partition.name));
        [
            format!("LOCK TABLE ONLY {table}"),
            format!("ALTER TABLE {table} DETACH PARTITION {name}"),
            format!("ALTER TABLE {name} RENAME TO {}", dialect.name(&partition.private.name)),
        ]
    }
}
