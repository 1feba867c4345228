//! The foreign keys into a table, from two lists that each fall short.
//!
//! `KEY_COLUMN_USAGE` has exact names and columns, but hides the keys of tables that the account has
//! no grant on, though they cascade all the same. InnoDB's own list has every key, given PROCESS.
//! On MariaDB it cuts long names short, and its columns cannot be matched to their keys.

use crate::db::dialect::Dialect;
use crate::db::driver::{Driver, ForeignKey, OnDelete, Visible, cell};
use crate::db::mysql::dialect::named;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Engine, TableName};

/// The length at which MariaDB cuts a name in InnoDB's list.
const LONGEST_LISTED_NAME: usize = 193;

/// Selects each key's name, its table as `schema/name`, whether that was cut, and its ON DELETE rule.
/// A key whose parent's name was cut counts for every table whose name starts that way.
pub fn listed_sql(dialect: &dyn Dialect, table: &TableName) -> String {
    let is_mariadb = dialect.engine() == Engine::Mariadb;
    let is_cut = |column| format!("({is_mariadb} AND LENGTH({column}) >= {LONGEST_LISTED_NAME})");
    // MariaDB spells these names as it spells their files. A cut may fall inside an escape.
    let path = |column| {
        if !is_mariadb {
            return format!("CONVERT({column} USING utf8mb4)");
        }
        let cut = is_cut(column);
        let whole = format!("IF({cut}, REGEXP_REPLACE({column}, '@[^@/]{{0,3}}$', ''), {column})");
        let escaped = format!("CAST(REPLACE({whole}, '/', '@002f') AS BINARY)");
        format!("CONVERT(CONVERT({escaped} USING filename) USING utf8mb4)")
    };
    let (found, wanted) = (path("ref_name"), dialect.text(&slashed(table)));
    let wanted =
        format!("IF({}, LEFT({wanted}, CHAR_LENGTH({found})), {wanted})", is_cut("ref_name"));
    format!(
        "SELECT SUBSTR(id, LOCATE('/', id) + 1), {}, {}, type & 3 FROM information_schema.{}
         WHERE {} ORDER BY 2, 1",
        path("for_name"),
        is_cut("for_name"),
        if is_mariadb { "innodb_sys_foreign" } else { "innodb_foreign" },
        same_name(&found, &wanted)
    )
}

/// Selects one row for each column of a key. `from` spares the server from opening every table.
pub fn visible_sql(dialect: &dyn Dialect, table: &TableName, from: Option<&TableName>) -> String {
    let (schema, name) = (dialect.text(&table.schema), dialect.text(&table.name));
    let only = from.map(|from| named(dialect, "k.table_schema", "k.table_name", from));
    let same =
        |column: &str, wanted: &str| same_name(&format!("CONVERT({column} USING utf8mb4)"), wanted);
    // A key's own rule is not needed where InnoDB's list gives it, and costs a second scan.
    let rule = match from {
        Some(_) => "NULL",
        None => {
            "(SELECT FIELD(r.delete_rule, 'CASCADE', 'SET NULL')
                  FROM information_schema.referential_constraints r
                  WHERE r.constraint_schema = k.constraint_schema AND r.table_name = k.table_name
                  AND BINARY r.table_name = BINARY k.table_name
                  AND BINARY r.constraint_name = BINARY k.constraint_name LIMIT 1)"
        }
    };
    format!(
        "SELECT k.constraint_name, k.table_schema, k.table_name, {rule},
                k.column_name, k.referenced_column_name
         FROM information_schema.key_column_usage k
         WHERE {} AND k.referenced_table_name = {name} AND {} AND {}
         ORDER BY BINARY k.table_schema, BINARY k.table_name, BINARY k.constraint_name, k.ordinal_position",
        only.unwrap_or("TRUE".to_owned()),
        same("k.referenced_table_schema", &schema),
        same("k.referenced_table_name", &name),
    )
}

/// The catalog's own collation takes `e`, `E` and `é` for one name.
fn same_name(found: &str, wanted: &str) -> String {
    format!(
        "IF(@@lower_case_table_names = 0, CAST({found} AS BINARY) = CAST({wanted} AS BINARY),
            LOWER({found}) = LOWER({wanted}))"
    )
}

fn slashed(table: &TableName) -> String {
    format!("{}/{}", table.schema, table.name)
}

fn action(rule: &str) -> Option<OnDelete> {
    match rule {
        "0" => None,
        "2" => Some(OnDelete::SetNull),
        _ => Some(OnDelete::Cascade),
    }
}

/// One row of [`listed_sql`].
struct InnodbKey {
    name: String,
    path: String,
    is_cut: bool,
    action: Option<OnDelete>,
}

impl InnodbKey {
    fn table(&self) -> TableName {
        let (schema, name) = self.path.split_once('/').unwrap_or((&self.path, ""));
        TableName { schema: schema.to_owned(), name: name.to_owned() }
    }

    /// Whether [`Self::table`] is sure to be the table's whole name.
    fn is_exact(&self) -> bool {
        !self.is_cut && self.path.matches('/').count() == 1
    }

    fn is_on(&self, table: &TableName) -> bool {
        let path = slashed(table);
        path == self.path || self.is_cut && path.starts_with(&self.path)
    }
}

pub async fn inbound_keys(
    driver: &mut dyn Driver,
    table: &TableName,
) -> Result<Visible<ForeignKey>> {
    let rows = match driver.query(&listed_sql(&*driver.dialect(), table)).await {
        Err(error) if error.kind == Kind::Denied => {
            return Ok(Visible { items: visible(driver, table, None).await?, complete: false });
        }
        rows => rows?,
    };
    let read = |row: &Vec<Option<String>>| InnodbKey {
        name: cell(row, 0).to_owned(),
        path: cell(row, 1).to_owned(),
        is_cut: cell(row, 2) == "1",
        action: action(cell(row, 3)),
    };
    let listed: Vec<InnodbKey> = rows.iter().map(read).collect();
    let mut keys = Vec::new();
    if listed.iter().all(InnodbKey::is_exact) {
        for (position, key) in listed.iter().enumerate() {
            if listed[..position].iter().all(|earlier| earlier.path != key.path) {
                keys.extend(visible(driver, table, Some(&key.table())).await?);
            }
        }
    } else {
        keys = visible(driver, table, None).await?;
    }
    Ok(Visible { items: combine(listed, keys), complete: true })
}

/// Gives each visible key its listed rule. A listed key that is left over has no columns.
fn combine(mut listed: Vec<InnodbKey>, mut keys: Vec<ForeignKey>) -> Vec<ForeignKey> {
    let mut unpaired: Vec<&mut ForeignKey> = keys.iter_mut().collect();
    // A key's name may be cut too, so the second round goes by the table alone.
    for by_name in [true, false] {
        unpaired.retain_mut(|key| {
            let is_same = |it: &InnodbKey| it.is_on(&key.from) && (!by_name || it.name == key.name);
            let Some(position) = listed.iter().position(is_same) else { return true };
            key.action = listed.remove(position).action;
            false
        });
    }
    keys.extend(listed.into_iter().map(|hidden| ForeignKey {
        from: hidden.table(),
        name: hidden.name,
        join: Vec::new(),
        action: hidden.action,
        operators: Vec::new(),
    }));
    keys
}

async fn visible(
    driver: &mut dyn Driver,
    table: &TableName,
    from: Option<&TableName>,
) -> Result<Vec<ForeignKey>> {
    let rows = driver.query(&visible_sql(&*driver.dialect(), table, from)).await?;
    let key = |parts: &[Vec<Option<String>>]| {
        let text = |column| cell(&parts[0], column).to_owned();
        ForeignKey {
            name: text(0),
            from: TableName { schema: text(1), name: text(2) },
            join: parts.iter().map(|it| (cell(it, 4).to_owned(), cell(it, 5).to_owned())).collect(),
            action: action(cell(&parts[0], 3)),
            operators: Vec::new(),
        }
    };
    Ok(rows.chunk_by(|left, right| left[..3] == right[..3]).map(key).collect())
}
