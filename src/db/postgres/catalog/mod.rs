//! Indexes, foreign keys, triggers and table properties, from PostgreSQL's catalog.

pub(super) mod extensions;
pub(super) mod publications;

use async_trait::async_trait;

use super::client::Postgres;
use super::dialect::{PostgresDialect, oid, with_tree};
use super::tables;
use super::updates;
use crate::db::dialect::Dialect;
use crate::db::driver::{
    Catalog, Client, ForeignKey, Index, ListedTable, OidColumn, OnDelete, PendingIndex,
    Publication, TableProperties, TableSize, TriggerEvent, UpdateFacts, Visible, cell, first_cells,
    first_row, table_name,
};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Family, Table, TableName};

#[async_trait]
impl Catalog for Postgres {
    async fn find_table(&mut self, spelling: &str) -> Result<Option<Table>> {
        tables::find(self, spelling).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        tables::describe(self, name).await
    }

    async fn fingerprint(&mut self, tables: &[&TableName]) -> Result<String> {
        tables::fingerprint(self, tables).await
    }

    async fn lock_definitions(&mut self, _tables: &[&TableName]) -> Result<Option<String>> {
        Ok(None)
    }

    async fn table_number(&mut self, table: &TableName) -> Result<Option<String>> {
        let sql = format!("SELECT {}", oid(table));
        Ok(self.query(&sql).await?.into_iter().flatten().flatten().next())
    }

    async fn current_schema(&mut self) -> Result<Option<String>> {
        Ok(self.query("SELECT current_schema()").await?.into_iter().flatten().flatten().next())
    }

    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>> {
        // An index that leaves out only the NULLs of its one column still serves every lookup.
        let sql = format!(
            "SELECT c.relname, indisunique, indisprimary, attname, indoption[part] & 1 = 1,
               amname = 'btree' AND indoption[part] IN (0, 3) AND (opcdefault OR opcname = 'text_ops'),
               indcollation[part] = attcollation
             FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = c.relam
               CROSS JOIN generate_series(0, indnkeyatts - 1) part
               JOIN pg_opclass o ON o.oid = indclass[part]
               LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[part]
             WHERE indrelid = {} AND indisvalid AND amname IN ('btree', 'hash')
               AND (indpred IS NULL OR indnkeyatts = 1
                 AND pg_get_expr(indpred, indrelid) = '(' || quote_ident(attname) || ' IS NOT NULL)')
             ORDER BY c.relname, part",
            oid(table)
        );
        let rows = self.query(&sql).await?;
        let index = |parts: &[Vec<Option<String>>]| {
            let plain: Vec<_> = parts.iter().take_while(|part| cell(part, 6) == "t").collect();
            Index {
                name: cell(&parts[0], 0).to_owned(),
                columns: plain
                    .iter()
                    .map(|it| (cell(it, 3).to_owned(), cell(it, 4) == "t"))
                    .collect(),
                unique: cell(&parts[0], 1) == "t" && plain.len() == parts.len(),
                primary: cell(&parts[0], 2) == "t",
                ordered: plain.iter().all(|part| cell(part, 5) == "t"),
                prefixed: false,
            }
        };
        Ok(rows.chunk_by(|left, right| left[0] == right[0]).map(index).collect())
    }

    async fn inbound_keys(&mut self, table: &TableName) -> Result<Visible<ForeignKey>> {
        // Each partition, on either side, has a copy of its parent's constraint.
        // As joins, these lookups take ten times as long to plan.
        let sql = format!(
            "{} SELECT k.oid, conname,
               (SELECT nspname FROM pg_namespace WHERE oid =
                 (SELECT relnamespace FROM pg_class WHERE oid = conrelid)),
               (SELECT relname FROM pg_class WHERE oid = conrelid), confdeltype,
               (SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = conkey[part]),
               (SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = confkey[part]),
               (SELECT nspname FROM pg_namespace WHERE oid =
                 (SELECT oprnamespace FROM pg_operator WHERE oid = conpfeqop[part])),
               (SELECT oprname FROM pg_operator WHERE oid = conpfeqop[part])
             FROM pg_constraint k CROSS JOIN generate_subscripts(conkey, 1) part
             WHERE contype = 'f' AND confrelid IN (TABLE tree) AND NOT EXISTS (
               SELECT FROM pg_constraint p WHERE p.oid = k.conparentid AND p.confrelid IN (TABLE tree))
             ORDER BY conname, k.oid, part",
            with_tree(table)
        );
        let rows = self.query(&sql).await?;
        let key = |parts: &[Vec<Option<String>>]| {
            let text = |column| cell(&parts[0], column).to_owned();
            ForeignKey {
                name: text(1),
                from: TableName { schema: text(2), name: text(3) },
                join: parts
                    .iter()
                    .map(|it| (cell(it, 5).to_owned(), cell(it, 6).to_owned()))
                    .collect(),
                operators: parts
                    .iter()
                    .map(|it| (cell(it, 7).into(), cell(it, 8).into()))
                    .collect(),
                action: match cell(&parts[0], 4) {
                    "c" => Some(OnDelete::Cascade),
                    "n" => Some(OnDelete::SetNull),
                    "d" => Some(OnDelete::SetDefault),
                    _ => None,
                },
            }
        };
        let items = rows.chunk_by(|left, right| left[0] == right[0]).map(key).collect();
        Ok(Visible { items, complete: true })
    }

    async fn triggers(&mut self, table: &TableName, on: TriggerEvent) -> Result<Visible<String>> {
        let sql = format!(
            "{} SELECT DISTINCT tgname FROM pg_trigger
             WHERE tgrelid IN (TABLE tree) AND NOT tgisinternal AND tgtype & {} > 0
               AND tgenabled IN ('A', CASE current_setting('session_replication_role')
                 WHEN 'replica' THEN 'R' ELSE 'O' END::\"char\")
             ORDER BY 1",
            with_tree(table),
            match on {
                TriggerEvent::Insert => 4,
                TriggerEvent::Delete => 8,
                TriggerEvent::Update => 16,
            }
        );
        Ok(Visible { items: first_cells(&self.query(&sql).await?), complete: true })
    }

    /// The source of each trigger's function, with the trigger's arguments.
    async fn has_statement_triggers(&mut self, table: &TableName) -> Result<bool> {
        // The bits of tgtype: 1 is for each row, 8 is DELETE and 16 is UPDATE.
        let sql = format!(
            "SELECT FROM pg_trigger WHERE tgrelid = {} AND tgenabled <> 'D' AND tgtype & 1 = 0 AND tgtype & 24 > 0",
            oid(table)
        );
        Ok(!self.query(&sql).await?.is_empty())
    }

    async fn delete_trigger_code(&mut self, table: &TableName) -> Result<String> {
        let sql = format!(
            "{} SELECT DISTINCT prosrc || ' ' || replace(encode(tgargs, 'escape'), chr(92) || '000', ' ')
             FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
             WHERE tgrelid IN (TABLE tree) AND NOT tgisinternal AND tgtype & 8 > 0",
            with_tree(table)
        );
        Ok(first_cells(&self.query(&sql).await?).join("\n"))
    }

    async fn update_facts(&mut self, table: &TableName) -> Result<UpdateFacts> {
        updates::facts(self, table).await
    }

    async fn pending_index(
        &mut self,
        table: &TableName,
        age: &str,
        pending: &str,
    ) -> Result<PendingIndex> {
        updates::pending_index(self, table, age, pending).await
    }

    async fn views_and_functions(&mut self, clause: &str) -> Result<Vec<String>> {
        let clause = format!("lower({})", self.dialect().text(clause));
        let sql = format!(
            "SELECT relname FROM pg_class WHERE relkind = 'v' AND oid >= 16384
               AND strpos({clause}, lower(relname::text COLLATE \"default\")) > 0
             UNION SELECT proname FROM pg_proc JOIN pg_language l ON l.oid = prolang
             WHERE pg_proc.oid >= 16384 AND provolatile <> 'i' AND lanname NOT IN ('c', 'internal')
               AND strpos({clause}, lower(proname::text COLLATE \"default\")) > 0"
        );
        Ok(first_cells(&self.query(&sql).await?))
    }

    async fn properties(&mut self, table: &TableName) -> Result<TableProperties> {
        let (tree, oid) = (with_tree(table), oid(table));
        let sql = format!(
            "{tree} SELECT relkind, row_security_active(oid),
               EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid IN (TABLE tree)),
               EXISTS (SELECT FROM pg_class WHERE relkind = 'f' AND oid IN (TABLE tree)),
               (SELECT attname FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid
                  AND adnum = attnum
                WHERE attrelid = c.oid
                  AND (attidentity <> '' OR pg_get_expr(adbin, adrelid) LIKE 'nextval(%')
                ORDER BY attnum LIMIT 1)
             FROM pg_class c WHERE oid = {oid}"
        );
        let rows = self.query(&sql).await?;
        let row = first_row(&rows);
        let heirs = format!(
            "SELECT inhrelid::regclass FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
             WHERE inhparent = {oid} AND NOT relispartition ORDER BY 1"
        );
        let rules = format!(
            "SELECT rulename FROM pg_rewrite
             WHERE ev_class = {oid} AND ev_type = '4' AND ev_enabled <> 'D' ORDER BY 1"
        );
        let wider = format!(
            "{tree} SELECT member::regclass FROM tree WHERE {} ORDER BY 1",
            tables::is_wider("member", &oid)
        );
        let not_a_table = match cell(row, 0) {
            "v" => Some("a view"),
            "m" => Some("a materialized view"),
            "f" => Some("a foreign table"),
            "p" if cell(row, 3) == "t" => Some("partitioned over a foreign table"),
            "r" if cell(row, 3) == "t" => Some("inherited by a foreign table"),
            _ => None,
        };
        Ok(TableProperties {
            not_a_table: not_a_table.map(str::to_owned),
            hides_rows: cell(row, 1) == "t",
            subscribed: cell(row, 2) == "t",
            auto_increment: row.get(4).cloned().flatten(),
            heirs: first_cells(&self.query(&heirs).await?),
            wider_heirs: first_cells(&self.query(&wider).await?),
            is_partitioned: cell(row, 0) == "p",
            delete_rules: first_cells(&self.query(&rules).await?),
            unidentified: publications::unidentified(self, table, "pubdelete").await?,
            unsupported: extensions::unsupported(self, table).await?,
            ..TableProperties::default()
        })
    }

    async fn publications(&mut self, table: &TableName) -> Result<Vec<Publication>> {
        publications::of(self, table).await
    }

    /// It searches the columns of type `oid`, and of domains and arrays over it.
    async fn large_object_columns(&mut self, table: &TableName) -> Result<Vec<String>> {
        let sql = format!(
            "WITH RECURSIVE typed (name, type, is_array) AS (
                 SELECT attname, atttypid, false FROM pg_attribute
                 WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped
                 UNION ALL SELECT name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                                  is_array OR typtype <> 'd'
                 FROM typed JOIN pg_type t ON t.oid = type AND (typtype = 'd' OR typcategory = 'A'))
             SELECT name, is_array FROM typed WHERE type = 'oid'::regtype",
            oid(table)
        );
        let mut found = Vec::new();
        for row in self.query(&sql).await? {
            let column = format!("_t.{}", PostgresDialect.name(cell(&row, 0)));
            let named = if cell(&row, 1) == "t" { format!("ANY ({column})") } else { column };
            let sql = format!(
                "SELECT FROM {} AS _t WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
                 AND EXISTS (SELECT FROM pg_largeobject_metadata o WHERE o.oid = {named}) LIMIT 1",
                PostgresDialect.table(table)
            );
            match self.query(&sql).await {
                Ok(rows) if rows.is_empty() => {}
                Err(error) if error.kind != Kind::Interrupted => return Err(error),
                // A table too large to search may well name one.
                _ => found.push(cell(&row, 0).to_owned()),
            }
        }
        Ok(found)
    }

    /// It leaves out the columns of history tables, which have the objects' bytes beside them.
    async fn oid_columns(&mut self) -> Result<Vec<OidColumn>> {
        let sql = "
            WITH RECURSIVE types (type, is_array) AS (
               SELECT 'oid'::regtype::oid, false
               UNION
               SELECT t.oid, is_array OR typtype <> 'd' FROM types JOIN pg_type t
                 ON typtype = 'd' AND typbasetype = type OR typcategory = 'A' AND typelem = type)
            SELECT nspname, relname, attname, is_array
            FROM pg_attribute a JOIN types ON type = atttypid
              JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
            WHERE attnum > 0 AND NOT attisdropped AND c.oid >= 16384 AND relkind IN ('r', 'p')
              AND NOT relispartition AND relpersistence <> 't'
              AND NOT EXISTS (SELECT FROM pg_attribute b WHERE b.attrelid = c.oid
                                AND b.attname = '_' || a.attname || '_bytes')
            ORDER BY 1, 2, 3";
        let column = |row: &Vec<_>| OidColumn {
            table: table_name(row),
            name: cell(row, 2).to_owned(),
            is_array: cell(row, 3) == "t",
        };
        Ok(self.query(sql).await?.iter().map(column).collect())
    }

    /// A range of positions is scanned directly from version 14 on.
    async fn pages(&mut self, table: &TableName) -> Result<Option<u32>> {
        let sql = format!(
            "{} SELECT max(pg_relation_size(member)) / current_setting('block_size')::int FROM tree
             WHERE current_setting('server_version_num')::int >= 140000",
            with_tree(table)
        );
        Ok(self.first_cell(&sql).await?.parse().ok())
    }

    async fn relatives(&mut self, family: &Family) -> Result<Vec<TableName>> {
        let mut relatives = Vec::new();
        for Table { name, .. } in family.tables() {
            // An heir can have several parents, and each of them shows its rows.
            let sql = format!(
                "{}, line (member) AS (SELECT member FROM tree
           UNION SELECT inhparent FROM line JOIN pg_inherits ON inhrelid = member)
         SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE c.oid IN (TABLE line) AND c.oid <> {own}",
                with_tree(name),
                own = oid(name)
            );
            relatives.extend(self.query(&sql).await?.iter().map(|row| table_name(row)));
        }
        Ok(relatives)
    }

    /// Partitions and heirs count towards the table at their top. A parent cannot be archived if
    /// an heir has more columns, so the heirs of such a parent are listed by themselves too.
    async fn list_tables(&mut self, _in_all_schemas: bool) -> Result<Vec<ListedTable>> {
        let sql = "
    SELECT nspname, relname, pg_table_is_visible(c.oid),
      (SELECT min(inhparent::regclass::text) FROM pg_inherits WHERE inhrelid = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
      AND nspname !~ '^pg_' AND nspname <> 'information_schema'
      AND NOT EXISTS (SELECT FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')";
        let listed = |row: &Vec<Option<String>>| ListedTable {
            is_visible: cell(row, 2) == "t",
            parent: row.get(3).cloned().flatten(),
            ..ListedTable::new(table_name(row), "public")
        };
        Ok(self.query(sql).await?.iter().map(listed).collect())
    }

    async fn table_size(&mut self, table: &TableName) -> Result<TableSize> {
        let sql = format!(
            "{} SELECT '', '', sum(greatest(reltuples, pg_stat_get_live_tuples(oid)))::bigint,
               sum(pg_total_relation_size(oid))::bigint
             FROM pg_class WHERE oid IN (TABLE tree) AND relkind = 'r'",
            with_tree(table)
        );
        let size = TableSize::from_row(first_row(&self.query(&sql).await?));
        Ok(TableSize { name: table.clone(), ..size })
    }

    async fn table_sizes(&mut self) -> Result<Vec<TableSize>> {
        let sql = &format!(
            "WITH RECURSIVE below (parent, heir) AS (
               SELECT inhparent, inhrelid FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
               WHERE NOT relispartition
               UNION SELECT parent, inhrelid FROM below JOIN pg_inherits ON inhparent = heir),
             narrow AS (SELECT parent FROM below WHERE {}),
             tree (top, member) AS (
               SELECT c.oid, c.oid FROM pg_class c
               WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
                 AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid
                                   AND inhparent NOT IN (TABLE narrow))
               UNION SELECT top, inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
             SELECT n.nspname, c.relname,
               coalesce(sum(greatest(p.reltuples, pg_stat_get_live_tuples(p.oid)))
                        FILTER (WHERE p.relkind = 'r'), 0)::bigint,
               sum(pg_total_relation_size(p.oid))::bigint
             FROM tree JOIN pg_class c ON c.oid = top JOIN pg_class p ON p.oid = member
               JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE n.nspname NOT IN ('pg_catalog', 'information_schema')
             GROUP BY 1, 2",
            tables::is_wider("heir", "parent")
        );
        Ok(self.query(sql).await?.iter().map(|row| TableSize::from_row(row)).collect())
    }
}
