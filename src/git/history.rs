//! A subticket's own commits and changes, a page at a time, for a reviewer.

use std::collections::HashSet;

use tokio::io::{self, AsyncReadExt};

use super::{Error, Repo, Result, Work, command::Git};
use crate::types::{CommitId, limits::DIFF_BYTES};

/// The bytes of a text to read.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub offset: u64,
    pub limit: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page {
    pub text: String,
    /// The offset of the next page, if there is one.
    pub next: Option<u64>,
    pub total_bytes: u64,
}

impl Repo {
    pub async fn count_commits(&self, work: &Work) -> Result<u64> {
        let count = self.bare().args(["rev-list", "--count"]).args(work.own_commits()).text().await?;
        count.trim().parse().map_err(|_| Error::Failed(format!("git said: {count}")))
    }

    /// Each commit with its author, whole message and files, oldest first.
    pub async fn log(&self, work: &Work, span: Span) -> Result<Page> {
        let format = ["--format=medium", "--date=iso-strict", "--no-mailmap", "--name-status"];
        let log = self.bare().args(["log", "--reverse", "--topo-order"]).args(format).args(UNDISGUISED);
        page(log.args(work.own_commits()), span).await
    }

    /// A list of the changed files, and then the patch. A rename is a deletion and an addition. `path` narrows it to a
    /// file or folder, and shows even what git takes for binary, since one zero byte makes it take source code so.
    pub async fn diff(&self, work: &Work, path: Option<&str>, span: Span) -> Result<Page> {
        let diff = self.bare().args(["--literal-pathspecs", "diff-tree", "-r", "--numstat", "--patch"]);
        let diff = diff.args(UNDISGUISED).args(path.map(|_| "--text"));
        page(diff.args([work.start.as_str(), work.head.as_str(), "--"]).args(path), span).await
    }

    /// The commits in `works` that are neither on `trunk` nor the own commits of any of them, oldest first.
    pub async fn inherited_commits(&self, works: &[&Work], trunk: &CommitId) -> Result<Vec<String>> {
        let heads: String = works.iter().map(|work| format!("{}\n", work.head)).collect();
        let all = self.bare().args(["rev-list", "--reverse", "--topo-order", "--stdin"]);
        let (all, mut own) = (all.input(format!("{heads}^{trunk}\n")).text().await?, HashSet::new());
        for work in works {
            own.extend(
                self.bare().args(["rev-list"]).args(work.own_commits()).text().await?.lines().map(str::to_owned),
            );
        }
        Ok(all.lines().filter(|commit| !own.contains(*commit)).map(str::to_owned).collect())
    }

    /// Some commits, which must not be none, shown with `options` of `git log`. A merge shows what it adds to its parents.
    pub async fn show(&self, commits: &[String], options: &[&str], path: Option<&str>, span: Span) -> Result<Page> {
        let log = ["--literal-pathspecs", "log", "--no-walk=unsorted", "--stdin", "--no-mailmap", "--cc"];
        let log = self.bare().args(log).args(UNDISGUISED).args(options.iter().copied()).args(path.map(|_| "--text"));
        page(log.args(["--"]).args(path).input(commits.join("\n") + "\n"), span).await
    }

    /// The start of the diff, to be shown to a person. No line of a patch begins as the mark of a cut does.
    pub async fn shown_diff(&self, work: &Work) -> Result<String> {
        let Page { text, next, total_bytes } = self.diff(work, None, Span { offset: 0, limit: DIFF_BYTES }).await?;
        let Some(shown) = next else { return Ok(text) };
        let (shown, total) = (shown.div_ceil(1024), total_bytes.div_ceil(1024));
        Ok(format!("{}\n[cut] These are the first {shown} KiB of {total} KiB.\n", text.trim_end_matches('\n')))
    }
}

const UNDISGUISED: [&str; 4] = ["--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none"];

/// Holds no more of git's output than the page, which ends with a whole line if one fits.
async fn page(git: Git, Span { offset, limit }: Span) -> Result<Page> {
    let exit = git.stream(|mut output| async move {
        let before = io::copy(&mut (&mut output).take(offset), &mut io::sink()).await?;
        let mut bytes = Vec::new();
        (&mut output).take(limit as u64).read_to_end(&mut bytes).await?;
        let after = io::copy(&mut output, &mut io::sink()).await?;
        let total_bytes = before + bytes.len() as u64 + after;
        if after > 0 {
            let line_end = bytes.iter().rposition(|byte| *byte == b'\n').map(|last| last + 1);
            let last_character = bytes.iter().rposition(|byte| byte & 0xC0 != 0x80).filter(|start| *start > 0);
            bytes.truncate(line_end.or(last_character).unwrap_or(limit));
        }
        let next = (after > 0).then_some(before + bytes.len() as u64);
        Ok(Page { text: String::from_utf8_lossy(&bytes).into_owned(), next, total_bytes })
    });
    exit.await?.success()
}
