//! Which of the machine's files a command can read. Both back ends translate this one answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs, io,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store";

/// What programs need from `/etc`. A final `*` matches any ending.
const ETC: &str = "alternatives ld.so.cache ld-musl-* passwd group nsswitch.conf hosts protocols services localtime \
    timezone os-release debian_version terminfo fonts mime.types apache2/mime.types httpd/conf/mime.types \
    gitattributes ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/openssl.cnf pki/ca-trust \
    ca-certificates crypto-policies java* python* perl php* R maven/m2.conf maven/logging";

/// Relative to a home folder.
const CREDENTIALS: &str = ".ssh .gnupg .aws .azure .kube .docker/config.json .netrc .git-credentials .gitconfig \
    .pgpass .npmrc .yarnrc.yml .pypirc .vault-token .password-store .cargo/credentials .cargo/credentials.toml \
    .gem/credentials .m2/settings.xml .m2/settings-security.xml .gradle/gradle.properties .composer/auth.json \
    .terraform.d/credentials.tfrc.json .config/git/credentials .config/gh .config/glab-cli .config/gcloud \
    .config/composer/auth.json .config/containers/auth.json .config/pypoetry/auth.toml .local/share/keyrings \
    .cache/huggingface/token .claude/.credentials.json .claude.json .codex/auth.json";

const SYSTEM_CREDENTIALS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private \
    /etc/pki/tls/private /usr/local/etc/ssh /usr/etc/npmrc /usr/local/etc/npmrc /usr/local/etc/gitconfig";

const SECRET_WORDS: [&str; 6] = ["token", "pass", "secret", "key", "header", "[env"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Hidden,
}

pub struct View {
    /// By real path. The nearest entry above a file decides, and with none it is hidden.
    layers: BTreeMap<PathBuf, Access>,
    /// The symbolic links on the way to readable paths: where each really is, and its target.
    links: BTreeMap<PathBuf, PathBuf>,
    /// Folders that a readable path enters and leaves again by `..`.
    detours: BTreeSet<PathBuf>,
    /// The readable paths as they were spelt.
    named: BTreeSet<PathBuf>,
    hidden: Vec<PathBuf>,
    home: Option<PathBuf>,
}

impl View {
    pub fn new(hidden: &[PathBuf], read: &[PathBuf], real_root: &Path) -> Result<Self> {
        // The shared temporary folder holds other commands' scratch space.
        let always = ["/".into(), "/tmp".into(), env::temp_dir()];
        let hidden: Vec<_> = hidden.iter().chain(&always).filter_map(|path| path.canonicalize().ok()).collect();
        if let Some(inner) = hidden.iter().find(|path| path.starts_with(real_root)) {
            bail!("its folder {} holds {}, which must stay hidden", real_root.display(), inner.display());
        }
        let mut view = Self {
            layers: hidden.iter().map(|path| (path.clone(), Access::Hidden)).collect(),
            links: BTreeMap::new(),
            detours: BTreeSet::new(),
            named: BTreeSet::new(),
            hidden,
            home: env::home_dir().filter(|home| home.is_absolute()),
        };
        for path in read {
            view.allow_named(path).with_context(|| format!("cannot give it {} to read", path.display()))?;
        }
        view.hide_credentials(read);
        SYSTEM.split(' ').map(PathBuf::from).chain(etc()).for_each(|path| view.allow(&path));
        view.allow_settings(Path::new("/etc/gitconfig"));
        // A system account's home may be a folder of programs, such as /usr/sbin.
        if let Some(home) = view.home.clone().filter(|home| !home.ends_with("bin") && !home.ends_with("sbin")) {
            view.hide(&home);
        }
        Ok(view)
    }

    fn allow_named(&mut self, path: &Path) -> Result<()> {
        ensure!(path.is_absolute(), "it is not an absolute path");
        let real = path.canonicalize()?;
        let refused = self.hidden.contains(&real) || real.starts_with("/proc") || real.starts_with("/dev");
        ensure!(!refused, "no command may see it; name the files or folders in it that are needed");
        self.allow(path);
        Ok(())
    }

    /// Makes `path` readable, if it exists and was not itself hidden.
    pub fn allow(&mut self, path: &Path) {
        let Ok(real) = self.reach(path) else { return };
        if *self.layers.entry(real).or_insert(Access::Read) == Access::Read {
            self.named.insert(path.to_owned());
        }
    }

    /// Allows a settings file, unless it seems to hold a credential. Under Landlock a hidden file can be found but not
    /// opened, and cargo and libgit2 give up on one.
    pub fn allow_settings(&mut self, file: &Path) {
        let Ok(text) = fs::read_to_string(file) else { return };
        let suspect = |line: &str| {
            line.contains("://") && line.contains('@') || SECRET_WORDS.iter().any(|word| line.contains(word))
        };
        if !text.to_lowercase().lines().any(suspect) {
            self.allow(file);
        }
    }

    /// Hides `path`, if it exists and was not itself allowed.
    fn hide(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize() {
            self.layers.entry(real).or_insert(Access::Hidden);
        }
    }

    fn hide_credentials(&mut self, read: &[PathBuf]) {
        // A path to read may be, or be in, the home folder of another user.
        let homes: BTreeSet<_> = read.iter().flat_map(|path| path.ancestors().take(3)).chain(self.home()).collect();
        let in_homes = homes.iter().flat_map(|home| CREDENTIALS.split(' ').map(|name| home.join(name)));
        let cargo = env::var_os("CARGO_HOME").map(PathBuf::from);
        let in_cargo = cargo.iter().flat_map(|home| [home.join("credentials"), home.join("credentials.toml")]);
        let system = SYSTEM_CREDENTIALS.split(' ').map(PathBuf::from);
        let all: Vec<_> = in_homes.chain(in_cargo).chain(system).filter(|path| path.exists()).collect();
        all.iter().for_each(|path| self.hide(path));
    }

    /// Whether the command can read `path`, under that very name.
    pub fn shows(&mut self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.access(&real) == Access::Read) && self.reach(path).is_ok()
    }

    /// The real path, after noting what it takes to get there.
    fn reach(&mut self, path: &Path) -> io::Result<PathBuf> {
        let real = path.canonicalize()?;
        if real == path {
            return Ok(real);
        }
        for step in path.ancestors() {
            let (Some(parent), Some(name)) = (step.parent(), step.components().next_back()) else { continue };
            if name == Component::ParentDir {
                self.detours.insert(parent.canonicalize()?);
            } else if let Ok(target) = fs::read_link(parent.join(name)) {
                let parent = parent.canonicalize()?;
                if self.links.insert(parent.join(name), target.clone()).is_none() {
                    self.reach(&parent.join(target))?;
                }
            }
        }
        Ok(real)
    }

    pub fn access(&self, real: &Path) -> Access {
        real.ancestors().find_map(|above| self.layers.get(above).copied()).unwrap_or(Access::Hidden)
    }

    /// The paths at which access changes, each before those beneath it.
    pub fn changes(&self) -> impl Iterator<Item = (&Path, Access)> {
        let layers = self.layers.iter().map(|(path, access)| (path.as_path(), *access));
        layers.filter(|(path, access)| path.parent().is_some_and(|parent| self.access(parent) != *access))
    }

    /// The links that readable paths need and that no readable folder holds, with their targets.
    pub fn missing_links(&self) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
        self.links.iter().filter(|(link, _)| self.access(link) == Access::Hidden)
    }

    pub fn missing_detours(&self) -> impl Iterator<Item = &PathBuf> {
        self.detours.iter().filter(|folder| self.access(folder) == Access::Hidden)
    }

    pub fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    /// Toolchains look for folders such as `.rustup` and `.m2` in `$HOME`, so the readable ones are linked there.
    pub fn home_links(&self) -> Vec<(PathBuf, PathBuf)> {
        let mut links: Vec<(PathBuf, PathBuf)> = Vec::new();
        let Some(home) = self.home() else { return links };
        for path in &self.named {
            let Ok(name) = path.strip_prefix(home) else { continue };
            let plain = name.components().all(|part| matches!(part, Component::Normal(_)));
            let conventional = name.as_os_str().as_encoded_bytes().starts_with(b".") || name.starts_with("go");
            let covered = links.last().is_some_and(|(above, _)| name.starts_with(above));
            let private = self.hidden.iter().any(|hidden| hidden.starts_with(home) && path.starts_with(hidden));
            if plain && conventional && !covered && !private {
                links.push((name.to_owned(), path.clone()));
            }
        }
        links
    }
}

fn etc() -> impl Iterator<Item = PathBuf> {
    let etc = Path::new("/etc");
    let stems: Vec<_> = ETC.split(' ').filter_map(|name| name.strip_suffix('*')).collect();
    let entries = fs::read_dir(etc).into_iter().flatten().flatten();
    let matched = entries.filter(move |entry| {
        let name = entry.file_name();
        stems.iter().any(|stem| name.as_encoded_bytes().starts_with(stem.as_bytes()))
    });
    let exact = ETC.split(' ').filter(|name| !name.ends_with('*')).map(|name| etc.join(name));
    exact.chain(matched.map(|entry| entry.path()))
}
