//! Tickets, their comments, and reports.

use tonic::Status;
use uuid::Uuid;

use super::{Ops, accept, page, page_size, runs::READER};
use crate::{
    api::{
        error::{Result, invalid, parse, parse_optional},
        view::board as view,
    },
    auth::{Caller, JobRef, Need, permit},
    engine::{Command, JobCommand},
    proto::muster,
    store::{self, Action, Attachments, Comment, Deed, Ticket, TicketFilter, Window, Writer},
    types::{
        JobId, Role, Tenant, TicketId, TicketStatus, Timestamp, limits,
        repository::{check_branch, is_trunk},
        text,
    },
};

const WRITER: Need<'_> = Need::Role(Role::Writer);
/// Of a commit, as git shortens it.
const SHORTEST_HASH: usize = 7;

fn checked_title(field: &str, title: &str) -> Result<String> {
    let title = title.trim();
    if title.is_empty() || title.chars().count() > limits::TITLE_CHARS || title.contains(char::is_control) {
        return Err(invalid(field, format!("must be one line of 1 to {} characters", limits::TITLE_CHARS)));
    }
    Ok(title.to_owned())
}

pub(in crate::api) fn checked_body<'a>(field: &str, body: &'a str) -> Result<&'a str> {
    let too_large = || invalid(field, format!("is larger than the limit of {} KiB", limits::BODY_BYTES / 1024));
    (body.len() <= limits::BODY_BYTES).then_some(body).ok_or_else(too_large)
}

fn checked_branch(branch: String) -> Result<String> {
    check_branch(&branch).map_err(|error| invalid("branch", error))?;
    if is_trunk(&branch) {
        return Err(invalid(
            "branch",
            format!("Loops merge into a ticket's branch with no approval, so it cannot be {branch}"),
        ));
    }
    Ok(branch)
}

/// One more than a page, to tell whether another follows.
pub(super) fn window(size: usize, token: &str, oldest_first: bool) -> Result<Window> {
    let after = super::runs::page_position(token)?.map(|(at, id)| (at, id.0));
    Ok(Window { oldest_first, after, limit: size as u64 + 1 })
}

pub(super) fn position(at: Timestamp, id: Uuid) -> String {
    format!("{}/{id}", at.0)
}

impl Ops {
    pub(in crate::api) async fn ticket_of(&self, tenant: &Tenant, id: &str) -> Result<Ticket> {
        let unknown = || Status::not_found(format!("there is no ticket `{}`", text::line(id, 80)));
        self.store.ticket(tenant, id.parse().map_err(|_| unknown())?).await?.ok_or_else(unknown)
    }

    /// For a field that may be empty.
    async fn ticket_id(&self, caller: &Caller, id: &str) -> Result<Option<TicketId>> {
        Ok(if id.is_empty() { None } else { Some(self.ticket_of(&caller.tenant, id).await?.id) })
    }

    pub async fn create_ticket(&self, caller: &Caller, request: muster::CreateTicketRequest) -> Result<muster::Ticket> {
        accept(caller, WRITER, &request)?;
        let id = parse_optional("ticket_id", &request.ticket_id)?.unwrap_or_else(TicketId::generate);
        let title = checked_title("title", &request.title)?;
        let ticket = Ticket {
            body: checked_body("body", &request.body)?.into(),
            status: parse_optional("status", &request.status)?.unwrap_or(TicketStatus::ToDo),
            branch: if request.branch.is_empty() { id.branch() } else { checked_branch(request.branch)? },
            parent: self.ticket_id(caller, &request.parent_id).await?,
            ..Ticket::new(id, title, caller.principal.to_string(), self.store.now())
        };
        self.store.add_tickets(Writer::caller(&caller.tenant), std::slice::from_ref(&ticket)).await?;
        let stored = self.ticket_of(&caller.tenant, &id.to_string()).await?;
        if (&stored.created_by, &stored.title) != (&ticket.created_by, &ticket.title) {
            return Err(Status::already_exists("another ticket already has this id"));
        }
        view::ticket(&self.store, &stored).await
    }

    pub async fn get_ticket(&self, caller: &Caller, request: muster::GetTicketRequest) -> Result<muster::Ticket> {
        accept(caller, READER, &request)?;
        view::ticket(&self.store, &self.ticket_of(&caller.tenant, &request.ticket_id).await?).await
    }

    pub async fn list_tickets(
        &self,
        caller: &Caller,
        request: muster::ListTicketsRequest,
    ) -> Result<muster::ListTicketsResponse> {
        accept(caller, READER, &request)?;
        let status = parse_optional("status", &request.status)?;
        let filter = TicketFilter { status, parent: self.ticket_id(caller, &request.parent_id).await? };
        let size = page_size(request.page_size);
        let tickets =
            self.store.list_tickets(&caller.tenant, filter, window(size, &request.page_token, false)?).await?;
        let (tickets, next_page_token) = page(tickets, size, |ticket| position(ticket.created_at, ticket.id.0));
        Ok(muster::ListTicketsResponse { tickets: tickets.iter().map(view::listed_ticket).collect(), next_page_token })
    }

    pub async fn update_ticket(&self, caller: &Caller, request: muster::UpdateTicketRequest) -> Result<muster::Ticket> {
        accept(caller, WRITER, &request)?;
        let title = request.title.as_deref().map(|title| checked_title("title", title)).transpose()?;
        let body = request.body.as_deref().map(|body| checked_body("body", body)).transpose()?;
        let status: Option<TicketStatus> =
            request.status.as_deref().map(|status| parse("status", status)).transpose()?;
        loop {
            let old = self.ticket_of(&caller.tenant, &request.ticket_id).await?;
            let mut new = Ticket {
                title: title.clone().unwrap_or_else(|| old.title.clone()),
                body: body.map_or_else(|| old.body.clone(), Into::into),
                status: status.unwrap_or(old.status),
                ..old.clone()
            };
            if new == old {
                return view::ticket(&self.store, &old).await;
            }
            if let Some(run) = old.run.filter(|_| new.status != old.status)
                && !self.store.has_ended(run).await?
            {
                return Err(Status::failed_precondition(format!(
                    "the ticket's status follows run {run} until that ends; `muster stop {run}` ends it"
                )));
            }
            new.updated_at = self.store.now().max(Timestamp(old.updated_at.0 + 1));
            match self.store.change_ticket(Writer::caller(&caller.tenant), &old, &new).await {
                Err(store::Error::Conflict) => continue,
                changed => changed?,
            }
            return view::ticket(&self.store, &new).await;
        }
    }

    fn comment_by(&self, caller: &Caller, ticket: TicketId, id: Uuid, body: &str) -> Comment {
        let (tenant, created_by) = (caller.tenant.to_string(), caller.principal.to_string());
        Comment { tenant, id, ticket: ticket.0, created_at: self.store.now().0, created_by, body: body.into() }
    }

    pub async fn add_comment(&self, caller: &Caller, request: muster::AddCommentRequest) -> Result<muster::Comment> {
        accept(caller, WRITER, &request)?;
        let id = parse_optional("comment_id", &request.comment_id)?.unwrap_or_else(Uuid::now_v7);
        let ticket = self.ticket_of(&caller.tenant, &request.ticket_id).await?;
        let comment = self.comment_by(caller, ticket.id, id, checked_body("body", &request.body)?);
        self.store.add_comment(Writer::caller(&caller.tenant), comment.clone()).await?;
        let stored = self.store.comment(&caller.tenant, id).await?;
        let stored = stored.filter(|stored| *stored == Comment { created_at: stored.created_at, ..comment });
        stored.map(view::comment).ok_or_else(|| Status::already_exists("another comment already has this id"))
    }

    pub async fn list_comments(
        &self,
        caller: &Caller,
        request: muster::ListCommentsRequest,
    ) -> Result<muster::ListCommentsResponse> {
        accept(caller, READER, &request)?;
        let (ticket, size) = (self.ticket_of(&caller.tenant, &request.ticket_id).await?, page_size(request.page_size));
        let all = self.store.list_comments(&caller.tenant, ticket.id, window(size, &request.page_token, true)?).await?;
        let (comments, next_page_token) =
            page(all, size, |comment| position(Timestamp(comment.created_at), comment.id));
        Ok(muster::ListCommentsResponse {
            comments: comments.into_iter().map(view::comment).collect(),
            next_page_token,
        })
    }

    /// The comment and the audit record are stored by the commit that overrides the checks.
    pub async fn override_checks(
        &self,
        caller: &Caller,
        request: muster::OverrideChecksRequest,
    ) -> Result<muster::Ticket> {
        accept(caller, Need::UserRole(Role::Writer), &request)?;
        let ticket = self.ticket_of(&caller.tenant, &request.ticket_id).await?;
        let (Some(run), Some(_)) = (ticket.run, &ticket.node) else {
            return Err(Status::failed_precondition("only the ticket of a Loop's subticket has checks"));
        };
        let (run, job) = (self.run_of(caller, run).await?, JobId(ticket.id.0));
        permit(caller, Need::CloseJob(JobRef::of(&run, job, &caller.catalog)))?;
        let commit = run.job(job).and_then(|(index, ..)| run.child(index)?.tip()).map(|tip| tip.commits.head);
        let is_named = commit.as_ref().is_some_and(|commit| commit.as_str().starts_with(&request.commit));
        let at = commit.as_ref().map(|commit| format!(" at {commit}")).unwrap_or_default();
        if !request.commit.is_empty() && (!is_named || request.commit.len() < SHORTEST_HASH) {
            let named = text::line(&request.commit, 80);
            return Err(Status::failed_precondition(format!(
                "`{named}` does not name the subticket's latest commit{at}"
            )));
        }

        let mut attachments = Attachments::default();
        let detail = format!("Overrode the checks{at}: {}", request.reason);
        attachments.comments.push(self.comment_by(caller, ticket.id, Uuid::now_v7(), &detail));
        let (action, object) = (Action::OverrideChecks, format!("ticket/{}", ticket.id));
        let deed = Deed { action, object, detail: text::line(&detail, 2_200) };
        attachments.audit.push(deed.record(&caller.tenant, &caller.principal, self.store.now()));
        let reason = text::line(&request.reason, 300);
        let command = Command::Job(job, JobCommand::OverrideChecks { by: caller.principal.clone(), reason, commit });
        let key = Some(request.idempotency_key.as_str()).filter(|key| !key.is_empty());
        self.store.tell(&caller.tenant, run.id, key, command, attachments).await?;
        view::ticket(&self.store, &self.ticket_of(&caller.tenant, &request.ticket_id).await?).await
    }

    pub async fn get_report(
        &self,
        caller: &Caller,
        request: muster::GetReportRequest,
    ) -> Result<muster::PublishedReport> {
        accept(caller, READER, &request)?;
        let unknown = || Status::not_found(format!("there is no report `{}`", text::line(&request.report_id, 80)));
        let report = self.store.report(&caller.tenant, request.report_id.parse().map_err(|_| unknown())?).await?;
        report.map(view::report).ok_or_else(unknown)
    }

    pub async fn list_reports(
        &self,
        caller: &Caller,
        request: muster::ListReportsRequest,
    ) -> Result<muster::ListReportsResponse> {
        accept(caller, READER, &request)?;
        let (ticket, size) = (self.ticket_id(caller, &request.ticket_id).await?, page_size(request.page_size));
        let all = self.store.list_reports(&caller.tenant, ticket, window(size, &request.page_token, false)?).await?;
        let (reports, next_page_token) = page(all, size, |report| position(Timestamp(report.created_at), report.id));
        Ok(muster::ListReportsResponse { reports: reports.into_iter().map(view::report).collect(), next_page_token })
    }
}
