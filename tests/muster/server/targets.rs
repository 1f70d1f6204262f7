//! Targets, and who sees their credentials.

use musterd::{
    client::Client,
    proto::gibson::{
        daemon::v1::*,
        target::v1::{Target, TargetFilter},
    },
};
use tonic::Code;

use super::tenant::{Tenant, refused, tool_mission};

async fn create(client: &Client, target: Target) -> Target {
    client
        .daemon()
        .create_target(CreateTargetRequest { target: Some(target) })
        .await
        .unwrap()
        .into_inner()
        .target
        .unwrap()
}

async fn list(client: &Client, filter: TargetFilter) -> Vec<Target> {
    client.daemon().list_targets(ListTargetsRequest { filter: Some(filter) }).await.unwrap().into_inner().targets
}

#[tokio::test]
async fn targets_are_filtered_paged_and_deleted_and_never_found_by_name() {
    let tenant = Tenant::new().await;
    let (client, mut daemon) = (&tenant.client, tenant.client.daemon());
    let target = |name: &str, kind: &str, tags: &[&str]| Target {
        name: name.into(),
        r#type: kind.into(),
        tags: tags.iter().map(|tag| tag.to_string()).collect(),
        ..Default::default()
    };
    let api = create(client, target("api", "http", &["prod", "eu"])).await;
    let shop = create(client, target("shop", "http", &["prod"])).await;
    create(client, target("db", "sql", &[])).await;
    let http = TargetFilter { r#type: "http".into(), status: "active".into(), ..Default::default() };
    assert_eq!(list(client, http.clone()).await, [shop, api.clone()]);
    assert_eq!(list(client, TargetFilter { offset: 1, ..http }).await[0], api);
    assert_eq!(list(client, TargetFilter { tags: api.tags.clone(), ..Default::default() }).await.len(), 1);

    refused(daemon.get_target(GetTargetRequest { target_id: "api".into() }).await, Code::NotFound, "`api`");
    let nameless = CreateTargetRequest { target: Some(Target::default()) };
    refused(daemon.create_target(nameless).await, Code::InvalidArgument, "target.name");
    let huge = CreateTargetRequest { target: Some(target(&"x".repeat(20_000), "", &[])) };
    refused(daemon.create_target(huge).await, Code::ResourceExhausted, "16 KiB");
    daemon.delete_target(DeleteTargetRequest { target_id: api.id.clone() }).await.unwrap();
    refused(daemon.update_target(UpdateTargetRequest { target: Some(api) }).await, Code::NotFound, "no target");
}

#[tokio::test]
async fn a_member_sees_no_credential_of_a_target_and_loses_none_by_editing_it() {
    let tenant = Tenant::new().await;
    let member = tenant.client_for("user/ada", "member", "").await;
    let fields = [("host".into(), "api.example".into()), ("password".into(), "sesame".into())].into();
    let target = Target {
        name: "api".into(),
        url: "https://api.example".into(),
        headers: [("authorization".into(), "Bearer sesame".into())].into(),
        connection: Some(prost_types::Struct { fields }),
        ..Default::default()
    };
    let whole = create(&tenant.client, target.clone()).await;
    assert_eq!((&whole.headers, &whole.connection), (&target.headers, &target.connection));
    let seen = list(&member, TargetFilter::default()).await.remove(0);
    let edited = UpdateTargetRequest { target: Some(Target { description: "ours".into(), ..seen.clone() }) };
    let answers = format!("{seen:?} {:?}", member.daemon().update_target(edited).await.unwrap());
    assert!(!answers.contains("sesame") && answers.contains("password"), "{answers}");

    let kept = list(&tenant.client, TargetFilter::default()).await.remove(0);
    assert_eq!(kept, Target { description: "ours".into(), updated_at: kept.updated_at, ..whole });
    let moved = UpdateTargetRequest { target: Some(Target { url: "https://other.example".into(), ..seen }) };
    refused(member.daemon().update_target(moved).await, Code::InvalidArgument, "give them anew");
}

#[tokio::test]
async fn a_run_makes_the_target_that_its_mission_names_once() {
    let tenant = Tenant::new().await;
    let mut mission = tool_mission();
    tenant.start(&mission).await;
    assert_eq!(list(&tenant.client, TargetFilter::default()).await, []);
    mission["target_ref"] = "example.com".into();
    tokio::join!(tenant.start(&mission), tenant.start(&mission));
    let [target] = &list(&tenant.client, TargetFilter::default()).await[..] else { panic!("expected one target") };
    let runs = tenant.client.daemon().list_missions(ListMissionsRequest::default()).await.unwrap().into_inner();
    assert_eq!(target.name, "example.com");
    assert_eq!(runs.missions.iter().map(|run| &*run.target_id).collect::<Vec<_>>(), [&target.id, &target.id, ""]);
}
