//! Pull and merge requests: opening one at most once, and merging it at exactly one commit.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Error, Forge, Result, forge};
use crate::types::{
    CommitId,
    repository::ConnectorKind,
    service::{MERGED_BY, Marker},
};

/// A request for a branch that has been pushed. Its title and description are made inert here.
pub struct NewRequest<'a> {
    pub branch: &'a str,
    /// Empty: the default branch.
    pub base: &'a str,
    pub title: &'a str,
    pub description: &'a str,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub number: u64,
    /// Of its page.
    pub url: String,
    /// `None` while the forge has yet to work it out.
    pub head: Option<CommitId>,
    pub state: RequestState,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RequestState {
    /// With why the forge would not merge it now, if it says.
    Open(Option<String>),
    /// With the commit that the merge put on the base branch.
    Merged(CommitId),
    Closed,
}

impl Forge {
    /// Opens the request, or returns the one that the branch has or had. So a branch's name is good for one request.
    pub async fn open_request(&self, new: &NewRequest<'_>) -> Result<Request> {
        let base = match new.base {
            "" => self.default_branch().await?,
            base => base.to_owned(),
        };
        let fields = json!({
            self.word("head", "source_branch"): new.branch,
            self.word("base", "target_branch"): base,
            "title": forge::title(new.title),
            self.word("body", "description"): forge::body(new.description, &Marker::new(&[new.branch])),
        });
        let write = self.write(Method::POST, &[self.requests()], fields);
        self.read_request(&self.api.once(write, 1, || self.find_request(new.branch, &base)).await?)
    }

    /// The request that `branch` has or had.
    pub async fn request_of(&self, branch: &str, base: &str) -> Result<Option<Request>> {
        self.find_request(branch, base).await?.map(|found| self.read_request(&found)).transpose()
    }

    /// Closes the request of `branch` if it is open, and gives it as it then stands.
    pub async fn close_request(&self, branch: &str, base: &str) -> Result<Option<Request>> {
        let found = self.request_of(branch, base).await?;
        let Some(Request { number, state: RequestState::Open(_), .. }) = found else { return Ok(found) };
        let (method, change) = match self.is_gitlab() {
            true => (Method::PUT, json!({"state_event": "close"})),
            false => (Method::PATCH, json!({"state": "closed"})),
        };
        let closed = self.api.json(self.write(method, &[self.requests(), &number.to_string()], change)).await?;
        self.read_request(&closed).map(Some)
    }

    pub async fn request(&self, number: u64) -> Result<Request> {
        self.read_request(&self.api.json(self.get(&[self.requests(), &number.to_string()])).await?)
    }

    /// Merges the request if its head is `commit` and the forge's own rules allow it, and returns how it then stands.
    /// The caller compares `head`: a request with another one is left alone, but someone else may have merged it.
    pub async fn merge_request(&self, number: u64, commit: &CommitId) -> Result<Request> {
        // An admin's token could merge past the rules, so the forge is asked first.
        let request = self.request(number).await?;
        if request.state != RequestState::Open(None) || request.head.as_ref() != Some(commit) {
            return Ok(request);
        }
        let number_text = number.to_string();
        let merge = |method, body| self.api.json(self.write(method, &[self.requests(), &number_text, "merge"], body));
        let answer = match self.api.kind {
            ConnectorKind::Gitlab => {
                let message = format!("Merge request !{number}\n\n{MERGED_BY}");
                merge(Method::PUT, json!({"sha": commit, "squash": false, "merge_commit_message": message})).await
            }
            ConnectorKind::Gitea => {
                let by = |style: &str| {
                    merge(Method::POST, json!({"Do": style, "head_commit_id": commit, "MergeMessageField": MERGED_BY}))
                };
                match by("fast-forward-only").await {
                    Err(Error::Refused { said, .. }) if said.contains("merge style") => by("merge").await,
                    answer => answer,
                }
            }
            _ => merge(Method::PUT, json!({"sha": commit, "merge_method": "merge", "commit_message": MERGED_BY})).await,
        };
        // Whatever was answered, or lost, the request itself says what happened.
        let request = self.request(number).await?;
        match (answer, &request.state) {
            (Err(Error::Refused { status: 405 | 406 | 409 | 422, said, .. }), RequestState::Open(_)) => {
                Ok(Request { state: RequestState::Open(Some(said)), ..request })
            }
            (Err(error), RequestState::Open(_)) => Err(error),
            _ => Ok(request),
        }
    }

    async fn default_branch(&self) -> Result<String> {
        let project = self.api.json(self.get(&[])).await?;
        project["default_branch"].as_str().map(str::to_owned).ok_or_else(|| self.api.lacks("the default branch"))
    }

    /// Anyone may open a request from a fork's branch of the same name, and that one is not ours.
    async fn find_request(&self, branch: &str, base: &str) -> Result<Option<Value>> {
        let list = self.get(&[self.requests()]).query("state", "all");
        match self.api.kind {
            ConnectorKind::Gitea => self.api.optional(self.get(&["pulls", base, branch])).await,
            ConnectorKind::Gitlab => {
                let ours = |found: &Value| {
                    found["source_branch"] == branch && found["source_project_id"] == found["target_project_id"]
                };
                self.pages(list.query("source_branch", branch)).find(ours).await
            }
            _ => {
                let ours = |found: &Value| {
                    found["head"]["ref"] == branch && found["head"]["repo"]["id"] == found["base"]["repo"]["id"]
                };
                self.pages(list.query("head", format!("{}:{branch}", self.owner()))).find(ours).await
            }
        }
    }

    fn read_request(&self, json: &Value) -> Result<Request> {
        let commit = |value: &Value| value.as_str().and_then(|sha| sha.parse::<CommitId>().ok());
        let head = commit(if self.is_gitlab() { &json["sha"] } else { &json["head"]["sha"] });
        let state = match json["state"].as_str() {
            state if state == Some("merged") || json["merged_at"].is_string() => {
                // GitLab names no commit for a fast-forward.
                let made = commit(&json["merge_commit_sha"]).or_else(|| commit(&json["squash_commit_sha"]));
                RequestState::Merged(made.or(head.clone()).ok_or_else(|| self.api.lacks("the merged commit"))?)
            }
            Some("closed") => RequestState::Closed,
            _ => {
                let status = json[self.word("mergeable_state", "detailed_merge_status")].as_str();
                let obstacle =
                    status.filter(|status| !matches!(*status, "clean" | "unstable" | "has_hooks" | "mergeable"));
                RequestState::Open(obstacle.map(|status| format!("its merge status is `{status}`")))
            }
        };
        match (json[self.word("number", "iid")].as_u64(), json[self.word("html_url", "web_url")].as_str()) {
            (Some(number), Some(url)) => Ok(Request { number, url: url.to_owned(), head, state }),
            _ => Err(self.api.lacks("the request's number or address")),
        }
    }
}
