//! The manual hangs together: every link leads somewhere, and the README leads to every page.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

fn pages_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| pages_under(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(is_page(&path).then_some(path)),
    }
}

/// Without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes them from the headings.
fn anchors(prose: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for heading in prose.lines().filter(|line| line.starts_with('#')) {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        let stem = words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
        let mut numbered = std::iter::once(stem.clone()).chain((1..).map(|number| format!("{stem}-{number}")));
        anchors.insert(numbered.find(|anchor| !anchors.contains(anchor)).unwrap());
    }
    anchors
}

/// The pages that this one links to, and the links that lead nowhere.
fn follow(page: &Path) -> (Vec<PathBuf>, Vec<String>) {
    let (mut reached, mut broken, text) = (Vec::new(), Vec::new(), prose(page));
    let links = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    for link in links.captures_iter(&text).map(|found| found[1].to_owned()).filter(|link| !link.contains("://")) {
        let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
        let target =
            if file.is_empty() { Ok(page.to_owned()) } else { page.parent().unwrap().join(file).canonicalize() };
        match target {
            Ok(target) if anchor.is_empty() || (is_page(&target) && anchors(&prose(&target)).contains(anchor)) => {
                reached.extend(is_page(&target).then_some(target));
            }
            _ => broken.push(format!("{}: {link}", page.display())),
        }
    }
    (reached, broken)
}

#[test]
fn every_link_resolves_and_the_readme_leads_to_every_page() {
    let (mut seen, mut queue, mut faults) = (BTreeSet::new(), vec![checkout().join("README.md")], Vec::new());
    while let Some(page) = queue.pop() {
        if seen.insert(page.clone()) {
            let (reached, broken) = follow(&page);
            queue.extend(reached);
            faults.extend(broken);
        }
    }
    let orphans = pages_under(checkout().join("docs")).into_iter().filter(|page| !seen.contains(page));
    faults.extend(orphans.map(|page| format!("{}: no link leads here", page.display())));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_missing_page_or_heading_is_a_broken_link() {
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("a.md");
    let text = "# It's `--json`\n## Two\n## Two\n```\n# Code\n[x](code.md)\n```\n\
                [a](#its---json) [b](a.md#two-1) [c](#code) [d](b.md) [e](https://example.com/b.md)";
    fs::write(&page, text).unwrap();
    assert_eq!(follow(&page).1, ["#code", "b.md"].map(|link| format!("{}: {link}", page.display())));
}
