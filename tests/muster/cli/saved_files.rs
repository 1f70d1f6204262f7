//! Missions, Loops and configs as editors and people save them.

use serde_json::json;

use crate::support::Project;

fn on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[tokio::test]
async fn a_mission_and_its_config_keep_every_value_as_it_is_written() {
    let project = Project::new().await;
    let config = r#"# Réglages
[tools.echo]
command = ["sh", "./écho it.sh", 1.10, 443, true]
env = { VERSION = 1.0, PORT = 443, DAY = 2030-01-31 }
"#;
    let mission = "---
# Première
name: été
version: 1.0
x-tool: &tool {type: TOOL}
nodes:
  echo:
    <<: *tool
    tool_config:
      tool_name: echo
      input:
        port: 443       # a comment
        text: |
          naïve
";
    project.write("mon dossier/MUSTER.TOML", on_windows(config));
    project.write("mon dossier/Ma Mission.YML", on_windows(mission));
    project
        .script("mon dossier/écho it.sh", r#"printf '{"said": "%s", "input": %s}' "$* $VERSION $PORT $DAY" "$(cat)""#);
    let run = ["run", "mon dossier/Ma Mission.YML", "--config", "mon dossier/MUSTER.TOML", "--json"];
    let run = project.muster(&run).await.exits(0).json();
    let expected = json!({"said": "1.10 443 true 1.0 443 2030-01-31", "input": {"port": "443", "text": "naïve\n"}});
    assert_eq!((&run["name"], &run["nodes"]["echo"]["output"]), (&json!("été"), &expected));
}

#[tokio::test]
async fn a_loop_keeps_every_value_as_it_is_written() {
    let project = Project::new().await;
    let source = r#"---
version: 1.0
x-shell: &shell {type: shell}
params: {name: 2030}  # a comment
nodes:
  - <<: *shell
    id: 1
    params: {command: [sh, -c, 'echo $0 $1 $PORT $WORD', 1.10, true], env: {PORT: 443, WORD: naïve}}
"#;
    project.write("Ma Boucle.YAML", on_windows(source));
    let run = project.muster(&["run", "Ma Boucle.YAML", "--json"]).await.exits(0).json();
    assert_eq!(
        (&run["name"], &run["nodes"]["1"]["output"]["stdout"]),
        (&json!("2030"), &json!("1.10 true 443 naïve\n"))
    );
}

#[tokio::test]
async fn what_cannot_be_read_is_named_with_its_line() {
    let project = Project::new().await;
    let tool = "name: a\nnodes:\n  b:\n    type: TOOL\n    tool_config: {tool_name: c}\n";
    let shell = "version: 1\nnodes:\n  - id: b\n    type: shell\n    params: {command: c}\n";
    let cases = [
        ("1.yaml", format!("{tool}    type: JOB\n"), "1.yaml:6: duplicate key `type`"),
        ("2.yaml", format!("{tool}    timout: 1m\n"), "did you mean `timeout`?"),
        ("3.yaml", format!("{shell}    id: d\n"), "3.yaml:6: duplicate key `id`"),
        ("4.yaml", format!("{shell}    titel: d\n"), "did you mean `title`?"),
        ("5.yaml", format!("```yaml\n{tool}```\n"), "Line 1 is a Markdown fence"),
        ("6.yaml", tool.replace("type: ", "type:\u{a0}"), "Line 4 has a no-break space"),
        ("7.json", "{\"name\": \"a\"}\n// why\n".into(), "Line 2 starts with `//`"),
        (
            "8.toml",
            "[banks.a]\nagent = 'b'\nagent = 'c'\n".into(),
            "8.toml:3: this is not valid TOML: duplicate key `agent`",
        ),
        (
            "9.toml",
            "[banks.a]\nagent = 'b'\nmember = 2\n".into(),
            "9.toml:3: banks.a.member: unknown key; did you mean",
        ),
    ];
    cases.iter().for_each(|(file, text, _)| project.write(file, on_windows(text)));
    let args = Vec::from_iter(["validate"].into_iter().chain(cases.iter().map(|case| case.0)));
    let finished = project.muster(&args).await.exits(2).said("2.yaml:6:").said("4.yaml:6:");
    cases.iter().fold(finished, |finished, case| finished.said(case.2));
}
