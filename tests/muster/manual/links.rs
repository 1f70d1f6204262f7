//! Links, the index, and the files that the binary embeds.

use std::{fs, path::Path};

use super::{Page, ROOT, assert_none, files_below};

fn links(page: &Page) -> impl Iterator<Item = &str> {
    let targets = page.prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    targets.filter(|target| !target.contains("://"))
}

/// As GitHub makes one of a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words.replace(|c: char| !c.is_alphanumeric() && !"-_ ".contains(c), "").replace(' ', "-")
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut faults = Vec::new();
    for page in Page::all() {
        for link in links(&page) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.path.clone() } else { page.path.with_file_name("").join(file) };
            let has_heading =
                || Page::read(&file).prose.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !Path::new(ROOT).join(&file).exists() || !wanted.is_empty() && !has_heading() {
                faults.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_none(faults);
}

#[test]
fn the_readme_lists_every_page_of_the_manual() {
    let readme = Page::read("README.md");
    let index = readme.prose.split_once("## Manual").unwrap().1;
    let pages = Page::all().into_iter().map(|page| page.path.display().to_string());
    assert_none(pages.filter(|path| path.starts_with("docs/") && !index.contains(&format!("({path})"))).collect());
}

#[test]
fn the_package_has_every_file_that_the_binary_embeds() {
    let root = Path::new(ROOT).canonicalize().unwrap();
    let manifest: toml::Value = toml::from_str(&fs::read_to_string(root.join("Cargo.toml")).unwrap()).unwrap();
    let included = manifest["package"]["include"].as_array().unwrap().iter();
    let included =
        Vec::from_iter(included.map(|pattern| root.join(pattern.as_str().unwrap().trim_matches(['/', '*']))));
    let mut outside = Vec::new();
    for file in files_below("src").into_iter().filter(|file| file.extension() == Some("rs".as_ref())) {
        let source = fs::read_to_string(root.join(&file)).unwrap();
        for rest in ["include_str!(", "include_bytes!(", "#[path ="].iter().flat_map(|mark| source.split(mark).skip(1))
        {
            let named = rest.split('"').nth(1).filter(|named| named.starts_with("../"));
            outside.extend(named.map(|named| root.join(&file).with_file_name("").join(named).canonicalize().unwrap()));
        }
    }
    assert!(outside.contains(&root.join("examples/demo")), "{outside:?}");
    outside.retain(|path| !included.iter().any(|folder| path.starts_with(folder)));
    assert_none(outside.iter().map(|path| path.display().to_string()).collect());
}
