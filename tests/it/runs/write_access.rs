//! `plan` finds what would keep a run from writing, and a volume's own folders harm no command.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::*;

/// Runs the binary so that files' modes bind it, even as root.
fn unprivileged(sandbox: &Sandbox, arguments: &str) -> Output {
    let is_root = fs::metadata(sandbox.folder()).unwrap().uid() == 0;
    let wrapper: &[&str] =
        if is_root { &["setpriv", "--bounding-set=-all", "--inh-caps=-all"] } else { &[] };
    Command::under(wrapper, sandbox.folder(), arguments).run()
}

fn set_mode(sandbox: &Sandbox, path: &str, mode: u32) {
    fs::set_permissions(sandbox.path(path), fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn plan_finds_a_folder_or_a_file_that_cannot_be_written() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.run();
    for path in ["state", "state/checkpoints.sqlite", "archive/main", "source.db"] {
        set_mode(&sandbox, path, 0o500);
        unprivileged(&sandbox, "plan").exits(2).says(&format!("{path}: Permission denied"));
        set_mode(&sandbox, path, 0o700);
    }
    unprivileged(&sandbox, "plan").exits(0);
}

#[test]
fn an_archive_may_be_the_root_of_a_volume() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    let folders = ["archive/lost+found", "archive/.snapshot", "archive/main/lost+found"];
    for folder in folders {
        fs::create_dir_all(sandbox.path(folder)).unwrap();
        set_mode(&sandbox, folder, 0);
    }
    for command in [
        "run",
        "pause old",
        "resume old",
        "status",
        "find old",
        "find main/events --archive archive",
        "restore old",
        "hold list",
        "erase old --match id=1 --reason asked --yes",
        "verify",
    ] {
        unprivileged(&sandbox, command).exits(0);
    }
    folders.iter().for_each(|folder| set_mode(&sandbox, folder, 0o700));
}

each_server!(plan_prints_the_grants_that_the_destination_needs);
fn plan_prints_the_grants_that_the_destination_needs(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    let user = sandbox.create_user();
    sandbox.sql(&format!(
        "CREATE TABLE present AS SELECT * FROM events WHERE id < 0; GRANT SELECT ON present TO {};",
        user.name
    ));
    sandbox.configure(&format!("databases.history.url = '{}'", user.url));
    waive_durability(&sandbox);
    for (table, last) in [("present", 5), ("absent", 10)] {
        sandbox.policy(&format!(
            "where = 'id <= {last}'\ninto = {{ database = 'history', table = '{table}' }}"
        ));
        let plan = sandbox.ebbtide("plan --json").exits(2).json();
        let findings = plan["findings"].as_array().unwrap();
        let refusal = findings.iter().find(|finding| finding["level"] == "refusal").unwrap();
        sandbox.ebbtide("run").exits(2);
        sandbox.sql(refusal["remedy"].as_str().unwrap().split_once("Run: ").unwrap().1);
        sandbox.ebbtide("plan").exits(0);
        assert_eq!(sandbox.run()["deleted"], 5);
    }
}

#[test]
fn plan_finds_a_database_whose_transactions_are_read_only() {
    let (sandbox, history) =
        (Sandbox::with_events(Engine::Postgres, 20), Sandbox::new(Engine::Postgres));
    sandbox.configure(&format!("databases.history.url = '{}'", history.url));
    waive_durability(sandbox.policy("into = { database = 'history', table = 'events' }"));
    for side in [&sandbox, &history] {
        side.sql(&format!(
            "ALTER DATABASE {} SET default_transaction_read_only = on",
            side.database
        ));
        let plan = sandbox.ebbtide("plan").exits(2).says("default_transaction_read_only is on");
        let remedy = plan.stdout.split_once("run: ALTER").unwrap().1.split_once(';').unwrap().0;
        side.sql(&format!("ALTER{remedy}"));
    }
    assert_eq!(sandbox.run()["deleted"], 10);
}
