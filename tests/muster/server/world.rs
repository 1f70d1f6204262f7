use musterd::proto::{
    gibson::{
        component::v1 as component,
        harness::v1 as harness,
        types::v1::{Finding, FindingSeverity, FindingStatus},
    },
    muster::work_result::Outcome,
};
use serde_json::{Value, json};
use tonic::Code;

use super::{
    outsiders::{Instance, Member},
    tenant::{Tenant, job_mission, node, output, refused, start_request, tool_mission},
};

fn job_on(id: &str) -> Value {
    job_mission(&[("/job_config/job/inputs", json!([id])), ("/job_config/max_passes", json!(1))])
}

async fn findings(tenant: &Tenant, run_id: &str) -> Vec<Finding> {
    let request = harness::GetMissionResultsRequest { mission_id: run_id.into(), ..Default::default() };
    tenant.client.harness().get_mission_results(request).await.unwrap().into_inner().result.unwrap().findings
}

#[tokio::test]
async fn a_tools_findings_and_a_closed_job_can_be_a_later_jobs_inputs() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    refused(
        tenant.client.runs().start_run(start_request(&job_on("F-1"))).await,
        Code::FailedPrecondition,
        "no World node `F-1`",
    );
    let scan = tenant.start(&tool_mission()).await;
    let found =
        json!({"findings": [{"id": "F-1", "title": "A leak", "severity": "HIGH", "location": "a.rs:3"}, "Another"]});
    worker.step(|_| Outcome::OutputJson(found.to_string())).await;
    assert_eq!(node(&tenant.ended(&scan).await, "scan").summary, "2 findings");
    let typed = findings(&tenant, &scan).await;
    assert_eq!(
        (typed[0].severity(), typed[0].status(), &*typed[1].title),
        (FindingSeverity::High, FindingStatus::Open, "Another")
    );

    tenant.start(&job_on("F-1")).await;
    let turn = worker.turn().await;
    assert!(turn.message.contains("## World node F-1") && turn.message.contains(r#""location":"a.rs:3""#), "{turn:?}");
    assert_eq!(
        worker.verify(json!({"pass": false, "score": 0, "report": "still there"})).await["inputs"],
        json!(["F-1"])
    );
    tenant.start(&job_on(&turn.job_id)).await;
    assert!(worker.turn().await.message.contains(r#""report":"still there""#));
}

#[tokio::test]
async fn a_jobs_change_of_status_takes_effect_only_if_it_is_accomplished() {
    let tenant = Tenant::new().await;
    let (scanner, verifier) =
        (Instance::of(&tenant, "tool/scanner").await, Instance::of(&tenant, "tool/verifier").await);
    let scan = tenant.start(&tool_mission()).await;
    let work = scanner.work().await;
    let finding = json!({"id": "F-2", "title": "A leak"}).to_string().into();
    let request = component::SubmitFindingRequest { work_id: work.work_id.clone(), finding };
    let repeat = component::SubmitFindingRequest { work_id: String::new(), ..request.clone() };
    let id = scanner.client.components().submit_finding(request).await.unwrap().into_inner().finding_id;
    scanner.submit(&work, json!({"outputJson": "{}"})).await.unwrap();

    let member = Member::of(&tenant).await;
    let mut inputs = member.subscribe().await.unwrap();
    let change = json!({"kind": "finding_status", "ref": id, "status": "closed"});
    for (pass, status) in [(false, FindingStatus::Open), (true, FindingStatus::Closed)] {
        let run = tenant.start(&job_on(&id)).await;
        let job = member.pull().await;
        let closed = Finding {
            id: id.clone(),
            title: "Rewritten".into(),
            status: FindingStatus::Closed.into(),
            ..Default::default()
        };
        let context = Some(harness::ContextInfo { task_id: job.id.clone(), ..Default::default() });
        let request = harness::SubmitFindingRequest { finding: Some(closed), context };
        assert_eq!(member.client.harness().submit_finding(request).await.unwrap().into_inner().error, None);
        member.turn(&job).await;
        assert_eq!(findings(&tenant, &scan).await[0].status(), FindingStatus::Open, "the verdict is still to come");
        verifier.verify(pass, "").await;
        if pass {
            inputs.next().await;
            assert_eq!(findings(&tenant, &scan).await[0].status(), FindingStatus::Open, "so is the delivery");
            member.push(&job).await.unwrap();
        }
        let deliverables = output(&tenant.ended(&run).await, "fix")["deliverables"].clone();
        assert_eq!(deliverables.as_array().unwrap().contains(&change), pass);
        let now = findings(&tenant, &scan).await.remove(0);
        assert_eq!((now.status(), &*now.title), (status, "A leak"));
    }

    scanner.client.components().submit_finding(repeat.clone()).await.unwrap();
    assert_eq!(findings(&tenant, &scan).await[0].status(), FindingStatus::Closed, "a repeat does not reopen it");
    let other = component::SubmitFindingRequest { finding: json!({"id": id}).to_string().into(), ..repeat };
    refused(scanner.client.components().submit_finding(other).await, Code::InvalidArgument, "another finding");
}
