//! Each operation, once: it checks the caller, checks the request, and does the work in the caller's tenant.

mod acts;
mod admission;
mod audit;
mod banks;
pub(super) mod board;
mod calls;
mod checkpoints;
mod components;
mod connector_admission;
mod console_sessions;
mod conversations;
mod credentials;
mod definitions;
mod delegation;
mod drafts;
mod families;
mod findings;
mod follow;
mod gates;
mod inspection;
mod jobs;
mod launch;
mod layouts;
mod leasing;
mod loop_admission;
pub(super) mod loops;
mod masks;
mod member_inputs;
mod member_turns;
mod members;
mod metering;
mod missions;
mod offers;
mod opening;
mod permissions;
mod results;
mod runs;
pub(super) mod secrets;
mod sessions;
pub(super) mod settings;
pub(super) mod sign_in;
mod subscriptions;
mod targets;
mod tenant;
mod tokens;
mod transcripts;
mod waits;
pub(super) mod workspace;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Code, Status, codegen::BoxStream};

pub use self::{
    console_sessions::SESSION_LIFETIME,
    conversations::{Conversation, Said},
    drafts::Choices,
    inspection::Inspection,
};
use super::{
    error::{Result, invalid, violations},
    shares::Shares,
};
use crate::{
    auth::{Caller, Key, Need, permit},
    proto::rules,
    store::Store,
    types::Timestamp,
};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;

#[derive(Clone)]
pub struct Ops {
    pub store: Arc<Store>,
    pub key: Arc<Key>,
    pub address: SocketAddr,
    /// Whether `address` speaks TLS.
    pub secure: bool,
    /// Without a final slash.
    pub public_url: Option<String>,
    pub started_at: Timestamp,
    /// The server is not ready any more, but still serves.
    pub draining: CancellationToken,
    pub stopping: CancellationToken,
    /// What a stopping server waits for.
    pub tasks: TaskTracker,
    pub masks: masks::Masks,
    pub attempts: metering::Attempts,
    pub seeds: Arc<settings::Seeds>,
    pub shares: Arc<Shares>,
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

/// For the methods that page by position: how many items to skip, and how many to take.
fn window(offset: i32, limit: i32) -> Result<(usize, usize)> {
    let count = |field, number| usize::try_from(number).map_err(|_| invalid(field, "must be at least 0"));
    count("limit", limit)?;
    Ok((count("offset", offset)?, page_size(limit)))
}

/// The first `size` items, and the token of the last if more follow.
fn page<T>(items: impl IntoIterator<Item = T>, size: usize, token: impl Fn(&T) -> String) -> (Vec<T>, String) {
    let mut items = items.into_iter();
    let page: Vec<_> = items.by_ref().take(size).collect();
    let next = items.next().and(page.last()).map(token).unwrap_or_default();
    (page, next)
}

impl Ops {
    /// What links to this server start with. `reached_at` is where the one who is given the link has found it.
    pub fn url(&self, reached_at: Option<String>) -> String {
        let own = || format!("{}://{}", if self.secure { "https" } else { "http" }, self.address);
        self.public_url.clone().or(reached_at).unwrap_or_else(own)
    }

    /// Says why, once a long call must end: the server is stopping, or the caller's token has expired or been revoked.
    pub fn interruption(&self, caller: &Caller) -> impl Future<Output = Status> + use<> {
        self.interruption_unless(caller, |_| Ok(()))
    }

    /// The same, or once `check` fails. It is asked whenever the catalog changes, with a caller that has the new one.
    pub fn interruption_unless<Check: Fn(&Caller) -> Result<()>>(
        &self,
        caller: &Caller,
        check: Check,
    ) -> impl Future<Output = Status> + use<Check> {
        let left = caller.expires.saturating_sub(self.store.now().seconds()).try_into().unwrap_or(0);
        let (stopping, mut catalogs) = (self.stopping.clone(), self.store.watch_catalog(&caller.tenant));
        let mut caller = caller.clone();
        let withdrawn = async move {
            loop {
                let seen = caller.catalog.revision;
                let newer = catalogs.wait_for(|catalog| catalog.revision > seen).await.map(|catalog| catalog.clone());
                caller.catalog = newer.ok()?;
                if let Err(refusal) = caller.stands(&caller.catalog).and_then(|()| check(&caller)) {
                    return Some(refusal);
                }
            }
        };
        async move {
            match stopping.run_until_cancelled(tokio::time::timeout(Duration::from_secs(left), withdrawn)).await {
                Some(Ok(Some(refusal))) => refusal,
                Some(Err(_)) => Caller::expired(),
                Some(Ok(None)) | None => Status::unavailable("the server is stopping"),
            }
        }
    }

    /// `items`, until they end or the call is interrupted.
    fn interruptible<T: Send + 'static>(
        &self,
        caller: &Caller,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> BoxStream<T> {
        self.interruptible_unless(caller, |_| Ok(()), items)
    }

    /// The same, for a stream that takes a right which can be revoked. `check` asks for that right.
    fn interruptible_unless<T: Send + 'static>(
        &self,
        caller: &Caller,
        check: impl Fn(&Caller) -> Result<()> + Send + 'static,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> BoxStream<T> {
        let items = items.boxed().take_until(Box::pin(self.interruption_unless(caller, check)));
        Box::pin(stream::unfold(items, async |mut items| {
            let item = items.next().await.or_else(|| items.take_result().map(Err))?;
            Some((item, items))
        }))
    }
}
