use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

/// A bare repository that jobs clone and push to.
pub struct Upstream {
    pub path: PathBuf,
}

impl Upstream {
    pub fn create(path: PathBuf, files: &[(&str, &str)]) -> Self {
        let seed = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let file = seed.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, content).unwrap();
        }
        Self::git_in(seed.path(), &["init", "--initial-branch=main"]);
        Self::git_in(seed.path(), &["add", "--all"]);
        Self::git_in(seed.path(), &["commit", "--allow-empty", "--message=Start"]);
        Self::git_in(seed.path(), &["clone", "--bare", ".", path.to_str().unwrap()]);
        Self { path }
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        Self::git_in(&self.path, args)
    }

    /// The trimmed stdout of git in any folder, with none of the developer's settings.
    #[track_caller]
    pub fn git_in(folder: &Path, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(folder).env_clear().env("PATH", env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        let output =
            git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(args).output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn branches(&self) -> Vec<String> {
        self.git(&["branch", "--format=%(refname:short)"]).lines().map(str::to_owned).collect()
    }
}
