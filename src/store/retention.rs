//! Deleting what has grown old. Every step can be repeated, so any replica may take it, and be killed in the middle.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use sea_orm::{
    ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    sea_query::{Expr, ExprTrait},
};
use tokio::time::sleep;
use uuid::Uuid;

use super::{
    Error, Firing, FiringState, Result, Store,
    audit::{self, record},
    board::ticket,
    dialect,
    entity::{blob, event, job, run},
    firings::firing,
    schema, tallies,
    transcripts::entry,
};
use crate::{
    engine::{Event, Run, Text},
    types::RunId,
};

const EVERY: Duration = Duration::from_mins(10);
/// Runs in one step. Few, because on SQLite commits wait behind it.
const BATCH: u64 = 50;
/// A column of `runs` that only this file uses.
const BLOBS_GONE: &str = "blobs_gone";

/// How long each thing is kept. `None`: for ever.
#[derive(Debug, Clone, Copy, Default)]
pub struct Retention {
    /// From a run's end.
    pub runs: Option<Duration>,
    /// The checkpoints and transcripts of a run, from its end.
    pub blobs: Option<Duration>,
    pub audit: Option<Duration>,
}

impl Retention {
    /// A deleted run has no fence, so by then no replica may still have it in its cache.
    pub const SHORTEST: Duration = Duration::from_hours(1);
}

impl Store {
    pub(super) async fn enforce_retention(self: Arc<Self>) {
        loop {
            if let Err(error) = self.delete_what_is_old().await {
                tracing::warn!(%error, "cannot delete what is past its retention; trying again later");
            }
            sleep(EVERY).await;
        }
    }

    async fn delete_what_is_old(&self) -> Result<()> {
        let Retention { runs, blobs, audit } = self.settings.retention;
        let ended_before = |age| run::Column::EndedAt.lt((self.now() - age).0);
        let (mut deleted, mut thinned, mut records) = (0, 0, 0);
        if let Some(old) = runs.map(ended_before) {
            let mut last = None;
            while let Some(runs) = self.next_runs(&old, &mut last).await? {
                self.delete_runs(&runs).await?;
                deleted += runs.len();
            }
        }
        if let Some(old) = blobs.map(ended_before) {
            let (old, mut last) = (old.and(Expr::col(BLOBS_GONE).not()), None);
            while let Some(runs) = self.next_runs(&old, &mut last).await? {
                self.delete_blobs(&runs).await?;
                thinned += runs.len();
            }
        }
        self.forget_old_firings().await?;
        if let Some(age) = audit {
            records = self.delete_audit(age).await?;
        }
        if runs.or(blobs).or(audit).is_some() {
            tracing::info!(
                "retention: deleted {deleted} runs, the blobs of {thinned} runs and {records} audit records"
            );
        }
        Ok(())
    }

    /// In the order of the key, so that one pass reads the table once and needs no index that commits would pay for.
    async fn next_runs(&self, wanted: &Expr, last: &mut Option<Uuid>) -> Result<Option<Vec<Uuid>>> {
        let query = run::Entity::find().select_only().column(run::Column::Id).filter(wanted.clone());
        let query = query.apply_if(*last, |query, last| query.filter(run::Column::Id.gt(last)));
        let ids: Vec<Uuid> = query.order_by_asc(run::Column::Id).limit(BATCH).into_tuple().all(self.reader()).await?;
        *last = ids.last().copied();
        Ok(last.map(|_| ids))
    }

    async fn delete_runs(&self, runs: &[Uuid]) -> Result<()> {
        let ids = || runs.iter().copied();
        let blobs = blob::Entity::find().select_only().columns([blob::Column::Run, blob::Column::Id]).distinct();
        let blobs = blobs.filter(blob::Column::Run.is_in(ids())).into_tuple::<(Uuid, Uuid)>();
        let kept = self.blobs_of_tickets(runs).await?;
        for (run, id) in blobs.all(self.reader()).await?.into_iter().filter(|(_, id)| !kept.contains(id)) {
            self.discard_upload(RunId(run), id).await?;
        }
        entry::Entity::delete_many().filter(entry::Column::Run.is_in(ids())).exec(self.writer()).await?;

        let jobs = job::Entity::find().filter(job::Column::Run.is_in(ids())).all(self.reader()).await?;
        let rows = run::Entity::find().filter(run::Column::Id.is_in(ids())).all(self.reader()).await?;
        let transaction = schema::lock(&self.database).await?;
        // A job's row is also the record of its close, which has a retention of its own.
        let closes = jobs.into_iter().filter(|job| job.closed_at.is_some()).map(audit::close);
        dialect::insert_missing(&transaction, closes.collect()).await?;
        job::Entity::delete_many().filter(job::Column::Run.is_in(ids())).exec(&transaction).await?;
        let verdicts = firing::Column::Id.is_in(ids().map(|run| Firing::id_after(RunId(run))));
        let verdicts = verdicts
            .and(firing::Column::Cause.is_null())
            .and(firing::Column::State.ne(FiringState::Started.to_string()));
        firing::Entity::delete_many().filter(verdicts).exec(&transaction).await?;
        event::Entity::delete_many().filter(event::Column::Run.is_in(ids())).exec(&transaction).await?;
        run::Entity::delete_many().filter(run::Column::Id.is_in(ids())).exec(&transaction).await?;
        tallies::forget(&transaction, &rows).await?;
        Ok(transaction.commit().await?)
    }

    /// A ticket outlives the run that it followed, among whose blobs its long texts are.
    async fn blobs_of_tickets(&self, runs: &[Uuid]) -> Result<BTreeSet<Uuid>> {
        let tickets = ticket::Entity::find().filter(ticket::Column::Run.is_in(runs.iter().copied()));
        let texts =
            tickets.all(self.reader()).await?.into_iter().flat_map(|row| [Some(row.body), row.handoff]).flatten();
        let blobs = texts.filter_map(|json| match serde_json::from_slice::<Text>(&json) {
            Ok(Text::Stored { blob, .. }) => Some(blob.id),
            _ => None,
        });
        Ok(blobs.collect())
    }

    /// Outputs and reports stay, however long they are.
    async fn delete_blobs(&self, runs: &[Uuid]) -> Result<()> {
        for &id in runs {
            let (mut run, mut parts) = (None, BTreeSet::new());
            loop {
                match self.follow(RunId(id), &mut run, |run, event, _| parts.extend(checkpoint_parts(run, event))).await
                {
                    Ok(true) => {}
                    Err(error @ Error::Unavailable(_)) => return Err(error),
                    // A run that cannot be read must not keep the others' blobs.
                    Ok(false) | Err(_) => break,
                }
            }
            for part in parts {
                self.discard_upload(RunId(id), part).await?;
            }
        }
        let ids = || runs.iter().copied();
        entry::Entity::delete_many().filter(entry::Column::Run.is_in(ids())).exec(self.writer()).await?;
        let done = run::Entity::update_many().col_expr(BLOBS_GONE, Expr::value(true));
        done.filter(run::Column::Id.is_in(ids())).exec(self.writer()).await?;
        Ok(())
    }

    /// Records of tokens stay, since a token is revoked by the id that they show.
    async fn delete_audit(&self, age: Duration) -> Result<u64> {
        let old = record::Column::At.lt((self.now() - age).0).and(record::Column::Object.not_like("token/%"));
        Ok(record::Entity::delete_many().filter(old).exec(self.writer()).await?.rows_affected)
    }
}

/// Of the job that `event` is about, as it stands after the event.
fn checkpoint_parts(run: &Run, event: &Event) -> Vec<Uuid> {
    let Event::Node(node, _) = event else { return Vec::new() };
    let checkpoint = run.nodes[run.plan.index[node]].job.iter().flat_map(|job| &job.checkpoint);
    let parts =
        checkpoint.flat_map(|each| each.repositories.values().map(|commits| commits.bundle).chain([each.state]));
    parts.flatten().map(|blob| blob.id).collect()
}
