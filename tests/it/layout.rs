//! The shape of `src`: imports run one way, and no folder is crowded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::support::project_file;

/// Each may import only from those before it.
const LAYERS: [&str; 14] = [
    "model",
    "policy",
    "throttle",
    "db",
    "archive",
    "checkpoint",
    "holds",
    "preflight",
    "destination",
    "monitor",
    "run",
    "ops",
    "agent",
    "cli",
];
const MAX_ENTRIES: usize = 16;

/// From the crate's root, such as `["run", "walk", "Walk"]`.
type ItemPath = Vec<String>;

/// The source of each module, without comments and unit tests.
struct Crate(BTreeMap<ItemPath, String>);

impl Crate {
    fn read() -> Self {
        let mut modules = BTreeMap::new();
        read_folder(&project_file("src"), &[], &mut modules);
        Self(modules)
    }

    /// Every path in a module that leads into the crate, and whether it is only re-exported.
    fn paths(&self, module: &[String]) -> Vec<(ItemPath, bool)> {
        let tokens = tokens(&self.0[module]);
        let (mut paths, mut at) = (Vec::new(), 0);
        while at + 1 < tokens.len() {
            let is_child = self.0.contains_key(&[module, &[tokens[at].to_owned()]].concat());
            let is_start = is_child || ["crate", "super", "self"].contains(&tokens[at]);
            if !is_start
                || tokens[at + 1] != "::"
                || at > 0 && ["::", "in"].contains(&tokens[at - 1])
            {
                at += 1;
                continue;
            }
            let is_export =
                at > 1 && tokens[at - 1] == "use" && ["pub", ")"].contains(&tokens[at - 2]);
            let tree = read_tree(&tokens, &mut at, module.to_vec());
            paths.extend(tree.into_iter().map(|path| (path, is_export)));
        }
        paths
    }

    /// The module that defines an item, whatever re-exports the path goes through.
    fn home(&self, all: &BTreeMap<&ItemPath, Vec<(ItemPath, bool)>>, path: &[String]) -> ItemPath {
        let length =
            (0..=path.len()).rfind(|length| self.0.contains_key(&path[..*length])).unwrap();
        let (module, item) = (&path[..length], path.get(length));
        let imported =
            all[&module.to_vec()].iter().find(|(other, _)| other.last() == item && other != path);
        imported.map_or(module.to_vec(), |(other, _)| self.home(all, other))
    }

    /// For each folder, which of its entries import which. Its own `mod.rs` counts as one.
    fn imports(&self) -> BTreeMap<ItemPath, BTreeSet<(String, String)>> {
        let mut folders: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        let all: BTreeMap<_, _> =
            self.0.keys().map(|module| (module, self.paths(module))).collect();
        for (&module, paths) in &all {
            for (path, _) in paths.iter().filter(|(_, is_export)| !is_export) {
                let home = self.home(&all, path);
                let shared = module.iter().zip(&home).take_while(|(a, b)| a == b).count();
                let entry =
                    |path: &[String]| path.get(shared).cloned().unwrap_or("mod.rs".to_owned());
                // `use super::{self, …}` names no item of the parent.
                if home != *module && !(home == *path && module.starts_with(&home)) {
                    folders
                        .entry(module[..shared].to_vec())
                        .or_default()
                        .insert((entry(module), entry(&home)));
                }
            }
        }
        folders
    }
}

fn read_folder(folder: &Path, module: &[String], modules: &mut BTreeMap<ItemPath, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let own = if ["mod", "lib"].contains(&name) {
            module.to_vec()
        } else {
            [module, &[name.to_owned()]].concat()
        };
        if path.is_dir() {
            read_folder(&path, &own, modules);
        } else if path.extension().is_some_and(|it| it == "rs") && name != "main" {
            let source = fs::read_to_string(&path).unwrap();
            let code = source.split("\nmod tests {").next().unwrap().lines();
            modules.insert(
                own,
                code.filter(|line| !line.trim_start().starts_with("//"))
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
        }
    }
}

fn tokens(mut source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let word = source.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(source.len());
        let length = if source.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
        tokens.push(&source[..length]);
        source = source[length..].trim_start();
    }
    tokens
}

/// Reads `a::{b, c::d}` into one path for each leaf.
fn read_tree(tokens: &[&str], at: &mut usize, mut path: ItemPath) -> Vec<ItemPath> {
    loop {
        *at += 1;
        match tokens[*at - 1] {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            "{" => {
                let mut leaves = Vec::new();
                while tokens[*at] != "}" {
                    leaves.extend(read_tree(tokens, at, path.clone()));
                    *at += if tokens[*at] == "as" { 2 } else { 0 };
                    *at += usize::from(tokens[*at] == ",");
                }
                *at += 1;
                return leaves;
            }
            name => path.push(name.to_owned()),
        }
        if tokens.get(*at) != Some(&"::") {
            return vec![path];
        }
        *at += 1;
    }
}

/// The imports that are left once all that lie on no circle are peeled away.
fn on_circles(mut imports: BTreeSet<(String, String)>) -> BTreeSet<(String, String)> {
    loop {
        let before = imports.clone();
        imports.retain(|(from, to)| {
            before.iter().any(|it| it.1 == *from) && before.iter().any(|it| it.0 == *to)
        });
        if imports.len() == before.len() {
            return imports;
        }
    }
}

#[test]
fn each_module_imports_only_from_those_before_it() {
    let position = |name: &str| {
        LAYERS
            .iter()
            .position(|layer| *layer == name)
            .unwrap_or_else(|| panic!("{name} is not in LAYERS"))
    };
    let imports = &Crate::read().imports()[&Vec::new()];
    assert!(imports.contains(&("run".to_owned(), "db".to_owned())), "{imports:?}");
    let upward: Vec<_> =
        imports.iter().filter(|(from, to)| position(from) < position(to)).collect();
    assert!(upward.is_empty(), "{upward:?}");
}

#[test]
fn no_folder_has_a_circle_of_modules() {
    let circles = Crate::read()
        .imports()
        .into_iter()
        .map(|(folder, imports)| (folder.join("/"), on_circles(imports)));
    let circles: Vec<_> = circles.filter(|(_, imports)| !imports.is_empty()).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let modules = [
        ("", "mod a;"),
        ("a", "mod b; mod c; mod d; pub use b::Thing;"),
        ("a/b", "use crate::a::{c::{self, Other}}; pub struct Thing;"),
        ("a/c", "use super::Thing; pub struct Other;"),
        ("a/d", "use super::b::Thing;"),
    ];
    let path = |name: &str| name.split_terminator('/').map(str::to_owned).collect::<Vec<_>>();
    let mut imports =
        Crate(modules.map(|(name, source)| (path(name), source.to_owned())).into()).imports();
    let pair = |from: &str, to: &str| (from.to_owned(), to.to_owned());
    assert_eq!(
        on_circles(imports.remove(&path("a")).unwrap()),
        [pair("b", "c"), pair("c", "b")].into()
    );
}

#[test]
fn no_folder_is_crowded() {
    let mut folders = vec![project_file("src")];
    while let Some(folder) = folders.pop() {
        let entries: Vec<_> =
            fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(entries.len() <= MAX_ENTRIES, "{folder:?} has {} entries", entries.len());
        folders.extend(entries.into_iter().filter(|entry| entry.is_dir()));
    }
}

#[test]
fn the_tour_names_files_that_exist() {
    let tour = fs::read_to_string(project_file("docs/code-tour.md")).unwrap();
    let paths: Vec<_> = tour.split('`').filter(|quoted| quoted.ends_with(".rs")).collect();
    assert!(paths.len() > 20);
    for path in paths {
        assert!(project_file(path).exists() || project_file("src").join(path).exists(), "{path}");
    }
}
