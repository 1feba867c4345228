//! The policy file, through the binary.

use crate::support::{Engine, Sandbox, project_file};

#[test]
fn the_example_policies_load() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    let files =
        std::fs::read_dir(project_file("config")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|it| it == "toml")).collect();
    assert!(examples.len() >= 4);
    for example in examples {
        sandbox.command("check -c").arg(example).run().exits(0);
    }
}

#[test]
fn the_examples_in_the_reference_load() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    let page = std::fs::read_to_string(project_file("docs/policy.md")).unwrap();
    let blocks = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    sandbox.write("page.toml", blocks.collect::<String>());
    sandbox.ebbtide("check -c page.toml").exits(0).says("old-orders");
}

#[test]
fn a_doubtful_retention_is_refused_before_anything_is_touched() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    for retain in ["'6m'", "'0 days'", "'-1 day'", "'90'", "90"] {
        sandbox.policy(&format!("retain = {retain}"));
        sandbox.ebbtide("run").exits(2).says("retain = ").says("line ");
    }
    assert_eq!(sandbox.count("events"), 20);
    assert!(sandbox.files("archive").is_empty());
}

#[test]
fn each_spelling_of_a_retention_takes_the_same_rows() {
    for (retain, deleted) in
        [("90d", 10), ("90 Days", 10), ("6 months", 10), ("1 year 6 months", 0)]
    {
        let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
        assert_eq!(
            sandbox.policy(&format!("retain = '{retain}'")).run()["deleted"],
            deleted,
            "{retain}"
        );
    }
}

#[test]
fn the_file_is_found_by_flag_then_variable_then_folder() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    for name in ["flag", "variable"] {
        sandbox.write(
            name,
            sandbox.read("ebbtide.toml").replace("policies.old", &format!("policies.by-{name}")),
        );
    }
    let check =
        |arguments| sandbox.command(arguments).env("EBBTIDE_CONFIG", "variable").run().exits(0);
    check("check -c flag").says("by-flag");
    check("check").says("by-variable");
    assert!(!sandbox.ebbtide("check").exits(0).mentions("by-"));
    sandbox.ebbtide("check -c absent").exits(2).says("absent");
}
