//! Which texts a collation might take for equal. A hold keeps them all, having no server to ask.

use std::collections::HashSet;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::model::schema::{Column, Engine, Type};

/// Stands for a character that some language spells otherwise, as `ü` is `u`, `ue` or `y`, or
/// ignores. It matches up to two characters.
const UNSURE: char = '\0';

#[derive(Clone)]
pub struct Alike {
    keeps_case: bool,
    /// ICU can be told to ignore punctuation, and the zeros before a number.
    drops_fillers: bool,
    /// Pairs of plain letters that the language does not tell apart.
    merged: &'static [(char, char)],
    /// The outlines of the wanted texts, as a tree of prefixes whose root is first.
    nodes: Vec<Node>,
}

#[derive(Clone, Default)]
struct Node {
    next: Vec<(char, usize)>,
    is_end: bool,
}

impl Alike {
    /// `None` where the archive can compare the column's values exactly.
    pub fn for_column(engine: Engine, column: &Column, typed: &[String]) -> Option<Self> {
        let collation = column.collation.as_deref().unwrap_or_default().to_lowercase();
        let has_own_alphabet = match engine {
            // Any other type may be a domain, over `citext` or `numeric`.
            Engine::Postgres => {
                let is_string =
                    column.declared_type().is(&["text", "character", "character varying"]);
                column.nondeterministic || column.kind == Type::Text && !is_string
            }
            Engine::Sqlite => collation == "unknown",
            _ => !(collation.is_empty() || collation.ends_with("bin") || collation == "binary"),
        };
        let is_roman = ["_roman_", "_la_"].iter().any(|mark| collation.contains(mark));
        let mut alike = has_own_alphabet.then(|| Self {
            keeps_case: engine.speaks_mysql() && collation.ends_with("_cs"),
            drops_fillers: column.nondeterministic,
            merged: if is_roman { &[('j', 'i'), ('v', 'u')] } else { &[] },
            nodes: vec![Node::default()],
        })?;
        typed.iter().for_each(|text| alike.add(text));
        Some(alike)
    }

    fn add(&mut self, text: &str) {
        let mut at = 0;
        for letter in self.outline(text) {
            let known = self.nodes[at].next.iter().find(|(own, _)| *own == letter);
            at = known.map(|(_, node)| *node).unwrap_or_else(|| {
                let new = self.nodes.len();
                self.nodes[at].next.push((letter, new));
                self.nodes.push(Node::default());
                new
            });
        }
        self.nodes[at].is_end = true;
    }

    pub fn may_equal(&self, text: &str) -> bool {
        self.search(text, &mut HashSet::new())
    }

    /// Walks the tree and the text together. `seen` gets each pair of places that it reaches.
    fn search(&self, text: &str, seen: &mut HashSet<(usize, usize)>) -> bool {
        let (text, mut open) = (self.outline(text), vec![(0, 0)]);
        while let Some((at, read)) = open.pop() {
            if read > text.len() || !seen.insert((at, read)) {
                continue;
            }
            let (node, letter) = (&self.nodes[at], text.get(read).copied());
            if node.is_end && letter.is_none() {
                return true;
            }
            if letter == Some(UNSURE) {
                open.push((at, read + 1));
            }
            for &(own, next) in &node.next {
                if own == UNSURE {
                    open.extend([0, 1, 2].map(|length| (next, read + length)));
                }
                if letter == Some(own) || letter == Some(UNSURE) {
                    open.push((next, read + 1));
                }
                if letter == Some(UNSURE) {
                    open.extend(self.nodes[next].next.iter().map(|(_, after)| (*after, read + 1)));
                }
            }
        }
        false
    }

    /// For text in a character set that we cannot decode.
    pub fn may_equal_undecoded(&self, bytes: &[u8]) -> bool {
        let letter = |byte: &u8| if byte.is_ascii() { char::from(*byte) } else { UNSURE };
        self.may_equal(&bytes.iter().map(letter).collect::<String>())
    }

    /// The text without what a collation may ignore.
    fn outline(&self, text: &str) -> Vec<char> {
        let mut outline = Vec::new();
        for letter in without_zeros(text.trim_end()).chars() {
            let parts = std::iter::once(letter).nfkd().filter(|part| !is_combining_mark(*part));
            let parts: Vec<char> = parts.collect();
            if parts.is_empty() || letter.is_control() {
                outline.push(UNSURE);
            }
            for part in parts.into_iter().filter(|_| !letter.is_control()) {
                let is_leading_zero =
                    part == '0' && !outline.last().is_some_and(char::is_ascii_digit);
                let is_filler = is_leading_zero || !part.is_alphanumeric();
                match base(part) {
                    _ if self.drops_fillers && is_filler => {}
                    _ if letter.is_ascii() && self.keeps_case => outline.push(letter),
                    base if letter.is_ascii() => {
                        let merged = self.merged.iter().find(|(one, _)| *one == base);
                        outline.push(merged.map_or(base, |(_, other)| *other));
                    }
                    // Greek is the first script after Latin. Old collations equate all rare signs.
                    base @ '\u{370}'..='\u{ffff}' if base.is_alphabetic() && !is_latin(base) => {
                        outline.push(base);
                    }
                    _ => outline.push(UNSURE),
                }
            }
        }
        outline
    }
}

fn is_latin(letter: char) -> bool {
    matches!(letter, '\u{1d00}'..='\u{1eff}' | '\u{2c60}'..='\u{2c7f}' | '\u{a720}'..='\u{a7ff}')
}

/// One spelling for a letter in either case, and for a kana in either script and size.
fn base(letter: char) -> char {
    let shifted = |letter: char, by: i32| char::from_u32((letter as u32).saturating_add_signed(by));
    let letter = match letter {
        'ァ'..='ヶ' => shifted(letter, -0x60),
        _ => letter.to_uppercase().flat_map(char::to_lowercase).next(),
    };
    let full_size = |kana| {
        if "ぁぃぅぇぉっゃゅょゎ".contains(kana) { shifted(kana, 1) } else { Some(kana) }
    };
    letter.and_then(full_size).unwrap_or(UNSURE)
}

/// A number without the zeros that end its fraction. Any other text stays as it is.
pub fn without_zeros(text: &str) -> &str {
    let is_number = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'));
    match is_number && text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.'),
        false => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_for_one_row_do_not_grow_with_the_values() {
        let column = Column {
            collation: Some("utf8mb4_general_ci".into()),
            ..Column::new("c", "text", Type::Text)
        };
        let steps = |values: usize| {
            let typed: Vec<_> = (0..values).map(|n| format!("müller{n}@example.org")).collect();
            let alike = Alike::for_column(Engine::Mariadb, &column, &typed).unwrap();
            assert!(alike.may_equal("Mueller777@example.org"));
            let mut seen = HashSet::new();
            assert!(!alike.search("müller777@example.com", &mut seen));
            seen.len()
        };
        assert_eq!(steps(1_000), steps(10_000));
    }
}
