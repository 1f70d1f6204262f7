//! Every mission, Loop and config that a page shows, or `examples` holds, is valid.

use std::{fs, path::Path};

use musterd::{config::Config, plan};

use super::{Page, ROOT, assert_none, files_below};

const JOB: &str = "name: example\nnodes:\n  fix:\n    type: JOB\n    job_config:\n      bank: fixers\n";
const TOOL: &str = "nodes:\n  lint: {type: TOOL, tool_config: {tool_name: linter}}\n";
const SHELL: &str = "nodes: [{id: test, type: shell, params: {command: make}}]\n";

/// A whole file around a part of one, by how the part starts. `None` for JSON that Muster prints.
fn completed(part: &str) -> Option<String> {
    let indented = |depth: usize| String::from_iter(part.lines().map(|line| format!("{:depth$}{line}\n", "")));
    let is_whole = part.lines().any(|line| line == "nodes:");
    Some(match part.lines().find(|line| !line.starts_with('#'))?.split(':').next()? {
        "name" | "version" if is_whole => part.to_owned(),
        _ if is_whole => format!("name: example\n{part}"),
        "workspace" => format!("name: example\n{part}{TOOL}"),
        "input" => format!(
            "name: example\n{TOOL}  next:\n    type: TOOL\n    dependencies: [lint]\n    tool_config:\n      tool_name: next\n{}",
            indented(6)
        ),
        "job" => format!("{JOB}{}", indented(6)),
        "repositories" => format!("{JOB}      job:\n        goal: Fix it.\n{}", indented(8)),
        "- id" => format!("version: 1\nnodes:\n{part}"),
        "params" if part.contains("kind:") => {
            format!("version: 1\nnodes:\n- id: start\n  type: trigger\n{}", indented(2))
        }
        "params" => format!("version: 1\n{part}{SHELL}"),
        _ if part.starts_with('{') && part.contains("\"params\"") => format!("{{\"version\": 1, \"nodes\": [{part}]}}"),
        _ if part.starts_with(['{', '[']) => return None,
        _ => part.to_owned(),
    })
}

fn problems(place: &Path, source: &str) -> Vec<String> {
    let problems = plan::load(source).err().unwrap_or_default();
    problems.iter().map(|problem| format!("{}: {}", place.display(), problem.message)).collect()
}

fn config_problems(place: &Path, file: &Path) -> Vec<String> {
    let problems = match Config::load(file) {
        Ok(config) => config.likely_slips(),
        Err(problems) => problems.into_iter().map(|problem| problem.message).collect(),
    };
    problems.iter().map(|problem| format!("{}: {problem}", place.display())).collect()
}

#[test]
fn every_mission_loop_and_config_in_a_page_is_valid() {
    let (file, mut faults) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    for page in Page::all() {
        for source in page.blocks("toml") {
            fs::write(&file, source).unwrap();
            faults.extend(config_problems(&page.path, file.path()));
        }
        for part in page.blocks("yaml").chain(page.blocks("json")) {
            // A part may refer to nodes that it does not show.
            let counts = |problem: &String| part.contains("\nnodes:") || !problem.contains("there is no node");
            faults.extend(completed(part).iter().flat_map(|source| problems(&page.path, source)).filter(counts));
        }
    }
    assert_none(faults);
}

#[test]
fn every_example_is_valid() {
    let faults = |place: &Path| match (
        place.extension().and_then(|extension| extension.to_str()),
        Path::new(ROOT).join(place),
    ) {
        (Some("toml"), file) => config_problems(place, &file),
        (Some("yaml" | "json"), file) => problems(place, &fs::read_to_string(file).unwrap()),
        _ => Vec::new(),
    };
    assert_none(files_below("examples").iter().flat_map(|place| faults(place)).collect());
}
