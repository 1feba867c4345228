//! Numbers, names and suggestions, as a message spells them.

/// `1 file`, `1,200 files`
pub fn counted(number: u64, noun: &str) -> String {
    let plural = match noun.strip_suffix("ry") {
        _ if number == 1 => noun.to_owned(),
        Some(stem) => format!("{stem}ries"),
        None => format!("{noun}s"),
    };
    format!("{} {plural}", indicatif::HumanCount(number))
}

/// A name as one word of a command that will be pasted into a shell.
pub fn shell_word(name: &str) -> std::borrow::Cow<'_, str> {
    shlex::try_quote(name).unwrap_or("NAME".into())
}

/// The known name that was most likely meant, if any is close.
pub fn nearest<'k>(typed: &str, known: impl Iterator<Item = &'k str>) -> Option<&'k str> {
    let plain = |name: &str| name.chars().take(100).collect::<String>().to_lowercase();
    let typed = plain(typed);
    let distance = |name: &&str| strsim::damerau_levenshtein(&typed, &plain(name));
    let is_close = |name: &&str| {
        let (lengths, other) = ([typed.len(), name.len()], plain(name));
        let [shorter, longer] = [lengths[0].min(lengths[1]), lengths[0].max(lengths[1])];
        let is_part = shorter >= 3
            && 2 * shorter >= longer
            && (other.contains(&typed) || typed.contains(&other));
        is_part || distance(name) <= (longer / 4).max(1)
    };
    known.filter(is_close).min_by_key(distance)
}
