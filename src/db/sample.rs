//! A few ages from each end of a table's indexes, which costs the same however large it is.

use super::catalog::cell;
use super::{AgeTests, Driver};
use crate::error::Result;
use crate::schema::{Column, Table};

const ROWS: usize = 100;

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
        let ageless = format!("CASE WHEN {} THEN 1 ELSE 0 END AS _ageless", tests.ageless);
        let rows = driver
            .query(&format!("SELECT {ageless}, {age} FROM {from} {end} LIMIT {ROWS}"))
            .await?;
        let present = rows.iter().filter(|row| row.get(1).is_some_and(Option::is_some));
        samples.extend(
            present.map(|row| AgeSample {
                text: cell(row, 1).to_owned(),
                ageless: cell(row, 0) == "1",
            }),
        );
    }
    Ok(samples)
}
