//! ATTACH scans the partition and the default partition under its locks, unless valid constraints
//! prove where the rows are. So those constraints are validated first, which blocks no write.
//! The one on the default partition is its fence: it keeps out new rows of the partition's range.

use super::client::Postgres;
use super::dialect::oid;
use crate::db::driver::{Client, Partition, cell, first_row, no_longer_fits};
use crate::model::error::{Error, Kind, Result};

/// For locks that keep only autovacuum waiting. It yields after `deadlock_timeout`.
const OUTWAIT_VACUUM: &str = "SET LOCAL lock_timeout = '5s'";
/// An ATTACH that takes longer is building an index that the table has gained meanwhile.
const BE_BRIEF: &str = "SET LOCAL lock_timeout = '200ms'; SET LOCAL statement_timeout = '1s'";
const SLOW_ATTACH_TRIES: usize = 3;

impl Postgres {
    pub(super) async fn attach_or_insert(
        &mut self,
        partition: &Partition,
        columns: &str,
    ) -> Result<()> {
        match self.attach(partition).await {
            Err(error)
                if no_longer_fits(&error)
                    || matches!(error.kind, Kind::Constraint | Kind::Interrupted) => {}
            attached => return attached,
        }
        let dialect = self.dialect();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        // A default partition with no valid fence already has rows of this range, so these go there.
        if self.default_partition(partition).await?.is_none_or(|default| default.is_proven) {
            let (name, bound) = (dialect.table(&partition.name), &partition.bound);
            match self.execute(&format!("CREATE TABLE {name} PARTITION OF {table} {bound}")).await {
                // Some partition covers the range already. If none does, the insert says so.
                Err(error) if no_longer_fits(&error) => {}
                created => _ = created?,
            }
        }
        self.drop_fence(partition).await?;
        let insert = format!(
            "{OUTWAIT_VACUUM}; LOCK {private}; SET LOCAL lock_timeout = '200ms';
             INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {private};
             DROP TABLE {private}"
        );
        self.execute_slow(&insert).await
    }

    async fn attach(&mut self, partition: &Partition) -> Result<()> {
        let dialect = self.dialect();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        let (name, check) = (dialect.table(&partition.name), dialect.name(&partition.private.name));
        let (range, of_table) = self.conditions(partition).await?;
        let validate =
            |on: &str| format!("{OUTWAIT_VACUUM}; ALTER TABLE {on} VALIDATE CONSTRAINT {check}");
        if self.constraint(partition, &oid(&partition.private)).await?.is_none() {
            let add = format!(
                "ALTER TABLE {private} ADD CONSTRAINT {check} CHECK ({range} AND {of_table}) NOT VALID"
            );
            self.atomically(&[OUTWAIT_VACUUM.to_owned(), add]).await?;
        }
        self.execute_slow(&validate(&private)).await?;
        let mut attach = vec![
            OUTWAIT_VACUUM.to_owned(),
            format!("ALTER TABLE {private} RENAME TO {}", dialect.name(&partition.name.name)),
            BE_BRIEF.to_owned(),
            format!("ALTER TABLE {table} ATTACH PARTITION {name} {}", partition.bound),
            format!("ALTER TABLE {name} DROP CONSTRAINT {check}"),
        ];
        if let Some(DefaultPartition { quoted, is_fenced, is_ours: true, .. }) =
            self.default_partition(partition).await?
        {
            if !is_fenced {
                let fence = format!(
                    "ALTER TABLE {quoted} ADD CONSTRAINT {check} CHECK (NOT ({range})) NOT VALID"
                );
                self.execute(&fence).await?;
            }
            self.execute_slow(&validate(&quoted)).await?;
            attach.push(format!("ALTER TABLE {quoted} DROP CONSTRAINT {check}"));
        }
        for _ in 1..SLOW_ATTACH_TRIES {
            match self.atomically(&attach).await {
                Err(error) if error.kind == Kind::Interrupted => {}
                attached => return attached,
            }
        }
        self.atomically(&attach).await
    }

    /// Lets the default partition take rows of the partition's range again.
    pub(super) async fn drop_fence(&mut self, partition: &Partition) -> Result<()> {
        if let Some(default) = self.default_partition(partition).await?.filter(|it| it.is_fenced) {
            let check = self.dialect().name(&partition.private.name);
            self.execute(&format!("ALTER TABLE {} DROP CONSTRAINT {check}", default.quoted))
                .await?;
        }
        Ok(())
    }

    /// What the partition's rows meet: its own range, and the table's if that is a partition too.
    async fn conditions(&mut self, partition: &Partition) -> Result<(String, String)> {
        let sql = format!(
            "SELECT quote_ident(attname), coalesce(pg_get_partition_constraintdef(partrelid), 'true')
             FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]
             WHERE partrelid = {}",
            oid(&partition.table)
        );
        let rows = self.query(&sql).await?;
        let bounds = partition.bound.strip_prefix("FOR VALUES FROM (");
        let bounds = bounds.and_then(|it| it.strip_suffix(')')?.split_once(") TO ("));
        let (Some(row), Some((lower, upper))) = (rows.first(), bounds) else {
            return Err(Error::failed("the table is no longer partitioned by a range"));
        };
        let column = cell(row, 0);
        let mut range = format!("{column} IS NOT NULL AND {column} < {upper}");
        if lower != "MINVALUE" {
            range += &format!(" AND {column} >= {lower}");
        }
        Ok((range, cell(row, 1).to_owned()))
    }

    async fn default_partition(
        &mut self,
        partition: &Partition,
    ) -> Result<Option<DefaultPartition>> {
        let sql = format!(
            "SELECT c.oid, c.oid::regclass, pg_has_role(relowner, 'USAGE')
             FROM pg_partitioned_table JOIN pg_class c ON c.oid = partdefid WHERE partrelid = {}",
            oid(&partition.table)
        );
        let Some(row) = self.query(&sql).await?.pop() else { return Ok(None) };
        let fence = self.constraint(partition, cell(&row, 0)).await?;
        Ok(Some(DefaultPartition {
            quoted: cell(&row, 1).to_owned(),
            is_ours: cell(&row, 2) == "t",
            is_fenced: fence.is_some(),
            is_proven: fence == Some(true),
        }))
    }

    /// Whether our constraint on a table is valid, if it has one.
    async fn constraint(&mut self, partition: &Partition, table_oid: &str) -> Result<Option<bool>> {
        let name = self.dialect().text(&partition.private.name);
        let sql = format!(
            "SELECT convalidated FROM pg_constraint WHERE conrelid = {table_oid} AND conname = {name}"
        );
        let rows = self.query(&sql).await?;
        Ok((!rows.is_empty()).then(|| cell(first_row(&rows), 0) == "t"))
    }
}

struct DefaultPartition {
    quoted: String,
    /// This account may alter it.
    is_ours: bool,
    /// Our constraint keeps new rows of the partition's range out of it.
    is_fenced: bool,
    /// That constraint is validated, so it has no such rows.
    is_proven: bool,
}
