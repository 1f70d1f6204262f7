//! What a job's `console_url` leads to.

use axum::{
    Extension,
    extract::{Path, State},
    response::{IntoResponse, Response},
};
use http::header::CONTENT_TYPE;

use crate::{
    api::ops::Ops,
    auth::{Caller, HttpRefusal},
};

pub const PATH: &str = "/jobs/{job}";

pub async fn show(
    State(ops): State<Ops>,
    Extension(caller): Extension<Caller>,
    Path(job): Path<String>,
) -> Result<Response, HttpRefusal> {
    Ok(([(CONTENT_TYPE, "application/json")], ops.job_json(&caller, &job).await?).into_response())
}
