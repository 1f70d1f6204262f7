//! What stood in the way of a job that failed, and the flag or variable that would change it.

use std::{
    collections::BTreeSet,
    path::{self, Path, PathBuf},
};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{agent::KEY_VARIABLE, toolchain::Toolchain};
use crate::{
    cli::output::{self, quoted},
    git::Local,
    sandbox::{Policy, Sandbox, Stdin, Stdout},
    types::limits::MIB,
};

/// Of each kind.
const NAMED: usize = 5;
const CANDIDATES: usize = 1_000;
const ABSENT: [&str; 7] =
    ["no such file", "not found", "enoent", "cannot find", "can't open", "cannot open", "not exist"];

pub struct Hints<'a> {
    pub local: &'a Local,
    pub toolchain: &'a Toolchain,
    pub sandbox: &'a Sandbox,
    /// Where the repository is in the sandbox.
    pub clone: &'a Path,
    /// What no flag may show.
    pub hidden: &'a [PathBuf],
}

impl Hints<'_> {
    /// A sentence for each thing that `report` names, and that the sandbox blocks.
    pub async fn of(&self, report: &str) -> Result<Vec<String>> {
        let mut hints = Vec::new();
        let refused = report.split("` is not in the list of domains").collect::<Vec<_>>();
        let domains: BTreeSet<_> =
            refused.iter().rev().skip(1).filter_map(|before| before.rsplit('`').next()).collect();
        for domain in domains.into_iter().take(NAMED) {
            hints.push(format!("The sandbox blocked the domain {domain}. Allow it with --domain {}", quoted(domain)));
        }
        if self.toolchain.env.contains_key("CARGO_NET_OFFLINE") && report.contains("--offline") {
            let remedy = "Run `cargo fetch` first, or allow it with --domain '*.crates.io'";
            hints.push(format!("The sandbox blocked crates.io, and a crate is not on this machine. {remedy}"));
        }
        for path in self.blocked(self.paths(report)).await?.iter().take(NAMED) {
            let (shown, flag) = (path.display(), quoted(path));
            hints.push(format!("The sandbox blocked the path {shown}. Allow it with --read {flag}"));
        }
        if report.contains("These files are protected") {
            hints.push("The work changed protected files. Allow that with --unprotect PATTERN, or --edit-tests".into());
        }
        if report.contains("the provider refused the key") {
            hints.push(format!("The key is the one in {KEY_VARIABLE}"));
        }
        if report.contains("cannot reach model") {
            hints.push("The model's address is in ANTHROPIC_BASE_URL, or else is Anthropic's own".into());
        }
        if report.contains("check its id and its url") {
            hints.push("The model is named by --model, and its address by ANTHROPIC_BASE_URL".into());
        }
        Ok(hints.iter().map(|hint| output::line(hint)).collect())
    }

    /// Those that exist here, and that `--read` would take.
    fn paths(&self, report: &str) -> BTreeSet<PathBuf> {
        let (root, mut paths) = (&self.local.root, BTreeSet::new());
        for line in report.lines() {
            let lower = line.to_lowercase();
            let is_absent = ABSENT.iter().any(|words| lower.contains(words));
            // Between quotes or colons, a path may have spaces.
            let pieces = line.split(['\'', '"', '`', ':', '‘', '’']).map(str::trim);
            let words = pieces.clone().flat_map(|piece| piece.split([' ', '\t', '(', ')', '[', ']', ',', '=']));
            for word in pieces.chain(words).map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty()) {
                let word = word
                    .strip_prefix("/muster/home/")
                    .zip(dirs::home_dir())
                    .map_or(word.into(), |(rest, home)| home.join(rest));
                paths.extend(match word.strip_prefix(self.clone) {
                    Ok(relative) => is_absent.then(|| root.join(relative)),
                    Err(_) if word.is_absolute() => Some(word),
                    Err(_) if lower.ends_with("not found") && line.contains(&format!(" {}: ", word.display())) => {
                        let program = which::which_global(&word).ok();
                        program.and_then(|program| Some(program.parent()?.to_owned()))
                    }
                    Err(_) => is_absent.then(|| root.join(&self.local.folder).join(word)),
                });
            }
        }
        let never: Vec<PathBuf> =
            ["/proc", "/sys", "/dev"].iter().map(Into::into).chain(self.hidden.to_vec()).collect();
        let home = dirs::home_dir().unwrap_or_default();
        let may_be_read = |path: &PathBuf| {
            let is_wide = home.starts_with(path) || root.starts_with(path) || path.starts_with(root.join(".git"));
            !is_wide
                && !never.iter().any(|never| path.starts_with(never))
                && Toolchain::default().allow(self.local, path).is_ok()
        };
        paths.into_iter().filter_map(|path| path::absolute(path).ok()).filter(may_be_read).take(CANDIDATES).collect()
    }

    /// The sandbox itself says which of them it hides.
    async fn blocked(&self, paths: BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
        let folder = tempfile::tempdir()?;
        let mut policy = Policy::new(path::absolute(folder.path())?);
        policy.read = Vec::from_iter(self.toolchain.read.clone());
        policy.programs = Vec::from_iter(self.toolchain.programs.clone());
        policy.env = self.toolchain.env.clone();
        let script = r#"for path; do [ -r "$path" ] || printf '%s\n' "$path"; done"#;
        let argv: Vec<PathBuf> = ["sh", "-c", script, "sh"].map(PathBuf::from).into_iter().chain(paths).collect();
        let (stdout, never) = (Stdout::Capture { limit: MIB }, CancellationToken::new());
        let said = self.sandbox.run(&policy, &argv, Stdin::Empty, stdout, &never).await?.stdout;
        Ok(String::from_utf8_lossy(&said).lines().map(PathBuf::from).collect())
    }
}
