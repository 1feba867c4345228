//! Multi-row INSERTs that fit the server's packet limit.

use sqlx::{AssertSqlSafe, Executor};

use super::connect::WRITE_MODE;
use super::dialect::stored;
use super::{Mysql, labels};
use crate::db::{Dialect, Driver, Role};
use crate::error::{Error, Kind, Result};
use crate::row::{Row, Rows, Value};
use crate::schema::{Column, TableName};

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
    let has_enum = columns.iter().any(|column| column.declared.starts_with("enum("));
    let (mut sql, mut tuple) = (head.clone(), String::new());
    for row in rows.iter() {
        let lenient = has_enum && holds_invalid_enum(columns, row);
        let alone = lenient || row.0.len() > limit / 4;
        tuple.clear();
        if !alone {
            write_tuple(columns, row, |_| false, &mut tuple);
        }
        if sql.len() > head.len() && (alone || sql.len() + tuple.len() > limit) {
            driver.execute(&sql).await?;
            sql.truncate(head.len());
        }
        if lenient {
            driver.execute("SET sql_mode = REPLACE(@@sql_mode, 'STRICT_ALL_TABLES', '')").await?;
            let inserted = insert_bound(driver, &head, columns, row).await;
            let transaction =
                std::mem::replace(&mut driver.link.transaction, super::Transaction::None);
            let restored = driver.execute(&format!("SET sql_mode = '{WRITE_MODE}'")).await;
            driver.link.transaction = transaction;
            inserted?;
            restored.map_err(|error| driver.link.distrust(error))?;
        } else if alone {
            insert_bound(driver, &head, columns, row).await?;
        } else {
            if sql.len() > head.len() {
                sql.push(',');
            }
            sql.push_str(&tuple);
        }
    }
    if sql.len() > head.len() {
        driver.execute(&sql).await?;
    }
    Ok(())
}

/// A lenient server once stored `''` for an unknown label, and only a lenient one takes it back.
fn holds_invalid_enum(columns: &[&Column], row: Row<'_>) -> bool {
    columns.iter().zip(row.values()).any(|(column, value)| {
        value == Value::Text("")
            && column.declared.starts_with("enum(")
            && labels::number(column, "") == Some(0)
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
