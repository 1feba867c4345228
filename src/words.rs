//! Numbers as a message spells them.

/// `1 file`, `1,200 files`
pub fn counted(number: u64, noun: &str) -> String {
    let plural = match noun.strip_suffix("ry") {
        _ if number == 1 => noun.to_owned(),
        Some(stem) => format!("{stem}ries"),
        None => format!("{noun}s"),
    };
    format!("{} {plural}", indicatif::HumanCount(number))
}
