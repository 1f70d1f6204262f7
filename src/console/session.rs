//! A session's secret, and what keeps other sites from using it.
//!
//! A browser sends a cookie to every port of its host, so the cookie is only half of the secret. The other half, the key,
//! is in the storage of the console's own origin, and its script sends it with every request.

use axum::{
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use http::{
    HeaderMap, HeaderValue, Method, Uri,
    header::{CACHE_CONTROL, COOKIE},
};

use tonic::Status;

use super::reply::Failure;
use crate::{api::SESSION_LIFETIME, auth::reached_at};

/// No page of another origin can send it, since the console answers no preflight.
const KEY_HEADER: &str = "muster-key";

const PROTECTIONS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// What a request has of its session with this server.
#[derive(Clone)]
pub struct Session {
    name: String,
    secure: bool,
    /// Empty if the browser sent none.
    pub cookie: String,
    /// `None`: the browser itself asks, and not the console's script.
    pub key: Option<String>,
}

impl Session {
    pub fn of(uri: &Uri, headers: &HeaderMap) -> Self {
        let origin: Uri = reached_at(uri, headers).and_then(|origin| origin.parse().ok()).unwrap_or_default();
        let secure = origin.scheme_str() == Some("https");
        // Cookies ignore ports, and one machine may run several servers.
        let port = origin.port().map(|port| format!("-{port}")).unwrap_or_default();
        let name = format!("{}muster{port}", if secure { "__Host-" } else { "" });
        let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned());
        let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name);
        let key = headers.get(KEY_HEADER).map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
        Self { name, secure, cookie: cookie.map(|cookie| cookie.value().to_owned()).unwrap_or_default(), key }
    }

    pub fn secret(&self) -> String {
        format!("{}{}", self.cookie, self.key.as_deref().unwrap_or_default())
    }

    /// The headers that give a browser both halves of a secret. An empty one takes them away.
    pub fn hand_over(&self, secret: &str) -> [(&'static str, String); 2] {
        let (half, key) = secret.split_at(secret.len() / 2);
        let lifetime =
            if secret.is_empty() { Default::default() } else { SESSION_LIFETIME.try_into().unwrap_or_default() };
        let cookie = Cookie::build((self.name.as_str(), half)).path("/").max_age(lifetime);
        // Lax, so that a link from a merge request or a chat opens signed in. No GET changes anything.
        let cookie = cookie.http_only(true).secure(self.secure).same_site(SameSite::Lax);
        [("set-cookie", cookie.to_string()), (KEY_HEADER, key.to_owned())]
    }
}

fn forged() -> Status {
    Status::permission_denied("this did not come from a page of your session; reload the page, and try again")
}

/// Around every route, signing in included.
pub async fn protect(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let is_own = headers.contains_key(KEY_HEADER) && headers.get("sec-fetch-site").is_none_or(|it| it == "same-origin");
    let mut response = if is_own || matches!(*request.method(), Method::GET | Method::HEAD) {
        next.run(request).await
    } else {
        Failure(forged()).into_response()
    };
    for (name, value) in PROTECTIONS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
