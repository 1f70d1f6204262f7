//! Starting a stored mission or Loop as it is, which any member may.

use std::collections::BTreeMap;

use axum::{Form, extract::Query};
use maud::html;
use serde::Deserialize;

use crate::{
    console::{
        frame::Section,
        parts::url,
        reply::{Done, Page, Result},
        visit::Visit,
    },
    proto::muster::{StartRunRequest, start_run_request::Mission},
};

#[derive(Deserialize)]
pub struct Stored {
    name: String,
}

pub fn address(name: &str) -> String {
    url("/start", [("name", name)])
}

pub async fn show(Visit { ops, caller }: Visit, Query(Stored { name }): Query<Stored>) -> Result<Page> {
    let variables = ops.variables_of(&caller, &name).await?;
    let body = html! {
        nav.crumbs aria-label="Breadcrumb" { a href="/templates" { "Templates" } }
        header.heading { h1 { "Start " (name) } }
        form.panel.stack.padded.narrow method="post" action=(address(&name)) {
            @for variable in &variables { label.field { span { (variable) } input name=(variable); } }
            p.hint { "It runs as it is stored, with your rights." }
            .actions { button.primary { "Start" } }
        }
    };
    Ok(Page::new(Section::Templates, format!("Start {name}"), body))
}

pub async fn act(
    Visit { ops, caller }: Visit,
    Query(Stored { name }): Query<Stored>,
    Form(variables): Form<BTreeMap<String, String>>,
) -> Result<Done> {
    let request = StartRunRequest { mission: Some(Mission::Name(name)), variables, ..Default::default() };
    Ok(Done::GoTo(format!("/runs/{}", ops.start_run(&caller, request).await?.id)))
}
