//! Statements that we print for an operator to run. Each is safe on a busy server: it blocks no
//! write for longer than a second, takes no right away, and gives none beyond what it is for.

use super::catalog::{cell, digest, first_cells, first_row};
use super::postgres::catalog::{oid, with_tree};
use super::{Driver, session};
use crate::error::{Kind, Result};
use crate::schema::{Engine, TableName};

/// PostgreSQL statements that give up, rather than make the application queue behind their lock.
pub fn without_queueing(statements: &str) -> String {
    format!("BEGIN; SET LOCAL lock_timeout = '1s'; {statements} COMMIT;")
}

/// How to index these columns.
pub async fn create_index(
    driver: &mut dyn Driver,
    table: &TableName,
    columns: &[&str],
) -> Result<String> {
    let dialect = driver.dialect();
    let quoted = dialect.table(table);
    let mut parts: Vec<_> = columns.iter().map(|column| dialect.name(column)).collect();
    // The digest keeps a name that is cut short, or already taken, apart from the others.
    let words = format!("{}_{}", table.name, columns.join("_"));
    let name = dialect.name(&format!("{words:.50}_{:.6}", digest(&format!("{quoted}{parts:?}"))));
    if dialect.engine() == Engine::Sqlite {
        return Ok(format!(
            "Run: CREATE INDEX {name} ON {quoted} ({}); Other writers wait while SQLite builds it, so choose a quiet time.",
            parts.join(", ")
        ));
    }
    if dialect.engine() == Engine::Postgres {
        return index_on_postgres(driver, table, &parts.join(", ")).await;
    }
    if session::is_multi_primary(driver).await? {
        return Ok(format!(
            "Index {quoted} on ({}) with an online tool such as pt-online-schema-change, since DDL stops writes on a cluster.",
            parts.join(", ")
        ));
    }
    let described = match driver.describe(table).await {
        Err(error) if matches!(error.kind, Kind::Denied | Kind::Refused) => None,
        described => described?,
    };
    for (part, column) in parts.iter_mut().zip(columns) {
        let declared =
            described.as_ref().and_then(|it| Some(&it.columns[it.find(column)?].declared));
        let kind = declared.and_then(|it| it.split([' ', '(']).next()).unwrap_or_default();
        if kind.ends_with("text") || kind.ends_with("blob") {
            part.push_str("(63)");
        }
    }
    Ok(format!(
        "Run: SET SESSION lock_wait_timeout = 1; CREATE INDEX {name} ON {quoted} ({}) ALGORITHM = INPLACE LOCK = NONE;",
        parts.join(", ")
    ))
}

/// A partitioned table cannot be indexed concurrently, but it adopts its partitions' indexes.
async fn index_on_postgres(
    driver: &mut dyn Driver,
    table: &TableName,
    columns: &str,
) -> Result<String> {
    let members = tree(driver, table).await?;
    let build =
        |(name, _): &(String, bool)| format!("CREATE INDEX CONCURRENTLY ON {name} ({columns});");
    let Some((root, false)) = members.first() else {
        return Ok(format!("Run: {}", build(&(driver.dialect().table(table), true))));
    };
    let mut statements: Vec<_> =
        members.iter().filter(|(_, is_leaf)| *is_leaf).map(build).collect();
    // If a partition's own build failed, this would build it under a lock.
    statements.push(without_queueing(&format!(
        "SET LOCAL statement_timeout = '1s'; CREATE INDEX ON {root} ({columns});"
    )));
    Ok(format!("Run: {}", statements.join(" ")))
}

/// A PostgreSQL table and then its partitions, quoted, each with whether it stores rows itself.
async fn tree(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<(String, bool)>> {
    let sql = format!(
        "{} SELECT format('%I.%I', nspname, relname), relkind <> 'p'
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE c.oid IN (TABLE tree) ORDER BY c.oid <> {}, 1",
        with_tree(table),
        oid(table)
    );
    let member = |row: &Vec<_>| (cell(row, 0).to_owned(), cell(row, 1) == "t");
    Ok(driver.query(&sql).await?.iter().map(member).collect())
}

/// The statements that give an account the rights of a PostgreSQL table's owner, over that table
/// alone. `None` where that cannot be done without costing the owner its own.
pub(super) async fn share_ownership(
    driver: &mut dyn Driver,
    table: &TableName,
    account: &str,
) -> Result<Option<String>> {
    let dialect = driver.dialect();
    let sql = format!(
        "{} SELECT rolname, left(md5(current_database() || c.oid), 8), rolsuper, rolinherit AND rolname !~ '^pg_',
           NOT (rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls OR rolname ~ '^pg_')
           AND NOT EXISTS (SELECT FROM pg_auth_members WHERE member = r.oid)
           AND NOT EXISTS (SELECT FROM pg_shdepend d WHERE refobjid = r.oid AND refclassid = 'pg_authid'::regclass
             AND NOT (dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
               AND (classid = 'pg_namespace'::regclass AND deptype = 'a'
                 OR classid = 'pg_class'::regclass AND (objid IN (TABLE tree)
                   OR objid IN (SELECT objid FROM pg_depend WHERE refobjid IN (TABLE tree))))))
         FROM pg_class c JOIN pg_roles r ON r.oid = relowner WHERE c.oid = {}",
        with_tree(table),
        oid(table)
    );
    let rows = driver.query(&sql).await?;
    let row = first_row(&rows);
    let [is_superuser, inherits, has_nothing_else] = [2, 3, 4].map(|at| cell(row, at) == "t");
    let owner = dialect.name(cell(row, 0));
    if has_nothing_else {
        return Ok(Some(format!("GRANT {owner} TO {account};")));
    }
    if !is_superuser && !inherits {
        return Ok(None);
    }
    let role = dialect.name(&format!("ebbtide_owner_{}", cell(row, 1)));
    let mut statements = format!(
        "CREATE ROLE {role} NOLOGIN; GRANT {role} TO {owner}, {account}; GRANT USAGE, CREATE ON SCHEMA {} TO {role};",
        dialect.name(&table.schema)
    );
    for (name, _) in tree(driver, table).await? {
        statements += &format!(" ALTER TABLE {name} OWNER TO {role};");
    }
    Ok(Some(without_queueing(&statements)))
}

/// A grant on every table of a MySQL database.
///
/// Of the grants whose patterns match a database, only one counts, and the most exact wins. So the
/// new one repeats what the others give.
pub(super) async fn grant_on_database(
    driver: &mut dyn Driver,
    privileges: &[&str],
    database: &str,
    account: &str,
) -> Result<String> {
    let dialect = driver.dialect();
    let literal = driver.query("SHOW VARIABLES LIKE 'partial_revokes'").await?;
    let has_patterns = cell(first_row(&literal), 1) != "ON";
    let escaped = database.replace('\\', "\\\\").replace('_', "\\_").replace('%', "\\%");
    let mut privileges: Vec<String> = privileges.iter().map(|it| (*it).to_owned()).collect();
    let (mut patterns, mut option) = (Vec::new(), "");
    let lines = first_cells(&driver.query("SHOW GRANTS").await?);
    for line in lines.iter().filter(|_| has_patterns) {
        let Some((listed, pattern)) = database_grant(line) else { continue };
        let (name, like, escape) =
            (dialect.text(database), dialect.text(&pattern), dialect.text("\\"));
        let matches = format!("SELECT CAST({name} AS BINARY) LIKE {like} ESCAPE {escape}");
        if cell(first_row(&driver.query(&matches).await?), 0) != "1" {
            continue;
        }
        for privilege in listed.split(", ").filter(|it| *it != "USAGE") {
            if privileges.iter().all(|known| known != privilege) {
                privileges.push(privilege.to_owned());
            }
        }
        if line.ends_with(" WITH GRANT OPTION") {
            option = " WITH GRANT OPTION";
        }
        patterns.push(pattern);
    }
    if privileges.iter().any(|it| it == "ALL PRIVILEGES") {
        privileges = vec!["ALL PRIVILEGES".to_owned()];
    }
    // An operator who spelt the name plainly gets no second grant beside the first.
    let is_plain = !has_patterns || patterns == [database];
    let pattern = dialect.name(if is_plain { database } else { &escaped });
    Ok(format!("GRANT {} ON {pattern}.* TO {account}{option};", privileges.join(", ")))
}

/// The privileges and the pattern in a line of SHOW GRANTS, if it is about whole databases.
fn database_grant(line: &str) -> Option<(&str, String)> {
    let (privileges, rest) = line.strip_prefix("GRANT ")?.split_once(" ON ")?;
    let quote = rest.get(..1).filter(|quote| ["`", "\""].contains(quote))?;
    let (pattern, _) = rest[1..].split_once(&format!("{quote}.* TO "))?;
    Some((privileges, pattern.replace(&quote.repeat(2), quote)))
}
