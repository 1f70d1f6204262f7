//! `token`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::{
        output::{self, Format},
        server::connected,
        settings::{Settings, duration},
    },
    proto::muster::{AddMemberRequest, IssueTokenRequest},
    types::{Component, Name, Principal, Tenant},
};

#[derive(clap::Args)]
pub struct Token {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// For a person
    #[command(after_help = "Example:\n  muster token user ada --role writer --expires 30d")]
    User(Caller),
    /// For a program that starts and reads runs
    #[command(after_help = "Example:\n  muster token service ci --role writer")]
    Service(Caller),
    /// For a tool, agent or plugin that dials in
    #[command(after_help = "Example:\n  muster token component tool/scanner")]
    Component {
        #[arg(value_name = "KIND/NAME")]
        component: Component,
        /// Print a bootstrap token instead, with which the SDK enrols one host
        #[arg(long)]
        enrol: bool,
        #[command(flatten)]
        terms: Terms,
    },
    /// For `muster worker` on another machine
    #[command(after_help = "Example:\n  muster token worker build-1 > worker.token")]
    Worker {
        name: Name,
        #[command(flatten)]
        terms: Terms,
    },
    /// For a bank's member that someone else starts: adds the member, and prints its base grant
    #[command(after_help = "Example:\n  muster token member fixers --json")]
    Member {
        /// Its name or id
        bank: String,
        #[command(flatten)]
        terms: Terms,
    },
}

#[derive(clap::Args)]
struct Caller {
    name: Name,
    /// What the token may do in its tenant
    #[arg(long, value_parser = ["admin", "writer", "member"])]
    role: String,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Args)]
struct Terms {
    /// Only the operator may name a tenant other than its own
    #[arg(long)]
    tenant: Option<Tenant>,
    /// How long the token lasts
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = duration)]
    expires: Duration,
    #[command(flatten)]
    format: Format,
}

impl Token {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let enrol = matches!(self.subject, Subject::Component { enrol: true, .. });
        let (subject, role, terms) = match self.subject {
            Subject::User(Caller { name, role, terms }) => (Principal::User(name), role, terms),
            Subject::Service(Caller { name, role, terms }) => (Principal::Service(name), role, terms),
            Subject::Component { component, terms, .. } => (Principal::Component(component), String::new(), terms),
            Subject::Worker { name, terms } => (Principal::Worker(name), String::new(), terms),
            Subject::Member { bank, terms } => return add_member(settings, bank, terms).await,
        };
        let request = IssueTokenRequest {
            subject: subject.to_string(),
            role,
            enrol,
            tenant: terms.tenant.map(|tenant| tenant.to_string()).unwrap_or_default(),
            lifetime: Some(terms.expires.try_into()?),
        };
        let issued = connected(settings, async |session| {
            session.call(async |client| client.tenant().issue_token(request.clone()).await).await
        })
        .await?;
        if terms.format.json {
            output::json(
                &json!({"token": issued.token, "id": issued.token_id, "subject": subject, "expires_at": output::time(issued.expires_at)}),
            )
        } else {
            output::data(output::line(&issued.token))
        }
    }
}

async fn add_member(settings: Settings, bank: String, terms: Terms) -> Result<()> {
    let request = AddMemberRequest {
        bank,
        tenant: terms.tenant.map(|tenant| tenant.to_string()).unwrap_or_default(),
        lifetime: Some(terms.expires.try_into()?),
    };
    let added = connected(settings, async |session| {
        session.call(async |client| client.tenant().add_member(request.clone()).await).await
    })
    .await?;
    let grant = added.grant.unwrap_or_default();
    if terms.format.json {
        output::json(&json!({
            "token": grant.token,
            "id": grant.token_id,
            "member_id": added.member_id,
            "bank_id": added.bank_id,
            "expires_at": output::time(grant.expires_at),
        }))
    } else {
        output::data(output::line(&grant.token))
    }
}
