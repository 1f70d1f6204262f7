//! A worker that speaks the real protocol, and answers at once.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use musterd::{
    client::Client,
    proto::muster::{
        self, assignment::Work, link_request::Message as Request, link_response::Message as Response,
        new_part::Content, work_result::Outcome,
    },
    types::WorkerId,
};
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};

use crate::{
    fanout::BRANCHES,
    payload::{commit, payload, report, run_of},
};

pub async fn serve(client: Client) -> Result<()> {
    let offer = |name: &str| muster::Offer { name: name.into(), ..Default::default() };
    let (send, outbox) = mpsc::unbounded_channel();
    send.send(Request::Hello(muster::Hello {
        worker_id: WorkerId::generate().to_string(),
        tools: vec![offer("scanner"), offer("verifier"), offer("branch")],
        agents: vec![offer("fixer")],
        slots: BRANCHES,
        sandbox: "bwrap".into(),
        ..Default::default()
    }))?;
    let requests = UnboundedReceiverStream::new(outbox).map(|message| muster::LinkRequest { message: Some(message) });
    let mut responses = client.worker().link(requests).await?.into_inner();

    let mut heartbeat = tokio::time::interval(Duration::from_secs(10));
    let mut held = BTreeMap::new();
    loop {
        let response = tokio::select! {
            biased;
            _ = heartbeat.tick() => {
                let held = held.clone().into_iter().map(|(work_id, member_id)| muster::Held { work_id, member_id });
                send.send(Request::Heartbeat(muster::Heartbeat { held: held.collect(), ..Default::default() }))?;
                continue;
            }
            response = responses.message() => response?.and_then(|response| response.message).context("the link ended")?,
        };
        match response {
            Response::Assignment(muster::Assignment { work_id, member_id, work: Some(work), .. }) => {
                let outcome = Some(perform(run_of(&work_id), work)?);
                held.insert(work_id.clone(), member_id);
                send.send(Request::Result(muster::WorkResult { work_id, outcome }))?;
            }
            Response::Ack(muster::Ack { work_id, accepted: true }) => drop(held.remove(&work_id)),
            Response::Welcome(_) => println!("ready"),
            Response::Ack(refused) => bail!("a result was refused: {refused:?}"),
            _ => {}
        }
    }
}

#[derive(serde::Deserialize)]
struct Branch {
    index: String,
}

fn perform(run: &str, work: Work) -> Result<Outcome> {
    Ok(match work {
        Work::Tool(tool) if tool.tool == "branch" => {
            let Branch { index } = serde_json::from_str(&tool.input_json)?;
            Outcome::OutputJson(serde_json::to_string(payload(run, "branch", index.parse()?))?)
        }
        Work::Tool(_) => Outcome::OutputJson(serde_json::to_string(payload(run, "scan", 0))?),
        Work::Turn(turn) => {
            let head = muster::RepositoryHead {
                name: "api".into(),
                base_commit: commit(run, 0),
                head_commit: commit(run, turn.number),
                diff: String::new(),
                bundle: Some(muster::NewPart {
                    content: Some(Content::Data(payload(run, "turn", turn.number).into())),
                }),
            };
            Outcome::Turn(muster::TurnResult { reply: "Done.".into(), repositories: vec![head], ..Default::default() })
        }
        Work::Verification(verification) => {
            let report_json = report(run, &verification.question_json)?;
            Outcome::Verification(muster::VerificationResult { report_json, protection: verification.protection })
        }
        Work::Delivery(delivery) => {
            let pushed = delivery.repositories.into_iter().map(|repository| muster::Pushed {
                merge_request: false,
                url: format!("https://git.example/{}", repository.project),
                repository: repository.name,
                commit: repository.head_commit,
            });
            Outcome::Delivery(muster::DeliveryResult {
                pushed: pushed.collect(),
                log: payload(run, "deliver", 0).into(),
            })
        }
        _ => anyhow::bail!("the workload has no such work"),
    })
}
