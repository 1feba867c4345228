//! History tables on PostgreSQL.

use async_trait::async_trait;
use sqlx::PgConnection;

use super::catalog::{extensions, publications};
use super::client::Postgres;
use super::dialect::{PostgresDialect, oid, with_tree};
use super::{tables, values};
use crate::db::dialect::Dialect;
use crate::db::driver::{
    Catalog, Client, DurabilityRisk, HistoryStorage, InsertRules, Role, ServerId, cell,
    first_cells, first_row, table_name, without_value,
};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Row, Rows};
use crate::model::schema::{Column, Table, TableName};

/// How much COPY data is sent at a time.
const COPY_BYTES: usize = 256 << 10;

#[async_trait]
impl HistoryStorage for Postgres {
    async fn prepare_to_write(&mut self) -> Result<()> {
        Ok(())
    }

    async fn create_like(&mut self, name: &TableName, model: &Table) -> Result<()> {
        tables::create_like(self, name, model).await
    }

    async fn allow_removal(&mut self, name: &TableName, is_rehearsal: bool) -> Result<()> {
        publications::identify(self, name, is_rehearsal).await
    }

    async fn insert(&mut self, name: &TableName, columns: &[&Column], rows: &Rows) -> Result<()> {
        let names: Vec<_> = columns.iter().map(|it| PostgresDialect.name(&it.name)).collect();
        let statement =
            format!("COPY {} ({}) FROM STDIN", PostgresDialect.table(name), names.join(", "));
        let mut connection = self.link.take()?;
        let outcome = self.link.within(copy_in(&mut connection, &statement, columns, rows)).await;
        let copied = self.link.settle(connection, outcome).inspect_err(|_| {
            // After a failed COPY, sqlx can be one reply behind for good. A writer that holds no
            // lock has nothing to lose but its transaction, so its rollback dials again.
            let answered = self.link.discard().is_some();
            self.lost_to_copy = answered && self.link.role == Role::Write && self.locks.is_empty();
        });
        let copied = copied
            .map_err(|error| if is_about_a_value(&error) { without_value(error) } else { error })?;
        if copied != rows.len() as u64 {
            let message = format!("a trigger on {} turned some inserted rows away", name.name);
            return Err(Error::new(Kind::Constraint, message));
        }
        Ok(())
    }

    async fn insert_rules(&mut self, name: &TableName) -> Result<InsertRules> {
        let table = oid(name);
        let required = format!(
            "SELECT attname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
             WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped AND attnotnull
               AND NOT atthasdef AND attidentity = '' AND typdefaultbin IS NULL"
        );
        let references = format!(
            "SELECT k.oid, nspname, relname, own.attname, other.attname
             FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid
               JOIN pg_namespace n ON n.oid = relnamespace CROSS JOIN generate_subscripts(conkey, 1) part
               JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[part]
               JOIN pg_attribute other ON other.attrelid = confrelid AND other.attnum = confkey[part]
             WHERE conrelid = {table} AND contype = 'f' AND conparentid = 0 ORDER BY k.oid, part"
        );
        let checks = format!("pg_constraint WHERE conrelid = {table} AND contype IN ('c', 'x')");
        Ok(InsertRules {
            required: first_cells(&self.query(&required).await?),
            references: InsertRules::references_in(&self.query(&references).await?),
            has_checks: self.has_rows(&checks).await?,
        })
    }

    async fn as_stored(&mut self, column: &Column, texts: &[&str]) -> Result<Vec<Option<String>>> {
        let cast = [(format!("value::{}", column.declared), column)];
        let text = |row: Row<'_>| Some(row.get(0)?.to_string());
        match self.fetch_all(&PostgresDialect.select(&cast, &listed(texts))).await {
            Ok(rows) => Ok(rows.iter().map(text).collect()),
            Err(error) if is_about_a_value(&error) => Err(without_value(error)),
            Err(error) => Err(error),
        }
    }

    async fn collation_keys(&mut self, column: &Column, texts: &[&str]) -> Result<Vec<String>> {
        let is_padded = column.declared_type().is(&["character", "bpchar"]);
        let texts: Vec<_> = texts
            .iter()
            .map(|text| if is_padded { text.trim_end_matches(' ') } else { text })
            .collect();
        let key = match &column.collation {
            // Under such a collation, the hash is that of the sort key.
            Some(name) if column.nondeterministic => {
                format!("hashtextextended(value COLLATE {name}, 0)")
            }
            _ if column.ignores_case => "lower(value)".to_owned(),
            _ => return Ok(texts.into_iter().map(str::to_owned).collect()),
        };
        Ok(first_cells(&self.query(&format!("SELECT {key} FROM {}", listed(&texts))).await?))
    }

    async fn with_descendants(&mut self, name: &TableName) -> Result<Vec<TableName>> {
        let dialect = self.dialect();

        let sql = format!(
            "WITH RECURSIVE tree (oid, depth) AS (SELECT to_regclass({})::oid, 0
               UNION ALL SELECT inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid)
             SELECT nspname, relname FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY depth",
            dialect.text(&dialect.table(name))
        );
        Ok(self.query(&sql).await?.iter().map(|row| table_name(row)).collect())
    }

    async fn why_it_may_mirror(&mut self) -> Result<Option<&'static str>> {
        Ok(None)
    }

    async fn why_unfit_for_history(
        &mut self,
        name: &TableName,
        is_top: bool,
    ) -> Result<Option<String>> {
        if extensions::is_distributed(self, name).await? {
            return Ok(Some("is distributed by Citus, whose workers miss our settings".to_owned()));
        }
        let sql = format!(
            "SELECT CASE WHEN relkind NOT IN ('r', 'p') THEN 'is not an ordinary table'
                         WHEN relpersistence <> 'p' THEN 'is emptied by a crash'
                         WHEN {is_top} AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) THEN 'is part of another table'
                         WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid) THEN 'follows a publication' END
             FROM pg_class c WHERE c.oid = to_regclass({})",
            PostgresDialect.text(&PostgresDialect.table(name))
        );
        Ok(self.query(&sql).await?.into_iter().flatten().flatten().last())
    }

    async fn storage_fingerprint(
        &mut self,
        names: &[&TableName],
        _opened: &ServerId,
    ) -> Result<String> {
        let mut fingerprint = self.fingerprint(names).await?;
        for name in names {
            let sql = format!(
                "{} SELECT oid FROM pg_class WHERE oid = ANY (ARRAY(TABLE tree))
               AND (relpersistence <> 'p' OR relkind NOT IN ('r', 'p')) ORDER BY oid",
                with_tree(name)
            );
            fingerprint += &first_cells(&self.query(&sql).await?).join(",");
        }
        Ok(fingerprint)
    }

    async fn durability_risk(&mut self) -> Result<Option<DurabilityRisk>> {
        let sql = "SELECT current_setting('fsync'), current_setting('synchronous_commit')";
        let rows = self.query(sql).await?;
        match (cell(first_row(&rows), 0), cell(first_row(&rows), 1)) {
            ("off", _) => Ok(Some(DurabilityRisk {
                setting: "fsync = off".to_owned(),
                remedy: "ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();".to_owned(),
            })),
            // A new session overrides it, so it was turned off since we connected.
            (_, "off") => Err(Error::new(
                Kind::Disconnected,
                "the destination's synchronous_commit was turned off",
            )),
            _ => Ok(None),
        }
    }

    async fn wait_for_flush(&mut self) -> Result<Option<DurabilityRisk>> {
        self.durability_risk().await
    }
}

/// A data exception, the syntax error that some types raise for their input, or a key that is too
/// long for an index.
fn is_about_a_value(error: &Error) -> bool {
    let code = error.sql_code.as_deref().unwrap_or_default();
    error.kind == Kind::Failed && (code.starts_with("22") || matches!(code, "42601" | "54000"))
}

/// What follows FROM to give the texts in order, as `value`.
fn listed(texts: &[&str]) -> String {
    let texts: Vec<_> = texts.iter().map(|text| PostgresDialect.text(text)).collect();
    let array = texts.join(",");
    format!("unnest(ARRAY[{array}]::text[]) WITH ORDINALITY given (value, place) ORDER BY place")
}

async fn copy_in(
    connection: &mut PgConnection,
    statement: &str,
    columns: &[&Column],
    rows: &Rows,
) -> sqlx::Result<u64> {
    let mut copy = connection.copy_in_raw(statement).await?;
    let mut data = Vec::new();
    for row in rows.iter() {
        values::copy_line(columns, row, &mut data);
        if data.len() >= COPY_BYTES {
            copy.send(data.as_slice()).await?;
            data.clear();
        }
    }
    copy.send(data).await?;
    copy.finish().await
}
