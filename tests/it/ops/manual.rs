//! Runs the manual's examples against the real binary. docs/testing.md says how to write one.

mod links;
mod markdown;
mod output;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use markdown::Step;
use tempfile::TempDir;

use crate::support::{Command, Output, project_file, tool};

const DEMO_FOLDER: &str = "ebbtide-demo";

/// The demo takes seconds, so it runs once, and each example gets a copy of its folder.
static DEMO: LazyLock<(PathBuf, Output)> = LazyLock::new(|| {
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR")).join("manual");
    let _ = fs::remove_dir_all(&parent);
    fs::create_dir_all(&parent).unwrap();
    (parent.join(DEMO_FOLDER), bash(&parent, "ebbtide demo").exits(0))
});

/// Runs a command line with the binary under test on the PATH, and with both streams in `stdout`.
fn bash(folder: &Path, line: &str) -> Output {
    let script = format!(
        "exec 2>&1; set -o pipefail; PATH=${{1%/*}}:$PATH
         duckdb() {{ \"$DUCKDB\" -init /dev/null \"$@\"; }}
         {line}"
    );
    let duckdb = std::env::var_os("EBBTIDE_TEST_DUCKDB").unwrap_or_default();
    Command::under(&["bash", "-c", &script, "bash"], folder, "").env("DUCKDB", duckdb).run()
}

/// The shell of a reader who follows a page.
struct Terminal {
    home: TempDir,
    folder: PathBuf,
    last_exit_code: i32,
}

impl Terminal {
    fn new() -> Self {
        let home = TempDir::with_prefix("ebbtide-test.").unwrap();
        Self { folder: home.path().to_owned(), home, last_exit_code: 0 }
    }

    fn in_demo_folder() -> Self {
        let mut terminal = Self::new();
        terminal.enter("ebbtide demo");
        terminal.enter(&format!("cd {DEMO_FOLDER}"));
        terminal
    }

    /// Returns what the command printed.
    fn enter(&mut self, command: &str) -> String {
        let (printed, code) = if command == "ebbtide demo" {
            let (folder, output) = &*DEMO;
            tool(std::process::Command::new("cp").arg("-a").arg(folder).arg(&self.folder));
            (output.stdout.clone(), output.code)
        } else if command == "echo $?" {
            (self.last_exit_code.to_string(), 0)
        } else if let Some(folder) = command.strip_prefix("cd ") {
            self.folder.push(folder);
            (String::new(), i32::from(!self.folder.is_dir()))
        } else {
            let output = bash(&self.folder, command);
            (output.stdout, output.code)
        };
        self.last_exit_code = code;
        printed.replace(self.home.path().to_str().unwrap(), "/home/you")
    }

    /// Returns how many commands it ran.
    fn follow(&mut self, page: &str, text: &str) -> usize {
        let steps = markdown::steps(text).unwrap_or_else(|problem| panic!("{page}: {problem}"));
        for (index, step) in steps.iter().enumerate() {
            match step {
                Step::Save { file, text } => fs::write(self.folder.join(file), text).unwrap(),
                Step::Append { file, text } => {
                    let file = self.folder.join(file);
                    fs::write(&file, fs::read_to_string(&file).unwrap() + text).unwrap();
                }
                Step::Run { command, shown } => {
                    let printed = self.enter(command);
                    let code = self.last_exit_code;
                    let shows_exit_code = matches!(
                        steps.get(index + 1),
                        Some(Step::Run { command, .. }) if command == "echo $?"
                    );
                    assert!(
                        (code == 0 || shows_exit_code) && output::matches(shown, &printed),
                        "{page}: $ {command}\n--- the page shows\n{shown}--- exit {code}\n{printed}"
                    );
                }
            }
        }
        steps.iter().filter(|step| matches!(step, Step::Run { .. })).count()
    }
}

fn read(page: &str) -> String {
    fs::read_to_string(project_file(page)).unwrap()
}

/// Follows each chosen section in a demo folder of its own. Returns how many commands it ran.
fn follow_sections(page: &str, is_chosen: impl Fn(&str) -> bool) -> usize {
    let text = read(page);
    let sections = text.split("\n## ").filter(|text| text.contains("```") && is_chosen(text));
    sections.map(|section| Terminal::in_demo_folder().follow(page, section)).sum()
}

const PAGES_OF_RECIPES: [&str; 2] = ["docs/recipes.md", "docs/finding-and-restoring.md"];
/// All of its examples need DuckDB.
const SQL_PAGE: &str = "docs/sql.md";

fn needs_duckdb(section: &str) -> bool {
    section.contains("\n$ duckdb ") || section.contains("\n$ ebbtide sql ")
}

#[test]
fn the_readme_and_getting_started_work_from_top_to_bottom() {
    for page in ["README.md", "docs/getting-started.md"] {
        assert!(Terminal::new().follow(page, &read(page)) > 0, "{page} has no commands");
    }
}

#[test]
fn an_empty_folder_becomes_forty_scheduled_tables_with_a_chat_alert() {
    let (page, mut terminal) = ("docs/many-tables.md", Terminal::new());
    let chat = crate::care::webhook::Webhook::start();
    fs::write(terminal.folder.join("chat-url"), &chat.url).unwrap();
    terminal.follow(page, &read(page));
    assert_eq!(chat.events()[1..], ["new_table"]);
    assert!(chat.last()["text"].as_str().unwrap().contains("log_41"));

    let steps = markdown::steps(&read(page)).unwrap();
    let is_short =
        |step: &Step| matches!(step, Step::Save { text, .. } if text.lines().count() <= 25);
    assert!(steps.iter().any(is_short));
}

#[test]
fn each_recipe_works() {
    for page in PAGES_OF_RECIPES {
        assert!(follow_sections(page, |text| !needs_duckdb(text)) > 0, "{page} has no commands");
    }
}

#[test]
fn each_recipe_with_duckdb_works() {
    let commands = PAGES_OF_RECIPES.map(|page| follow_sections(page, needs_duckdb));
    assert!(commands.iter().sum::<usize>() > 0);
    assert!(follow_sections(SQL_PAGE, |_| true) > 0);
}

#[test]
#[should_panic(expected = "--- exit 2")]
fn an_exit_code_that_the_page_does_not_show_fails() {
    Terminal::new().follow("page", "```console\n$ ebbtide no-such-command\n…\n```\n");
}

#[test]
#[should_panic(expected = "--- the page shows\nebbtide 0.0.0")]
fn output_that_the_page_does_not_show_fails() {
    Terminal::new().follow("page", "```console\n$ ebbtide --version\nebbtide 0.0.0\n```\n");
}
