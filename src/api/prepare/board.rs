//! The board's source and sinks, which the server runs itself. Any of them may be run again after a crash, so what a
//! sink writes has an id that its node, its content and the first of its run's retries fix.

use serde_json::{Value, json};
use tonic::Status;
use uuid::Uuid;

use super::Preparation;
use crate::{
    api::{
        error::{Result, invalid, parse},
        ops::board::checked_body,
        view::board::ticket_json,
    },
    engine::Outcome,
    store::{Comment, PublishedReport, Ticket, TicketFilter, Window, Writer},
    types::{
        TicketId, derived_id,
        limits::{MIB, OUTPUT_BYTES, TITLE_CHARS},
        service::{Sink, SinkOperation, Source},
        text,
    },
};

const USUAL_ITEMS: u32 = 100;
const MAX_TICKETS: usize = 10_000;
const PAGE: u64 = 100;

fn title(field: &str, given: Option<&str>) -> Result<String> {
    let title = given.map(|title| text::line(title, TITLE_CHARS - 1)).filter(|title| !title.trim().is_empty());
    title.ok_or_else(|| invalid(field, "must be text that is not empty"))
}

/// Text stays as it is, and data is written out as JSON.
fn prose(body: &Value) -> String {
    match body {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        data => format!("{data:#}"),
    }
}

fn counted(tickets: usize) -> String {
    format!("{tickets} ticket{}", if tickets == 1 { "" } else { "s" })
}

impl Preparation<'_> {
    /// The oldest first, without the ticket that was made for this run.
    pub(super) async fn read_board(&mut self, source: &Source) -> Result<Outcome> {
        let (store, tenant) = (&self.ops.store, &self.brief.origin.tenant);
        let parent = match &source.parent {
            Some(id) => Some(self.ops.ticket_of(tenant, id).await?.id),
            None => None,
        };
        let status = source.status.as_deref().map(|status| parse("status", status)).transpose()?;
        let own = self.brief.origin.ticket.as_ref().filter(|ticket| ticket.follows).map(|ticket| ticket.id);
        let max_items = source.max_items.unwrap_or(USUAL_ITEMS) as usize;
        let (mut json, mut count, mut after) = (String::from("["), 0, None);
        let more = 'pages: loop {
            let window = Window { oldest_first: true, after, limit: PAGE };
            let page = store.list_tickets(tenant, TicketFilter { status, parent }, window).await?;
            for ticket in &page {
                after = Some((ticket.created_at, ticket.id.0));
                if Some(ticket.id) == own {
                    continue;
                } else if count == max_items {
                    break 'pages "; there are more than `max_items`";
                }
                let item = ticket_json(store, ticket).await?.to_string();
                json.extend([if count > 0 { "," } else { "" }, &item]);
                if json.len() >= OUTPUT_BYTES {
                    let (fit, limit) = (counted(count), OUTPUT_BYTES / MIB);
                    return Err(invalid("max_items", format!("only {fit} fit the limit of {limit} MiB")));
                }
                count += 1;
            }
            if (page.len() as u64) < PAGE {
                break "";
            }
        };
        Ok(self.ran(json + "]", counted(count) + more))
    }

    pub(super) async fn write_board(&mut self, sink: &Sink) -> Result<Outcome> {
        let (store, brief) = (&self.ops.store, self.brief);
        let (tenant, run) = (&brief.origin.tenant, brief.id.run);
        let ticket = match (&sink.ticket, &brief.origin.ticket) {
            (Some(id), _) => self.ops.ticket_of(tenant, id).await?.id,
            (None, Some(own)) => own.id,
            (None, None) => return Err(Status::internal("the run has no ticket")),
        };
        let (param, given) =
            if sink.operation == SinkOperation::CreateTickets { ("items", &sink.items) } else { ("body", &sink.body) };
        let mask = self.ops.mask(tenant).await?;
        let content = mask.value(self.or_only_input(param, given.as_ref())?);
        let (writer, now) = (Writer::run(run, &brief.origin, &brief.plan), store.now().0);
        let body = prose(&content);
        let id = self.id_of(ticket, 0, &format!("{:?} {body}", sink.title));
        let (output, summary) = match sink.operation {
            SinkOperation::CreateTickets => {
                let tickets = self.new_tickets(ticket, content)?;
                store.add_tickets(writer, &tickets).await?;
                let shown = |new: &Ticket| json!({"id": new.id, "title": new.title, "status": new.status, "branch": new.branch});
                (tickets.iter().map(shown).collect(), format!("created {}", counted(tickets.len())))
            }
            _ if body.trim().is_empty() => return Err(invalid("body", "is empty")),
            SinkOperation::PublishReport => {
                let named = mask.text(sink.title.clone().unwrap_or_else(|| brief.plan.name.clone()));
                let (title, tenant, body) = (title("title", Some(&named))?, tenant.to_string(), body.into_bytes());
                let output = json!({"id": id, "title": title, "ticket": ticket});
                let report = PublishedReport { tenant, id, run: run.0, ticket: ticket.0, created_at: now, title, body };
                store.add_report(report).await?;
                (output, format!("published report {id}"))
            }
            _ => {
                let (tenant, created_by) = (tenant.to_string(), format!("run/{run}"));
                let body = checked_body("body", &body)?.into();
                let comment = Comment { tenant, id, ticket: ticket.0, created_at: now, created_by, body };
                store.add_comment(writer, comment).await?;
                (json!({"id": id, "ticket": ticket}), format!("commented on ticket {ticket}"))
            }
        };
        Ok(self.ran(output.to_string(), summary))
    }

    /// One for each item, which is a title or has `title` and `body`.
    fn new_tickets(&self, parent: TicketId, items: Value) -> Result<Vec<Ticket>> {
        let items = if let Value::Array(items) = items { items } else { vec![items] };
        if items.len() > MAX_TICKETS {
            return Err(invalid("items", format!("there are more than the limit of {MAX_TICKETS}")));
        }
        let (created_by, now) = (format!("run/{}", self.brief.id.run), self.ops.store.now());
        let tickets = items.iter().enumerate().map(|(position, item)| {
            let field = |name: &str| format!("items[{position}].{name}");
            let title = title(&field("title"), item.as_str().or(item["title"].as_str()))?;
            // A microsecond apart, so that they are listed in this order.
            let at = now + std::time::Duration::from_micros(position as u64);
            Ok(Ticket {
                parent: Some(parent),
                body: checked_body(&field("body"), &prose(&item["body"]))?.into(),
                ..Ticket::new(TicketId(self.id_of(parent, position, &item.to_string())), title, created_by.clone(), at)
            })
        });
        tickets.collect()
    }

    fn id_of(&self, ticket: TicketId, position: usize, content: &str) -> Uuid {
        let node = &self.brief.plan.nodes[self.brief.node].id;
        derived_id(&[
            "sink",
            &self.brief.first_try().run.to_string(),
            node,
            &ticket.to_string(),
            &position.to_string(),
            content,
        ])
    }

    fn or_only_input(&self, param: &str, given: Option<&Value>) -> Result<Value> {
        match (given, &self.inputs().collect::<Vec<_>>()[..]) {
            (Some(value), _) | (None, &[(_, value)]) => Ok(value.clone()),
            _ => Err(Status::failed_precondition(format!("it needs `{param}`, or exactly one input"))),
        }
    }

    fn ran(&mut self, json: String, summary: String) -> Outcome {
        Outcome::Ran { output: Some(self.attachments.text(json)), summary, error: None }
    }
}
