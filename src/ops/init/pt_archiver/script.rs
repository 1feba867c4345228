//! Finds each pt-archiver command in a command line, a crontab or a shell script.

use crate::model::error::{Error, Result};

const PROGRAM: &str = "pt-archiver";
const MACROS: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

/// Not `Debug`: it may hold a password.
pub struct ShellCommand {
    /// The five fields of its crontab line.
    pub cron: Option<String>,
    /// The `CRON_TZ` above it.
    pub zone: Option<String>,
    /// What follows the program's name.
    pub arguments: Vec<String>,
}

/// Text that never names the program is taken for one job's options.
pub fn commands(text: &str) -> Result<Vec<ShellCommand>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace("\\\n", "");
    if !text.contains(PROGRAM) || text.trim_start().starts_with('-') {
        return Ok(vec![ShellCommand { cron: None, zone: None, arguments: words(&text)? }]);
    }
    let (mut commands, mut zone) = (Vec::new(), None);
    for line in split(&text, &['\n']) {
        if let Some(name) = line.trim().strip_prefix("CRON_TZ=") {
            zone = Some(name.trim_matches(['"', '\'']).to_owned());
        }
        let cron = schedule(line);
        // cron takes the backslash off before the shell sees the line.
        let line = if cron.is_some() { line.replace("\\%", "%") } else { line.to_owned() };
        for arguments in jobs_in(&line)? {
            commands.push(ShellCommand { cron: cron.clone(), zone: zone.clone(), arguments });
        }
    }
    if commands.is_empty() {
        return Err(Error::refused("no line runs pt-archiver, other than in a comment"));
    }
    Ok(commands)
}

fn schedule(line: &str) -> Option<String> {
    let fields: Vec<&str> = line.split_whitespace().take(6).collect();
    let is_field = |word: &&&str| word.starts_with(|c: char| c == '*' || c.is_ascii_digit());
    match MACROS.iter().find(|(name, _)| fields.first() == Some(name)) {
        Some((_, fields)) => Some((*fields).to_owned()),
        None => (fields.len() > 5 && fields.iter().take_while(is_field).count() >= 3)
            .then(|| fields[..5].join(" ")),
    }
}

fn jobs_in(line: &str) -> Result<Vec<Vec<String>>> {
    let is_program = |word: &String| word.rsplit(['/', '(']).next() == Some(PROGRAM);
    let mut jobs = Vec::new();
    for command in split(line, &[';', '&', '|']) {
        let words = words(command)?;
        // A lock file or an account may have the program's name too.
        let runs = |pair: &[String]| is_program(&pair[0]) && pair[1].starts_with('-');
        if let Some(at) = words.windows(2).position(runs) {
            jobs.push(words[at + 1..].to_vec());
        } else if let Some(at) = words.iter().position(|word| word == "-c" || word == "-lc")
            && let Some(script) = words.get(at + 1).filter(|script| script.contains(PROGRAM))
        {
            jobs.extend(jobs_in(script)?);
        } else if words.iter().any(|word| {
            word == "--source"
                || word.starts_with("--source=")
                || word == PROGRAM
                || word.ends_with("bin/pt-archiver")
        }) {
            return Err(Error::refused("a command may run pt-archiver, and its options cannot be read")
                .advise("Write it out with no shell variable in place of the program or its options, or remove it."));
        }
    }
    Ok(jobs)
}

fn words(command: &str) -> Result<Vec<String>> {
    shlex::split(command)
        .ok_or_else(|| Error::refused("the command line has a quote that is not closed"))
}

/// Cuts at these marks where the shell would: not in quotes, comments or `$(…)`. A line that starts
/// with an option or a value goes on from the one before.
fn split<'a>(text: &'a str, marks: &[char]) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let (mut closers, mut before) = (Vec::new(), ' ');
    let mut letters = text.char_indices().peekable();
    while let Some((at, letter)) = letters.next() {
        match (closers.last().copied(), letter) {
            (Some(closer), _) if letter == closer => _ = closers.pop(),
            (Some('\''), _) => {}
            (_, '\\') => _ = letters.next(),
            (Some('"'), _) => {}
            (_, '\'' | '"' | '`') => closers.push(letter),
            (_, '(') if before == '$' => closers.push(')'),
            (Some(_), _) => {}
            (None, '#') if before.is_whitespace() => {
                while letters.next_if(|(_, next)| *next != '\n').is_some() {}
            }
            (None, '\n') if goes_on(text[at..].trim_start()) => {}
            (None, _) if marks.contains(&letter) => {
                parts.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        before = letter;
    }
    parts.push(&text[start..]);
    parts
}

fn goes_on(rest: &str) -> bool {
    let line = rest.lines().next().unwrap_or_default();
    let is_dsn = line.get(1..2) == Some("=");
    line.starts_with('-') || (is_dsn || line.starts_with(['"', '\''])) && !line.contains(PROGRAM)
}
