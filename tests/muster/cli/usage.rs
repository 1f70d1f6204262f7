//! Help, bad usage and `validate`, none of which needs a server.

use std::process::Stdio;

use serde_json::json;

use super::{MISSION, scan_fix_verify};
use crate::support::{Process, Project, in_time};

#[tokio::test]
async fn every_command_has_help_with_an_example() {
    let project = Project::new().await;
    let (mut unvisited, mut visited) = (vec![String::new()], 0);
    while let Some(command) = unvisited.pop() {
        let help = project.muster(&command.split_whitespace().chain(["--help"]).collect::<Vec<_>>()).await.ok();
        assert!(help.contains("Example:\n"), "{help}");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
        unvisited.extend(names.map(|name| format!("{command} {name}")));
        visited += 1;
    }
    assert!(visited > 25, "{visited}");
}

#[tokio::test]
async fn help_shows_no_password_or_token() {
    let mut project = Project::new().await;
    project.env.insert("MUSTER_DATABASE_URL", "postgres://muster:sesame@localhost/muster".into());
    project.env.insert("MUSTER_TOKEN", "sesame".into());
    assert!(!project.muster(&["serve", "--help"]).await.ok().contains("sesame"));
}

#[tokio::test]
async fn bad_usage_exits_with_2_and_names_the_cause() {
    let project = Project::new().await;
    let cases: [(&[&str], &str); _] = [
        (&["run", "absent.yaml"], "absent.yaml:1: cannot read"),
        (&["run", "name", "--var", "word"], "K=V"),
        (&["run", "name", "--config", "absent.toml"], "absent.toml"),
        (&["runs", "--lease", "0s"], "above zero"),
        (&["serve", "--lease", "499ms"], "at least 500ms"),
        (&["serve", "--database-url", "mysql://localhost/muster"], "postgres://"),
        (&["runs", "--server", "no port"], "HOST:PORT"),
        (&["token", "user", "ada"], "--role"),
        (&["worker"], "needs a config"),
    ];
    for (args, cause) in cases {
        assert_eq!(project.muster(args).await.exits(2).said(cause).stdout, "");
    }
    assert!(!project.data_dir().exists());
}

#[tokio::test]
async fn what_does_not_exist_exits_with_1() {
    let project = Project::new().await;
    let id = musterd::types::RunId::generate().to_string();
    for args in [&["show", &id][..], &["watch", &id], &["stop", "latest"], &["job", "show", &id], &["run", "unknown"]] {
        assert_eq!(project.muster(args).await.exits(1).said(args[args.len() - 1]).stdout, "");
    }
}

#[tokio::test]
async fn validate_reports_the_problems_of_every_file_with_their_lines() {
    let (project, _) = scan_fix_verify().await;
    project.write("saved-on-windows.yaml", format!("\u{feff}{}", MISSION.replace('\n', "\r\n")));
    let valid = ["validate", "mission.yaml", "saved-on-windows.yaml", "muster.toml", "--json"];
    assert_eq!(project.muster(&valid).await.exits(0).json(), json!([]));

    project.write("bad.yaml", MISSION.replace("dependencies: [scan]", "dependencies: [scan, scna]"));
    project.write("bad.toml", "[tools.scanner]\ncommand = ['true']\ncolour = 'red'\n");
    project.write("binary.yaml", [0xff, 0xfe, 0x00]);
    let problems = project.muster(&["validate", "bad.yaml", "bad.toml", "binary.yaml", "--json"]).await.exits(2).json();
    let places: Vec<_> =
        problems.as_array().unwrap().iter().map(|found| json!([found["file"], found["line"]])).collect();
    assert_eq!(places, [json!(["bad.yaml", 13]), json!(["bad.toml", 3]), json!(["binary.yaml", 1])]);
    project.muster(&["validate", "mission.yaml", "bad.yaml"]).await.exits(2).said("bad.yaml:13:").said("scna");
    assert!(!project.data_dir().exists());
}

#[tokio::test]
async fn bash_completes_a_command_and_other_shells_get_a_script() {
    let project = Project::new().await;
    project.write("muster.bash", project.muster(&["completions", "bash"]).await.ok());
    let press_tab =
        "source muster.bash; COMP_WORDS=(muster job tra) COMP_CWORD=2; _muster muster tra job; echo $COMPREPLY";
    assert_eq!(Process::start(project.program("bash").args(["-c", press_tab])).finish().await.ok(), "transcript");
    for shell in ["zsh", "fish"] {
        assert!(project.muster(&["completions", shell]).await.ok().contains("transcript"));
    }
    assert!(!project.data_dir().exists());
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly_even_one_that_follows() {
    let (project, _) = scan_fix_verify().await;
    let _server = project.serve(&["--no-worker"]).await;
    let job = project.muster(&["job", "open", "fixers", "Wait."]).await.ok();
    for args in [&["completions", "bash"][..], &["schema", "loop"], &["job", "list"], &["job", "events", &job]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let child = project.command(args).stdout(writer).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let ended = in_time("a command whose reader has left", child.wait_with_output()).await.unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{args:?}: {ended:?}");
    }
}
