//! Results that cannot be written.

use crate::support::{Command, Engine, Output, Sandbox};

/// Runs the command after this line of shell.
fn after(setup: &str, sandbox: &Sandbox, arguments: &str) -> Output {
    let script = format!(r#"{setup}; exec "$0" "$@""#);
    Command::under(&["bash", "-c", &script], sandbox.folder(), arguments).run()
}

#[test]
fn a_result_that_is_lost_fails_the_command_and_a_closed_pipe_does_not() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    let lost = after("exec >/dev/full", &sandbox, "run --json").exits(1);
    let verdict = sandbox.ebbtide("verify --json").exits(0).json();
    lost.says(verdict["tables"][0]["head"].as_str().unwrap());
    for arguments in [
        "run",
        "plan",
        "plan --json",
        "verify",
        "verify --json",
        "status",
        "status --json",
        "check",
        "find old --csv",
        "report --json",
        "hold list",
        "restore old",
        "completions bash",
        "--help",
    ] {
        after("exec >/dev/full", &sandbox, arguments).exits(1).says("No space left");
        after("exec > >(:); wait $!", &sandbox, arguments).exits(0);
    }
}
