//! Leasing work in answer to a call, for components and members written by others.

use std::time::Duration;

use tokio::sync::oneshot;
use tonic::{Code, Status};

use super::Ops;
use crate::{
    api::error::Result,
    auth::{Grant, permit_dispatch},
    engine::{Brief, Outcome, Release},
    store::{self, Attachments, Turns},
};

impl Ops {
    /// How long a call waits before it must again look after its holder. A stopping server waits for longer.
    pub(super) fn slice(&self) -> Duration {
        (self.store.settings.lease / 3).min(Duration::from_secs(2))
    }

    /// Runs `leasing` to its end, and gives the work back if the caller has hung up by then.
    pub(super) async fn hand_over<T: Send + 'static>(
        &self,
        leasing: impl Future<Output = Result<Option<(Brief, T)>>> + Send + 'static,
    ) -> Result<Option<T>> {
        let (ops, (caller, answer)) = (self.clone(), oneshot::channel());
        self.tasks.spawn(Turns::passed_to(async move {
            if let Err(Ok(Some((brief, _)))) = caller.send(leasing.await) {
                ops.give_back(&brief).await.ok();
            }
        }));
        let leased = answer.await.map_err(|_| Status::unavailable("the server is stopping"))??;
        Ok(leased.map(|(_, message)| message))
    }

    /// What `prepare` makes for the holder. `None`: the work may not or cannot be done, and has failed.
    pub(super) async fn dispatch<T>(
        &self,
        brief: &Brief,
        prepare: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let prepared = async {
            permit_dispatch(brief, &self.store.recent_catalog(&brief.origin.tenant, brief.origin.revision).await?)?;
            prepare.await
        };
        match prepared.await {
            Ok(message) => Ok(Some(message)),
            Err(status) if status.code() == Code::Unavailable => Err(status),
            Err(status) => {
                let failed = Outcome::Failed { message: status.message().to_owned(), retryable: false };
                self.answer_for_holder(brief, failed).await.map(|()| None)
            }
        }
    }

    pub(super) async fn answer_for_holder(&self, brief: &Brief, outcome: Outcome) -> Result<()> {
        let result = (outcome, Attachments::default());
        unless_overtaken(self.store.answer(&brief.origin.tenant, brief.holder.worker, brief.id, result).await)
    }

    /// For work that its holder never saw.
    pub(super) async fn give_back(&self, brief: &Brief) -> Result<()> {
        Ok(self.store.take_back(brief.holder.worker, vec![brief.id], Release::Returned).await?)
    }

    pub(super) async fn sign(&self, brief: &Brief, grant: Grant) -> Result<String> {
        let catalog = self.store.recent_catalog(&brief.origin.tenant, brief.origin.revision).await?;
        Ok(self.key.tokens.grant(grant, &catalog, self.store.now()).token)
    }
}

pub(super) fn unless_overtaken<T>(answer: store::Result<T>) -> Result<()> {
    match answer {
        Ok(_) | Err(store::Error::Refused(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
