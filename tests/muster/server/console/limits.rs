use serde_json::json;

use super::{Visitor, holds};
use crate::server::{
    overload::{alias_bomb, capped},
    tenant::Tenant,
};

#[tokio::test]
async fn the_builder_names_the_limit_that_a_file_is_past() {
    let tenant = capped().await;
    let visitor = Visitor::operator(&tenant).await;
    for (source, limit) in [
        (alias_bomb(&"x".repeat(100), 12), "limit of 8 MiB"),
        (alias_bomb("[[], []]", 5), "limit of 1000000 values"),
        ("[".repeat(10_000), "limit of 32 levels"),
    ] {
        let body = json!({"source": source, "selected": null, "edit": "check", "value": "", "variables": {}});
        let answer = visitor.request("/builder").header("muster-key", &visitor.key).json(&body).send().await;
        holds(&answer.unwrap().text().await.unwrap(), &[limit]);
    }
}

#[tokio::test]
async fn a_live_page_is_one_of_its_tenants_streams() {
    let tenant = Tenant::serving(&["--max-streams", "1"]).await;
    let visitor = Visitor::operator(&tenant).await;
    let _open = visitor.watch("/runs").await;
    let refusal = visitor.get("/runs", "text/event-stream").await;
    assert_eq!(refusal.status(), 429);
    holds(&refusal.text().await.unwrap(), &["--max-streams"]);
    visitor.page("/runs").await;
}
