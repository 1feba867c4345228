//! ENUM and SET columns, which an index orders by their labels' positions and not by their text.

use crate::model::schema::Column;

/// The labels in `enum('a','b''c')` or `set(...)`.
fn labels(column: &Column) -> Option<Vec<String>> {
    let list =
        column.declared_type().arguments.filter(|_| column.declared_type().is(&["enum", "set"]))?;
    let (mut labels, mut label) = (Vec::new(), None::<String>);
    let mut letters = list.chars().peekable();
    while let Some(letter) = letters.next() {
        match (&mut label, letter) {
            (None, '\'') => label = Some(String::new()),
            (None, _) => {}
            (Some(text), '\'') if letters.next_if_eq(&'\'').is_some() => text.push('\''),
            (Some(_), '\'') => labels.extend(label.take()),
            (Some(text), '\\') => text.push(match letters.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                other => other,
            }),
            (Some(text), other) => text.push(other),
        }
    }
    Some(labels)
}

/// The number that the server stores for this value. The invalid ENUM value, `''`, is 0.
pub fn stored_number(column: &Column, value: &str) -> Option<u64> {
    let labels = labels(column)?;
    let position = |text: &str| labels.iter().position(|label| label == text);
    match position(value) {
        None if value.is_empty() => Some(0),
        found if column.declared_type().is(&["enum"]) => found.map(|at| at as u64 + 1),
        _ => value
            .split(',')
            .try_fold(0, |bits, member| Some(bits | 1u64 << (position(member)? % 64))),
    }
}

/// Whether the column would give the text back as it is. A SET sorts its members.
pub fn keeps(column: &Column, value: &str) -> bool {
    let is_label = |text| stored_number(column, text);
    let is_sorted = || value.split(',').map(is_label).is_sorted_by(|one, next| one < next);
    are_garbled(column)
        || is_label(value).is_some() && (column.declared_type().is(&["enum"]) || is_sorted())
}

/// The catalog shows an emoji in a label as `?`, so such a label cannot be told from the catalog.
pub fn are_garbled(column: &Column) -> bool {
    labels(column).is_some_and(|labels| labels.iter().any(|label| label.contains('?')))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::schema::Type;

    #[test]
    fn labels_are_numbered_in_their_declared_order() {
        let sizes = Column::new("c", r"enum('z','it''s, ok','a\\b')", Type::Text);
        let numbers =
            ["", "z", "it's, ok", r"a\b", "other"].map(|text| stored_number(&sizes, text));
        assert_eq!(numbers, [Some(0), Some(1), Some(2), Some(3), None]);
        let flags = Column::new("c", "set('z','y','x')", Type::Text);
        assert_eq!(["", "y", "z,x"].map(|text| stored_number(&flags, text)), [0, 2, 5].map(Some));
    }
}
