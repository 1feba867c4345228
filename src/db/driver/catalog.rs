//! What the catalogs say about a table and its surroundings, in one vocabulary for all engines.

use async_trait::async_trait;

use super::client::Client;
use super::text_rows::{cell, digest};
use crate::model::error::Result;
use crate::model::schema::{Family, Join, Table, TableName};

#[derive(Clone, Debug)]
pub struct Index {
    pub name: String,
    /// Its leading plain columns, each with whether it descends.
    pub columns: Vec<(String, bool)>,
    /// No two rows share those columns.
    pub unique: bool,
    pub primary: bool,
    /// It gives rows in the order in which the columns compare.
    pub ordered: bool,
    /// It holds only the start of some column, so the server has to sort.
    pub prefixed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub name: String,
    pub from: TableName,
    /// Empty where the account can see that the key exists, but not its columns.
    pub join: Join,
    /// `None` where a delete changes no referencing row.
    pub action: Option<OnDelete>,
    /// On PostgreSQL, the schema and name of the operator that compares each pair of columns.
    pub operators: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDelete {
    Cascade,
    SetNull,
    SetDefault,
}

impl OnDelete {
    pub fn sql(self) -> &'static str {
        match self {
            Self::Cascade => "CASCADE",
            Self::SetNull => "SET NULL",
            Self::SetDefault => "SET DEFAULT",
        }
    }
}

/// What this account can see of some list.
#[derive(Clone, Debug)]
pub struct Visible<T> {
    pub items: Vec<T>,
    /// False if the account lacks the grant to see them all.
    pub complete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerEvent {
    Insert,
    Update,
    Delete,
}

impl TriggerEvent {
    pub fn sql(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// What makes a table unlike a plain, transactional one.
#[derive(Clone, Debug, Default)]
pub struct TableProperties {
    /// What it is instead, such as "a view".
    pub not_a_table: Option<String>,
    /// The storage engine, if that has no transactions.
    pub untransactional: Option<String>,
    pub versioned: bool,
    pub heirs: Vec<String>,
    /// The heirs, at any depth, that have columns of their own.
    pub wider_heirs: Vec<String>,
    pub is_partitioned: bool,
    pub delete_rules: Vec<String>,
    pub hides_rows: bool,
    /// The table or its partitions, quoted, where deletes are published with no replica identity.
    pub unidentified: Vec<String>,
    pub subscribed: bool,
    pub auto_increment: Option<String>,
    /// What an extension has made of it, which follows its name in a sentence, and the remedy.
    pub unsupported: Option<(&'static str, &'static str)>,
}

/// One of PostgreSQL's publications, and the changes that it sends to its subscribers.
#[derive(Clone, Debug)]
pub struct Publication {
    pub name: String,
    pub inserts: bool,
    pub updates: bool,
    pub deletes: bool,
}

/// What an UPDATE of a table would meet. SQL in it is as the server spells it.
#[derive(Clone, Debug, Default)]
pub struct UpdateFacts {
    pub unique: Vec<UniqueIndex>,
    /// Each generated column with its expression.
    pub generated: Vec<(String, String)>,
    /// The columns of the table's own foreign keys.
    pub referencing: Vec<String>,
    /// What the table, or any partition of it, is partitioned by.
    pub partition_key: String,
    pub rules: Vec<String>,
    /// The table or its partitions, quoted, where updates are published with no replica identity.
    pub unidentified: Vec<String>,
    pub trigger_code: String,
    /// On PostgreSQL, the columns whose types do not take every text.
    pub not_strings: Vec<String>,
}

/// An index in which two rows can collide, even one that is partial or on expressions.
#[derive(Clone, Debug)]
pub struct UniqueIndex {
    pub name: String,
    /// Its columns and expressions.
    pub parts: Vec<String>,
    pub condition: String,
    pub nulls_collide: bool,
}

/// An index by age of only the rows that are left to redact.
pub enum PendingIndex {
    /// `condition` is what a statement must say in order to use it.
    Found {
        name: String,
        condition: String,
    },
    Missing {
        remedy: String,
    },
}

/// On MySQL and MariaDB, the column that says whether a row is left to do has the index's name.
pub const PENDING_PREFIX: &str = "ebbtide_pending_";

/// Names such an index after all that defines it, so that one for other rules is never taken for it.
pub fn pending_index_name(table: &TableName, age: &str, pending: &str) -> String {
    format!("{PENDING_PREFIX}{:.12}", digest(&format!("{:?} {age:?} {pending}", table.name)))
}

/// A PostgreSQL column that can name large objects.
#[derive(Clone, Debug)]
pub struct OidColumn {
    pub table: TableName,
    pub name: String,
    pub is_array: bool,
}

/// A table that a pattern may match.
#[derive(Clone, Debug)]
pub struct ListedTable {
    pub name: TableName,
    pub label: String,
    /// Whether it is found without naming its schema.
    pub is_visible: bool,
    /// The table that it is a partition or an heir of.
    pub parent: Option<String>,
}

impl ListedTable {
    /// Tables of the schema `plain` are labelled without it.
    pub fn new(name: TableName, plain: &str) -> Self {
        let is_visible = name.schema == plain;
        let label =
            if is_visible { name.name.clone() } else { format!("{}.{}", name.schema, name.name) };
        Self { name, label, is_visible, parent: None }
    }

    /// A spelling that means no other table.
    pub fn spelling(&self) -> String {
        match self.is_visible {
            true => self.label.clone(),
            false => format!("{}.{}", self.name.schema, self.name.name),
        }
    }
}

/// A table with the server's estimate of its size.
pub struct TableSize {
    pub name: TableName,
    pub rows: u64,
    pub bytes: Option<u64>,
}

impl TableSize {
    /// Reads a row of schema, name, rows and bytes.
    pub fn from_row(row: &[Option<String>]) -> Self {
        Self {
            name: table_name(row),
            rows: cell(row, 2).parse().unwrap_or(0),
            bytes: cell(row, 3).parse().ok(),
        }
    }
}

/// The table whose schema and name start the row.
pub fn table_name(row: &[Option<String>]) -> TableName {
    TableName { schema: cell(row, 0).to_owned(), name: cell(row, 1).to_owned() }
}

/// Describes tables, as far as the account can see them.
#[async_trait]
pub trait Catalog: Client {
    /// Finds a table as a policy spells it: `table` or `schema.table`, in any letter case.
    async fn find_table(&mut self, spelling: &str) -> Result<Option<Table>>;

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>>;

    /// Changes when the tables' columns, keys, inbound foreign keys, triggers or rules do.
    /// It is never stale.
    async fn fingerprint(&mut self, tables: &[&TableName]) -> Result<String>;

    /// Keeps the tables' definitions as they are until the transaction ends, and gives their
    /// fingerprint without the inbound foreign keys. Only MySQL and MariaDB need it: there, a table
    /// can turn into one whose DELETE cannot be rolled back.
    async fn lock_definitions(&mut self, tables: &[&TableName]) -> Result<Option<String>>;

    /// The server's own number for a table. A rename keeps it, and a rebuild may not.
    async fn table_number(&mut self, table: &TableName) -> Result<Option<String>>;

    /// Where a table is that is named without a schema.
    async fn current_schema(&mut self) -> Result<Option<String>>;

    /// The valid indexes that hold every row.
    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>>;

    /// The foreign keys that reference the table, from any schema.
    async fn inbound_keys(&mut self, table: &TableName) -> Result<Visible<ForeignKey>>;

    /// The names of the triggers that the event fires, on the table or any of its partitions.
    async fn triggers(&mut self, table: &TableName, on: TriggerEvent) -> Result<Visible<String>>;

    /// The code of a table's delete triggers.
    async fn delete_trigger_code(&mut self, table: &TableName) -> Result<String>;

    /// Whether an UPDATE or DELETE fires a trigger even if it changes no row. Only PostgreSQL has such.
    async fn has_statement_triggers(&mut self, _table: &TableName) -> Result<bool> {
        Ok(false)
    }

    /// The columns that any UPDATE of a row sets to the current time. Only MySQL has such.
    async fn self_updating_columns(&mut self, _table: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn update_facts(&mut self, table: &TableName) -> Result<UpdateFacts>;

    /// Looks for an index by `age` of the rows that meet the condition `pending`.
    async fn pending_index(
        &mut self,
        table: &TableName,
        age: &str,
        pending: &str,
    ) -> Result<PendingIndex>;

    /// The views and stored functions whose names occur in a clause, and which could read any table.
    async fn views_and_functions(&mut self, clause: &str) -> Result<Vec<String>>;

    async fn properties(&mut self, table: &TableName) -> Result<TableProperties>;

    /// The publications that have the table or any part of it, or will once it is created.
    async fn publications(&mut self, _table: &TableName) -> Result<Vec<Publication>> {
        Ok(Vec::new())
    }

    /// The columns in which some row names a large object, whose bytes are stored outside the row.
    async fn large_object_columns(&mut self, table: &TableName) -> Result<Vec<String>>;

    /// Every such column of the database, whatever it holds now.
    async fn oid_columns(&mut self) -> Result<Vec<OidColumn>> {
        Ok(Vec::new())
    }

    /// The size in pages of the table, or of its largest partition or heir, where the engine has
    /// positions to walk by.
    async fn pages(&mut self, _table: &TableName) -> Result<Option<u32>> {
        Ok(None)
    }

    /// The other tables that have some of a family's rows: its partitions, and what it is one of.
    async fn relatives(&mut self, family: &Family) -> Result<Vec<TableName>>;

    /// The tables that hold rows of an application, from the catalog alone. On MySQL, those of
    /// other databases are listed only `in_all_schemas`.
    async fn list_tables(&mut self, in_all_schemas: bool) -> Result<Vec<ListedTable>>;

    /// One table, with its indexes and partitions.
    async fn table_size(&mut self, table: &TableName) -> Result<TableSize>;

    /// The ordinary tables of the database.
    async fn table_sizes(&mut self) -> Result<Vec<TableSize>>;
}
