//! Checks what a worker reports. A result that is malformed or too large becomes a failure that says so.

use serde::{Deserialize, de::IgnoredAny};

use super::hello;
use crate::{
    engine::{Blob, Deliverable, Outcome, Report, RepositoryHead, Text, TurnOutcome},
    proto::muster::{self, new_part::Content, work_result::Outcome as Reported},
    store::Attachments,
    types::{Score, limits, text},
};

const ERROR_CHARS: usize = 16_384;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
struct ReportShape {
    pass: bool,
    score: Score,
    report: Option<String>,
}

pub fn read(reported: Option<Reported>) -> (Outcome, Attachments) {
    let mut reader = Reader(Attachments::default());
    match reader.outcome(reported) {
        Ok(outcome) => (outcome, reader.0),
        Err(problem) => (Outcome::Failed { message: problem.to_string(), retryable: false }, Attachments::default()),
    }
}

struct Reader(Attachments);

impl Reader {
    fn outcome(&mut self, reported: Option<Reported>) -> Result<Outcome> {
        Ok(match reported.ok_or("the worker sent a result that this server does not know")? {
            Reported::OutputJson(json) => Outcome::Output(self.output(json)?),
            Reported::Turn(turn) => Outcome::Turn(self.turn(turn)?),
            Reported::Verification(verification) => Outcome::Verification {
                report: self.report(&verification.report_json)?,
                protection: hello::protection(verification.protection),
            },
            Reported::Delivery(delivery) => Outcome::Delivery {
                deliverables: delivery.pushed.into_iter().map(deliverable).collect::<Result<_>>()?,
                log: self.text("the delivery's log", delivery.log)?,
            },
            Reported::Failure(failure) => {
                Outcome::Failed { message: text::clip(&failure.message, ERROR_CHARS), retryable: failure.retryable }
            }
            Reported::Interrupted(_) => Outcome::Interrupted,
        })
    }

    fn text(&mut self, what: &str, text: String) -> Result<Text> {
        check_size(what, text.len())?;
        Ok(self.0.text(text))
    }

    fn output(&mut self, json: String) -> Result<Text> {
        serde_json::from_str::<IgnoredAny>(&json).map_err(|error| format!("the output is not JSON: {error}"))?;
        if json.len() > limits::OUTPUT_BYTES {
            // Plain text is measured as the tool printed it, not as JSON escapes it.
            check_size("the output", serde_json::from_str::<String>(&json).map_or(json.len(), |text| text.len()))?;
        }
        Ok(self.0.text(json))
    }

    fn report(&mut self, json: &str) -> Result<Report> {
        let wrong = |why: &dyn std::fmt::Display| {
            let expected = r#"{"pass": true or false, "score": 0 to 1, "report": "text"}"#;
            format!(
                "the verifier's report has the wrong shape: {why}; expected {expected}, got {}",
                text::line(json, 200)
            )
        };
        if !json.trim_start().starts_with('{') {
            return Err(wrong(&"it is not a JSON object").into());
        }
        let ReportShape { pass, score, report } =
            serde_json::from_str(json).map_err(|error| wrong(&text::line(&error.to_string(), 200)))?;
        Ok(Report { pass, score, text: self.text("the verifier's report", report.unwrap_or_default())? })
    }

    fn turn(&mut self, turn: muster::TurnResult) -> Result<TurnOutcome> {
        let present = |text: String| (!text.is_empty()).then(|| text::clip(&text, ERROR_CHARS));
        let repositories = turn.repositories.into_iter().map(|new| {
            let (base, head) = (new.base_commit.parse()?, new.head_commit.parse()?);
            Ok(RepositoryHead { name: new.name.parse()?, base, head, bundle: self.part(new.bundle)? })
        });
        Ok(TurnOutcome {
            repositories: repositories.collect::<Result<_>>()?,
            state: self.part(turn.state)?,
            reply: self.text("the agent's reply", turn.reply)?,
            error: present(turn.error),
            refusal: present(turn.refusal),
        })
    }

    fn part(&mut self, part: Option<muster::NewPart>) -> Result<Option<Blob>> {
        Ok(match part.and_then(|part| part.content) {
            Some(Content::Data(data)) => Some(self.0.blob(data)),
            Some(Content::Uploaded(part)) => Some(Blob { id: part.id.parse()?, size: part.size }),
            None => None,
        })
    }
}

fn check_size(what: &str, bytes: usize) -> Result<()> {
    if bytes > limits::OUTPUT_BYTES {
        return Err(format!("{what} is larger than the limit of {} MiB", limits::OUTPUT_BYTES / limits::MIB).into());
    }
    Ok(())
}

fn deliverable(pushed: muster::Pushed) -> Result<Deliverable> {
    Ok(Deliverable { repository: pushed.repository.parse()?, commit: pushed.commit.parse()?, url: pushed.url })
}
