//! What a hosted service holds, in no service's own words.

use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::Value;

use super::{Answer, Call};
use crate::support::Upstream;

pub struct World {
    pub url: String,
    pub entries: Vec<Entry>,
    /// Every list starts with an empty page, which is not its end.
    pub gap: bool,
    /// Where paging links lead.
    pub link_origin: String,
    /// How many Jira searches miss a new issue.
    pub search_lag: u32,
    /// Whatever is added starts as [`Entry::blocked`].
    pub blocks_new_requests: bool,
    pub(super) repository: Upstream,
}

/// An issue, a request or a message.
#[derive(Debug, Clone)]
pub struct Entry {
    pub number: usize,
    pub title: String,
    pub body: String,
    /// `open`, `closed` or `merged`.
    pub state: &'static str,
    /// `bot` and `member` are collaborators, and `guest` and `stranger` are not.
    pub author: &'static str,
    pub labels: Vec<String>,
    pub updated: Timestamp,
    pub comments: Vec<String>,
    /// A request's head and base.
    pub branches: Option<(String, String)>,
    pub from_fork: bool,
    /// The forge's rules do not allow the merge yet. The token may pass over them on GitHub, as an admin's does.
    pub blocked: bool,
    pub merge_commit: Option<String>,
    pub missed_by_searches: u32,
}

pub(super) const USERS: [&str; 5] = ["bot", "member", "guest", "stranger", "private-member"];
const PAGE: usize = 2;

impl Entry {
    pub fn new(title: &str) -> Self {
        Self {
            number: 0,
            title: title.to_owned(),
            body: title.to_owned(),
            state: "open",
            author: "member",
            labels: Vec::new(),
            updated: Timestamp::now(),
            comments: Vec::new(),
            branches: None,
            from_fork: false,
            blocked: false,
            merge_commit: None,
            missed_by_searches: 0,
        }
    }

    pub fn request(head: &str) -> Self {
        Self { branches: Some((head.to_owned(), "main".to_owned())), ..Self::new(head) }
    }

    pub(super) fn posted(title: String, body: String) -> Self {
        Self { title, body, author: "bot", ..Self::new("") }
    }

    pub(super) fn is_from(&self, branch: &str) -> bool {
        self.branches.as_ref().is_some_and(|(head, _)| head == branch)
    }

    /// `labels` are parted by commas.
    pub(super) fn passes(&self, labels: Option<&str>, since: Option<&str>) -> bool {
        labels.is_none_or(|labels| labels.split(',').all(|label| self.labels.iter().any(|has| has == label)))
            && since.is_none_or(|since| self.updated >= since.parse().unwrap())
    }
}

pub(super) fn user_id(name: &str) -> usize {
    USERS.iter().position(|user| *user == name).unwrap() + 1
}

impl World {
    pub(super) fn new(url: &str, repository: PathBuf) -> Self {
        let (url, repository) = (url.to_owned(), Upstream { path: repository });
        Self {
            link_origin: url.clone(),
            url,
            entries: Vec::new(),
            gap: false,
            search_lag: 0,
            blocks_new_requests: false,
            repository,
        }
    }

    pub fn add(&mut self, entry: Entry) -> Entry {
        let blocked = entry.blocked || self.blocks_new_requests;
        self.entries.push(Entry { number: self.entries.len() + 1, blocked, ..entry });
        self.entries.last().unwrap().clone()
    }

    pub(super) fn entry(&self, number: &str) -> Option<Entry> {
        self.entries.iter().find(|entry| entry.number.to_string() == number).cloned()
    }

    /// Returns its id.
    pub(super) fn comment(&mut self, on: &Entry, text: String) -> usize {
        self.entries[on.number - 1].comments.push(text);
        on.comments.len() + 1
    }

    pub(super) fn tip(&self, branch: &str) -> Option<String> {
        let listed = || self.repository.git(&["branch", "--list", "--format=%(objectname)", branch]);
        self.repository.path.exists().then(listed).filter(|tip| !tip.is_empty())
    }

    /// Makes a merge commit, as both forges do by default.
    pub(super) fn merge(&mut self, request: &Entry) -> Entry {
        let (head, base) = request.branches.as_ref().unwrap();
        let tree = self.repository.git(&["merge-tree", "--write-tree", base, head]);
        let commit = self.repository.git(&["commit-tree", "-p", base, "-p", head, "-m", "Merge", &tree]);
        self.repository.git(&["update-ref", &format!("refs/heads/{base}"), &commit]);
        self.entries[request.number - 1] = Entry { state: "merged", merge_commit: Some(commit), ..request.clone() };
        self.entries[request.number - 1].clone()
    }

    pub(super) fn close(&mut self, request: &Entry) -> Entry {
        self.entries[request.number - 1].state = "closed";
        self.entries[request.number - 1].clone()
    }

    /// A page of `all`, counting from 1, and the number of the next.
    pub(super) fn page(&self, all: impl Iterator<Item = Value>, page: Option<&str>) -> (Vec<Value>, Option<usize>) {
        let (all, page): (Vec<_>, usize) = (all.collect(), page.map_or(1, |page| page.parse().unwrap()));
        let pages: Vec<_> = self.gap.then_some(&all[..0]).into_iter().chain(all.chunks(PAGE)).collect();
        (pages.get(page - 1).map(|items| items.to_vec()).unwrap_or_default(), (page < pages.len()).then_some(page + 1))
    }

    /// A page as the forges answer it.
    pub(super) fn linked_page(&self, call: &Call, all: impl Iterator<Item = Value>) -> Answer {
        let (items, next) = self.page(all, call.param("page"));
        let link = |(page, relation): (usize, &str)| {
            let mut query = call.query.clone();
            query.insert("page".to_owned(), page.to_string());
            let url = url::Url::parse_with_params(&format!("{}{}", self.link_origin, call.path), query).unwrap();
            format!("<{url}>; rel=\"{relation}\"")
        };
        let links = [(1, "first")].into_iter().chain(next.map(|next| (next, "next"))).map(link);
        Answer::new(200, items.into()).with("link", Vec::from_iter(links).join(", "))
    }
}
