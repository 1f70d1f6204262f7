//! `job transcript`, `job allow` and `job deny`, and the agents' output beside a run's progress.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::time::timeout;
use tonic::Streaming;

use super::id;
use crate::{
    cli::{
        output::{self, Format, paint},
        server::Session,
        view::{Progress, transcript},
    },
    client::Client,
    proto::muster::{AnswerPermissionRequest, ReadTranscriptRequest, TranscriptEntry, read_transcript_request::Of},
    types::JobId,
};

/// How long the last of a transcript may take, once its run has ended.
const LAST_WORDS: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Transcript {
    /// The job's id
    job: String,
    /// Keep printing until the job closes
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Answer {
    /// The job's id
    job: String,
    /// The request's id, as `muster job show` gives it
    request: String,
    /// What to tell the agent
    #[arg(long, default_value = "", hide_default_value = true)]
    message: String,
}

impl Transcript {
    pub async fn run(self, session: &mut Session) -> Result<()> {
        let of = Some(Of::JobId(id::<JobId>(&self.job, "job list")?.to_string()));
        let open = async |client: Client, since_seq| {
            let request = ReadTranscriptRequest { of: of.clone(), since_seq, follow: self.follow };
            client.supervision().read_transcript(request).await
        };
        let mut attempt = String::new();
        let print = |said: TranscriptEntry| {
            let seq = said.seq;
            self.print(said, &mut attempt).map(|()| seq)
        };
        if session.print_stream(open, print).await? == 0 {
            output::note(format!("no transcript; `muster job events {}` has the agent's replies", self.job));
        }
        Ok(())
    }

    fn print(&self, said: TranscriptEntry, attempt: &mut String) -> Result<()> {
        let (at, entry) = (output::time(said.time), said.entry.unwrap_or_default());
        if self.format.json {
            let (kind, text, tool) = (entry.kind, entry.text, Some(entry.tool).filter(|tool| !tool.is_empty()));
            let (seq, work_id) = (said.seq, said.work_id);
            return output::json(
                &json!({"seq": seq, "at": at, "work_id": work_id, "kind": kind, "tool": tool, "text": text}),
            );
        }
        if std::mem::replace(attempt, said.work_id) != *attempt {
            output::data(paint(format!("── {}", at.unwrap_or_default())).dim().to_string())?;
        }
        transcript::whole(&entry).into_iter().try_for_each(output::data)
    }
}

impl Answer {
    pub async fn run(self, session: &mut Session, allow: bool) -> Result<()> {
        let job_id = id::<JobId>(&self.job, "job list")?.to_string();
        let request = AnswerPermissionRequest { job_id, request_id: self.request, allow, message: self.message };
        session.call(async |client| client.supervision().answer_permission(request.clone()).await).await?;
        output::note(if allow { "allowed" } else { "denied" });
        Ok(())
    }
}

/// What a run's agents say. It is an extra, so nothing fails for want of it.
pub struct Chatter {
    request: ReadTranscriptRequest,
    stream: Option<Streaming<TranscriptEntry>>,
}

impl Chatter {
    pub fn of(run_id: &str) -> Self {
        let of = Some(Of::RunId(run_id.to_owned()));
        Self { request: ReadTranscriptRequest { of, since_seq: 0, follow: true }, stream: None }
    }

    /// Goes on from the last entry that was shown.
    pub async fn listen(&mut self, session: &mut Session) -> Result<()> {
        let request = &self.request;
        let open = async |client: Client| client.supervision().read_transcript(request.clone()).await;
        self.stream = session.try_call(open).await?.ok();
        Ok(())
    }

    /// Waits for ever once the stream has ended. Safe to cancel.
    pub async fn next(&mut self) -> TranscriptEntry {
        match self.read().await {
            Some(said) => said,
            None => std::future::pending().await,
        }
    }

    /// Shows what was stored before the run ended, and has not come yet.
    pub async fn finish(&mut self, session: &mut Session, progress: &mut Progress) -> Result<()> {
        self.request.follow = false;
        self.listen(session).await?;
        while let Ok(Some(said)) = timeout(LAST_WORDS, self.read()).await {
            progress.say(&said);
        }
        Ok(())
    }

    async fn read(&mut self) -> Option<TranscriptEntry> {
        let said = self.stream.as_mut()?.message().await.ok().flatten();
        match &said {
            Some(said) => self.request.since_seq = said.seq,
            None => self.stream = None,
        }
        said
    }
}
