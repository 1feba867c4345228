//! What many tables have in common, said once.

use std::collections::{HashMap, HashSet};

use super::text::printable;

/// Stands for a table's own name in a message that several tables share.
const TABLE: &str = "<table>";
const NAMES_SHOWN: usize = 3;

pub struct Remark<'a> {
    pub level: &'static str,
    pub policy: &'a str,
    pub database: &'a str,
    pub table: &'a str,
    pub message: String,
    pub remedy: Option<String>,
}

/// Keeps the order in which the keys first came.
fn grouped<K: Eq + std::hash::Hash, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut positions, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(item);
    }
    groups
}

/// Replaces the name where it stands as a word of its own.
fn without_name(text: &str, name: &str) -> String {
    let is_letter = |it: Option<char>| it.is_some_and(|it| it.is_alphanumeric() || it == '_');
    let (mut result, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(name) {
        let end = at + name.len();
        if !is_letter(text[..at].chars().next_back()) && !is_letter(text[end..].chars().next()) {
            result += &text[done..at];
            result += TABLE;
            done = end;
        }
    }
    result + &text[done..]
}

/// Each message once, with whom it is about. Messages with one remedy stand together above it.
pub fn lines<'a>(remarks: impl Iterator<Item = Remark<'a>>, all: usize) -> Vec<String> {
    let alike = grouped(remarks, |it| (it.level, without_name(&it.message, it.table)));
    let remedies = |group: &Vec<Remark<'_>>| -> Vec<String> {
        let mut seen = HashSet::new();
        let own = group.iter().filter_map(|it| it.remedy.as_ref());
        own.filter(|remedy| seen.insert(*remedy)).cloned().collect()
    };
    let (mut lines, mut said) = (Vec::new(), HashSet::new());
    for groups in grouped(alike, |group| (group[0].level, remedies(group))) {
        for group in &groups {
            let Remark { level, message, table, .. } = &group[0];
            let message = match group.iter().all(|other| other.message == *message) {
                true => message.clone(),
                false => without_name(message, table),
            };
            let owners: Vec<_> = group.iter().map(|it| (it.policy, it.database)).collect();
            let text = format!("{message} ({})", whose(&owners, all));
            for (index, line) in text.lines().enumerate() {
                lines.push(format!(
                    "{:<9}{}",
                    if index == 0 { level } else { &"" },
                    printable(line)
                ));
            }
        }
        for remedy in remedies(&groups[0]).into_iter().filter(|it| said.insert(it.clone())) {
            lines.extend(remedy.lines().map(|line| format!("{:9}{}", "", printable(line))));
        }
    }
    lines
}

/// A few of these policies, each with its database. `all` is how many there are altogether.
pub fn whose(owners: &[(&str, &str)], all: usize) -> String {
    let mut owners = owners.to_vec();
    owners.dedup();
    if owners.len() == all {
        return format!("all {all} tables");
    }
    let shown = owners.iter().take(NAMES_SHOWN);
    let names = Vec::from_iter(shown.map(|(policy, database)| format!("{policy} on {database}")));
    match owners.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_share_a_message_and_a_remedy_is_said_once() {
        let remark = |table, message: &str, remedy: &str| Remark {
            level: "REFUSED",
            policy: table,
            database: "db",
            table,
            message: message.to_owned(),
            remedy: Some(remedy.to_owned()),
        };
        let remarks = [
            remark("a", "a has a_trigger", "Allow it."),
            remark("b", "b has no index", "Index b."),
            remark("c", "c has a_trigger", "Allow it."),
            remark("d", "d has no index", "Index d."),
            remark("e", "e has another", "Allow it."),
        ];
        let expected = [
            "REFUSED  <table> has a_trigger (a on db, c on db)",
            "REFUSED  e has another (e on db)",
            "         Allow it.",
            "REFUSED  <table> has no index (b on db, d on db)",
            "         Index b.",
            "         Index d.",
        ];
        assert_eq!(lines(remarks.into_iter(), 5), expected);
    }
}
