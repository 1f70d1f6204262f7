//! What a command can read, write and run.

use std::{
    env, fs,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
    process::Command,
};

use super::{Rig, stdout_of, this_test};

pub async fn only_the_root_keeps_writes(mut rig: Rig) {
    let shown = rig.write("shown/file", "shown");
    rig.write("other/file", "other");
    rig.policy.read = vec![rig.top.join("shown")];
    rig.policy.cwd = "sub".into();
    fs::create_dir(rig.policy.root.join("sub")).unwrap();

    let cwd = rig.prints("cat $1/shown/file >copy; pwd").await;
    assert_eq!(Path::new(cwd.trim()), rig.sandbox.inside(&rig.policy.root).join("sub"));
    assert_eq!(fs::read_to_string(rig.policy.root.join("sub/copy")).unwrap(), "shown");
    rig.refuses(&["cat $1/other/file", "ls $1/other", "echo x >$1/shown/file", "echo x >$1/shown/new"]).await;
    rig.refuses(&["rm $1/shown/file", "truncate -s0 $1/shown/file", "ln $1/shown/file link", "mv $1/shown/file ."])
        .await;
    rig.sh("echo x >$1/new").await;
    assert!(!rig.top.join("new").exists());
    assert_eq!(fs::read_to_string(shown).unwrap(), "shown");
}

pub async fn hidden_paths_stay_hidden_under_a_readable_folder(mut rig: Rig) {
    for name in ["key", "data/db", "data/other-job/file", "data/mirror/HEAD", "notes/file"] {
        rig.write(name, name);
    }
    symlink("data", rig.top.join("alias")).unwrap();
    rig.policy.read = vec![rig.top.clone(), rig.top.join("data/mirror")];
    assert_eq!(rig.prints("cat $1/notes/file $1/data/mirror/HEAD").await, "notes/filedata/mirror/HEAD");
    rig.refuses(&["cat $1/key", "cat $1/data/db", "cat $1/alias/db", "ls $1/data/other-job", "cat ../db"]).await;
}

pub async fn credential_files_are_left_out_unless_named(mut rig: Rig) {
    for name in [".cargo/credentials.toml", ".cargo/registry/index", ".ssh/id_ed25519", ".npmrc"] {
        rig.write(&format!("home/{name}"), name);
    }
    rig.policy.read = vec![rig.top.join("home/.cargo")];
    assert_eq!(rig.prints("ls $1/home/.cargo >/dev/null; cat $1/home/.cargo/*/index").await, ".cargo/registry/index");
    rig.refuses(&["cat $1/home/.cargo/credentials.toml"]).await;

    rig.policy.read = vec![rig.top.join("home"), rig.top.join("home/.npmrc")];
    assert_eq!(rig.prints("cat $1/home/.npmrc").await, ".npmrc");
    rig.refuses(&["cat $1/home/.cargo/credentials.toml", "cat $1/home/.ssh/id_ed25519"]).await;
}

pub async fn links_are_followed_to_readable_paths_and_no_further(mut rig: Rig) {
    rig.write("real/shown/file", "shown");
    rig.write("config/muster.toml", "");
    symlink(rig.write("secret", "secret"), rig.top.join("real/shown/out")).unwrap();
    symlink("real", rig.top.join("alias")).unwrap();
    rig.policy.read = vec![rig.top.join("config/../alias/shown")];
    assert_eq!(rig.prints("cat $1/config/../alias/shown/file").await, "shown");
    rig.refuses(&["cat $1/alias/shown/out", "ln -s $1/secret link; cat link", "cat $1/config/muster.toml"]).await;
}

pub async fn attributes_change_only_inside_the_root(mut rig: Rig) {
    let outside = [rig.write("key", "key"), rig.write("shown/file", "shown")];
    let changed_at =
        || outside.each_ref().map(|file| fs::metadata(file).map(|it| (it.ctime(), it.ctime_nsec())).unwrap());
    let before = changed_at();
    rig.policy.read = vec![rig.top.join("shown")];
    rig.refuses(&["chmod 777 $1/key", "chmod 777 $1/shown/file", "chown $(id -u) $1/shown/file"]).await;
    rig.refuses(&["touch $1/shown/file", "touch - 1<$1/shown/file", "ln -s $1/shown/file link; chmod 777 link"]).await;
    rig.refuses(&["chmod 777 ../../key", "chmod 777 /proc/self/fd/3 3<$1/shown/file"]).await;
    assert_eq!(changed_at(), before);

    let script = "mkdir d; echo 'echo ran' >d/s; chmod +x d/s; chown $(id -u) d/s; touch -d @1000 d/s; ln -s gone d/l
        touch -h -d @2000 d/l; cp -a d $TMPDIR/d; tar -C $TMPDIR -c d | tar -C $HOME -x; $HOME/d/s; stat -c %Y $HOME/d/*";
    assert_eq!(rig.prints(script).await, "ran\n2000\n1000\n");
}

pub async fn home_and_temp_are_private_and_end_with_the_command(rig: Rig) {
    let script = "ls -A $HOME; mkdir -p $TMPDIR/mark/in $HOME/mark; chmod 0 $TMPDIR/mark; echo $HOME/mark $TMPDIR/mark";
    for _ in 0..2 {
        let printed = rig.prints(script).await;
        assert!(printed.split_whitespace().all(|path| path.starts_with('/') && !Path::new(path).exists()), "{printed}");
    }
}

pub async fn the_environment_is_only_what_the_policy_says(mut rig: Rig) {
    rig.policy.env.insert("GIVEN".into(), "two words; $HOME `é`".into());
    let printed = stdout_of(rig.exec(&["env"]).await.unwrap());
    assert!(printed.contains("GIVEN=two words; $HOME `é`\n"));
    let toolchains = ["RUSTUP_HOME", "CARGO_HOME", "PYENV_ROOT", "JAVA_HOME", "GOROOT"];
    let names = printed.lines().map(|line| line.split_once('=').unwrap().0).filter(|name| !toolchains.contains(name));
    assert_eq!(names.collect::<Vec<_>>(), ["GIT_CONFIG_NOSYSTEM", "GIVEN", "HOME", "LANG", "PATH", "TMPDIR"]);
}

/// Runs the calling test again with the rig's `home` as its home folder. Returns that folder in the second process.
fn as_worker_with_home(rig: &Rig, path: &[&str]) -> Option<String> {
    if let Ok(home) = env::var("PROBE_HOME") {
        return Some(home);
    }
    let (test, home) = (this_test(), rig.top.join("home"));
    let path = path
        .iter()
        .map(|folder| home.join(folder))
        .chain(env::split_paths(&env::var("PATH").unwrap()).collect::<Vec<_>>());
    let mut worker = Command::new(&test[0]);
    worker.args(&test[1..]).env("PROBE_HOME", &home).env("HOME", &home).env("PATH", env::join_paths(path).unwrap());
    let output = worker.env_remove("RUSTUP_HOME").env_remove("CARGO_HOME").output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    None
}

pub async fn a_program_brings_its_interpreter_and_nothing_else(rig: Rig) {
    rig.write("home/.langenv/versions/1/lib/std", "standard library\n");
    let run = "#!/bin/sh\ncat $(dirname $0)/../lib/std; . $1\n";
    rig.script("home/.langenv/versions/1/bin/lang", run);
    rig.script("home/.langenv/shims/lang", "#!/bin/sh\nexec $(dirname $0)/../versions/1/bin/lang \"$@\"\n");
    let tool =
        "#!/usr/bin/env lang\nfor f in tools/lib/data tools/.env diary .local/bin/other; do cat $REAL/$f; done; :\n";
    rig.script("home/tools/bin/tool", tool);
    for name in ["tools/lib/data", "tools/lib/tool.jar", "tools/.env", "diary", ".local/bin/other"] {
        rig.write(&format!("home/{name}"), name);
    }
    symlink("../../tools/bin/tool", rig.top.join("home/.local/bin/tool")).unwrap();

    let Some(home) = as_worker_with_home(&rig, &[".local/bin", ".langenv/shims"]) else { return };
    let mut rig = rig;
    rig.policy.env.insert("REAL".into(), home);
    assert_eq!(stdout_of(rig.exec(&["tool"]).await.unwrap()), "standard library\ntools/lib/data");
}

pub async fn a_projects_script_does_not_bring_the_project(rig: Rig) {
    let files =
        ["project/lib/private", "project/bin/other"].map(|name| rig.write(name, "private").display().to_string());
    let script = rig.script("project/bin/agent.sh", &format!("#!/bin/sh\ncat {}; echo ran\n", files.join(" ")));
    assert_eq!(stdout_of(rig.exec(&[script.to_str().unwrap()]).await.unwrap()), "ran\n");
}

pub async fn a_script_in_the_root_cannot_widen_the_view(rig: Rig) {
    let private = rig.script("private/bin/tool", "#!/bin/sh\necho private\n");
    rig.script("data/job/by-shebang", &format!("#!{}\n", private.display()));
    rig.script("data/job/honest", "#!/usr/bin/env sh\necho honest\n");
    symlink(private, rig.policy.root.join("by-link")).unwrap();
    assert_eq!(stdout_of(rig.exec(&["./honest"]).await.unwrap()), "honest\n");
    for program in ["./by-shebang", "./by-link"] {
        assert!(rig.exec(&[program]).await.is_err(), "{program}");
    }
}

pub async fn toolchain_folders_are_found_through_home(mut rig: Rig) {
    rig.write("home/.rustup/settings.toml", "toolchain ");
    rig.write("home/.m2/repository/jar", "jar");
    rig.script("home/.cargo/bin/rustup", "#!/bin/sh\ncat $HOME/.rustup/settings.toml $HOME/.m2/repository/jar $1; :\n");
    symlink("rustup", rig.top.join("home/.cargo/bin/cargo")).unwrap();

    let Some(home) = as_worker_with_home(&rig, &[".cargo/bin"]) else { return };
    let home = Path::new(&home);
    rig.policy.read = vec![home.join(".m2")];
    assert_eq!(stdout_of(rig.exec(&["cargo"]).await.unwrap()), "toolchain jar");
    for (settings, shown) in [("[build]\njobs = 1", true), ("[registry]\ntoken = 'x'", false)] {
        fs::write(home.join(".cargo/config.toml"), settings).unwrap();
        let printed = stdout_of(rig.exec(&["cargo", home.join(".cargo/config.toml").to_str().unwrap()]).await.unwrap());
        assert_eq!(printed.contains(settings), shown);
    }
    rig.policy.read.extend([home.join(".cargo"), home.join(".rustup")]);
    assert_eq!(rig.prints("cargo").await, "toolchain jar");
}

pub async fn git_commits_and_bundles(rig: Rig) {
    stdout_of(rig.exec(&["git", "init", "-q", "-b", "main"]).await.unwrap());
    let script = "echo x >run; chmod +x run; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm one
        git gc -q; git bundle create -q $TMPDIR/b main; git clone -q -b main $TMPDIR/b copy; git -C copy ls-files -s";
    let done = rig.sh(script).await;
    assert_eq!(done.stderr, "");
    assert!(stdout_of(done).starts_with("100755 "));
}

pub async fn a_policy_that_cannot_be_kept_is_refused(mut rig: Rig) {
    let (key, plain) = (rig.write("key", "key"), rig.policy.clone());
    let with = |change: &dyn Fn(&mut musterd::sandbox::Policy)| {
        let mut policy = plain.clone();
        change(&mut policy);
        policy
    };
    let cases = [
        (with(&|policy| policy.read = vec![key.clone()]), "key to read: no command may see it"),
        (with(&|policy| policy.read = vec![rig.top.join("absent")]), "absent to read: No such file"),
        (with(&|policy| policy.root = rig.top.clone()), "which must stay hidden"),
        (with(&|policy| policy.cwd = "..".into()), "is not inside its folder"),
        (with(&|policy| policy.cwd = "absent".into()), "absent does not exist"),
        (with(&|policy| policy.env = [("A=B".into(), String::new())].into()), "cannot be the name"),
    ];
    for (policy, reason) in cases {
        rig.policy = policy;
        let error = format!("{:#}", rig.exec(&["true"]).await.unwrap_err());
        assert!(error.contains(reason), "{error}");
    }
}
