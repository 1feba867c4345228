//! Finding a name in SQL that is not parsed. It errs towards finding it.

use crate::db::driver::UpdateFacts;

/// What follows each place where the name stands as a whole word, in any letter case.
pub fn after_each(sql: &str, name: &str) -> Vec<String> {
    let (sql, name) = (sql.to_lowercase(), name.to_lowercase());
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let whole = sql.match_indices(&name).filter_map(|(at, _)| {
        let rest = &sql[at + name.len()..];
        let is_whole = !sql[..at].ends_with(is_in_word) && !rest.starts_with(is_in_word);
        let rest = rest.trim_start_matches(['"', '`', ']']).trim_start();
        is_whole.then(|| rest.chars().take(1).collect())
    });
    whole.collect()
}

pub fn mentions(sql: &str, name: &str) -> bool {
    !after_each(sql, name).is_empty()
}

/// The column, and the generated columns that follow it at any depth.
pub fn with_dependants<'a>(facts: &'a UpdateFacts, column: &'a str) -> Vec<&'a str> {
    let mut names = vec![column];
    while let Some((next, _)) = facts.generated.iter().find(|(name, expression)| {
        !names.contains(&name.as_str()) && names.iter().any(|known| mentions(expression, known))
    }) {
        names.push(next);
    }
    names
}
