//! Each operation, once: it checks the caller, checks the request, and does the work in the caller's tenant.

mod admission;
mod banks;
mod checkpoints;
mod jobs;
mod runs;
pub(super) mod secrets;
mod tenant;
mod tokens;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Code, Status, codegen::BoxStream};

use super::error::{Result, violations};
use crate::{
    auth::{Caller, Key, Need, permit},
    proto::rules,
    store::Store,
};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;

#[derive(Clone)]
pub struct Ops {
    pub store: Arc<Store>,
    pub key: Arc<Key>,
    pub address: SocketAddr,
    pub stopping: CancellationToken,
    /// What a stopping server waits for.
    pub tasks: TaskTracker,
}

/// The start of every operation.
fn accept(caller: &Caller, need: Need<'_>, request: &impl prost::Name) -> Result<()> {
    permit(caller, need)?;
    let broken = rules::check(request);
    if broken.is_empty() { Ok(()) } else { Err(violations(Code::InvalidArgument, &broken)) }
}

fn page_size(asked: i32) -> usize {
    usize::try_from(asked).ok().filter(|&asked| asked > 0).map_or(DEFAULT_PAGE, |asked| asked.min(MAX_PAGE))
}

/// The first `size` items, and the token of the last if more follow.
fn page<T>(items: impl IntoIterator<Item = T>, size: usize, token: impl Fn(&T) -> String) -> (Vec<T>, String) {
    let mut items = items.into_iter();
    let page: Vec<_> = items.by_ref().take(size).collect();
    let next = items.next().and(page.last()).map(token).unwrap_or_default();
    (page, next)
}

impl Ops {
    /// Says why, once a long call must end: the server is stopping, or the caller's token has expired.
    pub fn interruption(&self, caller: &Caller) -> impl Future<Output = Status> + use<> {
        let left = caller.expires.saturating_sub(self.store.now().seconds()).try_into().unwrap_or(0);
        let stopping = self.stopping.clone();
        async move {
            match stopping.run_until_cancelled(tokio::time::sleep(Duration::from_secs(left))).await {
                Some(()) => Caller::expired(),
                None => Status::unavailable("the server is stopping"),
            }
        }
    }

    /// `items`, until they end or the call is interrupted.
    fn interruptible<T: Send + 'static>(
        &self,
        caller: &Caller,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> BoxStream<T> {
        let items = items.boxed().take_until(Box::pin(self.interruption(caller)));
        Box::pin(stream::unfold(items, async |mut items| {
            let item = items.next().await.or_else(|| items.take_result().map(Err))?;
            Some((item, items))
        }))
    }
}
