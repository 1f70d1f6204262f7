//! Reading, following and steering runs.

use std::sync::Arc;

use tonic::{Status, codegen::BoxStream};

use super::{Ops, accept, page, page_size};
use crate::{
    api::{
        error::{Result, invalid, no_such, parse, parse_optional},
        view,
    },
    auth::{Caller, Need, permit},
    engine::{self, Command, Purpose, Run},
    proto::muster,
    store::{RunFilter, RunSummary},
    types::{Role, RunId, Timestamp, text},
};

pub(super) const READER: Need<'_> = Need::Role(Role::Member);

pub(super) fn no_such_run(id: &str) -> Status {
    Status::not_found(format!("there is no run `{}`", text::line(id, 80)))
}

pub(super) fn run_id(id: &str) -> Result<RunId> {
    id.parse().map_err(|_| no_such_run(id))
}

pub(super) fn status_named(field: &str, word: &str) -> Result<Option<engine::Status>> {
    parse_optional(field, word)
        .map_err(|_| invalid(field, "use pending, running, waiting, paused, completed, failed or cancelled"))
}

/// For the page after this run.
pub(super) fn page_token(row: &RunSummary) -> String {
    format!("{}/{}", row.created_at, row.id)
}

pub(super) fn page_position(token: &str) -> Result<Option<(Timestamp, RunId)>> {
    let (at, id) = token.split_once('/').unwrap_or_default();
    (!token.is_empty()).then(|| Ok((Timestamp(parse("page_token", at)?), parse("page_token", id)?))).transpose()
}

impl Ops {
    pub async fn get_run(&self, caller: &Caller, request: muster::GetRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        view::run(&self.store, &*self.mission_run_of(caller, run_id(&request.run_id)?).await?).await
    }

    pub async fn get_node(&self, caller: &Caller, request: muster::GetNodeRequest) -> Result<muster::Node> {
        accept(caller, READER, &request)?;
        let run = self.mission_run_of(caller, run_id(&request.run_id)?).await?;
        let unknown =
            || Status::not_found(no_such("node", &request.node_id, run.plan.nodes.iter().map(|node| &*node.id)));
        view::node(&self.store, &run, *run.plan.index.get(request.node_id.as_str()).ok_or_else(unknown)?, true).await
    }

    /// The run of a mission, which every member of its tenant may read. That of a job or a call is not one.
    pub(in crate::api) async fn mission_run_of(&self, caller: &Caller, id: RunId) -> Result<Arc<Run>> {
        let run = Some(self.run_of(caller, id).await?).filter(|run| run.origin.purpose == Purpose::Mission);
        run.ok_or_else(|| no_such_run(&id.to_string()))
    }

    /// The same check, without reading the run.
    pub(in crate::api) async fn mission_run_id(&self, caller: &Caller, text: &str) -> Result<RunId> {
        let id = run_id(text)?;
        self.store.is_listed(&caller.tenant, id).await?.then_some(id).ok_or_else(|| no_such_run(text))
    }

    pub(in crate::api) async fn run_of(&self, caller: &Caller, id: RunId) -> Result<Arc<Run>> {
        let run = self.store.read_run(id).await?.filter(|run| run.origin.tenant == caller.tenant);
        run.ok_or_else(|| no_such_run(&id.to_string()))
    }

    pub async fn list_runs(
        &self,
        caller: &Caller,
        request: muster::ListRunsRequest,
    ) -> Result<muster::ListRunsResponse> {
        accept(caller, READER, &request)?;
        let filter = RunFilter {
            name: Some(request.name).filter(|name| !name.is_empty()),
            status: status_named("status", &request.status)?,
            before: page_position(&request.page_token)?,
        };
        let size = page_size(request.page_size);
        let rows = self.store.list_runs(&caller.tenant, filter, size as u64 + 1).await?;
        let (rows, next_page_token) = page(rows, size, page_token);
        Ok(muster::ListRunsResponse { runs: rows.into_iter().map(view::listed_run).collect(), next_page_token })
    }

    pub async fn stop_run(&self, caller: &Caller, request: muster::StopRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        self.steer(caller, &request.run_id, Command::Stop { by: caller.principal.clone() }).await
    }

    pub async fn pause_run(&self, caller: &Caller, request: muster::PauseRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        self.steer(caller, &request.run_id, Command::Pause { by: caller.principal.clone() }).await
    }

    pub async fn resume_run(&self, caller: &Caller, request: muster::ResumeRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        let run = self.mission_run_of(caller, run_id(&request.run_id)?).await?;
        permit(caller, Self::to_resume(&run, caller))?;
        self.steer(caller, &request.run_id, Command::Resume { by: caller.principal.clone() }).await
    }

    /// To start a pending run is to use the rights of whoever created it.
    pub fn to_resume(run: &Run, caller: &Caller) -> Need<'static> {
        let is_anothers = run.status == engine::Status::Pending && run.origin.by != caller.principal;
        if is_anothers { Need::Role(Role::Admin) } else { READER }
    }

    async fn steer(&self, caller: &Caller, id: &str, command: Command) -> Result<muster::Run> {
        let id = self.mission_run_id(caller, id).await?;
        view::run(&self.store, &*self.store.command(&caller.tenant, id, command).await?).await
    }

    pub async fn watch_run(
        &self,
        caller: &Caller,
        request: muster::WatchRunRequest,
    ) -> Result<BoxStream<muster::RunEvent>> {
        accept(caller, READER, &request)?;
        let (id, since) = (self.mission_run_id(caller, &request.run_id).await?, request.since_seq);
        self.follow(caller, id, move |run, event, at| (run.seq > since).then(|| view::event(run, event, at))).await
    }
}
