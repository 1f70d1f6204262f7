//! Runs as the published `DaemonService` has them: a mission id is a run's id.

use std::{collections::BTreeMap, time::Duration};

use tonic::{Code, codegen::BoxStream};

use super::{
    Ops, accept,
    definitions::mission_of,
    launch::Launch,
    runs::{run_id, status_named},
    targets::target_of,
    window,
};
use crate::{
    api::{
        error::{Result, invalid, parse_optional},
        view::mission as view,
    },
    auth::{Caller, Need},
    proto::{
        gibson::daemon::v1 as proto,
        muster::{self, start_run_request::Mission},
    },
    store::{Catalog, Names, RunSearch},
    types::{Role, RunId, Timestamp},
};

const MEMBER: Need<'_> = Need::Role(Role::Member);
/// They are stored in the run's first event, and come back in every list.
const LABELS_BYTES: usize = 64 * 1024;

/// What both ways to make a run have in common.
fn launch_of(catalog: &Catalog, [id, definition, target, memory]: [&str; 4]) -> Result<Launch> {
    if !matches!(memory, "" | "isolated") {
        return Err(invalid("memory_continuity", "runs share no memory, so it must be empty or `isolated`"));
    }
    let id = parse_optional("mission_id", id)?.unwrap_or_else(RunId::generate);
    let (name, mission) = mission_of(catalog, definition)?;
    let mut labels = BTreeMap::from([(view::DEFINITION.to_owned(), mission.id.to_string())]);
    if !target.is_empty() {
        target_of(catalog, target)?;
        labels.insert(view::TARGET.to_owned(), target.to_owned());
    }
    Ok(Launch { labels, ..Launch::new(id, Mission::Name(name.to_owned())) })
}

impl Ops {
    pub async fn run_mission(
        &self,
        caller: &Caller,
        request: proto::RunMissionRequest,
    ) -> Result<BoxStream<proto::RunMissionResponse>> {
        accept(caller, MEMBER, &request)?;
        let named =
            [&*request.mission_id, &request.mission_definition_id, &request.target_id, &request.memory_continuity];
        let launch = launch_of(&*self.store.catalog(&caller.tenant).await?, named)?;
        let launch = Launch { variables: request.variables, constraints: request.constraints, ..launch };
        let id = self.launch(caller, launch).await?.id;
        self.mission_events(caller, id, 0).await
    }

    pub async fn create_mission(
        &self,
        caller: &Caller,
        request: proto::CreateMissionRequest,
    ) -> Result<proto::CreateMissionResponse> {
        accept(caller, MEMBER, &request)?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let named =
            [&*request.mission_id, &request.mission_definition_id, &request.target_id, &request.memory_continuity];
        let mut launch = launch_of(&catalog, named)?;
        let present = |text: String| Some(text).filter(|text| !text.is_empty());

        let source = present(request.source_yaml).map(|text| ("source_yaml".to_owned(), text));
        let metadata = request.metadata.into_iter().chain(source);
        launch.labels.extend(metadata.map(|(key, value)| (format!("{}{key}", view::METADATA_PREFIX), value)));
        launch.labels.extend(present(request.description).map(|text| (view::DESCRIPTION.to_owned(), text)));
        if launch.labels.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > LABELS_BYTES {
            let limit = LABELS_BYTES / 1024;
            return Err(invalid(
                "metadata",
                format!("with description and source_yaml, it may be at most {limit} KiB"),
            ));
        }
        let name = present(request.name).filter(|name| launch.mission != Mission::Name(name.clone()));
        if name.as_ref().is_some_and(|name| catalog.missions.contains_key(name)) {
            return Err(invalid("name", "another definition has this name, and the run would join its history"));
        }

        let launch =
            Launch { name, variables: request.variables, constraints: request.constraints, held: true, ..launch };
        let run = self.launch(caller, launch).await?;
        let number = self.store.run_number(&caller.tenant, &run.plan.name, (run.created_at, run.id)).await?;
        let constraints = self.store.definition(&run.origin.plan).await?.constraints;
        Ok(proto::CreateMissionResponse {
            success: true,
            mission: Some(view::mission(&run, &catalog, number, constraints)),
            message: format!("the run is {}; ResumeMission starts a pending one", run.status),
        })
    }

    /// Nothing under way is interrupted or lost, so `force` changes nothing and there is no checkpoint to name.
    pub async fn pause_mission(
        &self,
        caller: &Caller,
        request: proto::PauseMissionRequest,
    ) -> Result<proto::PauseMissionResponse> {
        accept(caller, MEMBER, &request)?;
        let run_id = run_id(&request.mission_id)?.to_string();
        let run = self.pause_run(caller, muster::PauseRunRequest { run_id }).await?;
        let message = format!("the run is {}", run.status);
        Ok(proto::PauseMissionResponse { success: true, checkpoint_id: String::new(), message })
    }

    pub async fn resume_mission(
        &self,
        caller: &Caller,
        request: proto::ResumeMissionRequest,
    ) -> Result<BoxStream<proto::ResumeMissionResponse>> {
        accept(caller, MEMBER, &request)?;
        for (field, id) in
            [("checkpoint_id", &request.checkpoint_id), ("target_checkpoint_id", &request.target_checkpoint_id)]
        {
            if !id.is_empty() {
                return Err(invalid(field, "a run goes on from where it stands, so leave this empty"));
            }
        }
        let id = run_id(&request.mission_id)?;
        let before = self.mission_run_of(caller, id).await?.seq;
        self.resume_run(caller, muster::ResumeRunRequest { run_id: id.to_string() }).await?;
        self.mission_events(caller, id, before).await
    }

    /// Every stop is at once, whatever `force` says.
    pub async fn stop_mission(
        &self,
        caller: &Caller,
        request: proto::StopMissionRequest,
    ) -> Result<proto::StopMissionResponse> {
        accept(caller, MEMBER, &request)?;
        if request.mission_id.is_empty() {
            return Err(invalid("mission_id", "is required"));
        }
        match self.stop_run(caller, muster::StopRunRequest { run_id: request.mission_id }).await {
            Ok(run) => Ok(proto::StopMissionResponse { success: true, message: format!("the run is {}", run.status) }),
            Err(status) if matches!(status.code(), Code::NotFound | Code::FailedPrecondition) => {
                Ok(proto::StopMissionResponse { success: false, message: status.message().to_owned() })
            }
            Err(status) => Err(status),
        }
    }

    /// Newest first.
    pub async fn list_missions(
        &self,
        caller: &Caller,
        request: proto::ListMissionsRequest,
    ) -> Result<proto::ListMissionsResponse> {
        accept(caller, MEMBER, &request)?;
        let search = RunSearch {
            names: match request.name_pattern {
                pattern if pattern.len() > 1024 => return Err(invalid("name_pattern", "may be at most 1024 bytes")),
                pattern if pattern.contains(['*', '?']) => Names::Like(pattern),
                part if part.is_empty() => Names::All,
                part => Names::Like(format!("*{part}*")),
            },
            status: status_named("status_filter", &request.status_filter)?,
            open_only: request.active_only,
        };
        let (rows, total) =
            self.store.search_runs(&caller.tenant, search, window(request.offset, request.limit)?).await?;
        let ids: Vec<_> = rows.iter().map(|row| RunId(row.id)).collect();
        let (mut runs, catalog) = (self.store.read_runs(ids.clone()).await?, self.store.catalog(&caller.tenant).await?);
        let missions = ids.iter().filter_map(|id| runs.remove(id)).map(|run| Ok(view::info(&*run?, &catalog)));
        let missions = missions.collect::<Result<_>>()?;
        Ok(proto::ListMissionsResponse { missions, total: total as i32 })
    }

    /// Newest first.
    pub async fn get_mission_history(
        &self,
        caller: &Caller,
        request: proto::GetMissionHistoryRequest,
    ) -> Result<proto::GetMissionHistoryResponse> {
        accept(caller, MEMBER, &request)?;
        if request.name.is_empty() {
            return Err(invalid("name", "is required"));
        }
        let (offset, limit) = window(request.offset, request.limit)?;
        let search = RunSearch { names: Names::These(vec![request.name]), ..Default::default() };
        // One more, which is the previous run of the last.
        let (rows, total) = self.store.search_runs(&caller.tenant, search, (offset, limit + 1)).await?;
        let Some(first) = rows.first() else {
            return Ok(proto::GetMissionHistoryResponse { runs: Vec::new(), total: total as i32 });
        };
        let position = (Timestamp(first.created_at), RunId(first.id));
        let newest = self.store.run_number(&caller.tenant, &first.name, position).await? as i32;
        let runs = rows.iter().take(limit).enumerate().map(|(place, row)| proto::MissionRun {
            mission_id: row.id.to_string(),
            run_number: newest - place as i32,
            status: row.status.clone(),
            created_at: Timestamp(row.created_at).seconds(),
            completed_at: row.ended_at.map_or(0, |at| Timestamp(at).seconds()),
            findings_count: row.findings as i32,
            previous_run_id: rows.get(place + 1).map(|previous| previous.id.to_string()).unwrap_or_default(),
            trace_id: String::new(),
        });
        Ok(proto::GetMissionHistoryResponse { runs: runs.collect(), total: newest + offset as i32 })
    }

    /// The counts are of the caller's tenant.
    pub async fn status(&self, caller: &Caller, request: proto::StatusRequest) -> Result<proto::StatusResponse> {
        accept(caller, MEMBER, &request)?;
        let count = async |open_only| {
            self.store.count_runs(&caller.tenant, &RunSearch { open_only, ..Default::default() }).await
        };
        let uptime = Duration::from_secs(self.store.now().since(self.started_at).as_secs());
        Ok(proto::StatusResponse {
            running: true,
            pid: std::process::id() as i32,
            start_time: self.started_at.seconds(),
            uptime: humantime::format_duration(uptime).to_string(),
            grpc_address: self.address.to_string(),
            registry_type: "embedded".to_owned(),
            registry_addr: self.address.to_string(),
            callback_addr: self.address.to_string(),
            agent_count: self.list_agents(caller, Default::default()).await?.agents.len() as i32,
            mission_count: count(false).await? as i32,
            active_mission_count: count(true).await? as i32,
        })
    }
}
