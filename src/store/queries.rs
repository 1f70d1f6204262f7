//! Finding runs and jobs.

use std::{cmp::Reverse, collections::HashSet};

use sea_orm::{
    ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    sea_query::{Expr, ExprTrait},
};

use super::{
    Result, Store,
    dialect::PER_STATEMENT,
    entity::{job, run},
    listing::{has_status, listed},
};
use crate::{
    engine::Status,
    types::{BankId, JobId, RunId, Tenant, Timestamp},
};

/// A run without its nodes.
pub type RunSummary = run::Model;

#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    pub name: Option<String>,
    pub status: Option<Status>,
    /// The last run of the page before.
    pub before: Option<(Timestamp, RunId)>,
}

#[derive(Debug, Clone, Default)]
pub struct JobFilter {
    pub bank: Option<BankId>,
    pub open: Option<bool>,
    /// The last job of the page before.
    pub before: Option<JobId>,
}

impl Store {
    /// Newest first.
    pub async fn list_runs(&self, tenant: &Tenant, filter: RunFilter, limit: u64) -> Result<Vec<RunSummary>> {
        let position = Expr::tuple([Expr::col(run::Column::CreatedAt), Expr::col(run::Column::Id)]);
        let query = listed(tenant)
            .apply_if(filter.name, |query, name| query.filter(run::Column::Name.eq(name)))
            .apply_if(filter.status, |query, status| query.filter(has_status(status)))
            .apply_if(filter.before, |query, (at, id)| {
                query.filter(position.lt(Expr::tuple([at.0.into(), id.0.into()])))
            })
            .order_by_desc(run::Column::CreatedAt)
            .order_by_desc(run::Column::Id);
        Ok(query.limit(limit).all(self.reader()).await?)
    }

    /// Newest first, each with its run.
    pub async fn list_jobs(&self, tenant: &Tenant, filter: JobFilter, limit: u64) -> Result<Vec<(JobId, RunId)>> {
        let jobs = job::Entity::find()
            .apply_if(filter.bank, |query, bank| query.filter(job::Column::Bank.eq(bank.0)))
            .apply_if(filter.before, |query, id| query.filter(job::Column::Id.lt(id.0)));
        // Open jobs have an index, and so have a bank's closed ones. This keeps the database from preferring the key, by
        // which it would pass over all the tenant's other jobs.
        let of_tenant = Expr::cust("tenant || ''").eq(&**tenant);
        let open = jobs.clone().filter(of_tenant.clone()).filter(Expr::col(job::Column::Open));
        let closed = jobs.clone().filter(Expr::cust("NOT open"));
        let queries = match (filter.open, filter.bank) {
            (Some(true), _) => vec![open],
            (Some(false), Some(_)) => vec![closed.filter(of_tenant)],
            (None, Some(_)) => vec![open, closed.filter(of_tenant)],
            (Some(false), None) => vec![closed.filter(job::Column::Tenant.eq(&**tenant))],
            (None, None) => vec![jobs.filter(job::Column::Tenant.eq(&**tenant))],
        };
        let mut rows = Vec::new();
        for query in queries {
            rows.extend(query.order_by_desc(job::Column::Id).limit(limit).all(self.reader()).await?);
        }
        rows.sort_by_key(|row| Reverse(row.id));
        // A job may have closed between the two queries.
        rows.dedup_by_key(|row| row.id);
        rows.truncate(limit as usize);
        Ok(rows.into_iter().map(|row| (JobId(row.id), RunId(row.run))).collect())
    }

    pub async fn open_jobs_among(&self, tenant: &Tenant, jobs: &[JobId]) -> Result<HashSet<JobId>> {
        let mut open = HashSet::new();
        for jobs in jobs.chunks(PER_STATEMENT) {
            let query = job::Entity::find().filter(job::Column::Tenant.eq(&**tenant));
            let rows = query.filter(job::Column::Id.is_in(jobs.iter().map(|job| job.0))).all(self.reader()).await?;
            open.extend(rows.into_iter().filter(|row| row.open).map(|row| JobId(row.id)));
        }
        Ok(open)
    }

    /// Whether this is the run of a mission of this tenant.
    pub async fn is_listed(&self, tenant: &Tenant, id: RunId) -> Result<bool> {
        let row = run::Entity::find_by_id(id.0).one(self.reader()).await?;
        Ok(row.is_some_and(|row| row.listed && row.tenant == **tenant))
    }

    pub async fn has_ended(&self, id: RunId) -> Result<bool> {
        Ok(run::Entity::find_by_id(id.0).one(self.reader()).await?.is_none_or(|row| row.ended_at.is_some()))
    }

    pub async fn run_of_job(&self, tenant: &Tenant, job: JobId) -> Result<Option<RunId>> {
        let key = (tenant.clone(), job);
        if let Some(run) = self.memos.runs_of_jobs.get(&key) {
            return Ok(Some(run));
        }
        let row = job::Entity::find_by_id((tenant.to_string(), job.0)).one(self.reader()).await?;
        Ok(row.map(|row| RunId(row.run)).inspect(|&run| self.memos.runs_of_jobs.put(key, run)))
    }
}
