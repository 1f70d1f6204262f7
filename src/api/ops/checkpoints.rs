//! The parts of checkpoints, to and from the holder of a lease, and to whoever may read the job.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use tonic::{Status, Streaming, codegen::BoxStream};
use uuid::Uuid;

use super::{Ops, accept, jobs::still_reads};
use crate::{
    api::{
        error::{Result, invalid, parse},
        view,
    },
    auth::{Caller, Need, Scope, permit},
    engine::{Blob, NodeState, Step},
    proto::muster,
    store::Turns,
    types::{
        Role, RunId, WorkId,
        limits::{CHECKPOINT_BYTES, CHUNK_BYTES},
    },
};

impl Ops {
    pub async fn get_checkpoint(
        &self,
        caller: &Caller,
        request: muster::GetCheckpointRequest,
    ) -> Result<muster::Checkpoint> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let (id, run) = self.job_of(caller, &request.job_id).await?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let mut checkpoint = muster::Checkpoint { branch: id.branch(), ..Default::default() };
        if let Some((_, spec, job)) = run.job(id) {
            checkpoint.repositories =
                spec.repositories.iter().map(|repository| view::repository(repository, job)).collect();
            let used: BTreeSet<_> = spec.repositories.iter().map(|repository| &repository.connector).collect();
            let used = used.into_iter().filter_map(|name| view::connector(&run.origin, &catalog, name));
            checkpoint.connectors = used.map(|(connector, _)| connector).collect();
        }
        Ok(checkpoint)
    }

    pub async fn download_bundle(
        &self,
        caller: &Caller,
        request: muster::DownloadBundleRequest,
    ) -> Result<BoxStream<muster::Chunk>> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let (id, run) = self.job_of(caller, &request.job_id).await?;
        let checkpoint = run.job(id).and_then(|(_, _, job)| job.checkpoint.as_ref());
        let blob = part(checkpoint.into_iter().flat_map(|checkpoint| checkpoint.bundles()), &request.part_id)?;
        let chunks = self.chunks(caller, run.id, blob);
        Ok(self.interruptible_unless(caller, still_reads(run, id), chunks))
    }

    /// The size and chunks of a bundle of the job that the caller's grant is to verify.
    pub async fn bundle_under_test(
        &self,
        caller: &Caller,
        job: &str,
        repository: &str,
    ) -> Result<(u64, BoxStream<muster::Chunk>)> {
        let Scope::Work { run, job: Some(id), .. } = caller.scope else {
            return Err(Status::permission_denied("a bundle is read with the grant that came with the question"));
        };
        let run = self.run_of(caller, run).await?;
        let merge = || {
            run.nodes.iter().filter_map(|node| Some(&*node.landing.as_ref()?.candidate)).find(|merge| merge.id == id)
        };
        let verified = run.job(id).map(|(_, _, job)| job).or_else(merge).filter(|_| job.parse() == Ok(id));
        let checkpoint = verified.and_then(|job| job.checkpoint.as_ref());
        let bundle = checkpoint.and_then(|checkpoint| checkpoint.repositories.get(repository)?.bundle);
        let bundle = bundle.ok_or_else(|| Status::not_found("the job that this grant verifies has no such bundle"))?;
        Ok((bundle.size, self.chunks(caller, run.id, bundle)))
    }

    pub async fn download(
        &self,
        caller: &Caller,
        request: muster::DownloadRequest,
    ) -> Result<BoxStream<muster::Chunk>> {
        accept(caller, Need::Worker, &request)?;
        let (work, node) = self.leased_node(caller, &request.work_id).await?;
        let blob = part(needed_by(&node), &request.part_id)?;
        Ok(self.chunks(caller, work.run, blob))
    }

    pub async fn upload(
        &self,
        caller: &Caller,
        mut messages: Streaming<muster::UploadRequest>,
    ) -> Result<muster::UploadResponse> {
        permit(caller, Need::Worker)?;
        let first = messages.message().await?.ok_or_else(|| invalid("work_id", "the upload is empty"))?;
        let (work, node) = self.leased_node(caller, &first.work_id).await?;
        if !matches!(step(&node), Some(Step::Turn | Step::Merge)) {
            return Err(Status::failed_precondition("only a turn or a merge makes a checkpoint"));
        }
        // In a task of its own, so that the chunks are discarded even when the worker hangs up.
        let store = self.store.clone();
        let stored = self.tasks.spawn(Turns::passed_to(async move {
            let mut blob = Blob { id: Uuid::now_v7(), size: 0 };
            let (mut data, mut chunk) = (Some(first.data), 0);
            let written = async {
                while let Some(piece) = data {
                    blob.size += piece.len() as u64;
                    if blob.size > CHECKPOINT_BYTES {
                        let limit = CHECKPOINT_BYTES >> 20;
                        return Err(Status::resource_exhausted(format!("a checkpoint may be at most {limit} MiB")));
                    }
                    for piece in piece.chunks(CHUNK_BYTES) {
                        store.write_chunk(work.run, blob.id, chunk, piece.to_vec()).await?;
                        chunk += 1;
                    }
                    data = messages.message().await?.map(|message| message.data);
                }
                Ok(())
            };
            let written = written.await;
            if written.is_err() {
                store.discard_upload(work.run, blob.id).await.ok();
            }
            written.map(|()| blob)
        }));
        let blob = stored.await.map_err(|error| Status::internal(error.to_string()))??;
        Ok(muster::UploadResponse { part: Some(view::part(blob)) })
    }

    /// The node whose work the calling worker holds under this lease.
    pub(super) async fn leased_node(&self, caller: &Caller, work_id: &str) -> Result<(WorkId, NodeState)> {
        let work: WorkId = parse("work_id", work_id)?;
        let (run, index) = self.leased_run(caller, work).await?;
        Ok((work, run.nodes[index].clone()))
    }

    fn chunks(&self, caller: &Caller, run: RunId, blob: Blob) -> BoxStream<muster::Chunk> {
        let chunks = self.store.read_blob(run, blob).map_ok(|data| muster::Chunk { data: data.into() });
        self.interruptible(caller, chunks.map_err(Status::from))
    }
}

fn step(node: &NodeState) -> Option<Step> {
    node.work.as_ref().map(|work| work.step)
}

/// The parts that the node's work is about. The agent's own state is only for its next turn.
fn needed_by(node: &NodeState) -> impl Iterator<Item = Blob> {
    let job = node.landing.as_ref().map(|landing| &landing.candidate).or(node.job.as_ref());
    let (checkpoint, step) = (job.and_then(|job| job.checkpoint.as_ref()), step(node));
    let tips = match step {
        Some(Step::Turn) => job.map(|job| &job.others),
        Some(Step::Review) => node.gate.as_ref().map(|gate| &gate.tips),
        Some(Step::Merge) => node.landing.as_ref().map(|landing| &landing.tips),
        _ => None,
    };
    let state = checkpoint.and_then(|checkpoint| checkpoint.state).filter(|_| step == Some(Step::Turn));
    let others = tips.into_iter().flatten().filter_map(|tip| tip.commits.bundle);
    checkpoint.into_iter().flat_map(|checkpoint| checkpoint.bundles()).chain(state).chain(others)
}

fn part(mut parts: impl Iterator<Item = Blob>, id: &str) -> Result<Blob> {
    let id: Uuid = parse("part_id", id)?;
    parts.find(|blob| blob.id == id).ok_or_else(|| Status::not_found("the job's latest checkpoint has no such part"))
}
