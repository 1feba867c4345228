//! A folder of credentials, which makes a unit fail on systemd before 251.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;

const UNITS: [&str; 2] = ["ebbtide.service", "ebbtide-run@.service"];

/// Runs a script of the package under another root, with programs that change nothing.
fn run_script(root: &TempDir, script: &str, step: &str, systemd: u32) {
    let programs = TempDir::new().unwrap();
    for name in ["systemctl", "getent", "install"] {
        let file = programs.path().join(name);
        fs::write(&file, format!("#!/bin/sh\nprintf 'systemd {systemd} ({systemd}.11)\\n+PAM\\n'"))
            .unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o700)).unwrap();
    }
    let mut shell = std::process::Command::new("sh");
    shell.arg(project_file(&format!("packaging/debian/{script}"))).arg(step);
    shell.env("PATH", format!("{}:/usr/bin:/bin", programs.path().display()));
    tool(shell.env("DPKG_ROOT", root.path()));
}

#[test]
fn only_a_systemd_that_can_load_a_folder_is_told_to() {
    let root = TempDir::new().unwrap();
    let loading = || {
        let loads = |unit: &&str| {
            let drop_in = root.path().join(format!("lib/systemd/system/{unit}.d/credentials.conf"));
            let text = fs::read_to_string(project_file(&format!("systemd/{unit}"))).unwrap()
                + &fs::read_to_string(drop_in).unwrap_or_default();
            text.contains("\nLoadCredential=ebbtide:/etc/ebbtide/credentials\n")
        };
        UNITS.into_iter().filter(loads).count()
    };
    run_script(&root, "postinst", "configure", 249);
    assert_eq!(loading(), 0);
    run_script(&root, "postinst", "configure", 252);
    assert_eq!(loading(), 2);
    run_script(&root, "prerm", "remove", 252);
    assert_eq!(loading(), 0);
}
