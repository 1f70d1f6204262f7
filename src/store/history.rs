//! A run's stored events, and the fold that turns them back into the run.

use std::{borrow::Cow, collections::HashMap};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Select};
use serde::{Deserialize, Serialize};

use super::{Error, Result, Store, dialect::PER_STATEMENT, entity::event};
use crate::{
    engine::{Changes, CommandId, Event, Run},
    types::{RunId, Timestamp},
};

const ROWS_PER_READ: u64 = 1_000;

/// The body of a row of `events`.
#[derive(Serialize, Deserialize)]
struct Commit<'a> {
    at: Timestamp,
    commands: Cow<'a, [CommandId]>,
    events: Cow<'a, [Event]>,
}

pub(super) fn encode(changes: &Changes, at: Timestamp) -> Vec<u8> {
    let commit = Commit { at, commands: changes.commands.as_slice().into(), events: changes.events.as_slice().into() };
    serde_json::to_vec(&commit).expect("events have only text keys")
}

fn unreadable(row: &event::Model, cause: impl ToString) -> Error {
    Error::Unreadable(format!("run {}, event {}: {}", row.run, row.seq, cause.to_string()))
}

fn decode(row: &event::Model) -> Result<Commit<'static>> {
    serde_json::from_slice(&row.body).map_err(|error| unreadable(row, error))
}

/// With the time of their commit.
pub(super) fn events_in(row: &event::Model) -> Result<(Timestamp, Vec<Event>)> {
    decode(row).map(|commit| (commit.at, commit.events.into_owned()))
}

pub(super) fn rows_after(id: RunId, seq: u64) -> Select<event::Entity> {
    let rows = event::Entity::find().filter(event::Column::Run.eq(id.0));
    rows.filter(event::Column::Seq.gt(seq as i64)).order_by_asc(event::Column::Seq)
}

impl Store {
    /// Run by run, each from its start.
    pub(super) async fn event_rows(&self, ids: &[RunId]) -> Result<Vec<event::Model>> {
        let query = event::Entity::find().filter(event::Column::Run.is_in(ids.iter().map(|id| id.0)));
        Ok(query.order_by_asc(event::Column::Run).order_by_asc(event::Column::Seq).all(self.reader()).await?)
    }

    /// The run as stored at this moment, read from its start. What may be asked for often takes [`Self::read_run`].
    pub async fn load_run(&self, id: RunId) -> Result<Option<Run>> {
        self.load_runs(&[id]).await?.remove(&id).transpose()
    }

    /// Those of `ids` that exist. A run that cannot be read does not keep the others from loading.
    pub async fn load_runs(&self, ids: &[RunId]) -> Result<HashMap<RunId, Result<Run>>> {
        let mut runs = HashMap::new();
        for ids in ids.chunks(PER_STATEMENT) {
            let rows = self.event_rows(ids).await?;
            for rows in rows.chunk_by(|a, b| a.run == b.run) {
                let mut run = None;
                match self.fold(&mut run, rows, |_, _, _| {}).await {
                    Err(error @ Error::Unavailable(_)) => return Err(error),
                    folded => runs.extend(folded.map(|()| run).transpose().map(|run| (RunId(rows[0].run), run))),
                }
            }
        }
        Ok(runs)
    }

    /// Applies some of the events that follow `run`, or that begin it, and shows each with the run after it.
    /// Returns whether more may be stored.
    pub async fn follow(
        &self,
        id: RunId,
        run: &mut Option<Run>,
        show: impl FnMut(&Run, &Event, Timestamp),
    ) -> Result<bool> {
        let rows =
            rows_after(id, run.as_ref().map_or(0, |run| run.seq)).limit(ROWS_PER_READ).all(self.reader()).await?;
        self.fold(run, &rows, show).await?;
        Ok(rows.len() as u64 == ROWS_PER_READ)
    }

    pub(super) async fn fold(
        &self,
        run: &mut Option<Run>,
        rows: &[event::Model],
        mut show: impl FnMut(&Run, &Event, Timestamp),
    ) -> Result<()> {
        for row in rows {
            let commit = decode(row)?;
            if let (None, Some(Event::Started(origin))) = (&run, commit.events.first()) {
                *run = Some(Run::new(RunId(row.run), origin.clone(), self.plan(&origin.plan).await?));
            }
            let run = run.as_mut().filter(|run| run.seq as i64 + 1 == row.seq);
            let run = run.ok_or_else(|| unreadable(row, "the event before it is missing"))?;
            run.remember(&commit.commands);
            for event in commit.events.iter() {
                run.apply(event, commit.at).map_err(|error| unreadable(row, error))?;
                show(run, event, commit.at);
            }
        }
        Ok(())
    }
}
