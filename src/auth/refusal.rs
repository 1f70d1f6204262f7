//! A failure in the form that its request's protocol has.

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use tonic::{Code, Status};

/// The error of a plain HTTP route.
#[derive(Debug)]
pub struct HttpRefusal(pub Status);

impl<E: Into<Status>> From<E> for HttpRefusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for HttpRefusal {
    fn into_response(self) -> Response {
        let status = match self.0.code() {
            Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound | Code::Unimplemented => StatusCode::NOT_FOUND,
            Code::AlreadyExists | Code::Aborted | Code::FailedPrecondition => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, format!("{}\n", self.0.message())).into_response()
    }
}

/// For where the request may be gRPC or plain HTTP.
pub fn refusal(request: &HeaderMap, status: Status) -> Response {
    if request.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        status.into_http::<Body>()
    } else {
        HttpRefusal(status).into_response()
    }
}
