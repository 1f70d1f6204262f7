//! A run's results and status, and a mission's history, for components as well as users and services.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::Serialize;
use serde_json::value::RawValue;
use tonic::{Code, Status};

use super::{
    Ops, accept, page_size,
    runs::{page_position, page_token, run_id},
};
use crate::{
    api::{
        error::{Result, invalid},
        view::{
            self,
            results::{Results, Tally},
        },
    },
    auth::{Caller, Need},
    engine::Run,
    proto::gibson::{common::v1::ErrorCode, component::v1 as component, harness::v1 as harness},
    store::RunFilter,
    types::{RunId, Timestamp, WorkId, limits::MIB},
};

/// A page of history ends early at this size, which keeps it under the 4 MiB that clients accept by default.
const PAGE_BYTES: usize = MIB;
/// Runs of a page that are read at once. Few, since the page may end before them.
const READ_AHEAD: usize = 10;

/// Newest first, each with its number, and the token of the next page.
type History = (Vec<(u64, Results)>, String);

/// The callback methods tell of an unknown run in their reply.
fn in_band<T>(answer: Result<T>) -> Result<(Option<T>, Option<harness::HarnessError>)> {
    match answer {
        Err(status) if status.code() == Code::NotFound => {
            let (code, message) = (ErrorCode::NotFound.into(), status.message().to_owned());
            Ok((None, Some(harness::HarnessError { code, message, retryable: false })))
        }
        answer => Ok((Some(answer?), None)),
    }
}

/// The run that a callback says it comes from.
fn stated(context: Option<harness::ContextInfo>) -> Option<RunId> {
    context?.mission_id.parse().ok()
}

fn run_of_work(work_id: &str) -> Option<RunId> {
    work_id.parse::<WorkId>().ok().map(|work| work.run)
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("all keys are text")
}

impl Ops {
    /// The run that `id` names, or else the caller's own.
    async fn asked_run(&self, caller: &Caller, id: &str, stated: Option<RunId>) -> Result<Arc<Run>> {
        let own = caller.position().map(|(run, _)| run);
        let id = match id {
            "" => own.or(stated).ok_or_else(|| invalid("mission_id", "is required outside a run"))?,
            id => run_id(id)?,
        };
        if own == Some(id) { self.run_of(caller, id).await } else { self.mission_run_of(caller, id).await }
    }

    async fn results(&self, run: Arc<Run>) -> Result<Results> {
        let mut outputs = BTreeMap::new();
        for node in view::run(&self.store, &run).await?.nodes {
            let output = (!node.output_json.is_empty()).then(|| RawValue::from_string(node.output_json));
            outputs.insert(node.id, output.transpose().map_err(|error| Status::data_loss(error.to_string()))?);
        }
        let findings = self.finding_values(&run).await?;
        Ok(Results { tally: Tally::of(&run, self.store.now()), run, outputs, findings })
    }

    async fn history(
        &self,
        caller: &Caller,
        (name, stated): (String, Option<RunId>),
        (size, token): (i32, &str),
    ) -> Result<History> {
        let name = match caller.position().map(|(run, _)| run).or(stated) {
            _ if !name.is_empty() => name,
            Some(_) => self.asked_run(caller, "", stated).await?.plan.name.clone(),
            None => return Err(invalid("name", "name the mission, as the call comes from no run")),
        };
        let filter = RunFilter { name: Some(name.clone()), before: page_position(token)?, ..Default::default() };
        let rows = self.store.list_runs(&caller.tenant, filter, page_size(size) as u64).await?;
        let Some(first) = rows.first() else { return Ok(History::default()) };
        let newest =
            self.store.run_number(&caller.tenant, &name, (Timestamp(first.created_at), RunId(first.id))).await?;
        let (mut page, mut next, mut bytes) = (Vec::new(), String::new(), 0);
        let mut runs = HashMap::new();
        for (place, (row, number)) in rows.iter().zip((1..=newest).rev()).enumerate() {
            if place.is_multiple_of(READ_AHEAD) {
                runs = self
                    .store
                    .read_runs(rows[place..].iter().take(READ_AHEAD).map(|row| RunId(row.id)).collect())
                    .await?;
            }
            let Some(run) = runs.remove(&RunId(row.id)) else { continue };
            let results = self.results(run?).await?;
            bytes += results.bytes();
            if bytes > PAGE_BYTES && !page.is_empty() {
                break;
            }
            page.push((number, results));
            next = if number > 1 { page_token(row) } else { String::new() };
        }
        Ok((page, next))
    }

    pub async fn get_mission_results(
        &self,
        caller: &Caller,
        request: harness::GetMissionResultsRequest,
    ) -> Result<harness::GetMissionResultsResponse> {
        accept(caller, Need::Participant, &request)?;
        let (run, error) = in_band(self.asked_run(caller, &request.mission_id, stated(request.context)).await)?;
        let result = match run {
            Some(run) => Some(self.results(run).await?.result()),
            None => None,
        };
        Ok(harness::GetMissionResultsResponse { result, error })
    }

    pub async fn get_mission_status(
        &self,
        caller: &Caller,
        request: harness::GetMissionStatusRequest,
    ) -> Result<harness::GetMissionStatusResponse> {
        accept(caller, Need::Participant, &request)?;
        let (run, error) = in_band(self.asked_run(caller, &request.mission_id, stated(request.context)).await)?;
        let status = run.map(|run| view::results::status(&run, self.store.now()));
        Ok(harness::GetMissionStatusResponse { status, error })
    }

    pub async fn get_mission_run_history(
        &self,
        caller: &Caller,
        request: harness::GetMissionRunHistoryRequest,
    ) -> Result<harness::GetMissionRunHistoryResponse> {
        accept(caller, Need::Participant, &request)?;
        let mission = (request.name, stated(request.context));
        let (history, error) = in_band(self.history(caller, mission, (request.page_size, &request.page_token)).await)?;
        let (runs, next_page_token) = history.unwrap_or_default();
        let runs = runs.into_iter().map(|(number, results)| results.summary(number)).collect();
        Ok(harness::GetMissionRunHistoryResponse { runs, error, next_page_token })
    }

    pub async fn get_mission_results_json(
        &self,
        caller: &Caller,
        request: component::GetMissionResultsRequest,
    ) -> Result<component::GetMissionResultsResponse> {
        accept(caller, Need::Participant, &request)?;
        let run = self.asked_run(caller, &request.mission_id, run_of_work(&request.work_id)).await?;
        let results = self.results(run).await?;
        Ok(component::GetMissionResultsResponse { result_json: to_json(&results.json(None)) })
    }

    pub async fn get_mission_status_json(
        &self,
        caller: &Caller,
        request: component::GetMissionStatusRequest,
    ) -> Result<component::GetMissionStatusResponse> {
        accept(caller, Need::Participant, &request)?;
        let run = self.asked_run(caller, &request.mission_id, run_of_work(&request.work_id)).await?;
        let status = view::results::status_json(&run, self.store.now());
        Ok(component::GetMissionStatusResponse { status_json: to_json(&status) })
    }

    pub async fn get_mission_run_history_json(
        &self,
        caller: &Caller,
        request: component::GetMissionRunHistoryRequest,
    ) -> Result<component::GetMissionRunHistoryResponse> {
        accept(caller, Need::Participant, &request)?;
        let mission = (request.name, run_of_work(&request.work_id));
        let (runs, next_page_token) = self.history(caller, mission, (request.page_size, &request.page_token)).await?;
        let runs: Vec<_> = runs.iter().map(|(number, results)| results.json(Some(*number))).collect();
        Ok(component::GetMissionRunHistoryResponse { runs_json: to_json(&runs), next_page_token })
    }
}
