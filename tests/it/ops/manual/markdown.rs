//! Reads the steps of an example from a page's code blocks.

pub enum Step {
    Run { command: String, shown: String },
    Save { file: String, text: String },
    Append { file: String, text: String },
}

/// Splits a page into its prose and its code blocks. Each block starts with its language.
pub fn prose_and_blocks(page: &str) -> (String, Vec<&str>) {
    let parts = page.split("```");
    (parts.clone().step_by(2).collect(), parts.skip(1).step_by(2).collect())
}

/// A block that is neither a step nor marked as untested is an error, so that none is skipped.
pub fn steps(page: &str) -> Result<Vec<Step>, String> {
    let mut steps = Vec::new();
    for block in prose_and_blocks(page).1 {
        let (language, body) = block.split_once('\n').unwrap_or_default();
        let first_line = body.lines().next().unwrap_or_default();
        if language == "console" && first_line.starts_with("$ ") {
            steps.extend(commands(body));
        } else if let Some(file) = first_line.strip_prefix("# Save as ") {
            steps.push(Step::Save { file: file.to_owned(), text: body.to_owned() });
        } else if let Some(file) = first_line.strip_prefix("# Add to ") {
            steps.push(Step::Append { file: file.to_owned(), text: body.to_owned() });
        } else if !first_line.starts_with("# Not run by the tests, because ") {
            return Err(format!("this block is not run, and does not say why:\n{body}"));
        }
    }
    Ok(steps)
}

fn commands(transcript: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for line in transcript.lines() {
        match steps.last_mut() {
            Some(Step::Run { command, .. }) if command.ends_with('\\') => {
                *command += &format!("\n{line}");
            }
            // The demo prints the commands that it runs, each with a prompt.
            Some(Step::Run { command, shown })
                if !line.starts_with("$ ") || (command == "ebbtide demo" && ends_blank(shown)) =>
            {
                *shown += &format!("{line}\n");
            }
            _ => steps.push(Step::Run { command: line[2..].to_owned(), shown: String::new() }),
        }
    }
    steps
}

fn ends_blank(text: &str) -> bool {
    text.ends_with("\n\n")
}

#[test]
fn a_block_is_run_or_says_why_not() {
    assert!(steps("```sh\nebbtide run\n```\n").is_err());
    assert!(steps("```toml\nretain = '1 day'\n```\n").is_err());
    let marked = "```sh\n# Not run by the tests, because it needs root.\napt install x\n```\n";
    assert!(steps(marked).unwrap().is_empty());
}
