//! The board: tickets, their comments, and published reports.
//!
//! Whatever is added here has an id that its writer chose, so adding it again changes nothing. Tickets that follow a
//! run are written by that run's commits instead, from `loop_rows.rs`.

use sea_orm::{
    ColumnTrait, EntityTrait, Order, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select,
    sea_query::{Expr, ExprTrait},
};
use uuid::Uuid;

use super::{
    Error, Happening, Result, Store, Writer,
    dialect::{self, Row},
    entity::entity,
};
use crate::{
    engine::Text,
    types::{RunId, Tenant, TicketId, TicketStatus, Timestamp},
};

entity!(
    ticket, "tickets" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub tenant: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub parent: Option<Uuid>,
        /// The run that it follows.
        pub run: Option<Uuid>,
        /// The subticket of that run, if it follows one.
        pub node: Option<String>,
        pub created_at: i64,
        pub updated_at: i64,
        pub title: String,
        pub status: String,
        pub branch: String,
        pub created_by: String,
        /// A `Text`, as JSON. A long one is among the blobs of `run`.
        pub body: Vec<u8>,
        /// The same.
        pub handoff: Option<Vec<u8>>,
    }
);

entity!(
    comment, "comments" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub tenant: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub ticket: Uuid,
        pub created_at: i64,
        pub created_by: String,
        pub body: Vec<u8>,
    }
);

entity!(
    report, "reports" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub tenant: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub run: Uuid,
        /// The one that owns the run.
        pub ticket: Uuid,
        pub created_at: i64,
        pub title: String,
        pub body: Vec<u8>,
    }
);

pub type Comment = comment::Model;
pub type PublishedReport = report::Model;

#[derive(Debug, Clone, PartialEq)]
pub struct Ticket {
    pub id: TicketId,
    pub parent: Option<TicketId>,
    pub title: String,
    pub body: Text,
    pub status: TicketStatus,
    pub branch: String,
    /// A subject, or `run/ID`.
    pub created_by: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// The run that it follows.
    pub run: Option<RunId>,
    /// The subticket of that run, if it follows one.
    pub node: Option<String>,
    pub handoff: Option<Text>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TicketFilter {
    pub status: Option<TicketStatus>,
    pub parent: Option<TicketId>,
}

/// A page of things in the order in which they were made.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub oldest_first: bool,
    /// The last of the page before.
    pub after: Option<(Timestamp, Uuid)>,
    pub limit: u64,
}

impl Window {
    pub(super) fn of<E: EntityTrait>(self, query: Select<E>, [at, id]: [E::Column; 2]) -> Select<E> {
        let position = Expr::tuple([Expr::col(at), Expr::col(id)]);
        let order = if self.oldest_first { Order::Asc } else { Order::Desc };
        let query = query.apply_if(self.after, |query, (at, id)| {
            let last = Expr::tuple([at.0.into(), id.into()]);
            query.filter(if self.oldest_first { position.gt(last) } else { position.lt(last) })
        });
        query.order_by(at, order.clone()).order_by(id, order).limit(self.limit)
    }
}

impl Ticket {
    /// One that is still to do, and follows no run.
    pub fn new(id: TicketId, title: String, created_by: String, now: Timestamp) -> Self {
        Self {
            id,
            parent: None,
            title,
            body: "".into(),
            status: TicketStatus::ToDo,
            branch: id.branch(),
            created_by,
            created_at: now,
            updated_at: now,
            run: None,
            node: None,
            handoff: None,
        }
    }

    pub(super) fn row(&self, tenant: &Tenant) -> ticket::Model {
        let json = |text: &Text| serde_json::to_vec(text).expect("a text has only text keys");
        ticket::Model {
            tenant: tenant.to_string(),
            id: self.id.0,
            parent: self.parent.map(|parent| parent.0),
            run: self.run.map(|run| run.0),
            node: self.node.clone(),
            created_at: self.created_at.0,
            updated_at: self.updated_at.0,
            title: self.title.clone(),
            status: self.status.to_string(),
            branch: self.branch.clone(),
            created_by: self.created_by.clone(),
            body: json(&self.body),
            handoff: self.handoff.as_ref().map(json),
        }
    }

    fn read(row: ticket::Model) -> Result<Self> {
        let text = |json: Vec<u8>| serde_json::from_slice(&json).map_err(Error::unreadable);
        Ok(Self {
            id: TicketId(row.id),
            parent: row.parent.map(TicketId),
            title: row.title,
            body: text(row.body)?,
            status: row.status.parse().map_err(Error::unreadable)?,
            branch: row.branch,
            created_by: row.created_by,
            created_at: Timestamp(row.created_at),
            updated_at: Timestamp(row.updated_at),
            run: row.run.map(RunId),
            node: row.node,
            handoff: row.handoff.map(text).transpose()?,
        })
    }
}

fn this_ticket(tenant: &Tenant, id: TicketId) -> Expr {
    ticket::Column::Tenant.eq(&**tenant).and(ticket::Column::Id.eq(id.0))
}

impl Store {
    pub async fn ticket(&self, tenant: &Tenant, id: TicketId) -> Result<Option<Ticket>> {
        ticket::Entity::find().filter(this_ticket(tenant, id)).one(self.reader()).await?.map(Ticket::read).transpose()
    }

    pub async fn list_tickets(&self, tenant: &Tenant, filter: TicketFilter, window: Window) -> Result<Vec<Ticket>> {
        let query = ticket::Entity::find()
            .filter(ticket::Column::Tenant.eq(&**tenant))
            .apply_if(filter.status, |query, status| query.filter(ticket::Column::Status.eq(status.to_string())))
            .apply_if(filter.parent, |query, parent| query.filter(ticket::Column::Parent.eq(parent.0)));
        let rows = window.of(query, [ticket::Column::CreatedAt, ticket::Column::Id]).all(self.reader()).await?;
        rows.into_iter().map(Ticket::read).collect()
    }

    /// All of them, or none.
    pub async fn add_tickets(&self, writer: Writer<'_>, tickets: &[Ticket]) -> Result<()> {
        let created = tickets.iter().map(|ticket| Happening::TicketCreated { id: ticket.id, status: ticket.status });
        self.add(writer, tickets.iter().map(|ticket| ticket.row(writer.tenant)).collect(), created.collect()).await
    }

    /// Stores the title, body and status of `new`. [`Error::Conflict`] if the ticket is no longer `old`.
    pub async fn change_ticket(&self, writer: Writer<'_>, old: &Ticket, new: &Ticket) -> Result<()> {
        let firings =
            self.firings_for(writer, vec![Happening::TicketUpdated { id: new.id, status: new.status }]).await?;
        let row = new.row(writer.tenant);
        let update = ticket::Entity::update_many()
            .col_expr(ticket::Column::Title, Expr::value(row.title))
            .col_expr(ticket::Column::Body, Expr::value(row.body))
            .col_expr(ticket::Column::Status, Expr::value(row.status))
            .col_expr(ticket::Column::UpdatedAt, Expr::value(row.updated_at))
            .filter(this_ticket(writer.tenant, old.id).and(ticket::Column::UpdatedAt.eq(old.updated_at.0)));
        let transaction = self.writer().begin().await?;
        if update.exec(&transaction).await?.rows_affected == 0 {
            return Err(Error::Conflict);
        }
        self.commit_with_firings(transaction, firings).await
    }

    /// For the end of a goal, whose last run the ticket still follows.
    pub async fn conclude_ticket(&self, tenant: &Tenant, id: TicketId, run: RunId, status: TicketStatus) -> Result<()> {
        let update = ticket::Entity::update_many()
            .col_expr(ticket::Column::Status, Expr::value(status.to_string()))
            .col_expr(ticket::Column::UpdatedAt, Expr::value(self.now().0))
            .filter(this_ticket(tenant, id).and(ticket::Column::Run.eq(run.0)));
        update.exec(self.writer()).await?;
        Ok(())
    }

    pub async fn comment(&self, tenant: &Tenant, id: Uuid) -> Result<Option<Comment>> {
        Ok(comment::Entity::find_by_id((tenant.to_string(), id)).one(self.reader()).await?)
    }

    pub async fn list_comments(&self, tenant: &Tenant, ticket: TicketId, window: Window) -> Result<Vec<Comment>> {
        let query = comment::Entity::find().filter(comment::Column::Tenant.eq(&**tenant));
        let query = query.filter(comment::Column::Ticket.eq(ticket.0));
        Ok(window.of(query, [comment::Column::CreatedAt, comment::Column::Id]).all(self.reader()).await?)
    }

    pub async fn add_comment(&self, writer: Writer<'_>, comment: Comment) -> Result<()> {
        let commented = Happening::TicketCommented { ticket: TicketId(comment.ticket), comment: comment.id };
        self.add(writer, vec![comment], vec![commented]).await
    }

    pub async fn report(&self, tenant: &Tenant, id: Uuid) -> Result<Option<PublishedReport>> {
        Ok(report::Entity::find_by_id((tenant.to_string(), id)).one(self.reader()).await?)
    }

    /// Without their bodies.
    pub async fn list_reports(
        &self,
        tenant: &Tenant,
        ticket: Option<TicketId>,
        window: Window,
    ) -> Result<Vec<PublishedReport>> {
        use report::Column::{Body, CreatedAt, Id, Run, Tenant, Ticket, Title};
        let query = report::Entity::find()
            .select_only()
            .columns([Tenant, Id, Run, Ticket, CreatedAt, Title])
            .column_as(Expr::value(Vec::<u8>::new()), Body)
            .filter(Tenant.eq(&**tenant))
            .apply_if(ticket, |query, ticket| query.filter(Ticket.eq(ticket.0)));
        Ok(window.of(query, [CreatedAt, Id]).all(self.reader()).await?)
    }

    pub async fn add_report(&self, report: PublishedReport) -> Result<()> {
        dialect::insert_missing(self.writer(), vec![report]).await
    }

    /// Does nothing if the rows are there already.
    pub(super) async fn add<M: Row>(&self, writer: Writer<'_>, rows: Vec<M>, happenings: Vec<Happening>) -> Result<()>
    where
        M::Entity: EntityTrait<Model = M>,
    {
        let firings = self.firings_for(writer, happenings).await?;
        let transaction = self.writer().begin().await?;
        match dialect::insert(&transaction, rows, None).await {
            Ok(()) => self.commit_with_firings(transaction, firings).await,
            Err(Error::Conflict) => Ok(transaction.rollback().await?),
            Err(error) => Err(error),
        }
    }
}
