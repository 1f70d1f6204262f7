//! Starting, reading, following and stopping runs.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Status, codegen::BoxStream};

use super::{Ops, accept, admission::admit, page, page_size};
use crate::{
    api::{
        error::{Result, invalid, no_such, parse, parse_optional},
        view,
    },
    auth::{Caller, Need, permit},
    engine::{Command, Run},
    proto::muster::{self, start_run_request::Mission},
    store::{RunFilter, Subscription},
    types::{Role, RunId, Timestamp, text},
};

const READER: Need<'_> = Need::Role(Role::Member);

fn no_such_run(id: &str) -> Status {
    Status::not_found(format!("there is no run `{}`", text::line(id, 80)))
}

fn run_id(id: &str) -> Result<RunId> {
    id.parse().map_err(|_| no_such_run(id))
}

impl Ops {
    pub async fn start_run(&self, caller: &Caller, request: muster::StartRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        let id = parse_optional("run_id", &request.run_id)?.unwrap_or_else(RunId::generate);
        let catalog = self.store.catalog(&caller.tenant).await?;
        let (digest, plan) = match request.mission.ok_or_else(|| invalid("name", "give a name or a definition"))? {
            Mission::Name(name) => {
                let known = catalog.missions.keys().map(String::as_str);
                let unknown =
                    || Status::not_found(no_such("mission", &name, known) + "; `muster apply FILE` stores one");
                let digest = catalog.missions.get(&name).ok_or_else(unknown)?.plan.clone();
                (digest.clone(), self.store.plan(&digest).await?)
            }
            Mission::Definition(definition) => {
                permit(caller, Need::Role(Role::Writer))?;
                self.save_definition(definition).await?
            }
        };
        let origin = admit(caller, &catalog, (digest, &plan), request.variables)?;

        let subscription = request.wait.then(|| self.store.subscribe(id));
        let mut run = self.store.start_run(id, origin, plan).await?;
        if let Some(mut subscription) = subscription.filter(|_| !run.status.has_ended()) {
            // Holding on to it would make the commit loop copy the run.
            drop(run);
            run = tokio::select! {
                biased;
                ended = subscription.ended() => ended?.ok_or_else(|| no_such_run(&request.run_id))?,
                interruption = self.interruption(caller) => return Err(interruption),
            };
        }
        view::run(&self.store, &run).await
    }

    pub async fn get_run(&self, caller: &Caller, request: muster::GetRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        view::run(&self.store, &self.run_of(caller, run_id(&request.run_id)?).await?).await
    }

    pub(in crate::api) async fn run_of(&self, caller: &Caller, id: RunId) -> Result<Run> {
        let run = self.store.load_run(id).await?.filter(|run| run.origin.tenant == caller.tenant);
        run.ok_or_else(|| no_such_run(&id.to_string()))
    }

    pub async fn list_runs(
        &self,
        caller: &Caller,
        request: muster::ListRunsRequest,
    ) -> Result<muster::ListRunsResponse> {
        accept(caller, READER, &request)?;
        let before = (!request.page_token.is_empty()).then(|| {
            let (at, id) = request.page_token.split_once('/').unwrap_or_default();
            Ok::<_, Status>((Timestamp(parse("page_token", at)?), parse("page_token", id)?))
        });
        let filter = RunFilter {
            name: Some(request.name).filter(|name| !name.is_empty()),
            status: parse_optional("status", &request.status).map_err(|_| {
                invalid("status", "use pending, running, waiting, paused, completed, failed or cancelled")
            })?,
            before: before.transpose()?,
        };
        let size = page_size(request.page_size);
        let rows = self.store.list_runs(&caller.tenant, filter, size as u64 + 1).await?;
        let (rows, next_page_token) = page(rows, size, |row| format!("{}/{}", row.created_at, row.id));
        Ok(muster::ListRunsResponse { runs: rows.into_iter().map(view::listed_run).collect(), next_page_token })
    }

    pub async fn stop_run(&self, caller: &Caller, request: muster::StopRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        let stop = Command::Stop { by: caller.principal.clone() };
        let run = self.store.command(&caller.tenant, run_id(&request.run_id)?, stop).await?;
        view::run(&self.store, &run).await
    }

    /// Each watcher reads the store at its own pace, so a slow one holds up nobody.
    pub async fn watch_run(
        &self,
        caller: &Caller,
        request: muster::WatchRunRequest,
    ) -> Result<BoxStream<muster::RunEvent>> {
        accept(caller, READER, &request)?;
        let id = run_id(&request.run_id)?;
        let subscription = self.store.subscribe(id);
        let mut watch =
            Watch { store: self.store.clone(), id, subscription, run: None, since: request.since_seq, behind: true };
        let first = watch.read().await?;
        if watch.run.as_ref().is_none_or(|run| run.origin.tenant != caller.tenant) {
            return Err(no_such_run(&request.run_id));
        }
        let later = stream::try_unfold(watch, async |mut watch| Ok(watch.next().await?.map(|events| (events, watch))));
        let batches = stream::once(async { Ok::<_, Status>(first) }).chain(later);
        Ok(self.interruptible(caller, batches.map_ok(|events| stream::iter(events).map(Ok)).try_flatten()))
    }
}

struct Watch {
    store: Arc<crate::store::Store>,
    id: RunId,
    subscription: Subscription,
    /// As of the last event read.
    run: Option<Run>,
    since: u64,
    behind: bool,
}

impl Watch {
    /// `None` once the run has ended.
    async fn next(&mut self) -> Result<Option<Vec<muster::RunEvent>>> {
        let Some(run) = self.run.as_ref().filter(|run| !run.status.has_ended()) else { return Ok(None) };
        if !self.behind {
            self.subscription.events_after(run.seq).await;
        }
        self.read().await.map(Some)
    }

    async fn read(&mut self) -> Result<Vec<muster::RunEvent>> {
        let (mut events, since) = (Vec::new(), self.since);
        let followed = self.store.follow(self.id, &mut self.run, |run, event, at| {
            events.extend((run.seq > since).then(|| view::event(run, event, at)));
        });
        self.behind = followed.await?;
        Ok(events)
    }
}
