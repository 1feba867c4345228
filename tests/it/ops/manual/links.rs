//! Checks the links between the pages.

use std::fs;
use std::path::{Path, PathBuf};

use super::markdown::prose_and_blocks;
use crate::support::project_file;

fn prose(page: &Path) -> String {
    prose_and_blocks(&fs::read_to_string(page).unwrap()).0
}

fn docs() -> Vec<PathBuf> {
    let files = fs::read_dir(project_file("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md")).collect()
}

fn relative_links(page: &Path) -> Vec<String> {
    let text = prose(page);
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

/// The anchors of a page's headings, as GitHub spells them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in docs().into_iter().chain([project_file("README.md")]) {
        for link in relative_links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let resolves = target.exists()
                && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor));
            if !resolves {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let linked: Vec<_> =
        relative_links(&project_file("README.md")).iter().map(|link| project_file(link)).collect();
    let unlisted: Vec<_> = docs().into_iter().filter(|page| !linked.contains(page)).collect();
    assert!(unlisted.is_empty(), "{unlisted:#?}");
}
