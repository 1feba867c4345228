//! A few ages from each end of a table's indexes, which costs the same however large it is.

use super::dialect::AgeTests;
use super::driver::{Driver, cell};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Table};

const ROWS: usize = 100;
/// How far to look for a value that is not NULL, with no index to lead there.
const SEARCHED_ROWS: usize = 100_000;

pub struct AgeSample {
    pub text: String,
    pub ageless: bool,
}

/// Leaves out NULLs. `indexed` says whether the column has an index of its own.
pub async fn ages(
    driver: &mut dyn Driver,
    table: &Table,
    column: &Column,
    tests: &AgeTests,
    indexed: bool,
) -> Result<Vec<AgeSample>> {
    let dialect = driver.dialect();
    let (from, age) = (dialect.table(&table.name), dialect.name(&column.name));
    let mut ends = Vec::new();
    for reversed in [false, true] {
        let direction = |descending| if descending == reversed { "ASC" } else { "DESC" };
        let terms = table.key.iter().map(|part| {
            format!(
                "{} {}",
                dialect.name(&table.columns[part.column].name),
                direction(part.descending)
            )
        });
        ends.push(format!("ORDER BY {}", terms.collect::<Vec<_>>().join(", ")));
        if indexed && column.kind.is_number() {
            ends.push(format!("WHERE {age} > 0 ORDER BY {age} {}", direction(false)));
        }
    }
    let mut samples = Vec::new();
    for end in ends {
        samples.extend(read(driver, &age, tests, &format!("{from} {end}")).await?);
    }
    Ok(samples)
}

/// For a column that is NULL at both ends of the table.
pub async fn first_ages(
    driver: &mut dyn Driver,
    table: &Table,
    column: &Column,
    tests: &AgeTests,
    indexed: bool,
) -> Result<Vec<AgeSample>> {
    let dialect = driver.dialect();
    let (mut from, age) = (dialect.table(&table.name), dialect.name(&column.name));
    if !indexed {
        from = format!("(SELECT {age} FROM {from} LIMIT {SEARCHED_ROWS}) AS _first");
    }
    read(driver, &age, tests, &format!("{from} WHERE {age} IS NOT NULL")).await
}

/// This may read the whole column, so it is for a table whose samples have no age.
/// `None` if the statement ran out of time.
pub async fn has_any_age(
    driver: &mut dyn Driver,
    table: &Table,
    tests: &AgeTests,
) -> Result<Option<bool>> {
    let from = driver.dialect().table(&table.name);
    let aged = format!("CASE WHEN {} THEN 0 ELSE 1 END = 1", tests.ageless);
    match driver.query(&format!("SELECT 1 FROM {from} WHERE {aged} LIMIT 1")).await {
        Err(error) if error.kind == Kind::Interrupted => Ok(None),
        rows => Ok(Some(!rows?.is_empty())),
    }
}

async fn read(
    driver: &mut dyn Driver,
    age: &str,
    tests: &AgeTests,
    from: &str,
) -> Result<Vec<AgeSample>> {
    let ageless = format!("CASE WHEN {} THEN 1 ELSE 0 END AS _ageless", tests.ageless);
    let rows = driver.query(&format!("SELECT {ageless}, {age} FROM {from} LIMIT {ROWS}")).await?;
    let present = rows.iter().filter(|row| row.get(1).is_some_and(Option::is_some));
    let sample =
        |row: &Vec<_>| AgeSample { text: cell(row, 1).to_owned(), ageless: cell(row, 0) == "1" };
    Ok(present.map(sample).collect())
}
