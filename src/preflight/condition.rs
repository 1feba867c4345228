//! Reads a child's `where`. It runs inside joins, where a bare name could mean another table's
//! column, so each of the child's columns must get the child's alias.

use crate::db::driver::Quoting;
use crate::model::error::{Error, Result};
use crate::model::schema::{Condition, Table};
use crate::policy::clause;

/// Inside a subquery, only a name that follows the table's own is taken for the child's column.
/// The server is later asked whether any was missed.
pub fn read(text: &str, table: &Table, quoting: &Quoting) -> Result<Condition> {
    let place = || format!("the `where` of {}", table.label);
    let tokens = clause::tokens(text, table.engine, quoting.backslash_escapes, quoting.ansi_quotes)
        .map_err(|error| error.during(place()))?;
    let solid: Vec<usize> = (0..tokens.len()).filter(|at| !tokens[*at].trim().is_empty()).collect();
    let token = |place: Option<usize>| solid.get(place?).map(|at| tokens[*at]);
    let is_one_of = |token: Option<&str>, words: &[&str]| {
        words.iter().any(|word| token.is_some_and(|token| token.eq_ignore_ascii_case(word)))
    };

    let mut condition = Condition { pieces: vec![String::new()], has_subquery: false };
    // For each open bracket, whether it holds a subquery.
    let (mut brackets, mut copied) = (Vec::new(), 0);
    for (position, at) in solid.iter().copied().enumerate() {
        let (before, after) = (token(position.checked_sub(1)), token(Some(position + 1)));
        match tokens[at] {
            "(" => brackets.push(is_one_of(after, &["select", "with", "table"])),
            ")" => _ = brackets.pop(),
            word => condition.has_subquery |= is_one_of(Some(word), &["select", "table"]),
        }
        let Some(name) = identifier(tokens[at], quoting.ansi_quotes) else { continue };
        if is_one_of(before, &[".", ":", "as", "collate"]) {
            continue;
        }
        let is_qualifier =
            after == Some(".") && name.to_lowercase() == table.name.name.to_lowercase();
        // A word before a bracket is a function, and one before a string is that string's type.
        let is_column = table.find(name).is_some()
            && !brackets.contains(&true)
            && !after.is_some_and(|after| after.starts_with(['(', '.', '\'']));
        if is_qualifier || is_column {
            condition
                .pieces
                .last_mut()
                .into_iter()
                .for_each(|it| *it += &tokens[copied..at].concat());
            condition.pieces.push(String::new());
            copied = match is_qualifier {
                true => solid.get(position + 2).copied().unwrap_or(tokens.len()),
                false => at,
            };
        }
    }
    condition.pieces.last_mut().into_iter().for_each(|it| *it += &tokens[copied..].concat());
    if condition.pieces.len() == 1 {
        let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
        return Err(Error::refused(format!("{} names none of its columns", place()))
            .advise(format!("Its columns are: {}", names.join(", "))));
    }
    Ok(condition)
}

/// The name that a token spells, without its quotes.
fn identifier(token: &str, ansi_quotes: bool) -> Option<&str> {
    let inside = |open, close| token.strip_prefix(open)?.strip_suffix(close);
    let is_word =
        token.starts_with(|c: char| c.is_alphabetic() || c == '_') && !token.ends_with('\'');
    (inside('"', '"').filter(|_| ansi_quotes))
        .or_else(|| inside('`', '`'))
        .or_else(|| inside('[', ']'))
        .or(is_word.then_some(token))
}
