//! Counting a tenant's runs of missions, numbering them, and paging them by position, all by way of their tallies.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use sea_orm::{
    ColumnTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select,
    sea_query::{BinOper, Expr, ExprTrait, Func},
};

use super::{
    Result, RunSummary, Store,
    dialect::PER_STATEMENT,
    entity::run,
    listing::{has_status, is_open, listed, within},
    tallies::{self, ALL, OPEN, tally},
};
use crate::{
    engine::Status,
    types::{RunId, Tenant, Timestamp},
};

#[derive(Debug, Clone, Default)]
pub struct RunSearch {
    pub names: Names,
    pub status: Option<Status>,
    pub open_only: bool,
}

#[derive(Debug, Clone, Default)]
pub enum Names {
    #[default]
    All,
    These(Vec<String>),
    /// Matches the whole name in any case, with `*` for any text and `?` for one character.
    Like(String),
}

/// Spans of time, newest first, each with the number of its runs that match.
type Spans = Vec<(Range<i64>, u64)>;

const ALWAYS: Range<i64> = 0..i64::MAX;

impl Names {
    /// Both `runs` and `tallies` have the column.
    fn condition(&self) -> Option<Expr> {
        let name = || Expr::col(run::Column::Name);
        match self {
            Self::All => None,
            Self::These(names) => Some(name().is_in(names.clone())),
            Self::Like(pattern) => {
                let escaped = pattern.replace('!', "!!").replace('%', "!%").replace('_', "!_");
                let pattern = Func::lower(Expr::value(escaped.replace('*', "%").replace('?', "_")));
                let pattern = pattern.binary(BinOper::Escape, Expr::Constant('!'.into()));
                Some(Func::lower(name()).binary(BinOper::Like, pattern).and(name().ne(ALL)))
            }
        }
    }
}

impl RunSearch {
    fn runs(&self, tenant: &Tenant) -> Select<run::Entity> {
        listed(tenant)
            .apply_if(self.names.condition(), |query, names| query.filter(names))
            .apply_if(self.status, |query, status| query.filter(has_status(status)))
            .apply_if(self.open_only.then(is_open), |query, open| query.filter(open))
    }

    fn tallies(&self, tenant: &Tenant) -> Select<tally::Entity> {
        tallies::of_tenant(tenant).filter(self.names.condition().unwrap_or_else(|| tally::Column::Name.eq(ALL)))
    }

    /// These have an index of their own, and no tallies.
    fn is_for_open_runs(&self) -> bool {
        self.open_only || self.status.is_some_and(|status| !status.has_ended())
    }

    /// Whether no one index has its runs in order. The database is then made to find them first and sort them after,
    /// or it would go through all runs in order, in the hope of meeting them soon.
    fn is_scattered(&self) -> bool {
        self.open_only && self.status.is_none() || matches!(&self.names, Names::These(names) if names.len() > 1)
    }
}

/// PostgreSQL's sum of integers is a decimal.
fn sum_of_runs() -> Expr {
    Expr::col(tally::Column::Runs).sum().cast_as("bigint")
}

impl Store {
    pub async fn count_runs(&self, tenant: &Tenant, search: &RunSearch) -> Result<u64> {
        Ok(self.spans(tenant, search).await?.iter().map(|(_, runs)| runs).sum())
    }

    /// A page, newest first, and how many runs match in all.
    pub async fn search_runs(
        &self,
        tenant: &Tenant,
        search: RunSearch,
        (offset, limit): (usize, usize),
    ) -> Result<(Vec<RunSummary>, u64)> {
        let search = self.with_names_spelt_out(tenant, search).await?;
        let (offset, limit, mut total) = (offset as u64, limit as u64, 0);
        // The time that the page lies in, and how many matches are later than all of it.
        let mut place: Option<(Range<i64>, u64)> = None;
        for (span, runs) in self.spans(tenant, &search).await? {
            if runs > 0 && total + runs > offset && total < offset + limit {
                place.get_or_insert((span.clone(), total)).0.start = span.start;
            }
            total += runs;
        }
        let Some((time, later)) = place else { return Ok((Vec::new(), total)) };
        let created_at = Expr::cust(if search.is_scattered() { "created_at + 0" } else { "created_at" });
        // A bound that says nothing would only lure the database to the index of times.
        let page =
            search.runs(tenant).apply_if((time != ALWAYS).then(|| within(&time)), |page, time| page.filter(time));
        let page = page.order_by_desc(created_at).order_by_desc(run::Column::Id);
        Ok((page.offset(offset - later).limit(limit).all(self.reader()).await?, total))
    }

    /// A run's place among those of its name, from 1. It is counted on reading, so that starting one takes no lock.
    pub async fn run_number(&self, tenant: &Tenant, name: &str, (at, id): (Timestamp, RunId)) -> Result<u64> {
        let before = tallies::of_tenant(tenant).filter(tally::Column::Name.eq(name));
        let before = before.filter(tally::Column::Until.lte(at.0)).select_only();
        let before = before.expr(sum_of_runs()).expr(Expr::col(tally::Column::Until).max());
        let (tallied, until) =
            before.into_tuple::<(Option<i64>, Option<i64>)>().one(self.reader()).await?.unwrap_or_default();
        let position = Expr::tuple([Expr::col(run::Column::CreatedAt), Expr::col(run::Column::Id)]);
        let rest = listed(tenant).filter(run::Column::Name.eq(name)).filter(within(&(until.unwrap_or(0)..at.0 + 1)));
        let rest = rest.filter(position.lte(Expr::tuple([at.0.into(), id.0.into()])));
        Ok(tallied.unwrap_or(0).unsigned_abs() + self.count(rest).await?)
    }

    async fn count(&self, runs: Select<run::Entity>) -> Result<u64> {
        Ok(runs.select_only().column(run::Column::CreatedAt).count(self.reader()).await?)
    }

    async fn spans(&self, tenant: &Tenant, search: &RunSearch) -> Result<Spans> {
        if search.is_for_open_runs() {
            return Ok(vec![(ALWAYS, self.count(search.runs(tenant)).await?)]);
        }
        let horizon = tallies::horizon(self.reader(), tenant).await?;
        let columns = [tally::Column::Since, tally::Column::Until, tally::Column::Status];
        let tallied = search.tallies(tenant).filter(tally::Column::Until.lte(horizon));
        let tallied = tallied.select_only().columns(columns).expr(sum_of_runs());
        let tallied = columns.into_iter().fold(tallied, |query, column| query.group_by(column));

        // `None`: its runs must be counted.
        let mut known = BTreeMap::from([((horizon, i64::MAX), None)]);
        let wanted = search.status.map(|status| status.to_string());
        for (since, until, status, runs) in tallied.into_tuple::<(i64, i64, String, i64)>().all(self.reader()).await? {
            let so_far = known.entry((since, until)).or_insert(Some(0_u64));
            if wanted.as_ref().is_none_or(|wanted| *wanted == status) {
                *so_far = so_far.map(|so_far| so_far + runs.unsigned_abs());
            } else if status == OPEN {
                *so_far = None;
            }
        }
        let mut spans = Spans::new();
        for ((since, until), runs) in known.into_iter().rev() {
            let runs = match runs {
                Some(runs) => runs,
                None => self.count(search.runs(tenant).filter(within(&(since..until)))).await?,
            };
            spans.push((since..until, runs));
        }
        Ok(spans)
    }

    /// No index serves a pattern, but one serves the names that match it.
    async fn with_names_spelt_out(&self, tenant: &Tenant, search: RunSearch) -> Result<RunSearch> {
        let (Names::Like(_), Some(like)) = (&search.names, search.names.condition()) else { return Ok(search) };
        let horizon = tallies::horizon(self.reader(), tenant).await?;
        let most = PER_STATEMENT as u64;
        let old = search.tallies(tenant).select_only().column(tally::Column::Name).distinct().limit(most);
        let new = listed(tenant).filter(within(&(horizon..i64::MAX))).filter(like);
        let new = new.select_only().column(run::Column::Name).distinct().limit(most);
        let mut names = BTreeSet::from_iter(old.into_tuple::<String>().all(self.reader()).await?);
        names.extend(new.into_tuple::<String>().all(self.reader()).await?);
        if names.len() >= PER_STATEMENT {
            return Ok(search);
        }
        Ok(RunSearch { names: Names::These(names.into_iter().collect()), ..search })
    }
}
