//! Checks what a worker reports. A result that is malformed or too large becomes a failure that says so.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};

use serde_json::{Value, value::RawValue};

use super::hello;
use crate::{
    api::view::finding,
    engine::{Blob, Deliverable, LandingOutcome, Outcome, Pause, Report, RepositoryHead, Text, TurnOutcome},
    proto::muster::{
        self, merge_result::Result as Merged, new_part::Content, turn_result::Pause as Paused,
        work_result::Outcome as Reported,
    },
    store::{self, Attachments, Store},
    types::{Mask, RunId, Score, limits, tally, text},
};

const ERROR_CHARS: usize = 16_384;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
struct ReportShape {
    pass: bool,
    score: Score,
    report: Option<String>,
}

#[derive(Deserialize)]
struct WithFindings<'a> {
    #[serde(borrow)]
    findings: &'a RawValue,
}

/// Secrets are masked in every text. It fails only if the store cannot be asked about an uploaded part.
pub async fn read(
    store: &Store,
    run: RunId,
    mask: &Mask,
    reported: Option<Reported>,
) -> store::Result<(Outcome, Attachments)> {
    let failed = |message| (Outcome::Failed { message, retryable: false }, Attachments::default());
    let mut reader = Reader { mask, attachments: Attachments::default(), uploads: Vec::new() };
    let outcome = match reader.outcome(reported).map_err(|problem| problem.to_string()) {
        Ok(outcome) => outcome,
        Err(problem) => return Ok(failed(problem)),
    };
    for &blob in &reader.uploads {
        if !store.is_uploaded(run, blob).await? {
            return Ok(failed(format!("its checkpoint names part {}, which was not uploaded", blob.id)));
        }
    }
    Ok((outcome, reader.attachments))
}

struct Reader<'a> {
    mask: &'a Mask,
    attachments: Attachments,
    uploads: Vec<Blob>,
}

impl Reader<'_> {
    fn outcome(&mut self, reported: Option<Reported>) -> Result<Outcome> {
        Ok(match reported.ok_or("the worker sent a result that this server does not know")? {
            Reported::OutputJson(json) => self.output(self.mask.json(json))?,
            Reported::Turn(turn) => Outcome::Turn(self.turn(turn)?),
            Reported::Verification(verification) => Outcome::Verification {
                report: self.report(&verification.report_json)?,
                protection: hello::protection(verification.protection),
            },
            Reported::Delivery(delivery) => Outcome::Delivery {
                deliverables: delivery.pushed.into_iter().map(deliverable).collect::<Result<_>>()?,
                log: self.text("the delivery's log", delivery.log)?,
            },
            Reported::Failure(failure) => Outcome::Failed {
                message: text::clip(&self.mask.text(failure.message), ERROR_CHARS),
                retryable: failure.retryable,
            },
            Reported::Interrupted(_) => Outcome::Interrupted,
            Reported::Postponed(postponed) => {
                let (wait, reason) = self.postponed(postponed);
                Outcome::Postponed { wait, reason }
            }
            Reported::Node(node) => self.node(node)?,
            Reported::Merge(merge) => Outcome::Landing(match merge.result.ok_or("the merge has no result")? {
                Merged::Merged(head) => LandingOutcome::Merged(self.head(head)?),
                Merged::Conflict(muster::Conflict { branch, paths, onto }) => {
                    LandingOutcome::Conflict { branch, paths, onto: self.head(onto.unwrap_or_default())? }
                }
            }),
            Reported::Land(land) if land.moved => Outcome::Landing(LandingOutcome::Moved),
            Reported::Land(land) => Outcome::Landing(LandingOutcome::Landed {
                commit: land.commit.parse()?,
                url: self.line(land.url),
                tree_differs: land.tree_differs,
            }),
        })
    }

    fn line(&self, said: String) -> String {
        text::line(&self.mask.text(said), 500)
    }

    fn postponed(&self, postponed: muster::Postponed) -> (Duration, String) {
        (postponed.wait.and_then(|wait| wait.try_into().ok()).unwrap_or_default(), self.line(postponed.reason))
    }

    fn node(&mut self, node: muster::NodeResult) -> Result<Outcome> {
        let output = Some(node.output_json).filter(|json| !json.is_empty()).map(|json| self.mask.json(json));
        output.as_deref().map(check_output).transpose()?;
        let error = Some(node.error)
            .filter(|error| !error.is_empty())
            .map(|error| text::clip(&self.mask.text(error), ERROR_CHARS));
        Ok(Outcome::Ran {
            output: output.map(|json| self.attachments.text(json)),
            summary: self.line(node.summary),
            error,
        })
    }

    fn head(&mut self, new: muster::RepositoryHead) -> Result<RepositoryHead> {
        let (base, head) = (new.base_commit.parse()?, new.head_commit.parse()?);
        if new.diff.len() > limits::MIB {
            return Err("a checkpoint's diff is larger than the limit of 1 MiB".into());
        }
        let diff = (!new.diff.is_empty()).then(|| self.attachments.blob(self.mask.text(new.diff).into()));
        Ok(RepositoryHead { name: new.name.parse()?, base, head, bundle: self.part(new.bundle)?, diff })
    }

    fn text(&mut self, what: &str, text: String) -> Result<Text> {
        check_size(what, text.len())?;
        Ok(self.attachments.text(self.mask.text(text)))
    }

    fn output(&mut self, json: String) -> Result<Outcome> {
        check_output(&json)?;
        let listed = json.trim_start().starts_with('{').then(|| serde_json::from_str::<WithFindings<'_>>(&json).ok());
        let listed = listed.flatten().map(|output| output.findings.get()).filter(|listed| listed.starts_with('['));
        let listed: Vec<Value> = listed
            .map_or(Ok(Vec::new()), tally::parse)
            .map_err(|error| format!("the output's findings cannot be read: {error}"))?;
        if listed.len() > limits::FINDINGS {
            return Err(format!("the output has more than the limit of {} findings", limits::FINDINGS).into());
        }
        let mut found = Vec::new();
        for item in listed {
            let (new, summary) = finding::new(item);
            self.attachments.findings.push(new);
            found.push(summary);
        }
        Ok(Outcome::OutputWithFindings(self.attachments.text(json), found))
    }

    /// Its text is masked, and not its keys, one of which a short secret could spoil.
    fn report(&mut self, json: &str) -> Result<Report> {
        let wrong = |why: &dyn std::fmt::Display| {
            let expected = r#"{"pass": true or false, "score": 0 to 1, "report": "text"}"#;
            format!(
                "the verifier's report has the wrong shape: {why}; expected {expected}, got {}",
                text::line(&self.mask.json(json.to_owned()), 200)
            )
        };
        if !json.trim_start().starts_with('{') {
            return Err(wrong(&"it is not a JSON object").into());
        }
        let ReportShape { pass, score, report } =
            serde_json::from_str(json).map_err(|error| wrong(&text::line(&self.mask.text(error.to_string()), 200)))?;
        Ok(Report { pass, score, text: self.text("the verifier's report", report.unwrap_or_default())? })
    }

    fn turn(&mut self, turn: muster::TurnResult) -> Result<TurnOutcome> {
        let mask = self.mask;
        let present = |text: String| (!text.is_empty()).then(|| text::clip(&mask.text(text), ERROR_CHARS));
        let repositories = turn.repositories.into_iter().map(|new| self.head(new));
        Ok(TurnOutcome {
            repositories: repositories.collect::<Result<_>>()?,
            state: self.part(turn.state)?,
            reply: self.text("the agent's reply", turn.reply)?,
            error: present(turn.error),
            refusal: present(turn.refusal),
            handoff: (!turn.handoff.is_empty()).then(|| self.text("the agent's handoff", turn.handoff)).transpose()?,
            pause: match turn.pause {
                Some(Paused::Question(question)) => Some(Pause::Question(self.text("the agent's question", question)?)),
                Some(Paused::Quota(quota)) => {
                    let (wait, reason) = self.postponed(quota);
                    Some(Pause::Quota { wait, reason })
                }
                Some(Paused::Limit(cap)) => Some(Pause::Limit(self.line(cap))),
                None => None,
            },
        })
    }

    fn part(&mut self, part: Option<muster::NewPart>) -> Result<Option<Blob>> {
        Ok(match part.and_then(|part| part.content) {
            Some(Content::Data(data)) => Some(self.attachments.blob(data)),
            Some(Content::Uploaded(part)) => {
                self.uploads.push(Blob { id: part.id.parse()?, size: part.size });
                self.uploads.last().copied()
            }
            None => None,
        })
    }
}

fn check_output(json: &str) -> Result<()> {
    serde_json::from_str::<IgnoredAny>(json).map_err(|error| format!("the output is not JSON: {error}"))?;
    if json.len() > limits::OUTPUT_BYTES {
        // Plain text is measured as the tool printed it, not as JSON escapes it.
        check_size("the output", serde_json::from_str::<String>(json).map_or(json.len(), |text| text.len()))?;
    }
    Ok(())
}

fn check_size(what: &str, bytes: usize) -> Result<()> {
    if bytes > limits::OUTPUT_BYTES {
        return Err(format!("{what} is larger than the limit of {} MiB", limits::OUTPUT_BYTES / limits::MIB).into());
    }
    Ok(())
}

fn deliverable(pushed: muster::Pushed) -> Result<Deliverable> {
    Ok(Deliverable {
        repository: pushed.repository.parse()?,
        commit: pushed.commit.parse()?,
        url: pushed.url,
        merge_request: pushed.merge_request,
    })
}
