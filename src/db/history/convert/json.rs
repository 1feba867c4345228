//! Whether a server that stores JSON in its own form has kept a document.

use serde::de::IgnoredAny;
use serde_json::Value;

pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Spacing, escapes and the order of keys do not count. Every digit and every repeated key does.
pub fn is_same(one: &str, other: &str) -> bool {
    let parsed = |text| serde_json::from_str::<Value>(text).ok();
    parsed(one).is_some_and(|one| Some(one) == parsed(other)) && outline(one) == outline(other)
}

/// What parsing loses: how many keys there are, and the numbers before they are rounded.
fn outline(text: &str) -> (usize, Vec<String>) {
    let (mut bare, mut is_quoted, mut letters) = (String::new(), false, text.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            '\\' => drop(letters.next()),
            _ if !is_quoted => bare.push(letter),
            _ => {}
        }
    }
    let significant = |token: &str| {
        let digits = token.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
        digits.trim_matches('0').to_owned()
    };
    let tokens = bare.split(|it: char| it.is_whitespace() || "[]{},:".contains(it));
    let mut numbers: Vec<_> = tokens.map(significant).filter(|it| !it.is_empty()).collect();
    numbers.sort();
    (bare.matches(':').count(), numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_spelling_may_differ() {
        assert!(is_same(r#"{"b":1.50,"a":"\u00e9\":"}"#, r#"{"a": "é\":", "b": 1.5}"#));
        assert!(!is_same(r#"{"a":"x","a":"y"}"#, r#"{"a": "y"}"#));
        assert!(!is_same("[0.10000000000000000001]", "[0.1]"));
        assert!(!is_same("{", "{"));
    }
}
