use musterd::plan;
use serde_json::{Value, json};

use super::{Visitor, between, holds};
use crate::server::tenant::{Tenant, job_mission};

fn file(html: &str) -> String {
    between(html.split_once("id=\"source\"").unwrap().1, ">\n", "</textarea>")
}

/// The errors that are shown at a field.
fn at_field(html: &str, name: &str) -> String {
    between(html, &format!(".{name}.note\"><p class=\"fault\">"), "</div>")
}

impl Visitor {
    async fn edit(&self, source: &str, selected: Option<usize>, edit: Value, value: &str) -> String {
        let body = json!({"source": source, "selected": selected, "edit": edit, "value": value, "variables": {}});
        self.request("/builder").header("muster-key", &self.key).json(&body).send().await.unwrap().text().await.unwrap()
    }
}

#[tokio::test]
async fn each_error_of_a_job_is_at_its_field_in_the_words_of_open_job_even_while_others_remain() {
    let tenant = Tenant::new().await;
    let visitor = Visitor::user(&tenant, "ada", "writer").await;
    let mission = job_mission(&[
        ("/job_config/job/goal", json!("")),
        ("/job_config/job/repositories/0/connector", json!("gti")),
        ("/job_config/job/constraints", json!({"max_budget_usd": "lots"})),
        ("/job_config/acceptance/passing_score", json!(2)),
        ("/job_config/max_passes", json!(-1)),
    ]);
    let html = visitor.edit(&mission.to_string(), Some(0), json!("check"), "").await;
    for (field, words) in [
        ("bank", "bank"),
        ("job.goal", ""),
        ("job.repositories.0.connector", "no connector <code>gti</code>"),
        ("job.constraints.max_budget_usd", "a number"),
        ("acceptance.verifier_component", "user/ada lacks can_execute on tool/verifier"),
        ("acceptance.passing_score", "1"),
        ("max_passes", "0"),
    ] {
        holds(&at_field(&html, &format!("job_config.{field}")), &[words]);
    }
    holds(
        &visitor.edit("name: x\nnodes: [", None, json!("check"), "").await,
        &["not valid YAML", "The forms come back"],
    );
}

#[tokio::test]
async fn a_form_edit_changes_only_its_field_however_the_file_is_spelt() {
    let tenant = Tenant::new().await;
    let visitor = Visitor::operator(&tenant).await;
    for source in [
        include_str!("../../missions/friendly.yaml"),
        include_str!("../../missions/proto.json"),
        include_str!("../../missions/all-types.yaml"),
    ] {
        let edited = file(&visitor.edit(source, None, json!({"set": [["description"], "text"]}), "a: b\n# c").await);
        let mut expected = plan::load(source).unwrap().definition;
        expected.description = "a: b\n# c".into();
        assert_eq!(
            plan::load(&edited).unwrap_or_else(|problems| panic!("{problems:?} in {edited}")).definition,
            expected
        );
        // Stored, it comes back in the protos' spelling.
        holds(&visitor.edit(&edited, None, json!("save"), "").await, &["Saved"]);
        let stored = file(&visitor.page(&format!("/builder?stored={}", expected.name)).await);
        assert_eq!(plan::load(&stored).unwrap().definition, expected);
    }
}

#[tokio::test]
async fn edges_and_groups_follow_a_node_that_is_added_renamed_or_deleted() {
    let tenant = Tenant::new().await;
    let visitor = Visitor::operator(&tenant).await;
    let mut source = file(&visitor.page("/builder?blank=loop").await);
    for (selected, edit, value) in [
        (None, json!({"add": "gate"}), ""),
        (Some(0), json!({"add": "script"}), ""),
        (Some(1), json!({"add": "transform"}), ""),
        (Some(2), json!({"set": [["params", "operation"], "text"]}), "passthrough"),
        (Some(2), json!({"set": [["params", "items"], "loose"]}), r#"{"from": "gate", "field": "commits"}"#),
        (Some(2), json!("link"), "gate"),
        (None, json!("add_group"), ""),
        (Some(0), json!("regroup"), "0"),
        (Some(1), json!("regroup"), "0"),
        (Some(0), json!("rename"), "ask"),
        (Some(1), json!("delete"), ""),
    ] {
        source = file(&visitor.edit(&source, selected, edit, value).await);
    }
    let plan = plan::load(&source).unwrap_or_else(|problems| panic!("{problems:?} in {source}")).plan;
    assert_eq!(
        plan.nodes.iter().map(|node| (&*node.id, node.inputs.len())).collect::<Vec<_>>(),
        [("ask", 0), ("transform", 1)]
    );
    assert_eq!(plan.looped.unwrap().groups[0].nodes, ["ask"]);
    holds(&visitor.edit(&source, Some(1), json!("rename"), "ask").await, &["an id of its own"]);
}

#[tokio::test]
async fn every_template_loads_and_every_entry_of_the_palettes_has_a_form() {
    let tenant = Tenant::new().await;
    let visitor = Visitor::operator(&tenant).await;
    let templates = visitor.page("/templates").await;
    for name in templates.split("?template=").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert_eq!(
            plan::load(&file(&visitor.page(&format!("/builder?template={name}")).await)).unwrap().plan.name,
            name
        );
    }
    for (blank, kinds) in [("/builder", 7), ("/builder?blank=loop", 9)] {
        let page = visitor.page(blank).await;
        let palette: Vec<_> = page.split("id=\"add-").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
        assert_eq!(palette.len(), kinds);
        for kind in palette {
            let html = visitor.edit(&file(&page), None, json!({"add": kind}), "").await;
            assert!(
                html.contains("name=\"params.") || html.contains(&format!("name=\"{kind}_config.")),
                "{kind}: {html}"
            );
        }
    }
}
