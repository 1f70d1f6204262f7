//! Definitions, their graphs and their layouts.

use musterd::{
    plan,
    proto::{
        gibson::{daemon::v1::*, mission::v1::MissionDefinition},
        muster::ApplyMissionRequest,
    },
};
use serde_json::{Value, json};
use tonic::Code;

use super::tenant::{Tenant, refused, tool_mission, tool_node};

pub fn definition(mission: &Value) -> MissionDefinition {
    plan::load(&mission.to_string()).unwrap().definition
}

/// Stores a mission, and returns its id.
pub async fn define(tenant: &Tenant, mission: &Value) -> String {
    let request = CreateMissionDefinitionRequest { definition: Some(definition(mission)), ..Default::default() };
    tenant.client.daemon().create_mission_definition(request).await.unwrap().into_inner().mission_definition_id
}

#[tokio::test]
async fn a_definition_is_created_once_and_keeps_its_id_and_source_until_it_changes() {
    let tenant = Tenant::new().await;
    let (mut daemon, first) = (tenant.client.daemon(), definition(&tool_mission()));
    let get = async || {
        let request = GetMissionDefinitionRequest { name: "scan".into() };
        tenant.client.daemon().get_mission_definition(request).await.unwrap().into_inner()
    };
    let second = MissionDefinition { version: "2".into(), ..first.clone() };
    let update = UpdateMissionDefinitionRequest { definition: Some(second), cue_source: "version: 2".into() };
    refused(daemon.update_mission_definition(update.clone()).await, Code::NotFound, "no mission `scan`");

    let create =
        CreateMissionDefinitionRequest { definition: Some(first.clone()), cue_source: "\u{feff}a\0\r\n".into() };
    let created = daemon.create_mission_definition(create.clone()).await.unwrap().into_inner();
    let id = created.mission_definition_id;
    assert_eq!(created.info.map(|info| (info.name, info.node_count)), Some(("scan".into(), 1)));
    refused(daemon.create_mission_definition(create.clone()).await, Code::AlreadyExists, "`scan`");
    tenant.client.tenant().apply_mission(ApplyMissionRequest { definition: Some(first.clone()) }).await.unwrap();
    let got = get().await;
    assert_eq!(got.definition, Some(MissionDefinition { id: id.clone(), ..first }));
    assert_eq!(got.cue_source, create.cue_source);

    assert_eq!(daemon.update_mission_definition(update).await.unwrap().into_inner().mission_definition_id, id);
    let got = get().await;
    assert_eq!((got.definition.unwrap().version, got.cue_source), ("2".into(), "version: 2".into()));
}

#[tokio::test]
async fn a_definition_that_cannot_be_honoured_is_refused_by_name_and_the_rest_are_paged() {
    let tenant = Tenant::new().await;
    let mut daemon = tenant.client.daemon();
    let mut mission = tool_mission();
    for name in ["c", "a", "b"] {
        mission["name"] = name.into();
        define(&tenant, &mission).await;
    }
    (mission["name"], mission["constraints"]) = ("d".into(), json!({"allowed_techniques": ["T1"]}));
    let request = CreateMissionDefinitionRequest { definition: Some(definition(&mission)), ..Default::default() };
    refused(daemon.create_mission_definition(request).await, Code::InvalidArgument, "constraints.allowed_techniques");

    let page = daemon.list_mission_definitions(ListMissionDefinitionsRequest { limit: 1, offset: 1 }).await.unwrap();
    let page = page.into_inner();
    assert_eq!((page.total, page.missions.len(), &*page.missions[0].name), (3, 1, "b"));
    let negative = ListMissionDefinitionsRequest { limit: 1, offset: -1 };
    refused(daemon.list_mission_definitions(negative).await, Code::InvalidArgument, "offset");
}

#[tokio::test]
async fn a_graph_has_ranks_and_roles_and_takes_saved_positions_whose_version_is_current() {
    let tenant = Tenant::new().await;
    let mut daemon = tenant.client.daemon();
    let condition = json!({"expression": "true", "true_branch": ["yes"], "false_branch": ["no"]});
    let mission = json!({"name": "branch", "nodes": {
        "scan": tool_node(json!({}), &[]),
        "ask": {"type": "NODE_TYPE_CONDITION", "name": "Any?", "condition_config": condition, "dependencies": ["scan"]},
        "yes": tool_node(json!({}), &["scan"]),
        "no": tool_node(json!({}), &[]),
    }});
    let id = define(&tenant, &mission).await;
    let graph = async || {
        let request = GetMissionGraphRequest { mission_definition_id: id.clone() };
        tenant.client.daemon().get_mission_graph(request).await.unwrap().into_inner().graph.unwrap()
    };
    let node = |graph: &MissionGraph, id: &str| graph.nodes.iter().find(|node| node.id == id).unwrap().clone();
    let auto = graph().await;
    assert_eq!(["scan", "ask", "yes", "no"].map(|id| node(&auto, id).rank), [0, 1, 2, 2]);
    assert_eq!((node(&auto, "ask").kind, node(&auto, "ask").name), ("condition".into(), "Any?".into()));
    assert_ne!(node(&auto, "yes").y, node(&auto, "no").y);
    assert_eq!((auto.entry_points.len(), auto.exit_points.len()), (1, 2));
    let mut edges: Vec<_> = auto.edges.iter().map(|edge| format!("{}>{} {}", edge.from, edge.to, edge.role)).collect();
    edges.sort();
    assert_eq!(edges, ["ask>no false", "ask>yes true", "scan>ask ", "scan>yes "]);

    let save = |x: f64, expected: &str| {
        let nodes = vec![NodePosition { node_id: "yes".into(), x, y: 7.0 }];
        let layout = MissionLayout { mission_definition_id: id.clone(), nodes, ..Default::default() };
        SaveMissionLayoutRequest { layout: Some(layout), expected_version: expected.into() }
    };
    let first = daemon.save_mission_layout(save(1.0, "")).await.unwrap().into_inner().version;
    let second = daemon.save_mission_layout(save(2.0, &first)).await.unwrap().into_inner().version;
    for stale in ["", &first, "newest"] {
        refused(daemon.save_mission_layout(save(3.0, stale)).await, Code::Aborted, "expected_version");
    }
    refused(daemon.save_mission_layout(save(f64::NAN, &second)).await, Code::InvalidArgument, "layout.nodes[0]");
    let request = GetMissionLayoutRequest { mission_definition_id: id.clone() };
    assert_eq!(daemon.get_mission_layout(request).await.unwrap().into_inner().layout.unwrap().version, second);
    let saved = graph().await;
    assert_eq!((node(&saved, "yes").x, node(&saved, "yes").layout_source), (2.0, "saved".into()));
    assert_eq!(node(&saved, "no"), node(&auto, "no"));
}
