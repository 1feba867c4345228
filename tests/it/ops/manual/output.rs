//! Compares the output that a page shows with what a command printed, apart from what varies.

/// Stands for the rest of a line, or on a line of its own for any number of lines.
const ELLIPSIS: &str = "…";

pub fn matches(shown: &str, printed: &str) -> bool {
    lines_match(&stable_lines(shown), &stable_lines(printed))
}

/// The words of each line, without log messages and whatever depends on the machine's speed.
fn stable_lines(text: &str) -> Vec<Vec<&str>> {
    let is_separator = |c: char| c.is_whitespace() || c == '"';
    let mut lines = Vec::new();
    for line in text.lines() {
        let mut words: Vec<_> = line.split(is_separator).filter(|word| !word.is_empty()).collect();
        if matches!(
            words[..],
            [] | ["batches" | "throttled" | "space", ..] | [_, "INFO" | "WARN", ..]
        ) {
            continue;
        }
        // A duration or a number of files follows, as in "589 rows in 1.5 s".
        let timing = words.windows(3).position(|three| {
            matches!(three, ["row" | "rows", "in", next] if next.starts_with(|c: char| c.is_ascii_digit()))
        });
        words.truncate(timing.map_or(words.len(), |position| position + 1));
        // The number of segments, and so of log entries, follows the rate.
        for index in 1..words.len() {
            if ["log", "entries"].contains(&words[index]) && count(words[index - 1]).is_some() {
                words[index - 1] = "N";
            } else if words[index - 1] == "(SQLite" {
                words[index] = "VERSION";
            }
        }
        lines.push(words);
    }
    lines
}

fn lines_match(shown: &[Vec<&str>], printed: &[Vec<&str>]) -> bool {
    match (shown, printed) {
        ([line, rest @ ..], _) if line == &[ELLIPSIS] => {
            (0..=printed.len()).any(|skipped| lines_match(rest, &printed[skipped..]))
        }
        ([line, rest @ ..], [printed_line, printed_rest @ ..]) => {
            words_match(line, printed_line) && lines_match(rest, printed_rest)
        }
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn words_match(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([ELLIPSIS], _) => true,
        ([word, rest @ ..], [printed_word, printed_rest @ ..]) => {
            word_matches(word, printed_word) && words_match(rest, printed_rest)
        }
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn word_matches(shown: &str, printed: &str) -> bool {
    match (count(shown), count(printed)) {
        // The demo's rows are dated from today, so large counts follow the lengths of months.
        (Some(shown @ 100..), Some(printed)) => shown.abs_diff(printed) <= shown / 10,
        _ => shown.split(',').map(mask).eq(printed.split(',').map(mask)),
    }
}

fn count(word: &str) -> Option<u64> {
    word.replace(',', "").parse().ok()
}

/// Replaces a value that differs in each run by the name of its kind.
fn mask(value: &str) -> &str {
    let bare = value.trim_end_matches('.');
    if bare.parse::<jiff::Timestamp>().is_ok() {
        "TIME"
    } else if bare.len() >= 12 && bare.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        "HASH"
    } else if bare.starts_with("MCowBQYDK2Vw") {
        "PUBLIC KEY"
    } else if bare.contains('@') && !bare.contains("://") {
        "USER@HOST"
    } else {
        value
    }
}

#[test]
fn only_what_varies_is_ignored() {
    let shown = "old: complete, 1,700 rows in 2 s\n  cutoff 2026-01-01T00:00:00Z\n…\n6 rows, …\n";
    let printed =
        "old: complete, 1,650 rows in 9 s\n  cutoff 2031-05-05T10:00:00Z\nx\n6 rows, ok\n";
    assert!(matches(shown, printed));
    for (from, to) in [
        ("complete", "stuck"),
        ("1,650", "170"),
        ("6 rows", "7 rows"),
        ("2031-05-05T10:00:00Z", "none"),
        ("ok\n", "ok\nanother line\n"),
        ("6 rows, ok\n", ""),
    ] {
        assert!(!matches(shown, &printed.replace(from, to)), "{from} became {to}");
    }
}
