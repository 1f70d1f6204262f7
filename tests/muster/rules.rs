//! The rules that the protos put on fields.

use musterd::proto::{
    gibson::{job::v1::*, mission::v1::*},
    muster::{ApplyConfigRequest, ApplyMissionRequest, BankConfig},
    rules,
};

fn breaches(message: &impl prost::Name) -> Vec<String> {
    rules::check(message).into_iter().map(|breach| format!("{} {}", breach.field, breach.message)).collect()
}

#[test]
fn every_breach_is_reported_with_its_path() {
    let sound = RepositorySpec {
        name: "api".into(),
        connector_ref: "origin".into(),
        project: "acme/api".into(),
        deliverable: DeliverableKind::None.into(),
        ..Default::default()
    };
    let spec = JobSpec {
        repositories: vec![sound.clone(), RepositorySpec { name: String::new(), deliverable: 9, ..sound }],
        acceptance: Some(Acceptance { passing_score: f64::NAN, max_passes: -1, ..Default::default() }),
        ..Default::default()
    };
    assert_eq!(
        breaches(&OpenJobRequest { spec: Some(spec), ..Default::default() }),
        [
            "bank_id is required",
            "spec.repositories[1].name is required",
            "spec.repositories[1].deliverable must be one of DELIVERABLE_KIND_PUSH_BRANCH, \
             DELIVERABLE_KIND_MERGE_REQUEST, DELIVERABLE_KIND_NONE",
            "spec.acceptance.passing_score must be at least 0 and at most 1, not NaN",
            "spec.acceptance.max_passes must be at least 0, not -1",
        ]
    );
}

#[test]
fn an_absent_field_breaks_only_the_rules_that_ask_for_it() {
    assert_eq!(breaches(&OpenJobRequest { bank_id: "b".into(), ..Default::default() }), ["spec is required"]);
    let close = CloseJobRequest { job_id: "j".into(), ..Default::default() };
    assert!(matches!(&breaches(&close)[..], [only] if only.starts_with("verdict must be one of")));
    let banks = vec![BankConfig { name: "b".into(), agent: "a".into(), ..Default::default() }];
    assert!(breaches(&ApplyConfigRequest { banks, ..Default::default() }).is_empty());
}

#[test]
fn a_mission_is_checked_only_as_the_root() {
    let config = Some(mission_node::Config::JoinConfig(JoinNodeConfig::default()));
    let nodes = [("a.b".to_owned(), MissionNode { config, ..Default::default() })].into();
    let definition = MissionDefinition { nodes, ..Default::default() };
    assert_eq!(breaches(&definition), [r#"nodes["a.b"].join_config.wait_for must list at least 1"#]);
    assert!(breaches(&ApplyMissionRequest { definition: Some(definition) }).is_empty());
}
