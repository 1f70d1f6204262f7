//! Names and describes the spans that a commit has ended.

use std::borrow::Cow;

use opentelemetry::KeyValue;

use crate::{
    engine::{Run, Span, Spent, Subject},
    telemetry::Finished,
};

pub(super) fn describe(run: &Run, span: &Span) -> Finished {
    let node = span.node.map(|index| run.plan.nodes[index].id.to_string());
    let mut attributes = vec![
        KeyValue::new("muster.tenant", run.origin.tenant.to_string()),
        KeyValue::new("muster.run.id", run.id.to_string()),
        KeyValue::new("muster.outcome", span.outcome),
    ];
    attributes.extend(node.clone().map(|node| KeyValue::new("muster.node.id", node)));
    let spending = |spent: Spent| {
        let tokens = i64::try_from(spent.tokens).unwrap_or(i64::MAX);
        [KeyValue::new("muster.tokens", tokens), KeyValue::new("muster.cost_usd", spent.cost.usd())]
    };
    let (name, details): (Cow<'static, str>, _) = match span.of {
        Subject::Run(spent) => ("run".into(), spending(spent)),
        Subject::Node(spent) => (format!("node {}", node.unwrap_or_default()).into(), spending(spent)),
        Subject::Pass { job, number } => (
            format!("pass {number}").into(),
            [KeyValue::new("muster.job.id", job.to_string()), KeyValue::new("muster.pass", number as i64)],
        ),
        Subject::Lease { id, step, holder } => (
            Cow::Borrowed(step.into()),
            [
                KeyValue::new("muster.work.id", id.to_string()),
                KeyValue::new("muster.worker.id", holder.worker.to_string()),
            ],
        ),
    };
    attributes.extend(details);
    // A rejected pass is the verifier at work, and no error.
    let failure = Some(span.outcome).filter(|outcome| matches!(*outcome, "failed" | "lost" | "error"));
    let Span { own, parent, began_at, ended_at, .. } = *span;
    Finished { own, parent, name, began_at, ended_at, attributes, failure }
}
