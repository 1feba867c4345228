use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::{Engine, Process, Sandbox, wait_until};

/// Updates a folder as the kubelet does: new files in a new folder, and then one link swapped.
pub fn publish(mount: &Path, files: &[(&str, &str)]) {
    let (version, data) = (format!("..{}", fastrand::u64(..)), mount.join("..data"));
    fs::create_dir_all(mount.join(&version)).unwrap();
    for (name, text) in files {
        fs::write(mount.join(&version).join(name), text).unwrap();
    }
    let former = fs::canonicalize(&data);
    symlink(&version, mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), &data).unwrap();
    for (name, _) in files.iter().filter(|(name, _)| !mount.join(name).is_symlink()) {
        symlink(Path::new("..data").join(name), mount.join(name)).unwrap();
    }
    if let Ok(former) = former {
        fs::remove_dir_all(former).unwrap();
    }
}

fn runs(agent: &Process) -> usize {
    agent.stdout().lines().count()
}

#[test]
fn a_swapped_mount_is_reloaded_and_a_broken_one_is_rejected_once() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    let file = sandbox.policy("schedule = 'every 1s'").read("ebbtide.toml");
    let mount = |text: &str| publish(&sandbox.path("mount"), &[("ebbtide.toml", text)]);
    mount(&file);
    let mut agent = sandbox.command("agent --json -c mount/ebbtide.toml").spawn();
    agent.wait_until("the first run", || sandbox.count("events") == 10);

    mount(&file.replace("retain", "retian"));
    agent.wait_for_log("the reload was rejected");
    let before = runs(&agent);
    wait_until("the old policy to go on", || runs(&agent) > before + 2);
    mount(&file.replace("90 days", "1 day"));
    agent.wait_until("the new policy to run", || sandbox.count("events") == 0);
    assert_eq!(agent.terminate().exits(0).stderr.matches("was rejected").count(), 1);
}

#[test]
fn a_file_saved_in_place_is_reloaded_only_on_request() {
    let sandboxes = [(); 2].map(|()| Sandbox::with_events(Engine::Sqlite, 20));
    let start = |sandbox: &Sandbox, command| {
        let mut agent = sandbox.policy("schedule = 'every 1s'").command(command).spawn();
        agent.wait_until("the first run", || sandbox.count("events") == 10);
        sandbox.policy("retain = '1 day'");
        agent
    };
    let plain = start(&sandboxes[0], "agent --json");
    let mut watching = start(&sandboxes[1], "agent --watch");
    watching.wait_until("the new policy to run", || sandboxes[1].count("events") == 0);
    wait_until("more runs", || runs(&plain) > 5);
    assert_eq!(sandboxes[0].count("events"), 10);
}
