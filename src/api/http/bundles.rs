//! The commits under test, for a verifier written by others.

use axum::{
    Extension,
    body::Body,
    extract::{Path, State},
    response::{IntoResponse, Response},
};
use futures_util::TryStreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};

use crate::{
    api::ops::Ops,
    auth::{Caller, HttpRefusal},
};

pub const PATH: &str = "/bundles/{job}/{repository}";

pub async fn download(
    State(ops): State<Ops>,
    Extension(caller): Extension<Caller>,
    Path((job, repository)): Path<(String, String)>,
) -> Result<Response, HttpRefusal> {
    let (size, chunks) = ops.bundle_under_test(&caller, &job, &repository).await?;
    let headers = [(CONTENT_TYPE, "application/x-git-bundle".to_owned()), (CONTENT_LENGTH, size.to_string())];
    Ok((headers, Body::from_stream(chunks.map_ok(|chunk| chunk.data))).into_response())
}
