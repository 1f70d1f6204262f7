//! The style, the scripts and the icons, which are part of the binary.

use std::sync::LazyLock;

use axum::{
    extract::Path,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH},
};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each with its name and type.
const ASSETS: &[(&str, &str, &str)] = &[
    (
        "console.css",
        "text/css; charset=utf-8",
        concat!(
            include_str!("assets/base.css"),
            include_str!("assets/parts.css"),
            include_str!("assets/graph.css"),
            include_str!("assets/pages.css"),
        ),
    ),
    ("console.js", SCRIPT, include_str!("assets/console.js")),
    ("actions.js", SCRIPT, include_str!("assets/actions.js")),
    ("builder.js", SCRIPT, include_str!("assets/builder.js")),
    ("keys.js", SCRIPT, include_str!("assets/keys.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    ("morph.js", SCRIPT, include_str!("assets/morph.js")),
    ("session.js", SCRIPT, include_str!("assets/session.js")),
    ("times.js", SCRIPT, include_str!("assets/times.js")),
    ("logo.svg", "image/svg+xml", include_str!("assets/logo.svg")),
];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let all: String = ASSETS.iter().map(|(.., content)| *content).collect();
    format!("\"{}\"", &blake3::hash(all.as_bytes()).to_hex()[..16])
});

pub async fn serve(Path(name): Path<String>, request: HeaderMap) -> Response {
    let Some((_, kind, content)) = ASSETS.iter().find(|(known, ..)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let headers = [(CONTENT_TYPE, *kind), (CACHE_CONTROL, "no-cache"), (ETAG, VERSION.as_str())];
    if request.get(IF_NONE_MATCH).is_some_and(|held| *held == *VERSION) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, *content).into_response()
}
