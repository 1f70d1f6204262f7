//! For the tests that play the engine: whatever happens to a run, its spans make one tree.

use std::collections::BTreeSet;

use musterd::{
    engine::{Origin, Span},
    types::Trace,
};

const CALLER: Trace = Trace { id: uuid::Uuid::max(), span: 1 };

pub fn traced(origin: Origin) -> Origin {
    Origin { trace: Some(CALLER), ..origin }
}

/// `spans` are all those of a run that has ended, in the order of their ends.
#[track_caller]
pub fn assert_one_tree(spans: &[Span]) {
    let mut still_open = BTreeSet::from([CALLER.span]);
    for span in spans.iter().rev() {
        assert!(still_open.contains(&span.parent.span), "its parent ended first, or never: {span:?}");
        assert!(still_open.insert(span.own.span), "it ended twice: {span:?}");
    }
    assert_eq!(spans.iter().filter(|span| span.parent == CALLER).count(), 1);
}
