//! Loops that run by themselves.
//!
//! A schedule, a webhook, an event or the end of a goal's run first becomes a stored firing. This task settles them.
//! Every replica runs it, and any step may be taken twice: the store lets one replica place a firing, and the firing
//! has already chosen its run's id.

mod abandoned;
mod authors;
mod firing;
mod goal;
mod own_writes;
mod payload;
pub(super) mod signature;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Code;

use super::{error::Result, ops::Ops};
use crate::store::{Cause, Firing, FiringState};

const POLL: Duration = Duration::from_secs(1);

const LOOPS_AT_ONCE: usize = 8;
/// One Loop's share of a pass, so that a flood or a slow filter holds up no other.
const SHARE: (u64, Duration) = (256, Duration::from_secs(1));

/// What becomes of a firing.
enum Verdict {
    Settled(FiringState, String),
    /// It waits for a worker's answer, or another replica has it.
    Later,
}

impl Verdict {
    const STARTED: Self = Self::Settled(FiringState::Started, String::new());

    fn skipped(why: impl Into<String>) -> Self {
        Self::Settled(FiringState::Skipped, why.into())
    }
}

/// Until `armed` is cancelled, only goals go on. It ends when the server stops.
pub async fn run(ops: Ops, armed: CancellationToken) {
    let passes = async {
        loop {
            let wait = pass(&ops, armed.is_cancelled()).await.unwrap_or_else(|status| {
                tracing::debug!(%status, "cannot look for firings");
                POLL
            });

            timeout(wait, ops.store.firing_stored()).await.ok();
        }
    };
    ops.stopping.run_until_cancelled(passes).await;
}

/// Returns how long to wait for the next.
async fn pass(ops: &Ops, armed: bool) -> Result<Duration> {
    let due = if armed { ops.store.fire_schedules().await? } else { None };
    let loops = stream::iter(ops.store.loops_with_open_firings(!armed).await?);
    let shares = loops.map(|(tenant, name)| settle_some(ops, tenant, name, !armed)).buffer_unordered(LOOPS_AT_ONCE);
    let shares: Vec<_> = shares.collect().await;
    shares.iter().filter_map(|share| share.as_ref().err()).for_each(|status| tracing::warn!(%status, "a firing waits"));
    if shares.iter().any(|settled| matches!(settled, Ok(true))) {
        return Ok(Duration::ZERO);
    }
    Ok(due.map_or(POLL, |due| due.since(ops.store.now()).min(POLL)))
}

/// Takes a Loop's firings in order, and returns whether it settled any.
async fn settle_some(ops: &Ops, tenant: String, name: String, only_goals: bool) -> Result<bool> {
    let (began, mut any) = (Instant::now(), false);
    for id in ops.store.open_firings(&tenant, &name, only_goals, SHARE.0).await? {
        let Some(firing) = ops.store.firing(id).await? else { continue };
        if let Verdict::Settled(state, detail) = decide(ops, &firing).await? {
            if let Some(Cause::Goal { after }) = firing.cause {
                goal::conclude(ops, after, state).await?;
            }
            ops.store.settle_firing(&firing, state, &detail).await?;
            any = true;
        }
        if any && began.elapsed() > SHARE.1 {
            break;
        }
    }
    Ok(any)
}

/// Fails only for what may pass by itself.
async fn decide(ops: &Ops, firing: &Firing) -> Result<Verdict> {
    let Some(cause) = &firing.cause else { return Ok(Verdict::Later) };
    if firing.state == FiringState::Admitted && ops.store.is_listed(&firing.tenant, firing.run).await? {
        return Ok(Verdict::STARTED);
    }
    let decided = match cause {
        Cause::Goal { after } => goal::go_on(ops, firing, *after).await,
        Cause::Abandonment { run } => abandoned::close_requests(ops, firing, *run).await,
        _ => firing::start(ops, firing, cause).await,
    };
    decided.or_else(|status| match status.code() {
        Code::Unavailable | Code::Aborted => Err(status),
        // Another replica started it, from a later version of the Loop.
        Code::AlreadyExists => Ok(Verdict::STARTED),
        _ => {
            tracing::warn!(tenant = %firing.tenant, name = %firing.name, "a Loop cannot run: {}", status.message());
            Ok(Verdict::Settled(FiringState::Refused, status.message().to_owned()))
        }
    })
}
