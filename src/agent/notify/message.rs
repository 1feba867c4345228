//! The JSON of a message. Slack and Mattermost show its `text`, and ignore the other keys.

use serde_json::{Value, json};

use crate::db::driver::host_name;
use crate::model::outcome::Outcome;
use crate::model::words::counted;
use crate::policy::Occasion;
use crate::run::Summary;

/// Slack splits a text of more than 4,000 characters.
const LONGEST_DETAIL: usize = 2500;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

fn ending(occasion: Occasion) -> &'static str {
    match occasion {
        Occasion::Recovered => "has recovered",
        Occasion::Ended(Outcome::Complete) => "is complete",
        Occasion::Ended(Outcome::Stopped) => "stopped with work left",
        Occasion::Ended(Outcome::Stuck) => "is stuck",
        Occasion::Ended(Outcome::Refused) => "was refused",
        Occasion::Ended(Outcome::Failed) => "failed",
    }
}

pub fn of_run(occasion: Occasion, summary: &Summary) -> Value {
    let ending = ending(occasion);
    let (verb, rows) = match (summary.archived, summary.copied, summary.redacted) {
        (0, 0, 0) => ("deleted", summary.deleted),
        (0, 0, redacted) => ("redacted", redacted),
        (0, copied, _) => ("copied", copied),
        (archived, ..) => ("archived and deleted", archived),
    };
    let work = match rows {
        0 => "It took no rows".to_owned(),
        rows => format!("It {verb} {}", counted(rows, "row")),
    };
    let (policy, database) = (name(&summary.policy), name(&summary.database));
    let headline = format!("policy {policy} on {database} {ending}. {work}.");
    let mut text = compose(&headline, summary.cause.as_deref().unwrap_or_default());
    text.extend(summary.head.iter().map(|head| format!("\nThe log's head is {}", name(head))));
    json!({
        "text": text,
        "event": occasion.word(),
        "host": host_name(),
        "policy": summary.policy,
        "database": summary.database,
        "outcome": summary.outcome,
        "head": summary.head,
        "summary": Summary { message: summary.cause.clone(), ..summary.clone() },
    })
}

/// The other tables of a policy that ended as one that was told, each with its head.
pub fn of_others(
    occasion: Occasion,
    (policy, database): (&str, &str),
    others: &[(String, Option<String>)],
) -> Value {
    let (ending, tables) = (ending(occasion), counted(others.len() as u64, "more table"));
    let headline =
        format!("policy {} on {} {ending} on {tables} too.", name(policy), name(database));
    let names: Vec<_> = others.iter().map(|(policy, _)| &**policy).collect();
    let heads = others.iter().map(|(policy, head)| (policy.clone(), json!(head)));
    json!({
        "text": compose(&headline, &names.join(", ")),
        "event": occasion.word(),
        "host": host_name(),
        "policy": policy,
        "database": database,
        "heads": serde_json::Map::from_iter(heads),
    })
}

/// `headline` is our own text. `detail` may be anybody's.
pub fn notice(event: &str, headline: &str, detail: &str) -> Value {
    json!({ "text": compose(headline, detail), "event": event, "host": host_name() })
}

fn compose(headline: &str, detail: &str) -> String {
    let mut text = format!("Ebbtide on {}: {headline}", name(&host_name()));
    if !detail.is_empty() {
        let mut start: String = detail.chars().take(LONGEST_DETAIL).collect();
        start.extend(detail.chars().nth(LONGEST_DETAIL).map(|_| '…'));
        text += &format!("\n```\n{}\n```", inert(&start));
    }
    text
}

/// Inside code, neither service reads links or emphasis.
fn name(name: &str) -> String {
    format!("`{}`", inert(&name.replace(['`', '\n'], "'")))
}

/// Leaves nothing that mentions somebody or that ends a block of code.
fn inert(text: &str) -> String {
    let (mut safe, mut previous) = (String::new(), ' ');
    for c in text.chars() {
        match c {
            '&' => safe += "&amp;",
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '`' if previous == '`' => safe.extend([ZERO_WIDTH_SPACE, c]),
            // An account, as in `'app'@'%'`, stays fit to be pasted.
            '@' if !previous.is_alphanumeric() && !"'`".contains(previous) => {
                safe.extend([c, ZERO_WIDTH_SPACE]);
            }
            c if c.is_control() && c != '\n' => safe.push(' '),
            c => safe.push(c),
        }
        previous = c;
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detail_stays_inside_its_block_and_its_limit() {
        let text = compose("x", &format!("````\n@all <!here> & 'app'@'%' {}", "é".repeat(9000)));
        assert_eq!(text.matches("```").count(), 2);
        assert!(text.contains("@\u{200b}all &lt;!here&gt; &amp; 'app'@'%' é"));
        assert!(text.chars().count() < 4000 && text.ends_with("…\n```"));
    }
}
