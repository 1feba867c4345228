//! Multi-row INSERTs that fit the server's packet limit.

use sqlx::{AssertSqlSafe, Executor};

use crate::db::dialect::Dialect;
use crate::db::driver::{Client, Role, without_value};
use crate::db::link::Transaction;
use crate::db::mysql::client::Mysql;
use crate::db::mysql::connect::WRITE_MODE;
use crate::db::mysql::dialect::stored;
use crate::db::mysql::labels;
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::{Column, TableName};

/// Statements gain nothing from being longer.
const STATEMENT_BYTES: usize = 1 << 20;

pub async fn insert(
    driver: &mut Mysql,
    name: &TableName,
    columns: &[&Column],
    rows: &Rows,
) -> Result<()> {
    if driver.link.role != Role::Write {
        return Err(Error::failed("only a writing connection stores values unchanged"));
    }
    let names: Vec<_> = columns.iter().map(|column| driver.dialect.name(&column.name)).collect();
    let head = format!("INSERT INTO {} ({}) VALUES ", driver.dialect.table(name), names.join(", "));
    let limit = STATEMENT_BYTES.min(driver.max_packet / 2);
    let mut statements = statements(&head, columns, rows, limit);
    let mut next = statements.next();
    while let Some(statement) = next {
        let work = async {
            match statement {
                Statement::Spelt(sql) => driver.execute(&sql).await.map(drop),
                Statement::Long(row) => insert_bound(driver, &head, columns, row).await,
                Statement::Lenient(row) => insert_leniently(driver, &head, columns, row).await,
            }
        };
        // The next one is spelt while the server works.
        let inserted;
        (inserted, next) = tokio::join!(biased; work, async { statements.next() });
        inserted?;
    }
    Ok(())
}

/// Makes a complaint about one row's values a `Kind::Constraint` that does not quote them.
pub fn turned_down(error: Error) -> Error {
    let (message, code) = (error.message.as_str(), error.sql_code.as_deref().unwrap_or_default());
    let starts = |words: &[&str]| words.iter().any(|start| message.starts_with(start));
    match message.rsplit_once(" for key ") {
        Some((_, key)) if starts(&["Duplicate entry"]) => {
            Error::new(Kind::Constraint, format!("another row has its value for the key {key}"))
        }
        _ if error.kind != Kind::Failed => error,
        _ if code.starts_with("22") || starts(&["Incorrect ", "Data truncated"]) => {
            without_value(error)
        }
        _ if message.ends_with("doesn't have a default value") => error.with_kind(Kind::Constraint),
        _ => error,
    }
}

enum Statement<'a> {
    Spelt(String),
    Long(Row<'a>),
    Lenient(Row<'a>),
}

fn statements<'a>(
    head: &'a str,
    columns: &'a [&'a Column],
    rows: &'a Rows,
    limit: usize,
) -> impl Iterator<Item = Statement<'a>> + Send {
    let has_enum = columns.iter().any(|column| column.declared_type().is(&["enum"]));
    let alone = move |row: Row<'a>| match has_enum && holds_invalid_enum(columns, row) {
        true => Some(Statement::Lenient(row)),
        false => (row.0.len() > limit / 4).then_some(Statement::Long(row)),
    };
    let mut next = 0;
    std::iter::from_fn(move || {
        let first = (next < rows.len()).then(|| rows.row(next))?;
        next += 1;
        if let Some(statement) = alone(first) {
            return Some(statement);
        }
        let mut sql = head.to_owned();
        write_tuple(columns, first, |_| false, &mut sql);
        while next < rows.len() && alone(rows.row(next)).is_none() {
            let length = sql.len();
            sql.push(',');
            write_tuple(columns, rows.row(next), |_| false, &mut sql);
            if sql.len() > limit {
                sql.truncate(length);
                break;
            }
            next += 1;
        }
        Some(Statement::Spelt(sql))
    })
}

async fn insert_leniently(
    driver: &mut Mysql,
    head: &str,
    columns: &[&Column],
    row: Row<'_>,
) -> Result<()> {
    driver.execute("SET sql_mode = REPLACE(@@sql_mode, 'STRICT_ALL_TABLES', '')").await?;
    let inserted = insert_bound(driver, head, columns, row).await;
    let transaction = std::mem::replace(&mut driver.link.transaction, Transaction::None);
    let restored = driver.execute(&format!("SET sql_mode = '{WRITE_MODE}'")).await;
    driver.link.transaction = transaction;
    inserted?;
    restored.map(drop).map_err(|error| driver.link.distrust(error))
}

/// A lenient server once stored `''` for an unknown label, and only a lenient one takes it back.
fn holds_invalid_enum(columns: &[&Column], row: Row<'_>) -> bool {
    columns.iter().zip(row.values()).any(|(column, value)| {
        value == Value::Text("")
            && column.declared_type().is(&["enum"])
            && labels::stored_number(column, "") == Some(0)
    })
}

fn write_tuple(columns: &[&Column], row: Row<'_>, bound: fn(&Value) -> bool, out: &mut String) {
    for (position, (column, value)) in columns.iter().zip(row.values()).enumerate() {
        out.push(if position == 0 { '(' } else { ',' });
        if bound(&value) {
            out.push('?');
        } else {
            stored(column, value, out);
        }
    }
    out.push(')');
}

/// Sends one row with its long values as parameters, which take half the room of hex literals.
async fn insert_bound(
    driver: &mut Mysql,
    head: &str,
    columns: &[&Column],
    row: Row<'_>,
) -> Result<()> {
    if row.0.len() > driver.max_packet {
        let (size, limit) = (row.0.len(), driver.max_packet);
        let message = format!("a row of {size} bytes is over max_allowed_packet, {limit}");
        return Err(Error::new(Kind::Constraint, message).advise("Raise it on that server."));
    }
    let is_long: fn(&Value) -> bool = |value| match value {
        Value::Text(text) => text.len() > 256,
        Value::Bytes(bytes) => bytes.len() > 256,
        _ => false,
    };
    let mut sql = head.to_owned();
    write_tuple(columns, row, is_long, &mut sql);
    let mut statement = sqlx::query(AssertSqlSafe(sql)).persistent(false);
    for value in row.values().filter(is_long) {
        statement = match value {
            Value::Text(text) => statement.bind(text),
            Value::Bytes(bytes) => statement.bind(bytes),
            _ => statement,
        };
    }
    let mut connection = driver.link.take()?;
    let outcome = driver.link.within(connection.execute(statement)).await;
    driver.link.settle(connection, outcome).map(drop)
}
