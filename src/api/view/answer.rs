//! A component's answer in the published forms, as a worker of Muster's would report it.

use crate::{
    proto::{
        gibson::{
            agent::v1 as agent,
            common::v1::{Error, typed_value::Kind},
            component::v1::SubmitResultRequest,
            tool::v1 as tool,
            types::v1::ResultStatus,
        },
        json,
        muster::{Failure, VerificationResult, work_result::Outcome},
        typed,
    },
    types::{ComponentKind, text},
};

pub fn read(kind: ComponentKind, verifies: bool, request: SubmitResultRequest) -> Outcome {
    let output = match request.error {
        Some(error) => Err(failure(&error.code, &error.message, error.retryable)),
        None => output(kind, request.result),
    };
    match output {
        Ok(report_json) if verifies => Outcome::Verification(VerificationResult { report_json, protection: None }),
        Ok(json) if json.is_empty() => Outcome::OutputJson("null".to_owned()),
        Ok(json) => Outcome::OutputJson(json),
        Err(failure) => Outcome::Failure(failure),
    }
}

fn output(kind: ComponentKind, result: Vec<u8>) -> Result<String, Failure> {
    let result = String::from_utf8(result).map_err(|_| failure("", "the result is not UTF-8", false))?;
    let failed = |error: Error| Err(failure(&error.code, &error.message, error.retryable));
    match kind {
        ComponentKind::Plugin => Ok(result),
        ComponentKind::Tool => {
            let response: tool::ExecuteResponse = decode(&result)?;
            response.error.map_or(Ok(response.output_json), failed)
        }
        ComponentKind::Agent => {
            let response: agent::ExecuteResponse = decode(&result)?;
            response.error.map_or(Ok(String::new()), failed)?;
            let result = response.result.ok_or_else(|| failure("", "the agent's answer has no `result`", false))?;
            let output = result.output.clone().unwrap_or_default();
            match (result.status(), result.error, &output.kind) {
                (_, Some(error), _) => Err(failure("", &error.message, error.retryable)),
                (status @ (ResultStatus::Failed | ResultStatus::Cancelled | ResultStatus::Timeout), ..) => {
                    Err(failure(status.as_str_name(), &typed::json(&output).to_string(), false))
                }
                // The published SDK sends an object as JSON text.
                (.., Some(Kind::StringValue(text))) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                    Ok(text.clone())
                }
                _ => Ok(typed::json(&output).to_string()),
            }
        }
    }
}

fn decode<M: prost::Name + Default>(result: &str) -> Result<M, Failure> {
    json::decode(result).map_err(|error| {
        let why = text::line(&error.to_string(), 200);
        failure("", &format!("the result is not a {} as proto JSON: {why}", M::full_name()), false)
    })
}

fn failure(code: &str, message: &str, retryable: bool) -> Failure {
    let message = match (code, message) {
        ("", "") => "it failed, and gave no reason".to_owned(),
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{code}: {message}"),
    };
    Failure { message, retryable }
}
