//! The part of a Loop's node that is only computed. It blocks.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tonic::Status;

use crate::{
    api::{error::Result, ops::Ops, view},
    engine::{Brief, Outcome, Task},
    plan::{
        Evaluation, Excerpt, Input, NodeIndex, NodeKind, Scope,
        loops::{
            Items,
            params::{Gate, Params},
        },
    },
    store::Attachments,
    types::{
        limits::{MIB, OUTPUT_BYTES},
        tally::Tally,
    },
};

pub enum Filled {
    Output(String),
    Abort,
    /// With their excerpt, as JSON.
    Items(Items, String),
    Params {
        params: Box<Params>,
        outputs: BTreeMap<NodeIndex, Value>,
        item: Option<Value>,
    },
}

fn unusable(error: impl ToString) -> Status {
    Status::failed_precondition(error.to_string())
}

/// An `item` comes with the excerpt that takes the place of `inputs` and `previous`.
pub fn fill(
    brief: &Brief,
    inputs: &BTreeMap<NodeIndex, Input>,
    item: Option<(Arc<str>, Arc<str>)>,
    previous: Option<Arc<str>>,
) -> Result<Filled> {
    let (plan, written) = (&*brief.plan, brief.written());
    let NodeKind::Loop(node) = &plan.nodes[written].kind else {
        return Err(Status::internal("this is no Loop's node"));
    };
    let mut tally = Tally::default();
    let mut parse = |what: &str, json: &str| {
        tally
            .parse::<Value>(&*crate::types::json::exact(json))
            .map_err(|error| unusable(format!("{what} cannot be used: {error}")))
    };
    let outputs = inputs.iter().filter_map(|(&from, input)| Some((from, input.output.as_deref()?)));
    let outputs =
        outputs.map(|(from, json)| Ok((from, parse(&format!("the output of `{}`", plan.nodes[from].id), json)?)));
    let mut outputs = outputs.collect::<Result<BTreeMap<_, _>>>()?;
    let (item, excerpt) = item.unzip();
    let item = item.map(|json| parse("its item", &json)).transpose()?;
    let mut previous = previous.map(|json| parse("the last run's outputs", &json)).transpose()?;
    if let Some(json) = excerpt {
        let excerpt: Excerpt = serde_json::from_str(&json).map_err(unusable)?;
        outputs.extend(excerpt.outputs.into_iter().filter_map(|(id, output)| Some((*plan.index.get(&*id)?, output))));
        previous = excerpt.previous;
    }
    let (variables, previous) = (&brief.origin.variables, previous.as_ref());
    let scope = Scope { variables, outputs: &outputs, item: item.as_ref(), previous };
    if node.has_for_each && item.is_none() {
        return Ok(Filled::Items(node.items(&scope).map_err(unusable)?, json!(node.excerpt(plan, &scope)).to_string()));
    }

    let evaluation = Evaluation { plan, node: written, run: brief.id.run, variables, inputs, previous };
    Ok(match node.params(&scope).map_err(unusable)? {
        Params::Transform(mut transform) => {
            let only_input = || match plan.nodes[written]
                .inputs
                .iter()
                .filter_map(|edge| outputs.remove(&edge.from))
                .collect::<Vec<_>>()
                .as_mut_slice()
            {
                [only] => Ok(only.take()),
                _ => Err(unusable("it does not have exactly one input, so it needs `items`")),
            };
            let items = transform.items.take().map_or_else(only_input, Ok)?;
            Filled::Output(evaluation.transform(&transform, items).map_err(unusable)?)
        }
        Params::Gate(Gate::KillSwitch { when }) => {
            match when.map(|when| evaluation.holds("`when`", &when)).transpose().map_err(unusable)? {
                Some(false) => Filled::Output(json!({"tripped": false}).to_string()),
                _ => Filled::Abort,
            }
        }
        params => Filled::Params { params: Box::new(params), outputs, item },
    })
}

/// The output of a `for_each`, from those of its items in order, or of an agent with tools, from its reply.
pub async fn gather(ops: &Ops, brief: &Brief) -> Result<(Outcome, Attachments)> {
    let (store, run) = (&ops.store, brief.id.run);
    let (json, summary) = match (brief.task.as_deref(), &brief.job) {
        (Some(Task::Each(each)), _) => {
            let mut json = String::from("[");
            for output in brief.outputs.values() {
                json.extend([if json.len() > 1 { "," } else { "" }, &view::output_json(store, run, output).await?]);
                if json.len() > OUTPUT_BYTES {
                    return Err(unusable(format!(
                        "its results together are over the limit of {} MiB",
                        OUTPUT_BYTES / MIB
                    )));
                }
            }
            let count = format!("{} item{}", each.items.len(), if each.items.len() == 1 { "" } else { "s" });
            (
                json + "]",
                if each.dropped > 0 { format!("{count}; {} more dropped by max_items", each.dropped) } else { count },
            )
        }
        (Some(Task::Job(task)), Some(job)) => {
            let reply = store.read_text(run, job.handoff.as_ref().unwrap_or(&"".into())).await?;
            let output = match &task.output_schema {
                Some(schema) => {
                    let schema = serde_json::from_str(&store.read_text(run, schema).await?).map_err(unusable)?;
                    crate::types::answer::fitted(&reply, &schema).map_err(unusable)?
                }
                None => json!(reply),
            };
            (output.to_string(), format!("answered in job {}", job.id))
        }
        _ => return Err(Status::internal("this node has no output to gather")),
    };
    let mut attachments = Attachments::default();
    Ok((Outcome::Ran { output: Some(attachments.text(json)), summary, error: None }, attachments))
}
