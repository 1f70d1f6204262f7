//! A job's inputs, replies and passes among the entries of its transcript, a page at a time from the end.

use super::{Inspection, Ops, transcripts};
use crate::{
    api::error::Result,
    auth::{Caller, JobRef, Need, permit},
    engine::{NodeEvent, Note, Pause, Run, Text},
    plan::NodeIndex,
    proto::muster::LogEntry,
    store::{JobEvent, Spoken},
    types::{JobId, Timestamp},
};

const PAGE: usize = 200;

pub struct Conversation {
    pub lines: Vec<Line>,
    /// What to ask for as `before`, if there is more.
    pub earlier: Option<u64>,
}

pub struct Line {
    /// Unique within its run.
    pub key: String,
    pub at: Timestamp,
    pub said: Said,
}

pub enum Said {
    Input {
        by: String,
        text: Text,
    },
    Reply(Text),
    /// Its position among the job's passes.
    Pass(usize),
    Entry(LogEntry),
}

/// `passes` is how many the job had after the event.
fn said(passes: usize, event: &NodeEvent) -> Vec<Said> {
    let notice = |text: String| Said::Entry(LogEntry { kind: "notice".to_owned(), text, tool: String::new() });
    match event {
        NodeEvent::Note(Note::Input(input)) => {
            vec![Said::Input { by: input.sender.to_string(), text: input.text.clone() }]
        }
        NodeEvent::Note(Note::SentBack(rework)) => {
            vec![Said::Input { by: "Sent back".to_owned(), text: rework.feedback.clone() }]
        }
        NodeEvent::Note(Note::Answered(answer)) => {
            vec![notice(format!("{} {} a tool call", answer.by, if answer.allowed { "allowed" } else { "denied" }))]
        }
        NodeEvent::TurnEnded { reply, error, pause, .. } => {
            let question = if let Some(Pause::Question(question)) = pause { Some(question) } else { None };
            let texts = [reply].into_iter().chain(question).filter(|text| text.size() > 0);
            texts.cloned().map(Said::Reply).chain(error.clone().map(notice)).collect()
        }
        NodeEvent::Judged { .. } => Vec::from_iter(passes.checked_sub(1).map(Said::Pass)),
        _ => Vec::new(),
    }
}

/// An agent's reply is often the last thing in its transcript too.
fn repeats(later: &Said, earlier: &Said) -> bool {
    let Said::Reply(reply) = later else { return false };
    let earlier = match earlier {
        Said::Entry(entry) if entry.kind == "text" => &entry.text,
        Said::Reply(text) => text.start(),
        _ => return false,
    };
    match reply {
        Text::Inline(reply) => earlier.trim() == reply.trim(),
        Text::Stored { start, .. } => earlier.trim().starts_with(start.trim().trim_end_matches('…')),
    }
}

impl Ops {
    pub async fn conversation_of_job(
        &self,
        caller: &Caller,
        run: &Inspection,
        id: JobId,
        before: Option<u64>,
    ) -> Result<Conversation> {
        permit(caller, Need::ReadJob(JobRef::of(run, id, &caller.catalog)))?;
        let (mut conversation, until) = self.transcript_page(run, Spoken::InJob(id), before).await?;
        let from = conversation.earlier.and(conversation.lines.first()).map(|line| line.at);
        for JobEvent { seq, at, event, passes } in self.store.events_of_job(run, id).await? {
            if from.is_none_or(|from| at >= from) && until.is_none_or(|until| at < until) {
                let line = |(part, said)| Line { key: format!("e{seq}-{part}"), at, said };
                conversation.lines.extend(said(passes, &event).into_iter().enumerate().map(line));
            }
        }
        conversation.lines.sort_by_key(|line| line.at);
        conversation.lines.dedup_by(|later, earlier| repeats(&later.said, &earlier.said));
        Ok(conversation)
    }

    /// What was said outside any job, which whoever may read the run may read.
    pub async fn conversation_of_node(
        &self,
        run: &Inspection,
        index: NodeIndex,
        before: Option<u64>,
    ) -> Result<Conversation> {
        Ok(self.transcript_page(run, Spoken::AtNode(&run.plan.nodes[index].id), before).await?.0)
    }

    /// With the time at which the next page begins.
    async fn transcript_page(
        &self,
        run: &Run,
        spoken: Spoken<'_>,
        before: Option<u64>,
    ) -> Result<(Conversation, Option<Timestamp>)> {
        let mut rows = self.store.transcript_up_to(run.id, spoken, before, PAGE as u64 + 2).await?;
        let until = (before.is_some() && !rows.is_empty()).then(|| Timestamp(rows.remove(0).at));
        let earlier = rows.get(PAGE).map(|_| rows[PAGE - 1].seq.unsigned_abs());
        let lines = rows.into_iter().take(PAGE).rev().map(|row| {
            let (key, at) = (format!("t{}", row.seq), Timestamp(row.at));
            Ok(Line { key, at, said: Said::Entry(transcripts::entry(row)?.entry.unwrap_or_default()) })
        });
        Ok((Conversation { lines: lines.collect::<Result<_>>()?, earlier }, until))
    }
}
