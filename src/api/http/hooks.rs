//! Where webhooks arrive. One is stored before it is answered, and what becomes of it is decided afterwards.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    extract::{Path, State},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use tokio::time::timeout;
use tonic::Status;

use crate::{
    api::{ops::Ops, triggers::signature::Delivery},
    auth::HttpRefusal,
    plan::loops::params::Trigger,
    store::{Cause, Firing, Turns},
    types::{Tenant, limits::MIB, tally::TooMany},
};

pub const PATH: &str = "/hooks/{tenant}/{*name}";

const BODY_BYTES: usize = 5 * MIB;
const READ_TIME: Duration = Duration::from_secs(30);
/// Of one trigger. Only signed deliveries count, so a stranger cannot use them up.
const PER_MINUTE: u64 = 300;

pub async fn receive(
    State(ops): State<Ops>,
    Path((tenant, name)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, HttpRefusal> {
    let (store, unknown) = (&ops.store, || Status::not_found("there is no Loop with a webhook here"));
    let body = match timeout(READ_TIME, to_bytes(body, BODY_BYTES)).await {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => {
            let message = format!("a webhook's body may be at most {} MiB\n", BODY_BYTES / MIB);
            return Ok((StatusCode::PAYLOAD_TOO_LARGE, message).into_response());
        }
        Err(_) => return Ok(StatusCode::REQUEST_TIMEOUT.into_response()),
    };
    let tenant: Tenant = tenant.parse().map_err(|_| unknown())?;
    if name.contains(char::is_control) || !store.has_loop(&tenant, &name).await? {
        return Err(unknown().into());
    }
    let (catalog, delivery) = (store.catalog(&tenant).await?, Delivery { headers: &headers, body: &body });
    let (mut signed, mut has_webhook) = (Vec::new(), false);
    for (node, trigger) in &catalog.loops.get(&name).ok_or_else(unknown)?.triggers {
        let Trigger::Webhook { secret, scheme, .. } = trigger else { continue };
        has_webhook = true;
        let value = catalog.secrets.get(secret).and_then(|stored| ops.key.unseal(&tenant, secret, &stored.sealed));
        if value.is_some_and(|value| delivery.is_signed(scheme, &value, store.now())) {
            signed.push((node, scheme));
        }
    }
    if signed.is_empty() {
        let unsigned = || Status::unauthenticated("the signature is missing, wrong or too old");
        return Err(if has_webhook { unsigned() } else { unknown() }.into());
    }

    // Only what is stored is kept of the payload, which is many times the size of its text.
    let (mask, mut is_new) = (ops.mask(&tenant).await?, false);
    let (headers, body, schemes) =
        (headers.clone(), body.clone(), Vec::from_iter(signed.iter().map(|(_, scheme)| scheme.to_string())));
    let (challenge, names, json) = Turns::compute(move || {
        let delivery = Delivery { headers: &headers, body: &body };
        let payload = delivery.payload()?;
        let is_challenge = schemes.iter().any(|scheme| scheme == "slack") && payload["type"] == "url_verification";
        let challenge = is_challenge.then(|| payload["challenge"].as_str().unwrap_or_default().to_owned());
        let names = Vec::from_iter(
            schemes.iter().map(|scheme| (delivery.id(scheme, &payload), delivery.event(scheme, &payload))),
        );
        Ok::<_, TooMany>((challenge, names, mask.value(payload).to_string()))
    })
    .await
    .map_err(|error| Status::internal(error.to_string()))?
    .map_err(|error| Status::invalid_argument(format!("the body cannot be read: {error}")))?;
    if let Some(challenge) = challenge {
        return Ok(challenge.into_response());
    }
    for ((node, _), (id, event)) in signed.into_iter().zip(names) {
        if store.count_firings(&tenant, &name, node, store.now() - Duration::from_mins(1)).await? >= PER_MINUTE {
            let message = format!("a webhook takes at most {PER_MINUTE} deliveries a minute\n");
            return Ok((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "60")], message).into_response());
        }
        let cause = Cause::Webhook { event, json: json.clone() };
        let firing = Firing::of_trigger((&tenant, &name, node), &id, cause, store.now());
        is_new |= store.add_firing(firing).await?;
    }
    let answer = if is_new { (StatusCode::ACCEPTED, "stored\n") } else { (StatusCode::OK, "stored before\n") };
    Ok(answer.into_response())
}
