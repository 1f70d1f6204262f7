//! Where a new run starts: a template, or a stored mission or Loop.

use axum::extract::Query;
use maud::html;
use serde::Deserialize;

use crate::{
    console::{
        builder,
        frame::Section,
        parts::{moment, pager, url},
        reply::{Page, Result},
        visit::Visit,
    },
    proto::gibson::daemon::v1::ListMissionDefinitionsRequest,
    types::{Timestamp, text},
};

const PAGE: i32 = 50;

pub struct Template {
    pub name: &'static str,
    title: &'static str,
    about: &'static str,
    pub source: &'static str,
}

pub const TEMPLATES: [Template; 3] = [
    Template {
        name: "scan-fix-verify",
        title: "Scan, fix, verify",
        about: "A tool finds the faults and a job fixes them. Its verifier's report goes back to the agent until the work passes.",
        source: include_str!("../templates/scan-fix-verify.yaml"),
    },
    Template {
        name: "build-approve-merge",
        title: "Build, approve, merge",
        about: "An agent makes a change and passes the checks. A person approves the exact commit, and only that is merged.",
        source: include_str!("../templates/build-approve-merge.yaml"),
    },
    Template {
        name: "weekly-digest",
        title: "Weekly digest",
        about: "Every Monday a model reads the open issues, and publishes a report on the board.",
        source: include_str!("../templates/weekly-digest.yaml"),
    },
];

#[derive(Deserialize)]
pub struct Window {
    #[serde(default)]
    skip: i32,
}

pub async fn list(Visit { ops, caller }: Visit, Query(Window { skip }): Query<Window>) -> Result<Page> {
    let stored =
        ops.list_mission_definitions(&caller, ListMissionDefinitionsRequest { limit: PAGE, offset: skip }).await?;
    let next = Some(skip.saturating_add(PAGE)).filter(|&next| next < stored.total);
    let body = html! {
        header.heading {
            h1 { "Templates" }
            .actions { a.button href="/builder" { "Blank mission" } a.button href="/builder?blank=loop" { "Blank Loop" } }
        }
        .cards {
            @for template in &TEMPLATES {
                @let (kind, steps) = builder::outline(template.source);
                a.panel.card.row href={ "/builder?template=" (template.name) } {
                    header { h2 { (template.title) } span.tag { (kind) } }
                    p { (template.about) }
                    ol.steps { @for step in steps { li { (step) } } }
                }
            }
        }
        section.panel {
            header { h2 { "Stored on this server" } }
            @if stored.missions.is_empty() {
                p.hint.padded { "None yet. Save one in the builder, or with " code { "muster apply FILE" } "." }
            } @else {
                table.rows {
                    tbody {
                        @for mission in &stored.missions {
                            tr {
                                td.main {
                                    a.row href=(url("/builder", [("stored", mission.name.as_str())])) { (mission.name) }
                                    " " span.faint { (text::line(&mission.description, 200)) }
                                }
                                td { a href=(url("/runs", [("name", mission.name.as_str())])) { "Its runs" } }
                                td { a href=(super::start::address(&mission.name)) { "Start" } }
                                td.number { (moment(Timestamp::from_seconds(mission.updated_at))) }
                            }
                        }
                    }
                }
            }
        }
        (pager((skip > 0).then(|| "/templates".to_owned()), next.map(|next| format!("/templates?skip={next}"))))
    };
    Ok(Page::new(Section::Templates, "Templates", body))
}
