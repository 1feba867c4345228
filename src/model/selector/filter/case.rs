//! Which letters a collation that ignores case takes for the same.

const TURKIC: [&str; 2] = ["_turkish_", "_tr_"];

/// Pairs that a language counts as one letter, unless only the second is a capital.
const DIGRAPHS: [(&[&str], &[&str]); 5] = [
    (&["_danish_", "_da_", "_nb_", "_nn_"], &["aa"]),
    (&["_czech_", "_cs_", "_slovak_", "_sk_", "_lithuanian_", "_lt_"], &["ch"]),
    (&["_spanish2_", "_es_trad_"], &["ch", "ll"]),
    (&["_croatian_", "_hr_", "_bs_"], &["dž", "lj", "nj"]),
    (&["_hu_"], &["cs", "dz", "gy", "ly", "ny", "sz", "ty", "zs"]),
];

#[derive(Clone, Copy, Default)]
pub struct Case {
    /// The capital of `i` is `İ`, and that of `ı` is `I`.
    is_turkic: bool,
    digraphs: &'static [&'static str],
}

impl Case {
    pub fn of(collation: &str) -> Self {
        let is_any = |marks: &[&str]| marks.iter().any(|mark| collation.contains(mark));
        let digraphs = DIGRAPHS.iter().find(|(marks, _)| is_any(marks));
        Self { is_turkic: is_any(&TURKIC), digraphs: digraphs.map_or(&[], |(_, pairs)| pairs) }
    }

    pub fn lower(self, text: &str) -> String {
        if self.is_turkic {
            return text.replace('I', "ı").replace('İ', "i").to_lowercase();
        }
        if self.digraphs.is_empty() {
            return text.to_lowercase();
        }
        let (mut lower, mut previous) = (String::new(), ' ');
        for letter in text.chars() {
            let pair = || std::iter::once(previous).chain(letter.to_lowercase());
            match self.digraphs.iter().any(|digraph| digraph.chars().eq(pair())) {
                true => lower.push(letter),
                false => lower.extend(letter.to_lowercase()),
            }
            previous = letter;
        }
        lower
    }
}
