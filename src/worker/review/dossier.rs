//! What a reviewer can read, a page at a time and always marked as data.

use std::{collections::BTreeMap, fmt::Write};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::{EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

use crate::{
    git::{Page, Repo, Span, Work},
    proto::muster::{Review, ReviewedTicket},
    types::{CommitId, Mask, text},
    worker::{model::chat::Tool, workspace::Admitted},
};

const PAGE_BYTES: usize = 24 * 1024;
/// All that one review reads. It fits in a context of 200,000 tokens.
const READ_BYTES: usize = 480 * 1024;
/// How much the index has of the briefs together, and of the outputs together.
const INDEX_BYTES: usize = 48 * 1024;
const NO_SUCH_PATH: &str = "That `path` is not one inside the repository.";
const INHERITED: &str = "inherited";
const ABOUT_INHERITED: &str = "Commits that the tickets build on, and that are not on the base branch yet. They land with \
                               the tickets, whose checks ran with them. Nobody has reported on them: review their diff too.";
pub const ENOUGH: &str = "This review can read no more. Give your verdict now, and say what you could not read.";

pub struct Dossier<'a> {
    /// The tag around data. The work was written before it was drawn, and so cannot close it.
    pub mark: String,
    review: &'a Review,
    repository: Option<&'a Admitted>,
    secrets: &'a Mask,
    /// What lands with the tickets, and is in none of their diffs.
    inherited: Vec<String>,
    read_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Reading {
    ReadHandoff,
    ListCommits,
    ReadDiff,
    ReadChecks,
}

#[derive(Deserialize)]
struct Asked {
    id: String,
    offset: Option<u64>,
    path: Option<String>,
}

pub fn tools() -> impl Iterator<Item = Tool> {
    Reading::iter().map(|reading| {
        let mut properties = json!({
            "id": {"type": "string", "description": "A ticket's id in the index"},
            "offset": {"type": "integer", "description": "Where to go on, as the page before said"},
        });
        let description = match reading {
            Reading::ReadHandoff => "The whole report of a ticket's author, or the whole output of a node.",
            Reading::ListCommits => "A ticket's own commits, oldest first, with their messages and files.",
            Reading::ReadChecks => "What each check said of a ticket's latest commit.",
            Reading::ReadDiff => {
                properties["path"] =
                    json!({"type": "string", "description": "Only this file or folder, even if binary"});
                "The files that a ticket changes, and then its patch."
            }
        };
        let input_schema = json!({"type": "object", "properties": properties, "required": ["id"]});
        Tool { name: reading.into(), description, input_schema }
    })
}

impl<'a> Dossier<'a> {
    pub fn new(review: &'a Review, repository: Option<&'a Admitted>, secrets: &'a Mask) -> Self {
        Self {
            mark: format!("data-{}", uuid::Uuid::now_v7().simple()),
            review,
            repository,
            secrets,
            inherited: Vec::new(),
            read_bytes: 0,
        }
    }

    /// Merges that add nothing to the tickets' own work do not count.
    pub async fn find_inherited(&mut self, Admitted { repo, others, .. }: &Admitted, trunk: &CommitId) -> Result<()> {
        let works: Vec<_> = others.iter().map(|other| &other.work).collect();
        let (commits, start) = (repo.inherited_commits(&works, trunk).await?, Span { offset: 0, limit: 256 });
        if !commits.is_empty() && !repo.show(&commits, &["--format="], None, start).await?.text.trim().is_empty() {
            self.inherited = commits;
        }
        Ok(())
    }

    /// The reviewer's first message.
    pub async fn index(&mut self) -> Result<String> {
        let Review { tickets, outputs_json, .. } = self.review;
        let mut entries = Vec::new();
        for ticket in tickets {
            let (repo, work) = self.work(ticket)?;
            entries.push(json!({
                "id": ticket.id, "title": ticket.title, "branch": ticket.branch, "commit": work.head,
                "report_bytes": ticket.handoff.len(), "commits": repo.count_commits(work).await?,
                "checks": ticket.check_status, "brief": text::clip(&ticket.scope, INDEX_BYTES / tickets.len()),
            }));
        }
        if !self.inherited.is_empty() {
            entries.push(json!({"id": INHERITED, "commits": self.inherited.len(), "brief": ABOUT_INHERITED}));
        }
        let mut index = String::from("Review this work.");
        if !entries.is_empty() {
            let lines: String = entries.iter().map(|entry| format!("{entry}\n")).collect();
            write!(index, "\n\n## Tickets\n\n{}", self.marked(&lines))?;
        }
        for (id, json) in BTreeMap::from_iter(outputs_json) {
            let page = page_of(&plain(json), Span { offset: 0, limit: (INDEX_BYTES / outputs_json.len()).max(256) });
            write!(index, "\n\n## Output of node {id}\n\n{}", self.shown(page, &format!("read_handoff with id {id}")))?;
        }
        Ok(index)
    }

    /// A tool's result. A mistake of the model's is told to it, and is no error.
    pub async fn read(&mut self, tool: &str, input: &Value) -> Result<String> {
        let Ok(reading) = tool.parse::<Reading>() else {
            return Ok("There is no such tool. There are read_handoff, list_commits, read_diff and read_checks.".into());
        };
        let Asked { id, offset, path } = match Asked::deserialize(input) {
            Ok(asked) => asked,
            Err(error) => return Ok(format!("The input is wrong: {}", text::line(&error.to_string(), 200))),
        };
        if self.read_bytes >= READ_BYTES {
            return Ok(ENOUGH.into());
        }
        let (review, span) = (self.review, Span { offset: offset.unwrap_or(0), limit: PAGE_BYTES });
        let page = match (review.tickets.iter().find(|ticket| ticket.id == id), reading) {
            (Some(ticket), Reading::ReadHandoff) => page_of(&ticket.handoff, span),
            (Some(ticket), Reading::ReadChecks) => page_of(&ticket.checks, span),
            (Some(ticket), Reading::ListCommits) => {
                let (repo, work) = self.work(ticket)?;
                repo.log(work, span).await?
            }
            (Some(ticket), Reading::ReadDiff) => {
                let ((repo, work), path) = (self.work(ticket)?, path.filter(|path| !path.is_empty()));
                match repo.diff(work, path.as_deref(), span).await {
                    Err(_) if path.is_some() => return Ok(NO_SUCH_PATH.into()),
                    page => page?,
                }
            }
            (None, Reading::ReadDiff | Reading::ListCommits)
                if let Some(Admitted { repo, .. }) =
                    self.repository.filter(|_| id == INHERITED && !self.inherited.is_empty()) =>
            {
                let form = if reading == Reading::ReadDiff { "--patch" } else { "--name-status" };
                let path = path.filter(|path| !path.is_empty());
                match repo.show(&self.inherited, &["--format=medium", form], path.as_deref(), span).await {
                    Err(_) if path.is_some() => return Ok(NO_SUCH_PATH.into()),
                    page => page?,
                }
            }
            (None, _) if id == INHERITED && !review.outputs_json.contains_key(INHERITED) => {
                page_of(ABOUT_INHERITED, span)
            }
            (None, _) => match review.outputs_json.get(&id).filter(|_| reading == Reading::ReadHandoff) {
                Some(json) => page_of(&plain(json), span),
                None => return Ok("The index has no ticket with that `id`.".into()),
            },
        };
        Ok(self.shown(page, "it again"))
    }

    fn work(&self, ticket: &ReviewedTicket) -> Result<(&'a Repo, &'a Work)> {
        let found = self.repository.and_then(|repository| {
            Some((&repository.repo, &repository.others.iter().find(|other| other.branch == ticket.branch)?.work))
        });
        found.with_context(|| format!("the review came without the commits of `{}`", ticket.branch))
    }

    fn shown(&mut self, Page { text, next, total_bytes }: Page, call: &str) -> String {
        let rest = match next {
            Some(next) => format!("This is part of {total_bytes} bytes. For more, call {call} with offset {next}."),
            None => format!("That is the end, at {total_bytes} bytes."),
        };
        format!("{}\n{rest}", self.marked(&text))
    }

    fn marked(&mut self, data: &str) -> String {
        self.read_bytes += data.len();
        format!("<{0}>\n{1}\n</{0}>", self.mark, self.secrets.mask(data.as_bytes()).trim_end_matches('\n'))
    }
}

/// An output that is text is read as text.
fn plain(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())
}

fn page_of(text: &str, Span { offset, limit }: Span) -> Page {
    let start = text.floor_char_boundary(usize::try_from(offset).unwrap_or(usize::MAX));
    let end = text.floor_char_boundary(start + limit);
    Page {
        text: text[start..end].to_owned(),
        next: (end < text.len()).then_some(end as u64),
        total_bytes: text.len() as u64,
    }
}
