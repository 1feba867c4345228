//! The condition that legal holds put on a table's rows.

use super::terms::{all, any, column_of, exists, joined, qualify};
use crate::db::dialect::{Dialect, age};
use crate::model::error::{Error, Result};
use crate::model::schema::Table;
use crate::model::selector::{Hold, IntegerRanges, respelt};

/// Whether any of the holds keeps a row. `None` if there are no holds.
pub fn any_hold(
    dialect: &dyn Dialect,
    table: &Table,
    alias: &str,
    holds: &[&Hold],
) -> Result<Option<String>> {
    // Before they are merged, so that an error names the right one.
    for hold in holds {
        hold_test(dialect, table, alias, hold)
            .map_err(|error| error.during(format!("cannot apply hold {}", hold.id)))?;
    }
    let mut groups: Vec<Vec<Hold>> = Vec::new();
    for hold in Hold::merged(holds.iter().copied()) {
        match groups.iter_mut().find(|group| group[0].has_same_path(&hold)) {
            Some(group) => group.push(hold),
            None => groups.push(vec![hold]),
        }
    }
    let tests = groups.iter().map(|group| group_test(dialect, table, alias, group));
    Ok(any(tests.collect::<Result<_>>()?))
}

pub fn hold_test(dialect: &dyn Dialect, table: &Table, alias: &str, hold: &Hold) -> Result<String> {
    group_test(dialect, table, alias, std::slice::from_ref(hold))
}

/// Takes one or more holds that have the same ancestors.
fn group_test(dialect: &dyn Dialect, table: &Table, alias: &str, holds: &[Hold]) -> Result<String> {
    let alias_at = |depth: usize| if depth == 0 { alias.to_owned() } else { format!("_a{depth}") };
    let ancestors = holds.first().map_or(&[][..], |hold| &hold.ancestors);
    let held = ancestors.last().map_or(table, |(_, ancestor)| ancestor);
    let tests =
        holds.iter().map(|hold| selector_test(dialect, held, &alias_at(ancestors.len()), hold));
    let mut test = any(tests.collect::<Result<_>>()?).unwrap_or_else(|| "1 = 0".to_owned());
    for (depth, (join, ancestor)) in ancestors.iter().enumerate().rev() {
        let above = alias_at(depth + 1);
        let mut link = joined(dialect, join, &alias_at(depth), (&above, ancestor));
        for (_, condition) in holds[0].conditions.iter().filter(|(step, _)| *step == depth) {
            link += &format!(" AND {}", condition.on(&alias_at(depth)));
        }
        test = exists(dialect, ancestor, &above, &link, &test);
    }
    Ok(test)
}

fn selector_test(dialect: &dyn Dialect, table: &Table, alias: &str, hold: &Hold) -> Result<String> {
    let mut tests = Vec::new();
    for (name, values) in &hold.selector.matches {
        let column = column_of(table, name)?;
        let values = respelt(dialect.engine(), column, values);
        let quoted = qualify(dialect, alias, &column.name);
        tests.push(format!("({})", dialect.matches(&quoted, column, &values)?));
    }
    if let Some(IntegerRanges { column, ranges }) = &hold.selector.within {
        tests.push(in_ranges(&qualify(dialect, alias, &column_of(table, column)?.name), ranges));
    }
    if hold.selector.is_dated() {
        let undated = || Error::refused("--since and --before need a policy with an age_column");
        let age = hold.age.as_ref().ok_or_else(undated)?;
        let column = column_of(table, &age.column)?;
        let quoted = qualify(dialect, alias, &column.name);
        tests.push(age::within(dialect.engine(), &quoted, column, age, &hold.selector)?);
    }
    Ok(all(tests))
}

/// A binary search, so that a row costs the server a few comparisons and not one for each range.
fn in_ranges(column: &str, ranges: &[(i64, i64)]) -> String {
    let (Some((least, _)), Some((_, most))) = (ranges.first(), ranges.last()) else {
        return "1 = 0".to_owned();
    };
    let whole = format!("{column} BETWEEN {least} AND {most}");
    if ranges.len() == 1 {
        return whole;
    }
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    format!("{whole} AND ({} OR {})", in_ranges(column, lower), in_ranges(column, upper))
}
