//! Preparing a Loop's node: its params are filled in, and then checked and authorized just as literals were at the start.

mod board;
mod computed;
mod job;
mod merge;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;
use tonic::Status;

use self::computed::Filled;
pub use self::computed::gather;
use super::{error::Result, evaluator::blocking, ops::Ops};
use crate::{
    auth::Caller,
    engine::{Brief, Each, Origin, Outcome, Task, Text},
    plan::{
        Input, NodeIndex,
        loops::params::{Gate, Params},
    },
    store::Attachments,
    types::{
        Principal,
        limits::CENTURY,
        service::{Provider, SinkOperation},
    },
};

const REVIEW_ROUNDS: u32 = 3;

struct Preparation<'a> {
    ops: &'a Ops,
    brief: &'a Brief,

    /// The banks and protections that the params name.
    bound: Origin,
    /// Of the nodes that it reads, and of its inputs.
    outputs: BTreeMap<NodeIndex, Value>,
    item: Option<Value>,
    attachments: Attachments,
}

pub async fn prepare(
    ops: &Ops,
    brief: Arc<Brief>,
    inputs: BTreeMap<NodeIndex, Input>,
) -> Result<(Outcome, Attachments)> {
    let read = async |text: Option<&Text>| match text {
        Some(text) => ops.store.read_text(brief.id.run, text).await.map(Some),
        None => Ok(None),
    };
    let previous = brief.origin.firing.as_ref().and_then(|firing| firing.previous.as_ref());
    let (previous, excerpt) =
        (read(previous.filter(|_| brief.excerpt.is_none())).await?, read(brief.excerpt.as_ref()).await?);
    let (item, shared) = (read(brief.item.as_ref()).await?, brief.clone());
    let mut attachments = Attachments::default();
    let (params, outputs, item) = match blocking(move || computed::fill(&shared, &inputs, item.zip(excerpt), previous))
        .await?
    {
        Filled::Params { params, outputs, item } => (*params, outputs, item),
        Filled::Abort => return Ok((Outcome::Abort, attachments)),
        Filled::Output(json) => return Ok((Outcome::Output(attachments.text(json)), attachments)),
        Filled::Items(all, excerpt) => {
            let items = all.items.iter().map(|item| attachments.text(item.to_string())).collect();
            let each =
                Each { items, excerpt: attachments.text(excerpt), dropped: all.dropped, concurrency: all.concurrency };
            return Ok((Outcome::Prepared(Arc::new(Task::Each(each))), attachments));
        }
    };
    let catalog = ops.store.recent_catalog(&brief.origin.tenant, brief.origin.revision).await?;
    let starter = Caller::starter_of(&brief.origin, catalog)?;
    let bound = ops.admit_params(&starter, &brief, &params).await?;
    let mut preparation = Preparation { ops, brief: &brief, bound, outputs, item, attachments };
    Ok((preparation.outcome(params).await?, preparation.attachments))
}

impl Preparation<'_> {
    async fn outcome(&mut self, params: Params) -> Result<Outcome> {
        Ok(Outcome::Prepared(Arc::new(match &params {
            Params::Source(source) if source.provider == Provider::Kanban => return self.read_board(source).await,
            Params::Sink(sink) if sink.operation == SinkOperation::Merge => Task::Merge(Box::new(self.merge(sink)?)),
            Params::Sink(sink) if sink.provider == Provider::Kanban => return self.write_board(sink).await,
            Params::Subticket(subticket) => Task::Job(Box::new(self.subticket(subticket).await?)),
            Params::Agent(agent) if agent.sandbox == Some(false) => Task::Job(Box::new(self.tooled_agent(agent)?)),
            Params::Gate(Gate::HumanApproval { message, approvers, timeout_s }) => Task::Approval {
                message: self.attachments.text(message.clone().unwrap_or_default()),
                approvers: approvers.iter().map(|name| approver(name)).collect::<Result<_>>()?,
                timeout: timeout_s.map(seconds),
            },
            Params::Gate(Gate::AdversarialReview { max_rounds, .. }) => {
                Task::Review { params: self.stored(&params), max_rounds: max_rounds.unwrap_or(REVIEW_ROUNDS) }
            }
            _ => Task::Call(self.stored(&params)),
        })))
    }

    fn stored(&mut self, params: &Params) -> Text {
        self.attachments.text(serde_json::to_string(params).expect("all keys are text"))
    }

    /// The outputs of the nodes with an edge to this one, by id. An item of a `for_each` has none.
    fn inputs(&self) -> impl Iterator<Item = (&str, &Value)> {
        let plan = &self.brief.plan;
        let edges = plan.nodes[self.brief.node].inputs.iter();
        edges.filter_map(|edge| Some((&*plan.nodes[edge.from].id, self.outputs.get(&edge.from)?)))
    }
}

pub(super) fn approver(name: &str) -> Result<Principal> {
    let user = name.strip_prefix("user/").unwrap_or(name).parse();
    user.map(Principal::User)
        .map_err(|error| Status::failed_precondition(format!("an approver must be a user: {error}")))
}

pub(super) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).map_or(CENTURY, |time| time.min(CENTURY))
}
