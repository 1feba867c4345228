use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{self, project_file, tool};

/// The units, pointed at the binary under test, since `verify` wants it to exist.
fn units() -> TempDir {
    let folder = TempDir::new().unwrap();
    for unit in fs::read_dir(project_file("systemd")).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(unit.path()).unwrap();
        let text = text.replace("/usr/bin/ebbtide", env!("CARGO_BIN_EXE_ebbtide"));
        fs::write(folder.path().join(unit.file_name()), text).unwrap();
    }
    folder
}

#[test]
fn the_units_verify_cleanly_and_are_well_confined() {
    let units = units();
    for unit in ["ebbtide.service", "ebbtide-run@.service", "ebbtide-run@.timer"] {
        let file = units.path().join(unit);
        let verified = Command::new("systemd-analyze").arg("verify").arg(&file).output().unwrap();
        // It also remarks on the machine's own units.
        let remarks = String::from_utf8_lossy(&verified.stderr);
        assert!(verified.status.success() && !remarks.contains("ebbtide"), "{remarks}");
        if unit.ends_with(".service") {
            let at_most_two = ["security", "--offline=true", "--threshold=20"];
            tool(Command::new("systemd-analyze").args(at_most_two).arg(file));
        }
    }
}

fn ebbtide(arguments: &str) -> String {
    support::Command::new(Path::new("/"), arguments).run().exits(0).stdout
}

#[test]
fn the_man_page_lists_every_command() {
    let page = fs::read_to_string(project_file("packaging/ebbtide.1")).unwrap();
    let help = ebbtide("--help");
    let listing = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let entries = listing.lines().filter(|line| !line.starts_with("   "));
    let commands: Vec<_> = entries.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"agent"));
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(page.contains(&format!("\\fB{command}\\fR")), "{command}");
    }
    assert_eq!(ebbtide("--version"), format!("ebbtide {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn the_packaged_completion_completes_in_bash() {
    let folder = Path::new(env!("CARGO_BIN_EXE_ebbtide")).parent().unwrap();
    let script = r#"PATH=$1:$PATH; source "$2"; COMP_WORDS=(ebbtide ag) COMP_CWORD=1
        _ebbtide ebbtide ag ebbtide; echo "${COMPREPLY[@]}""#;
    let stub = project_file("packaging/completions/ebbtide.bash");
    assert_eq!(
        tool(Command::new("bash").args(["-c", script, "-"]).arg(folder).arg(stub)),
        "agent\n"
    );
}
