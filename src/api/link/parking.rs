//! A quota parks its bank. Until the reset, the bank's turns on that model are put off instead of being sent.

use tonic::Status;

use super::Link;
use crate::{
    api::error::Result,
    engine::{Brief, Outcome, Pause, Step, TurnOutcome},
    plan::JobSpec,
    store::{Catalog, Parking},
    types::{BankId, WorkId, limits},
};

/// A quota is a model's, but a subscription's covers all of them.
fn key(catalog: &Catalog, bank: BankId, spec: &JobSpec) -> Option<String> {
    let bank = catalog.banks.get(&bank.to_string())?;
    let own = spec.model.as_ref().filter(|_| !bank.signs_in());
    Some(format!("{}/{}", bank.id, own.unwrap_or(&bank.provider_config_name)))
}

impl Link {
    /// To be done before the result is committed, since that same commit leases the bank's next turn.
    pub(super) async fn park(&self, work: WorkId, outcome: &Outcome) -> Result<()> {
        let Outcome::Turn(TurnOutcome { pause: Some(Pause::Quota { wait, reason }), .. }) = outcome else {
            return Ok(());
        };
        let run = self.ops.store.read_run(work.run).await?;
        let Some((spec, bank)) = run.as_ref().and_then(|run| {
            let index = run.node_of_lease(work.lease)?;
            run.job_spec(index).filter(|_| run.nodes[index].lease().is_some_and(|(_, by)| by.worker == self.worker.id))
        }) else {
            return Ok(());
        };
        let parked = self.ops.store.edit_catalog(&self.caller.tenant, &self.caller.principal, |edit| {
            let (catalog, now) = (edit.catalog.clone(), edit.now);
            for (over, _) in catalog.parkings.iter().filter(|(_, parking)| parking.until <= now) {
                edit.delete::<Parking>(over);
            }
            let parking = Parking { bank: bank.id, until: now + limits::QUOTA_WAIT.min(*wait), reason: reason.clone() };
            key(&catalog, bank.id, spec).into_iter().for_each(|key| edit.put(key, &parking));
            Ok::<_, Status>(())
        });
        parked.await
    }

    /// What becomes of the work, if it is a turn of a parked bank.
    pub(super) async fn put_off(&self, brief: &Brief) -> Result<Option<Outcome>> {
        let Some((bank, spec)) = brief.bank().zip(brief.spec()).filter(|_| brief.step == Step::Turn) else {
            return Ok(None);
        };
        let catalog = self.ops.store.recent_catalog(&self.caller.tenant, brief.origin.revision).await?;
        let now = self.ops.store.now();
        let parking =
            catalog.parking_of(bank.id, now).and_then(|_| catalog.parkings.get(&key(&catalog, bank.id, spec)?));
        let parking = parking.filter(|parking| parking.until > now);
        Ok(parking.map(|parking| Outcome::Postponed { wait: parking.until.since(now), reason: parking.reason.clone() }))
    }
}
