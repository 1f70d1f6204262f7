use musterd::proto::{
    gibson::{bank::v1::*, job::v1::OpenJobRequest},
    muster::{self, assignment::Work},
};
use serde_json::json;
use tonic::Code;

use super::{
    jobs::{opening, spec},
    stand_in::usual_answer,
    tenant::{Tenant, bank, connector, job_mission, node, output, refused, tool_node},
};

async fn members(tenant: &Tenant) -> Vec<Member> {
    let request = ListMembersRequest { bank_id: "fixers".into(), ..Default::default() };
    tenant.client.banks().list_members(request).await.unwrap().into_inner().members
}

fn states(members: &[Member]) -> Vec<(MemberState, i32)> {
    members.iter().flat_map(|member| &member.status).map(|status| (status.state(), status.jobs_in_flight)).collect()
}

#[tokio::test]
async fn a_bank_has_its_desired_members_however_many_workers_could_run_them() {
    let tenant = Tenant::new().await;
    tenant.apply(muster::BankConfig { members: 3, ..bank() }, connector()).await;
    let _workers = tokio::join!(tenant.worker(), tenant.worker(), tenant.worker());
    assert_eq!(states(&members(&tenant).await), [(MemberState::Idle, 0); 3]);
}

#[tokio::test]
async fn turns_never_outnumber_the_slots_and_the_bank_follows_its_config() {
    let tenant = Tenant::new().await;
    tenant.apply(muster::BankConfig { jobs_per_member: 2, ..bank() }, connector()).await;
    let mut worker = tenant.worker().await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(tenant.start(&job_mission(&[])).await);
    }
    assert_eq!(states(&members(&tenant).await), [(MemberState::Busy, 2)]);
    assert!(node(&tenant.run(&ids[2]).await, "fix").summary.starts_with("waiting for a member of bank fixers"));

    tenant.apply(muster::BankConfig { members: 2, jobs_per_member: 2, ..bank() }, connector()).await;
    let turns = [worker.assignment().await, worker.assignment().await, worker.assignment().await];
    assert!(turns[0].member_id == turns[1].member_id && turns[1].member_id != turns[2].member_id);

    tenant.apply(muster::BankConfig { jobs_per_member: 2, ..bank() }, connector()).await;
    assert_eq!(states(&members(&tenant).await), [(MemberState::Busy, 2), (MemberState::Draining, 1)]);
    assert!(worker.answer(&turns[2], usual_answer(&turns[2])).await, "a draining member finishes its turn");
}

#[tokio::test]
async fn an_older_job_gets_the_next_slot_before_a_newer_one_starts() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(tenant.start(&job_mission(&[])).await);
    }
    worker.turn().await;
    let mut held = [worker.assignment().await, worker.assignment().await];
    held.sort_by_key(|assignment| matches!(assignment.work, Some(Work::Turn(_))));
    for assignment in &held {
        assert!(worker.answer(assignment, usual_answer(assignment)).await);
    }
    let next = [worker.assignment().await, worker.assignment().await];
    let turn = next.iter().find(|assignment| matches!(assignment.work, Some(Work::Turn(_)))).unwrap();
    assert!(turn.work_id.starts_with(&ids[0]));
}

#[tokio::test]
async fn deleting_a_bank_abandons_its_jobs_even_those_that_open_later() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let open = tenant.start(&job_mission(&[])).await;
    let turn = worker.assignment().await;
    let mut mission = job_mission(&[("/dependencies", json!(["scan"]))]);
    mission["nodes"]["scan"] = tool_node(json!({}), &[]);
    let later = tenant.start(&mission).await;

    tenant.client.banks().delete_bank(DeleteBankRequest { id: "fixers".into() }).await.unwrap();
    worker.told_to_cancel(&turn).await;
    worker.step(usual_answer).await;
    for id in [open, later] {
        let run = tenant.ended(&id).await;
        assert_eq!(
            (node(&run, "fix").error(), &output(&run, "fix")["verdict"]),
            ("bank fixers was deleted", &json!("abandoned"))
        );
    }
}

fn new_bank(name: &str) -> CreateBankRequest {
    let (name, provider_config_name) = (name.into(), "sonnet".into());
    CreateBankRequest { name, provider_config_name, login_shape: LoginShape::Bedrock.into(), ..Default::default() }
}

fn resize(desired_count: i32) -> UpdateBankRequest {
    UpdateBankRequest { id: "fixers".into(), desired_count: Some(desired_count), ..Default::default() }
}

#[tokio::test]
async fn a_created_bank_has_the_defaults_and_only_its_owner_changes_it() {
    let tenant = Tenant::new().await;
    let mut ada = tenant.client_for("user/ada", "writer", "").await.banks();
    let bank = ada.create_bank(new_bank("mine")).await.unwrap().into_inner().bank.unwrap();
    assert_eq!((&*bank.agent_name, bank.max_jobs_in_flight, bank.spill_policy()), ("claude", 1, SpillPolicy::Queue));
    assert_eq!((bank.stale_limit.unwrap().seconds, &*bank.owner.unwrap().id), (24 * 3600, "ada"));
    refused(ada.create_bank(new_bank("mine")).await, Code::AlreadyExists, "mine");

    let subscription = CreateBankRequest { login_shape: LoginShape::Subscription.into(), ..new_bank("b") };
    let unnamed = |request| CreateBankRequest { provider_config_name: String::new(), ..request };
    for (request, field) in [
        (subscription.clone(), "provider_config_name"),
        (unnamed(new_bank("b")), "provider_config_name"),
        (CreateBankRequest { tenant_owned: true, ..unnamed(subscription) }, "login_shape"),
        (CreateBankRequest { desired_count: 1001, ..new_bank("b") }, "desired_count"),
    ] {
        refused(ada.create_bank(request).await, Code::InvalidArgument, field);
    }

    let update = UpdateBankRequest { id: bank.id, ..resize(3) };
    let updated = ada.update_bank(update.clone()).await.unwrap().into_inner().bank.unwrap();
    assert_eq!((updated.desired_count, updated.max_jobs_in_flight), (3, 1));
    let mut bob = tenant.client_for("user/bob", "writer", "").await.banks();
    refused(bob.update_bank(update.clone()).await, Code::NotFound, "no bank");
    tenant.allow("can_send", "bank/mine", "user/bob").await;
    refused(bob.update_bank(update).await, Code::PermissionDenied, "owner");
}

#[tokio::test]
async fn a_pinned_job_goes_to_its_member_and_shrinking_drains_the_least_busy() {
    let tenant = Tenant::new().await;
    tenant.client.banks().update_bank(resize(2)).await.unwrap();
    let mut worker = tenant.worker().await;
    let last = members(&tenant).await.pop().unwrap().id;
    let pinned = |member_id: &str| OpenJobRequest { member_id: member_id.into(), ..opening(spec("Go.")) };
    refused(tenant.client.jobs().open_job(pinned("nobody")).await, Code::NotFound, "member_id");
    tenant.open(pinned(&last)).await;
    assert_eq!(worker.assignment().await.member_id, last);
    refused(tenant.client.jobs().open_job(pinned(&last)).await, Code::ResourceExhausted, "full");

    tenant.client.banks().update_bank(resize(1)).await.unwrap();
    let kept = &members(&tenant).await[..1];
    assert_eq!((&kept[0].id, states(kept)), (&last, vec![(MemberState::Busy, 1)]));
}

#[tokio::test]
async fn a_full_bank_spills_into_shared_slots_unless_it_is_external() {
    let tenant = Tenant::new().await;
    let spill = UpdateBankRequest { spill_policy: Some(SpillPolicy::Ephemeral.into()), ..resize(1) };
    tenant.client.banks().update_bank(spill.clone()).await.unwrap();
    let mut worker = tenant.worker().await;
    let mut on_member = Vec::new();
    for _ in 0..2 {
        tenant.open(opening(spec("Go."))).await;
        on_member.push(!worker.assignment().await.member_id.is_empty());
    }
    assert_eq!(on_member, [true, false]);

    tenant.apply(muster::BankConfig { external: true, ..bank() }, connector()).await;
    refused(tenant.client.banks().update_bank(spill).await, Code::InvalidArgument, "external");
}
