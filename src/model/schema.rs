//! Tables as the catalog describes them. Archive files and log entries carry these.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::redaction::RedactedColumn;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Postgres,
    Mysql,
    Mariadb,
    Sqlite,
}

impl Engine {
    pub fn speaks_mysql(self) -> bool {
        matches!(self, Engine::Mysql | Engine::Mariadb)
    }

    /// Whether one engine's types and values mean the same in the other.
    pub fn is_kin_of(self, other: Self) -> bool {
        self == other || (self.speaks_mysql() && other.speaks_mysql())
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Engine::Postgres => "PostgreSQL",
            Engine::Mysql => "MySQL",
            Engine::Mariadb => "MariaDB",
            Engine::Sqlite => "SQLite",
        })
    }
}

/// A column's Parquet type. It follows from the declared type alone, never from the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Bool,
    Int32,
    Int64,
    Uint64,
    Float32,
    Float64,
    /// Up to 38 digits. Wider and unbounded decimals are `Text`.
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time,
    /// A date and time with no zone.
    Timestamp,
    /// An instant.
    TimestampUtc,
    Text,
    Bytes,
}

impl Type {
    pub fn is_integer(self) -> bool {
        matches!(self, Type::Int32 | Type::Int64 | Type::Uint64)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || matches!(self, Type::Float32 | Type::Float64 | Type::Decimal { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The type as the engine's own DDL spells it.
    pub declared: String,
    #[serde(rename = "type")]
    pub kind: Type,
    pub nullable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// PostgreSQL's collation takes some different texts for equal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nondeterministic: bool,
    /// Among them are those that differ in letter case.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_case: bool,
    /// The schema of the operators that compare a PostgreSQL extension's type, such as `citext`.
    /// A bare `=` finds them only on the search path, and otherwise compares the values as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator_schema: Option<String>,
    /// Computed from other columns, so it cannot be inserted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    /// SQLite's rowid, where no declared column stands for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub implicit: bool,
    /// Set where the table has no such column, and a run reads it beside the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derived: Option<Derived>,
    /// Its copies are not the values that the source had. [`Member::redacted`] has the rule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_redacted: bool,
}

/// What a run on PostgreSQL archives beside a row's own columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Derived {
    /// The row's `ctid`.
    Position,
    /// Its table's file and its `xmin`, which tell it from a twin that later has its position.
    Version,
    /// The inheriting table that stores it.
    Heir,
    /// The bytes of the large object that this column names.
    LargeObject(String),
}

impl Column {
    /// Whether it says where the row was stored, and is no part of the row's content.
    pub fn is_bookkeeping(&self) -> bool {
        let is_place = |derived| !matches!(derived, &Derived::LargeObject(_));
        self.implicit || self.derived.as_ref().is_some_and(is_place)
    }
    pub fn new(name: &str, declared: &str, kind: Type) -> Self {
        Self {
            name: name.to_owned(),
            declared: declared.to_owned(),
            kind,
            nullable: true,
            charset: None,
            collation: None,
            nondeterministic: false,
            ignores_case: false,
            operator_schema: None,
            generated: false,
            implicit: false,
            derived: None,
            is_redacted: false,
        }
    }

    pub fn declared_type(&self) -> DeclaredType<'_> {
        DeclaredType::parse(&self.declared)
    }
}

/// The parts of [`Column::declared`]. Every test on it ignores letter case.
#[derive(Clone, Copy)]
pub struct DeclaredType<'a> {
    text: &'a str,
    /// The words before any bracket, as in `character varying`.
    pub name: &'a str,
    /// All that follows the opening bracket.
    pub arguments: Option<&'a str>,
}

impl<'a> DeclaredType<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, arguments) = text.split_once('(').unzip();
        Self { text, name: name.unwrap_or(text).trim(), arguments }
    }

    /// The name without what may follow it, such as `unsigned`.
    pub fn first_word(self) -> &'a str {
        self.name.split(' ').next().unwrap_or_default()
    }

    /// Whether it has one of these names, with any arguments.
    pub fn is(self, names: &[&str]) -> bool {
        names.iter().any(|name| self.name.eq_ignore_ascii_case(name))
    }

    /// Whether it is spelt in full as one of these.
    pub fn is_exactly(self, types: &[&str]) -> bool {
        types.iter().any(|text| self.text.eq_ignore_ascii_case(text))
    }

    /// Whether any of these lower-case words occurs in it, which is how SQLite reads a type.
    pub fn mentions(self, words: &[&str]) -> bool {
        let text = self.text.to_ascii_lowercase();
        words.iter().any(|word| text.contains(word))
    }

    /// The first number in brackets: a length, a width or a precision.
    pub fn size(self) -> Option<u64> {
        self.arguments?.split([',', ')']).next()?.trim().parse().ok()
    }

    pub fn is_decimal(self) -> bool {
        self.is(&["numeric", "decimal"])
    }

    /// One of MySQL's TEXT and BLOB types, of which an index holds only a prefix.
    pub fn is_text_or_blob(self) -> bool {
        self.first_word().ends_with("text") || self.first_word().ends_with("blob")
    }

    /// SQLite stores a number in such a column as text.
    pub fn has_text_affinity(self) -> bool {
        !self.mentions(&["int"]) && self.mentions(&["char", "clob", "text"])
    }

    /// One of PostgreSQL's arrays and ranges of instants.
    pub fn holds_instants(self) -> bool {
        self.name.starts_with("tstzrange")
            || self.name.starts_with("tstzmultirange")
            || self.name.starts_with("timestamp") && self.text.ends_with("with time zone[]")
    }

    /// What stands before and after a PostgreSQL type's modifier. A quoted name may hold brackets.
    pub fn around_modifier(self) -> Option<(&'a str, &'a str)> {
        let (head, rest) = self.text.rsplit_once('(').filter(|(_, rest)| !rest.contains('"'))?;
        Some((head, rest.split_once(')')?.1))
    }
}

/// One column of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPart {
    /// A position in [`Table::columns`].
    pub column: usize,
    pub descending: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The schema on PostgreSQL, the database on MySQL, `main` on SQLite.
    pub schema: String,
    pub name: String,
}

impl TableName {
    /// Ends the name of a table that `restore` creates.
    pub const RESTORED_SUFFIX: &str = "_restored";
    /// Starts the name that a partition has while it is out of its table.
    pub const DETACHED_PREFIX: &str = "_ebbtide_";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub engine: Engine,
    pub name: TableName,
    /// The name in the archive and in messages: with the schema, unless that is the default one.
    pub label: String,
    pub columns: Vec<Column>,
    /// The primary key, or what stands in for it. Empty if there is none, as a child may have.
    pub key: Vec<KeyPart>,
    /// The index that holds the key, where the engine names it.
    pub key_index: Option<String>,
}

impl Table {
    pub fn key_columns(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        self.key.iter().map(|part| part.column)
    }

    /// Adds a derived column under a name that is free, and returns its position.
    pub fn derive(&mut self, name: &str, declared: &str, kind: Type, derived: Derived) -> usize {
        let mut name = name.to_owned();
        while self.find(&name).is_some() {
            name.insert(0, '_');
        }
        self.columns.push(Column { derived: Some(derived), ..Column::new(&name, declared, kind) });
        self.columns.len() - 1
    }

    /// The column that seems to say which table an id points at, as `owner_type` does for
    /// `owner_id`, and `content_type_id` for `object_id`.
    pub fn kind_column_of(&self, id: &str) -> Option<&Column> {
        let plain = |name: &str| name.to_lowercase().replace('_', "");
        let id = plain(id);
        let stem = ["uuid", "id", "pk", "key"].iter().find_map(|end| id.strip_suffix(end))?;
        let ends = ["type", "kind", "class", "model", "table", "typeid", "contenttypeid"];
        self.columns.iter().find(|column| {
            let name = plain(&column.name);
            !stem.is_empty() && name.strip_prefix(stem).is_some_and(|end| ends.contains(&end))
                || stem == "object" && name == "contenttypeid"
        })
    }

    /// Whether a spelling may mean this table, where no catalog can be asked.
    pub fn may_be_called(&self, spelling: &str) -> bool {
        let spelling = spelling.replace(['"', '`'], "").to_lowercase();
        let qualified = format!("{}.{}", self.name.schema, self.name.name);
        [&self.label, &qualified].iter().any(|name| name.to_lowercase() == spelling)
    }

    /// Takes `COLUMN`, or `TABLE.COLUMN` with this table's name.
    pub fn find_qualified(&self, typed: &str) -> Option<usize> {
        let lower = typed.to_lowercase();
        let unqualified = [&self.label, &self.name.name]
            .map(|name| lower.strip_prefix(&format!("{}.", name.to_lowercase())));
        [Some(typed)].into_iter().chain(unqualified).flatten().find_map(|name| self.find(name))
    }

    /// Finds a column as a person would name it: exactly, or else in another letter case.
    pub fn find(&self, name: &str) -> Option<usize> {
        let lower = name.to_lowercase();
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| column.name.to_lowercase() == lower))
    }
}

/// Pairs of equal columns: the referencing table's first, the referenced table's second.
pub type Join = Vec<(String, String)>;

/// A child's `where`, cut before each of the child's columns, so that it can take any alias.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub pieces: Vec<String>,
    pub has_subquery: bool,
}

impl Condition {
    pub fn on(&self, alias: &str) -> String {
        format!("({})", self.pieces.join(&format!("{alias}.")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub table: Table,
    /// The position of the member that this one hangs from. The root has none.
    pub parent: Option<usize>,
    pub join: Join,
    /// The other members that it has a foreign key to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_references: Vec<usize>,
    /// Only the joined rows that meet it belong to the parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// Columns that may reference rows which are restored later, and so are filled in last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pointers: Vec<String>,
    /// Set for a root whose table has no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyless: Option<Keyless>,
    /// The columns that the policy redacts: in the source, or else in the copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redacted: Vec<RedactedColumn>,
}

/// What stands in for a key. Several rows may share one of its values, and then go together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyless {
    /// What the table is walked and deleted by: an index on InnoDB, the position on PostgreSQL.
    pub walk: Vec<KeyPart>,
    /// The columns by which rows are found in a history table. No archived row is NULL in them.
    pub in_history: Vec<usize>,
    /// The columns by which a restore looks for equal rows. None is derived.
    pub in_restore: Vec<usize>,
    /// The rows are in partitions or heirs, each of which has positions of its own.
    pub spans_tables: bool,
}

impl Member {
    pub fn new(table: Table, parent: Option<usize>, join: Join) -> Self {
        let (also_references, condition, pointers, keyless, redacted) = Default::default();
        Self { table, parent, join, also_references, condition, pointers, keyless, redacted }
    }

    /// The positions of the members that its rows may reference.
    pub fn above(&self) -> impl Iterator<Item = usize> + '_ {
        self.parent.iter().chain(&self.also_references).copied()
    }
}

/// The tables that leave together. The root is first, and each follows all that it references.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Family {
    pub members: Vec<Member>,
}

impl Family {
    pub fn lone(table: Table) -> Self {
        Self { members: vec![Member::new(table, None, Join::new())] }
    }

    pub fn root(&self) -> &Table {
        &self.members[0].table
    }

    pub fn keyless(&self) -> Option<&Keyless> {
        self.members[0].keyless.as_ref()
    }

    /// The root's key, or what stands in for it.
    pub fn key(&self) -> &[KeyPart] {
        self.keyless().map_or(&self.root().key, |keyless| &keyless.walk)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        self.key().iter().map(|part| part.column)
    }

    pub fn is_walked_by_position(&self) -> bool {
        self.key_columns().any(|column| self.root().columns[column].derived.is_some())
    }

    /// Whether the root has no key, and an index that may repeat stands in for it.
    pub fn is_walked_by_index(&self) -> bool {
        self.keyless().is_some() && !self.is_walked_by_position()
    }

    /// Whether the root can be walked along any index on its age. Rows that share what stands in
    /// for a key must be met together, which rules that out.
    pub fn can_walk_by_age(&self) -> bool {
        self.keyless().is_none_or(|it| self.is_walked_by_position() && !it.spans_tables)
    }

    pub fn is_redacted(&self) -> bool {
        self.members.iter().any(|member| !member.redacted.is_empty())
    }

    pub fn has_children(&self) -> bool {
        self.members.len() > 1
    }

    /// Whether a subquery helps to decide which of a member's rows belong to a family.
    pub fn is_reached_by_subquery(&self, member: usize) -> bool {
        let own = &self.members[member];
        own.condition.as_ref().is_some_and(|condition| condition.has_subquery)
            || own.parent.is_some_and(|parent| self.is_reached_by_subquery(parent))
    }

    pub fn position_of(&self, name: &TableName) -> Option<usize> {
        self.tables().position(|table| table.name == *name)
    }

    /// A batch's counts have the rows of each member, and may then have the references that
    /// `unlink` cleared. This gives those.
    pub fn unlinked_in(&self, counts: &[u64]) -> u64 {
        counts.get(self.members.len()).copied().unwrap_or_default()
    }

    pub fn is_referenced(&self, member: usize) -> bool {
        self.members.iter().flat_map(Member::above).any(|above| above == member)
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.members.iter().map(|member| &member.table)
    }
}
