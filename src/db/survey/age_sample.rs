//! A few ages from each end of a table's indexes, which costs the same however large it is.

use jiff::Timestamp;

use crate::db::dialect::{AgeTests, Dialect, age};
use crate::db::driver::{Driver, cell};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Engine, Table, Type};
use crate::model::selector::age_column::{Age, AgeFormat};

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
        ends.push(by_key(&*dialect, table, reversed));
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

fn by_key(dialect: &dyn Dialect, table: &Table, reversed: bool) -> String {
    let terms = table.key.iter().map(|part| {
        let direction = if part.descending == reversed { "ASC" } else { "DESC" };
        format!("{} {direction}", dialect.name(&table.columns[part.column].name))
    });
    let terms = terms.collect::<Vec<_>>().join(", ");
    if terms.is_empty() { terms } else { format!("ORDER BY {terms}") }
}

/// How the values at both ends of a table read as ids of one format.
#[derive(Default)]
pub struct IdCounts {
    /// Those that are not NULL.
    pub set: usize,
    pub readable: usize,
    /// Those from the years 2000 to 2099, as few random ids are.
    pub believable: usize,
}

pub async fn count_ids(
    driver: &mut dyn Driver,
    table: &Table,
    column: &Column,
    format: AgeFormat,
) -> Result<IdCounts> {
    let dialect = driver.dialect();
    let (from, c) = (dialect.table(&table.name), dialect.name(&column.name));
    let age = Age { column: column.name.clone(), format: Some(format), zone: None };
    let [early, late] = [946_684_800, 4_102_444_800]
        .map(|second| dialect.age(&c, column, &age, Timestamp::constant(second, 0)));
    let (early, late) = (early?, late?);
    let verdict = format!(
        "CASE WHEN {c} IS NULL THEN 0 WHEN {} THEN 1 WHEN {} OR NOT {} THEN 2 ELSE 3 END",
        late.ageless, early.before, late.before
    );
    let mut counts = IdCounts::default();
    for reversed in [false, true] {
        let order = by_key(&*dialect, table, reversed);
        let sql = format!("SELECT {verdict} AS _verdict FROM {from} {order} LIMIT {ROWS}");
        for row in driver.query(&sql).await? {
            counts.set += usize::from(cell(&row, 0) >= "1");
            counts.readable += usize::from(cell(&row, 0) >= "2");
            counts.believable += usize::from(cell(&row, 0) == "3");
        }
    }
    Ok(counts)
}

/// Whether an id in the column may be stored as its bytes, which have no spelling to check.
pub fn may_hold_bytes(table: &Table, column: &Column) -> bool {
    table.engine == Engine::Sqlite || age::ids::is_binary(column)
}

/// Whether the column's type and collation put ids in the order of their times.
pub async fn sorts_ids(
    driver: &mut dyn Driver,
    table: &Table,
    column: &Column,
    format: AgeFormat,
) -> Result<bool> {
    if table.engine == Engine::Sqlite || column.kind == Type::Bytes {
        return Ok(true);
    }
    let dialect = driver.dialect();
    // An empty subquery lends the literal its type and collation.
    let none = format!(
        "(SELECT {} FROM {} WHERE 1 = 0)",
        dialect.name(&column.name),
        dialect.table(&table.name)
    );
    let ids = age::ids::in_order(column, format);
    let rising =
        ids.windows(2).map(|pair| format!("COALESCE({none}, '{}') < '{}'", pair[0], pair[1]));
    let rising = rising.collect::<Vec<_>>().join(" AND ");
    Ok(driver.count(&format!("SELECT CASE WHEN {rising} THEN 1 ELSE 0 END")).await? == 1)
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
