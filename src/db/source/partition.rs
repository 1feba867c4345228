//! Finding range partitions that are past the cutoff, and moving one out of its table and back.

mod put_back;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::predicate::column_of;
use super::session::Session;
use crate::db::session::is_multi_primary;
use crate::db::{Driver, Selection, catalog};
use crate::error::{Kind, Result};
use crate::row::Value;
use crate::schema::{Column, Engine, Table, TableName, Type};
use crate::selector::Age;

/// All that it takes to put a partition back. The log holds it while the partition is out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    /// On MySQL the schema is the table's.
    pub name: TableName,
    pub table: TableName,
    /// The table that holds its rows while it is out. No application knows the name.
    pub private: TableName,
    /// PostgreSQL's `FOR VALUES` clause.
    pub bound: String,
    /// On MySQL: which rows the partition took when it was exchanged, as a digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
}

/// Partitions of a table that is split by its age column, whose whole range is before the cutoff.
pub async fn expired(
    driver: &mut dyn Driver,
    selection: &Selection,
    cutoff: Timestamp,
) -> Result<Vec<Partition>> {
    let (table, dialect) = (selection.family.root(), driver.dialect());
    let Some(age) = selection.age.as_ref().filter(|_| !selection.family.has_children()) else {
        return Ok(Vec::new());
    };
    let column = column_of(table, &age.column)?;
    let Some(at_cutoff) = value_at(age, column, cutoff) else { return Ok(Vec::new()) };
    // A cluster runs DDL at once on every node, and aborts each open transaction on the table.
    if is_multi_primary(driver).await? {
        return Ok(Vec::new());
    }
    let found = match dialect.engine() {
        Engine::Postgres => expired_on_postgres(driver, table, column, at_cutoff).await?,
        Engine::Mysql | Engine::Mariadb => {
            expired_on_mysql(driver, table, column, at_cutoff).await?
        }
        Engine::Sqlite => Vec::new(),
    };
    let partition = |(name, bound): (TableName, String)| Partition {
        private: TableName {
            schema: name.schema.clone(),
            name: format!("_ebbtide_{:016x}", fastrand::u64(..)),
        },
        table: table.name.clone(),
        name,
        bound,
        layout: None,
    };
    Ok(found.into_iter().map(partition).collect())
}

/// What the age column holds at an instant. It only picks candidates: every row is checked again.
fn value_at(age: &Age, column: &Column, at: Timestamp) -> Option<Value<'static>> {
    let local =
        at.as_microsecond() + i64::from(age.time_zone()?.to_offset(at).seconds()) * 1_000_000;
    match column.kind {
        Type::TimestampUtc => Some(Value::Timestamp(at.as_microsecond())),
        Type::Timestamp => Some(Value::Timestamp(local)),
        Type::Date => Some(Value::Date(local.div_euclid(86_400_000_000) as i32)),
        _ => age.number_at(at).map(|number| Value::Int(number as i64)),
    }
}

async fn expired_on_postgres(
    driver: &mut dyn Driver,
    table: &Table,
    column: &Column,
    at_cutoff: Value<'_>,
) -> Result<Vec<(TableName, String)>> {
    let dialect = driver.dialect();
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
    let rows = driver.query(&sql).await?.into_iter().map(<[Option<String>; 3]>::try_from);
    Ok(rows
        .flatten()
        .filter_map(|[schema, name, bound]| {
            Some((TableName { schema: schema?, name: name? }, bound?))
        })
        .collect())
}

async fn expired_on_mysql(
    driver: &mut dyn Driver,
    table: &Table,
    column: &Column,
    at_cutoff: Value<'_>,
) -> Result<Vec<(TableName, String)>> {
    let dialect = driver.dialect();
    let sql = format!(
        "SELECT PARTITION_NAME, PARTITION_EXPRESSION, PARTITION_DESCRIPTION FROM information_schema.PARTITIONS
         WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} AND PARTITION_METHOD LIKE 'RANGE%' AND SUBPARTITION_NAME IS NULL
         ORDER BY PARTITION_ORDINAL_POSITION",
        dialect.text(&table.name.schema),
        dialect.text(&table.name.name)
    );
    let mut partitions = driver.query(&sql).await?;
    // A table cannot lose its last partition.
    partitions.pop();
    let mut cutoff = String::new();
    dialect.literal(column, at_cutoff, &mut cutoff);
    let mut expired = Vec::new();
    for row in partitions {
        let Ok([Some(name), Some(expression), Some(bound)]) = <[_; 3]>::try_from(row) else {
            break;
        };
        if !only_grows(&expression, &column.name) {
            break;
        }
        let cast = if matches!(at_cutoff, Value::Int(_)) { "SIGNED" } else { "DATETIME(6)" };
        let test = format!(
            "SELECT 1 FROM (SELECT CAST({cutoff} AS {cast}) AS {}) AS _at WHERE ({expression}) >= ({bound})",
            dialect.name(&column.name)
        );
        match driver.query(&test).await {
            Ok(rows) if !rows.is_empty() => {
                expired.push((TableName { schema: table.name.schema.clone(), name }, bound))
            }
            // The expression names another column, so the table is not split by age alone.
            Err(error) if !matches!(error.kind, Kind::SchemaChanged | Kind::Failed) => {
                return Err(error);
            }
            _ => break,
        }
    }
    Ok(expired)
}

/// Under `MONTH(…)` and its like, a partition that is past the cutoff takes rows again next year.
fn only_grows(expression: &str, column: &str) -> bool {
    let expression = expression.replace(['`', '"'], "").to_lowercase();
    let calls = expression.trim_end_matches(')').strip_suffix(&column.to_lowercase());
    matches!(
        calls,
        Some(
            "" | "to_days(" | "to_seconds(" | "year(" | "unix_timestamp(" | "floor(unix_timestamp("
        )
    )
}

/// Which rows a session's statements see.
pub enum PartitionView<'a> {
    Table,
    Attached(&'a Partition),
    Private(&'a Partition),
}

impl Session {
    pub fn look_at(&mut self, view: PartitionView<'_>) {
        let (dialect, root) = (&self.text.dialect, &self.text.root);
        let table = dialect.table(&self.text.selection.family.root().name);
        self.text.from = match view {
            PartitionView::Table => table,
            PartitionView::Attached(partition) if dialect.engine().speaks_mysql() => {
                format!("{table} PARTITION ({})", dialect.name(&partition.name.name))
            }
            PartitionView::Attached(Partition { name, .. })
            | PartitionView::Private(Partition { private: name, .. }) => {
                format!("{} AS {root}", dialect.table(name))
            }
        };
    }

    pub async fn has_rows_in(&mut self, partition: &Partition) -> Result<bool> {
        self.look_at(PartitionView::Attached(partition));
        self.has_rows(&self.text.from.clone()).await
    }

    /// Whether the partition exists, and has at least this many rows.
    pub async fn has_at_least(&mut self, partition: &Partition, rows: u64) -> Result<bool> {
        self.look_at(PartitionView::Attached(partition));
        let skipped = rows.saturating_sub(1);
        let sql = format!("SELECT 1 FROM {} LIMIT 1 OFFSET {skipped}", self.text.from);
        self.look_at(PartitionView::Table);
        let found = self.driver.query(&sql).await.map(|rows| !rows.is_empty());
        match found {
            Err(error) if matches!(error.kind, Kind::SchemaChanged | Kind::Failed) => Ok(false),
            found => found,
        }
    }

    /// Whether the rows in view hold the table's highest automatic id. Exchanging them on MySQL
    /// would wind the counter back, and give the application ids that it has had before.
    pub async fn holds_highest_id(&mut self) -> Result<bool> {
        let (dialect, table) = (&self.text.dialect, &self.text.selection.family.root().name);
        if !dialect.engine().speaks_mysql() {
            return Ok(false);
        }
        let Some(id) = catalog::traits(&mut *self.driver, table).await?.auto_increment else {
            return Ok(false);
        };
        let highest = |from: &str| format!("(SELECT MAX({}) FROM {from})", dialect.name(&id));
        let sql = format!(
            "SELECT 1 FROM DUAL WHERE {} = {}",
            highest(&self.text.from),
            highest(&dialect.table(table))
        );
        Ok(!self.driver.query(&sql).await?.is_empty())
    }

    /// Moves the partition's rows to the private table. It gives up rather than queue for its lock.
    pub async fn detach(&mut self, partition: &Partition) -> Result<()> {
        let dialect = self.text.dialect.clone();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        if dialect.engine().speaks_mysql() {
            self.driver.execute(&format!("CREATE TABLE {private} LIKE {table}")).await?;
            self.driver.execute(&format!("ALTER TABLE {private} REMOVE PARTITIONING")).await?;
            return self.exchange(partition, "").await;
        }
        let name = dialect.table(&partition.name);
        self.atomically(&[
            format!("ALTER TABLE {table} DETACH PARTITION {name}"),
            format!("ALTER TABLE {name} RENAME TO {}", dialect.name(&partition.private.name)),
        ])
        .await
    }

    pub async fn drop_private(&mut self, partition: &Partition) -> Result<()> {
        self.driver
            .execute(&format!("DROP TABLE {}", self.text.dialect.table(&partition.private)))
            .await
            .map(drop)
    }

    /// Drops the partition that MySQL's exchange left empty, unless a row has arrived in it.
    pub async fn drop_if_empty(&mut self, partition: &Partition) -> Result<()> {
        let dialect = self.text.dialect.clone();
        if !dialect.engine().speaks_mysql() {
            return Ok(());
        }
        let (table, name) = (dialect.table(&partition.table), dialect.name(&partition.name.name));
        self.driver.execute(&format!("LOCK TABLES {table} WRITE")).await?;
        let dropped = match self.has_rows(&format!("{table} PARTITION ({name})")).await {
            Ok(false) => self
                .driver
                .execute(&format!("ALTER TABLE {table} DROP PARTITION {name}"))
                .await
                .map(drop),
            other => other.map(drop),
        };
        self.driver.execute("UNLOCK TABLES").await?;
        dropped
    }

    async fn exchange(&mut self, partition: &Partition, option: &str) -> Result<()> {
        let dialect = &self.text.dialect;
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        let name = dialect.name(&partition.name.name);
        self.driver
            .execute(&format!(
                "ALTER TABLE {table} EXCHANGE PARTITION {name} WITH TABLE {private}{option}"
            ))
            .await
            .map(drop)
    }

    async fn has_rows(&mut self, from: &str) -> Result<bool> {
        Ok(!self.driver.query(&format!("SELECT 1 FROM {from} LIMIT 1")).await?.is_empty())
    }

    async fn atomically(&mut self, statements: &[String]) -> Result<()> {
        self.driver.begin().await?;
        for statement in statements {
            if let Err(error) = self.driver.execute(statement).await {
                self.driver.rollback().await?;
                return Err(error);
            }
        }
        self.driver.commit().await
    }
}
