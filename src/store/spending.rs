//! What banks and their members have spent. Each run writes its own rows, so banks still hold no counters.
//! Some time after it has ended, they are added to one row for each member, whose run is nil.

use std::collections::HashMap;

use sea_orm::{
    ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    sea_query::{Expr, ExprTrait},
};
use uuid::Uuid;

use super::{
    Result, Store,
    dialect::{self, PER_STATEMENT},
    entity::{entity, run},
    schema,
};
use crate::{
    engine::{Run, Spent},
    types::{BankId, MemberId, Money},
};

entity!(
    share, "spending" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub bank: Uuid,
        /// Nil for a verifier, and for a turn that spilled.
        #[sea_orm(primary_key, auto_increment = false)]
        pub member: Uuid,
        #[sea_orm(primary_key, auto_increment = false)]
        pub run: Uuid,
        /// In millionths of a dollar.
        pub cost: i64,
        pub tokens: i64,
    }
);

pub(super) fn rows(run: &Run) -> impl Iterator<Item = share::Model> {
    run.spent_by.iter().map(|((bank, member), spent)| share::Model {
        bank: bank.0,
        member: member.map_or(Uuid::nil(), |member| member.0),
        run: run.id.0,
        cost: spent.cost.micros(),
        tokens: spent.tokens.try_into().unwrap_or(i64::MAX),
    })
}

impl Store {
    /// By each bank's id.
    pub async fn spent_by_banks(&self, banks: &[BankId]) -> Result<HashMap<Uuid, Spent>> {
        self.sums(share::Column::Bank, share::Column::Bank.is_in(banks.iter().map(|bank| bank.0))).await
    }

    /// By each member's id.
    pub async fn spent_by_members(&self, bank: BankId, members: &[MemberId]) -> Result<HashMap<Uuid, Spent>> {
        let these = share::Column::Member.is_in(members.iter().map(|member| member.0));
        self.sums(share::Column::Member, share::Column::Bank.eq(bank.0).and(these)).await
    }

    /// Keeps what a sum has to read from growing with the number of runs.
    pub(super) async fn sum_up_spending(&self) -> Result<()> {
        let columns = [share::Column::Bank, share::Column::Member, share::Column::Run];
        let open = run::Entity::find().select_only().column(run::Column::Id).filter(run::Column::EndedAt.is_null());
        let open = open.filter(Expr::col((run::Entity, run::Column::Id)).equals((share::Entity, share::Column::Run)));
        let ended = share::Entity::find().filter(share::Column::Run.ne(Uuid::nil()));
        let ended = ended.filter(Expr::exists(open.into_query()).not()).limit(PER_STATEMENT as u64);
        let ended = columns.into_iter().fold(ended, |query, column| query.order_by_asc(column));
        let mut after = [Uuid::nil(); 3];
        loop {
            let later = Expr::tuple(columns.map(Expr::col)).gt(Expr::tuple(after.map(Expr::value)));
            let rows = ended.clone().filter(later).all(self.reader()).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            after = [last.bank, last.member, last.run];
            let transaction = schema::lock(&self.database).await?;
            let groups: Vec<_> = rows.chunk_by(|a, b| (a.bank, a.member) == (b.bank, b.member)).collect();
            for rows in groups {
                let mut sum = share::Model { run: Uuid::nil(), cost: 0, tokens: 0, ..rows[0] };
                let runs: Vec<_> = rows.iter().map(|row| row.run).chain([sum.run]).collect();
                let these = share::Column::Bank.eq(sum.bank).and(share::Column::Member.eq(sum.member));
                let these = these.and(share::Column::Run.is_in(runs));
                // They are read again, since another replica may have added them already.
                for row in share::Entity::find().filter(these.clone()).all(&transaction).await? {
                    (sum.cost, sum.tokens) = (sum.cost.saturating_add(row.cost), sum.tokens.saturating_add(row.tokens));
                }
                share::Entity::delete_many().filter(these).exec(&transaction).await?;
                dialect::insert(&transaction, vec![sum], None).await?;
            }
            transaction.commit().await?;
        }
    }

    async fn sums(&self, by: share::Column, among: Expr) -> Result<HashMap<Uuid, Spent>> {
        // PostgreSQL's sum of integers is a decimal.
        let sum = |column: share::Column| Expr::col(column).sum().cast_as("bigint");
        let query = share::Entity::find().filter(among).select_only().column(by).group_by(by);
        let query = query.expr(sum(share::Column::Cost)).expr(sum(share::Column::Tokens));
        let sums = query.into_tuple::<(Uuid, i64, i64)>().all(self.reader()).await?.into_iter();
        let spent = |cost: i64, tokens: i64| Spent {
            cost: Money::from_micros(cost.unsigned_abs()),
            tokens: tokens.unsigned_abs(),
            ..Spent::default()
        };
        Ok(sums.map(|(id, cost, tokens)| (id, spent(cost, tokens))).collect())
    }
}
