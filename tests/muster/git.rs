//! Quarantine, checkouts and pushes, given bundles that no honest turn would make.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use musterd::{
    git::{self, JobCommit, Mirror, Protection, Remote, Repo, Secrets, Work},
    types::CommitId,
};
use tempfile::TempDir;

use crate::support::Upstream;

/// An upstream, its mirror, and a clone that plays the agent's.
struct Bench {
    folder: TempDir,
    upstream: Upstream,
    mirror: Mirror,
    base: CommitId,
}

impl Bench {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let files =
            [("a", "one\n"), ("tests/check", "strict\n"), ("run.bat", "x\n"), (".gitattributes", "*.bat eol=crlf\n")];
        let upstream = Upstream::create(folder.path().join("upstream"), &files);
        Upstream::git_in(folder.path(), &["clone", "upstream", "agent"]);
        let mirror = Self::mirror_in(folder.path().join("mirror"));
        let base = mirror.tip(&Remote::folder(&upstream.path), "").await.unwrap();
        Self { folder, upstream, mirror, base }
    }

    fn mirror_in(folder: PathBuf) -> Mirror {
        fs::create_dir(&folder).unwrap();
        Mirror::new(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn remote(&self) -> Remote {
        Remote::folder(&self.upstream.path)
    }

    /// Runs `script` in the agent's clone, where `save` commits everything. Returns `HEAD`.
    fn shell(&self, script: &str) -> CommitId {
        let script =
            format!("alias.agent=!set -e; save() {{ git add -A; git commit -qm \"${{1:-Work}}\"; }}; {script}");
        Upstream::git_in(&self.path("agent"), &["-c", &script, "agent"]);
        Upstream::git_in(&self.path("agent"), &["rev-parse", "HEAD"]).parse().unwrap()
    }

    /// Admits, into a new `job` folder, what `script` commits.
    async fn work(&self, script: &str) -> git::Result<(Repo, Work)> {
        self.admit(&self.shell(&format!("{script}; git bundle create ../bundle HEAD ^{}", self.base))).await
    }

    async fn admit(&self, head: &CommitId) -> git::Result<(Repo, Work)> {
        fs::remove_dir_all(self.path("job")).ok();
        let repo = Repo::create(&self.path("job"), &self.mirror, &self.base)?;
        let work = repo.admit(&self.base, head, Some(&self.path("bundle"))).await?;
        Ok((repo, work))
    }

    async fn export(&self, head: &CommitId) -> git::Result<()> {
        let (url, bundle) = (self.upstream.path.to_str().unwrap(), self.path("bundle"));
        let job = JobCommit { url, branch: "job/1", base: &self.base, head, bundle: Some(&bundle) };
        git::check_out_job(&job, &self.path("mine")).await
    }
}

#[track_caller]
fn assert_refused<T>(outcome: git::Result<T>, words: &str) {
    match outcome.map(drop) {
        Err(git::Error::Refused(why)) => assert!(why.contains(words), "{why}"),
        other => panic!("expected a refusal with `{words}`: {other:?}"),
    }
}

#[tokio::test]
async fn a_bundle_must_hold_one_ref_at_the_recorded_head() {
    let bench = Bench::new().await;
    let first = bench.shell("echo two > a; save; git tag v1; git bundle create ../bundle main v1 ^origin/main");
    assert_refused(bench.admit(&first).await, "exactly one ref");
    bench.work("echo three > a; save").await.unwrap();
    assert_refused(bench.admit(&first).await, first.short());
    fs::write(bench.path("bundle"), "gitdir: ../upstream\n").unwrap();
    assert_refused(bench.admit(&first).await, "not a git bundle");
}

#[tokio::test]
async fn a_tag_cannot_stand_in_for_a_commit() {
    let bench = Bench::new().await;
    bench.shell("echo two > a; save; git tag -am Release v1; git bundle create ../bundle v1 ^origin/main");
    assert_refused(bench.admit(&git::bundle_head(&bench.path("bundle")).unwrap()).await, "wrong type");
}

#[tokio::test]
async fn a_damaged_or_incomplete_bundle_is_refused() {
    let bench = Bench::new().await;
    let head = bench.shell("echo two > a; save; echo three > a; save; git bundle create ../bundle HEAD ^HEAD~");
    assert_refused(bench.admit(&head).await, "fail git's checks");
    bench.work("true").await.unwrap();
    let whole = fs::read(bench.path("bundle")).unwrap();
    fs::write(bench.path("bundle"), &whole[..whole.len() - 30]).unwrap();
    assert_refused(bench.admit(&head).await, "fail git's checks");
}

#[tokio::test]
async fn a_tree_that_would_write_into_dot_git_is_refused() {
    let bench = Bench::new().await;
    let script = r#"inner=$(printf '100644 blob %s\tconfig\n' $(git rev-parse HEAD:a) | git mktree)
        git update-ref HEAD $(git commit-tree -p HEAD -m Work $(printf '040000 tree %s\t.GIT\n' $inner | git mktree))"#;
    assert_refused(bench.work(script).await, "hasDotgit");
}

#[tokio::test]
async fn history_that_does_not_hold_the_base_is_refused() {
    let bench = Bench::new().await;
    assert_refused(bench.work("git commit --amend -m Rewritten").await, "does not descend from the base");
}

#[tokio::test]
async fn a_small_bundle_that_expands_past_the_limit_is_refused() {
    let bench = Bench::new().await;
    let script = r#"blob=$(head -c 1048576 /dev/zero | git hash-object -w --stdin)
        tree=$(for n in $(seq 513); do printf '100644 blob %s\t%s\n' $blob $n; done | git mktree)
        git update-ref HEAD $(git commit-tree -p HEAD -m Work $tree)"#;
    assert_refused(bench.work(script).await, "expand to 513 MiB");
    assert!(fs::metadata(bench.path("bundle")).unwrap().len() < 20_000);
}

#[tokio::test]
async fn a_checkout_shares_no_file_with_the_mirror_and_adds_nothing_to_it() {
    let bench = Bench::new().await;
    let (repo, work) = bench.work("echo two > a; save").await.unwrap();
    repo.check_out(&work, Some("job/1")).await.unwrap();
    assert_eq!(Upstream::git_in(&bench.path("job"), &["log", "--format=%s"]), "Work\nStart");
    let mirrored = Upstream::git_in(&bench.path("mirror"), &["cat-file", "--batch-all-objects", "--batch-check"]);
    assert!(mirrored.contains(bench.base.as_str()) && !mirrored.contains(work.head.as_str()));
    for pack in fs::read_dir(bench.mirror.objects().join("pack")).unwrap() {
        assert_eq!(pack.unwrap().metadata().unwrap().nlink(), 1);
    }
}

#[tokio::test]
async fn a_checkout_follows_the_bases_attributes_and_never_the_agents() {
    let bench = Bench::new().await;
    let (repo, work) = bench.work("echo '$Id$' > a; save").await.unwrap();
    repo.check_out(&work, None).await.unwrap();
    assert_eq!(fs::read(bench.path("job/run.bat")).unwrap(), b"x\r\n");

    let script = "printf 'a ident\\ntests/check working-tree-encoding=UTF-16LE\\n' > .gitattributes; git commit -m Work .gitattributes";
    let (repo, work) = bench.work(script).await.unwrap();
    repo.check_out(&work, None).await.unwrap();
    assert_eq!(fs::read(bench.path("job/a")).unwrap(), b"$Id$\n");
    assert_eq!(fs::read(bench.path("job/tests/check")).unwrap(), b"strict\n");
}

#[tokio::test]
async fn protection_sees_every_kind_of_change() {
    let bench = Bench::new().await;
    let protection = Protection::new(&["tests/**".into()], &[]).unwrap();
    let gitlink = format!("git update-index --add --cacheinfo 160000,{},vendor; git commit -m Work", bench.base);
    for (script, expected) in [
        ("echo lax > tests/check; save", &["tests/check"][..]),
        ("git mv tests/check moved; save", &["tests/check"]),
        ("git rm tests/check; save", &["tests/check"]),
        ("chmod +x tests/check; save", &["tests/check"]),
        ("git mv tests real; ln -s real tests; save", &["tests", "tests/check"]),
        ("touch 'tests/é \"new\"'; save", &["tests/é \"new\""]),
        (
            "echo 'tests/check -diff' >> .gitattributes; echo lax > tests/check; save",
            &[".gitattributes", "tests/check"],
        ),
        ("mkdir -p .github/workflows; touch .github/workflows/ci.yml; save", &[".github/workflows/ci.yml"]),
        ("touch .gitmodules .lfsconfig; save", &[".gitmodules", ".lfsconfig"]),
        (&gitlink, &["vendor (a submodule or nested repository)"]),
        ("echo lax > tests/check; save; echo strict > tests/check; echo two > a; save", &[]),
    ] {
        let (_, work) = bench.work(&format!("git reset --hard origin/main; {script}")).await.unwrap();
        assert_eq!(protection.violations(&work), expected, "{script}");
    }
}

#[tokio::test]
async fn a_secret_is_found_anywhere_in_any_commit() {
    let bench = Bench::new().await;
    let secrets = Secrets::new([("the key".into(), &b"open/sesame\n"[..])]).unwrap();
    for (script, place) in [
        ("echo open/sesame > key; save; rm key; save", "a committed version of `key`"),
        ("{ head -c 1048570 /dev/zero; printf open/sesame; } > big; save", "a committed version of `big`"),
        ("echo two > a; save 'Use open/sesame'", "the message or author"),
        ("git commit --allow-empty -m Work --author='open/sesame <a@example.com>'", "the message or author"),
        ("mkdir open; touch open/sesame; save; rm -r open; save", "the name of a file"),
    ] {
        let (repo, work) = bench.work(&format!("git reset --hard origin/main; {script}")).await.unwrap();
        assert_refused(repo.search(&work, &secrets).await, &format!("the key is in {place}"));
    }
    let (repo, work) =
        bench.work("git reset --hard origin/main; printf open/ > a; printf sesame > b; save").await.unwrap();
    repo.search(&work, &secrets).await.unwrap();
}

#[tokio::test]
async fn a_push_can_be_repeated_and_never_replaces_other_commits() {
    let bench = Bench::new().await;
    let (repo, work) = bench.work("echo two > a; save").await.unwrap();
    repo.push(&work, &bench.remote(), "job/1").await.unwrap();
    assert!(repo.push(&work, &bench.remote(), "job/1").await.unwrap().contains("already at"));
    assert_eq!(bench.upstream.git(&["rev-parse", "job/1"]), work.head.as_str());

    let theirs =
        bench.shell("git reset --hard origin/main; echo theirs > a; save; git push origin HEAD:refs/heads/job/2");
    let error = repo.push(&work, &bench.remote(), "job/2").await.unwrap_err();
    assert!(error.to_string().contains("left as it is"), "{error}");
    assert_eq!(bench.upstream.git(&["rev-parse", "job/2"]), theirs.as_str());
}

#[tokio::test]
async fn a_base_that_left_its_branch_outlasts_many_fetches() {
    let bench = Bench::new().await;
    let mut tip = bench.shell("git commit --amend -m Rewritten; git push --force origin main");
    for _ in 0..36 {
        assert_eq!(bench.mirror.tip(&bench.remote(), "main").await.unwrap(), tip);
        tip = bench.shell("git commit --allow-empty -m More; git push origin main");
    }
    assert!(fs::read_dir(bench.mirror.objects().join("pack")).unwrap().count() < 36, "the packs were not joined");
    Upstream::git_in(&bench.path("mirror"), &["rev-list", "--objects", bench.base.as_str()]);

    Bench::mirror_in(bench.path("second")).require(&bench.remote(), "main", None, &bench.base).await.unwrap();
    bench.upstream.git(&["gc", "--prune=now"]);
    let gone =
        Bench::mirror_in(bench.path("third")).require(&bench.remote(), "main", None, &bench.base).await.unwrap_err();
    assert!(gone.to_string().contains("no longer has"), "{gone}");
}

#[tokio::test]
async fn shallow_and_sha256_upstreams_work_like_any_other() {
    for make in [
        "git commit --allow-empty -m Second; git clone --bare --depth=1 \"file://$PWD\" ../upstream",
        "rm -rf .git; git init -b main --object-format=sha256; save; git clone --bare . ../upstream",
    ] {
        let mut bench = Bench::new().await;
        bench.base = bench.shell(&format!("rm -rf ../upstream; {make}"));
        bench.mirror = Bench::mirror_in(bench.path("second"));
        assert_eq!(bench.mirror.tip(&bench.remote(), "main").await.unwrap(), bench.base);
        let (repo, work) = bench.work("echo two > a; save").await.unwrap();
        repo.check_out(&work, Some("job/1")).await.unwrap();
        repo.push(&work, &bench.remote(), "job/1").await.unwrap();
        assert_eq!(bench.upstream.git(&["show", "job/1:a"]), "two");
    }
}

#[tokio::test]
async fn a_persons_checkout_is_made_only_from_a_sound_bundle() {
    let bench = Bench::new().await;
    let rewritten = bench.shell("git commit --amend -m Rewritten; git bundle create ../bundle HEAD");
    assert_refused(bench.export(&rewritten).await, "does not descend");
    assert!(!bench.path("mine").exists());

    let (_, work) = bench.work("git reset --hard origin/main; echo two > a; save").await.unwrap();
    bench.export(&work.head).await.unwrap();
    assert_eq!(Upstream::git_in(&bench.path("mine"), &["status", "--short", "--branch"]), "## job/1");
    assert!(bench.export(&work.head).await.unwrap_err().to_string().contains("not an empty folder"));
    assert_eq!(fs::read(bench.path("mine/a")).unwrap(), b"two\n");
}

#[tokio::test]
async fn a_few_trees_that_describe_a_billion_files_are_refused() {
    let script = r#"entry="100644 blob $(git rev-parse HEAD:a)"
        for depth in $(seq 9); do
          tree=$(for n in $(seq 10); do printf '%s\t%s\n' "$entry" $n; done | git mktree); entry="040000 tree $tree"
        done
        git update-ref HEAD $(git commit-tree -p HEAD -m Work $tree)"#;
    assert_refused(Bench::new().await.work(script).await, "too many files");
}

#[tokio::test]
async fn a_diff_that_is_too_long_to_show_is_cut_at_a_line_and_says_so() {
    let scene = Bench::new().await;
    let (repo, work) = scene.work("seq 100000 >long.txt; git add .; git commit -qm long").await.unwrap();
    let diff = repo.shown_diff(&work).await.unwrap();
    assert!(diff.starts_with("100000\t0\tlong.txt\n") && diff.len() < 257 * 1024, "{}", diff.len());
    assert!(diff.lines().next_back().unwrap().starts_with("[cut] These are the first 256 KiB of"));
}

#[tokio::test]
async fn a_merge_heeds_no_attribute_of_the_agents_and_skips_only_what_the_target_contains() {
    let bench = Bench::new().await;
    let ours = bench.shell("echo 'a merge=union' > .gitattributes; echo ours > a; save");
    let theirs =
        bench.shell("git reset --hard origin/main; echo 'a merge=union' > .gitattributes; echo theirs > a; save");
    let (repo, both) = bench.work(&format!("git merge --no-edit -s ours {ours}")).await.unwrap();
    let merged = repo.merge(&ours, &[(&theirs, "Merge".into())]).await.unwrap();
    assert_eq!((&merged.head, merged.conflict), (&ours, Some((0, vec!["a".to_owned()]))));
    let merged = repo.merge(&both.head, &[(&ours, "Merge".into())]).await.unwrap();
    assert_eq!((&merged.head, merged.conflict), (&both.head, None));
}
