use musterd::proto::{
    gibson::bank::v1::{DeleteBankRequest, ListMembersRequest, Member, MemberState},
    muster::{self, assignment::Work},
};
use serde_json::json;

use super::{
    stand_in::usual_answer,
    tenant::{Tenant, bank, connector, job_mission, node, output, tool_node},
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
