//! Finding known secrets: in commits, which are then refused, and in text, where they are masked.

use aho_corasick::AhoCorasick;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::{Error, Repo, Result, Work};
use crate::types::limits::MIB;

/// Anything shorter occurs by chance in nearly every text.
const SHORTEST: usize = 4;
const MASK: &[u8] = b"***";

pub struct Secrets {
    names: Vec<String>,
    values: AhoCorasick,
}

impl Secrets {
    /// Each is what to call it, and its value. Space around a value, such as a file's last newline, is not part of it.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (String, &'a [u8])>) -> Result<Self> {
        let trimmed = secrets.into_iter().map(|(name, value)| (name, value.trim_ascii()));
        let (names, values): (_, Vec<_>) = trimmed.filter(|(_, value)| value.len() >= SHORTEST).unzip();
        Ok(Self { names, values: AhoCorasick::new(values).map_err(|error| Error::Failed(error.to_string()))? })
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// How far before a cut a secret that spans it can begin.
    pub fn reach(&self) -> usize {
        self.values.max_pattern_len()
    }

    /// `bytes` as text, with every secret replaced.
    pub fn mask(&self, bytes: &[u8]) -> String {
        self.mask_from(bytes, 0)
    }

    /// Like [`Self::mask`] of `bytes[start..]`, but a secret that the cut would split is masked too.
    pub fn mask_from(&self, bytes: &[u8], start: usize) -> String {
        let mut found: Vec<_> = self.values.find_overlapping_iter(bytes).map(|found| found.range()).collect();
        found.sort_by_key(|range| range.start);
        let (mut masked, mut copied) = (Vec::with_capacity(bytes.len() - start), start);
        for range in found {
            if range.end > copied {
                masked.extend(&bytes[copied..range.start.max(copied)]);
                masked.extend(MASK);
                copied = range.end;
            }
        }
        masked.extend(&bytes[copied..]);
        String::from_utf8_lossy(&masked).into_owned()
    }

    fn refuse(&self, bytes: &[u8], place: impl FnOnce() -> String) -> Result<()> {
        match self.values.find(bytes) {
            Some(found) => Err(Error::Refused(format!("{} is in {}", self.names[found.pattern()], place()))),
            None => Ok(()),
        }
    }
}

impl Repo {
    /// Refuses `work` if a secret is in any file, name or message of any of its commits, even one deleted since.
    pub async fn search(&self, work: &Work, secrets: &Secrets) -> Result<()> {
        if secrets.is_empty() || work.objects.is_empty() {
            return Ok(());
        }
        let mut lines = work.objects.split(|byte| *byte == b'\n');
        let paths = lines.clone().filter_map(|line| line.get(work.head.as_str().len()..));
        for path in paths.chain(work.changes.iter().map(|change| &change.path[..])) {
            secrets.refuse(path, || "the name of a file".into())?;
        }

        let git = self.git().bounded().args(["cat-file", "--buffer", "--batch=%(objectsize)"]).input(work.object_ids());
        let exit = git.stream(|mut contents| async move {
            let (mut size, mut window) = (String::new(), Vec::new());
            while contents.read_line(&mut size).await? > 0 {
                let listed = lines.next().unwrap_or_default();
                let length: u64 = size.trim().parse().map_err(|_| Error::Failed(format!("git said: {size}")))?;
                // A newline follows each object.
                let mut object = (&mut contents).take(length + 1);
                while (&mut object).take(MIB as u64).read_to_end(&mut window).await? > 0 {
                    secrets.refuse(&window, || describe(listed))?;
                    window.drain(..window.len().saturating_sub(secrets.reach()));
                }
                window.clear();
                size.clear();
            }
            Ok(())
        });
        exit.await?.success()
    }
}

/// What a line of `rev-list --objects` stands for.
fn describe(listed: &[u8]) -> String {
    let listed = String::from_utf8_lossy(listed);
    match listed.split_once(' ') {
        None => format!("the message or author of commit {listed}"),
        Some((_, "")) => "the name of a file".into(),
        Some((_, path)) => format!("a committed version of `{path}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_that_overlap_or_span_a_cut_leave_no_part_behind() {
        let secrets = Secrets::new([("a".into(), &b"abcdef\n"[..]), ("b".into(), b"defghi")]).unwrap();
        assert_eq!(secrets.mask(b"<abcdefghi> \xff"), "<******> \u{fffd}");
        assert_eq!(secrets.mask_from(b"<abcdef>", 3), "***>");
    }
}
