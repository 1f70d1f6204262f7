//! The builder. The file is all of its state: each request brings the file and one edit, and gets the builder back as
//! it then is. So the forms, the graph and the file cannot disagree, and every check is the server's own.

mod document;
mod edit;
mod faults;
mod field;
mod loop_forms;
mod mission_forms;
mod spelling;
mod view;

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::Query,
    response::{Html, IntoResponse, Response},
};
use maud::Markup;
use serde::Deserialize;
use tonic::Status;

use self::{document::Document, edit::Edit, view::Builder};
use super::{
    frame::Section,
    pages::templates::TEMPLATES,
    reply::{Done, Page, Result},
    visit::Visit,
};
use crate::{
    api::Turns,
    auth::Need,
    proto::{
        gibson::{daemon::v1::GetMissionDefinitionRequest, mission::v1::MissionDefinition},
        muster::{ApplyMissionRequest, StartRunRequest, start_run_request::Mission},
    },
    types::Role,
};

/// A large file stays in memory from its first reading until its page is made, so only one is worked on at a time.
static LARGE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
const LARGE_BYTES: usize = 64 * 1024;

const BLANK_MISSION: &str = "name: new-mission\nnodes: {}\n";
const BLANK_LOOP: &str = "version: 1\nparams:\n  name: new-loop\nnodes: []\n";

#[derive(Deserialize)]
pub struct Start {
    template: Option<String>,
    stored: Option<String>,
    run: Option<String>,
    blank: Option<String>,
}

#[derive(Deserialize)]
pub struct Request {
    source: String,
    /// The position of the node whose form was showing.
    selected: Option<usize>,
    edit: Edit,
    /// Of the control that was changed.
    value: String,
    variables: BTreeMap<String, String>,
}

/// What kind of file it is, and the titles of its nodes.
pub fn outline(source: &str) -> (&'static str, Vec<String>) {
    let document = Document::read(source).unwrap_or_default();
    (document.kind(), document.nodes().iter().map(|node| node.title()).collect())
}

pub async fn open(visit: Visit, Query(start): Query<Start>) -> Result<Page> {
    let Visit { ops, caller } = &visit;
    let source = match start {
        Start { template: Some(name), .. } => {
            let template = TEMPLATES.iter().find(|template| template.name == name);
            template.ok_or_else(|| Status::not_found("there is no such template"))?.source.to_owned()
        }
        Start { stored: Some(name), .. } => {
            let stored = ops.get_mission_definition(caller, GetMissionDefinitionRequest { name }).await?;
            Document::of(stored.definition.unwrap_or_default())?.write()
        }
        Start { run: Some(run), .. } => {
            Document::of(ops.inspect_run(caller, &run).await?.definition(caller).await?)?.write()
        }
        Start { blank: Some(_), .. } => BLANK_LOOP.to_owned(),
        _ => BLANK_MISSION.to_owned(),
    };
    let mut builder = examine(&visit, source, BTreeMap::new()).await?;
    builder.selected = builder.faults.first().and_then(|fault| fault.node);
    Ok(Page::new(Section::Builder, "Builder", builder.show()))
}

pub async fn act(visit: Visit, Json(request): Json<Request>) -> Result<Response> {
    let Request { mut source, mut selected, edit, value, variables } = request;
    // Aliases can make a short file large.
    let may_be_large = source.len() > LARGE_BYTES || source.contains('&') && source.contains('*');
    let _alone = if may_be_large { Some(LARGE.lock().await) } else { None };
    match &edit {
        Edit::Select(node) => selected = *node,
        Edit::Check | Edit::Save | Edit::Run => {}
        change => {
            let mut document = read(source).await?.map_err(Status::invalid_argument)?;
            selected = change.apply(&mut document, selected, &value).map_err(Status::invalid_argument)?;
            source = document.write();
        }
    }
    let mut builder = Builder { selected, ..examine(&visit, source, variables).await? };
    let Visit { ops, caller } = &visit;
    let sound = |definition: Option<MissionDefinition>| {
        definition.ok_or_else(|| Status::invalid_argument("mend the file's problems first"))
    };
    match edit {
        Edit::Run => {
            let mission = Some(Mission::Definition(sound(builder.definition)?));
            let request = StartRunRequest { mission, variables: builder.variables, ..Default::default() };
            return Ok(Done::GoTo(format!("/runs/{}", ops.start_run(caller, request).await?.id)).into_response());
        }
        Edit::Save => {
            ops.apply_mission(caller, ApplyMissionRequest { definition: Some(sound(builder.definition.clone())?) })
                .await?;
            (builder.was_saved, builder.is_stored) = (true, true);
        }
        _ => {}
    }
    Ok(Html(Markup::into_string(builder.show())).into_response())
}

async fn read(source: String) -> Result<std::result::Result<Document, String>> {
    Ok(Turns::compute(move || Document::read(&source)).await.map_err(|error| Status::internal(error.to_string()))?)
}

async fn examine(visit: &Visit, source: String, mut variables: BTreeMap<String, String>) -> Result<Builder> {
    let Visit { ops, caller } = visit;
    let (draft, unmet) = ops.examine_draft(caller, source.clone()).await?;
    let document = read(source.clone()).await?.ok();
    if let Some(plan) = &draft.plan {
        variables =
            plan.variables.iter().map(|name| (name.clone(), variables.remove(name).unwrap_or_default())).collect();
    }
    Ok(Builder {
        faults: faults::gather(document.as_ref(), &draft.problems, &unmet),
        choices: ops.choices(caller).await?,
        is_stored: caller.catalog.missions.contains_key(&draft.definition.name),
        may_write: visit.may(Need::Role(Role::Writer)),
        name: draft.definition.name.clone(),
        definition: draft.plan.is_some().then_some(draft.definition),
        selected: None,
        was_saved: false,
        source,
        document,
        variables,
    })
}
