//! `bank`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use super::sign_in::sign_in;
use crate::{
    cli::{
        output::{self, Format},
        server::{Session, connected},
        settings::{Settings, duration},
    },
    client::Client,
    proto::gibson::bank::v1::{
        self as api, CreateBankRequest, DeleteBankRequest, ListBanksRequest, ListMembersRequest, LoginShape, Member,
        SpillPolicy, UpdateBankRequest,
    },
    types::{Money, text},
};

#[derive(clap::Subcommand)]
pub enum Bank {
    /// Create a bank, which you then own
    #[command(after_help = "Example:\n  muster bank create fixers --agent fixer --members 2")]
    Create {
        /// The new bank's name
        name: String,
        /// The agent that its members run
        #[arg(long)]
        agent: String,
        /// One of the config's [models], in place of the agent's own. With --subscription, also a model's id
        #[arg(long)]
        model: Option<String>,
        /// Its members sign in to your subscription, and use no key
        #[arg(long, conflicts_with = "tenant_owned")]
        subscription: bool,
        /// The tenant's admins own it, in your place
        #[arg(long)]
        tenant_owned: bool,
        #[command(flatten)]
        size: Size,
        #[command(flatten)]
        format: Format,
    },
    /// Change a bank's size or limits. What you leave out stays as it is
    #[command(after_help = "Example:\n  muster bank update fixers --members 4")]
    Update {
        /// Its name or id
        bank: String,
        #[command(flatten)]
        size: Size,
        #[command(flatten)]
        format: Format,
    },
    /// List a bank's members, and the jobs that they are working on
    #[command(after_help = "Example:\n  muster bank members fixers")]
    Members {
        /// Its name or id
        bank: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the banks
    #[command(after_help = "Example:\n  muster bank list")]
    List(Format),
    /// Show a bank and its members
    #[command(after_help = "Example:\n  muster bank show fixers")]
    Show {
        /// Its name or id
        bank: String,
        #[command(flatten)]
        format: Format,
    },
    /// Sign a subscription bank's members in. It shows an address to open, and reads the code from stdin
    #[command(after_help = "Example:\n  muster bank sign-in mine")]
    SignIn {
        /// Its name or id
        bank: String,
        /// Only this member, even if it is signed in already
        #[arg(long, value_name = "ID")]
        member: Option<String>,
    },
    /// Delete a bank. Its open jobs are abandoned
    #[command(after_help = "Example:\n  muster bank delete fixers")]
    Delete {
        /// Its name or id
        bank: String,
    },
}

#[derive(clap::Args)]
pub struct Size {
    /// How many members to keep [a new bank: 1]
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    members: Option<i32>,
    /// How many jobs each works on at once [a new bank: 1]
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    jobs_per_member: Option<i32>,
    /// How long a job may lie idle before it is abandoned [a new bank: 24h]
    #[arg(long, value_parser = duration)]
    stale_limit: Option<Duration>,
    /// What a turn does when every member is full: wait, or take a worker's shared slot [a new bank: queue]
    #[arg(long, value_parser = ["queue", "ephemeral"])]
    spill: Option<String>,
    /// The cap in dollars of a job that has none of its own [a new bank: 20]
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_budget: Option<f64>,
}

pub fn dollars(text: &str) -> Result<f64> {
    Ok(Money::from_usd(text.trim_start_matches('$').parse()?)?.usd())
}

/// A job's cap. To the API, 0 would mean the bank's.
pub fn budget(text: &str) -> Result<f64> {
    let usd = dollars(text)?;
    anyhow::ensure!(usd > 0.0, "it must be above 0");
    Ok(usd)
}

impl Size {
    fn request(self, id: String) -> Result<UpdateBankRequest> {
        let spill = self.spill.map(|word| if word == "queue" { SpillPolicy::Queue } else { SpillPolicy::Ephemeral });
        Ok(UpdateBankRequest {
            id,
            desired_count: self.members,
            max_jobs_in_flight: self.jobs_per_member,
            stale_limit: self.stale_limit.map(TryInto::try_into).transpose()?,
            spill_policy: spill.map(Into::into),
            max_budget_usd: self.max_budget,
        })
    }
}

impl Bank {
    pub async fn run(self, settings: Settings) -> Result<()> {
        connected(settings, async |session| match self {
            Self::Create { name, agent, model, subscription, tenant_owned, size, format } => {
                let size = size.request(String::new())?;
                let model = model.unwrap_or_default();
                let (login, provider_config_name, model) = match subscription {
                    true => (LoginShape::Subscription, String::new(), model),
                    false => (LoginShape::AnthropicApiKey, model, String::new()),
                };
                let request = CreateBankRequest {
                    name,
                    tenant_owned,
                    agent_name: agent,
                    login_shape: login.into(),
                    login_from_model: !subscription,
                    provider_config_name,
                    model,
                    max_budget_usd: size.max_budget_usd,
                    desired_count: size.desired_count.unwrap_or(1),
                    max_jobs_in_flight: size.max_jobs_in_flight(),
                    stale_limit: size.stale_limit,
                    spill_policy: size.spill_policy().into(),
                };
                let made = session.call(async |client| client.banks().create_bank(request.clone()).await).await?;
                format.object(&describe(&made.bank.unwrap_or_default()))
            }
            Self::Update { bank, size, format } => {
                let request = size.request(bank)?;
                let updated = session.call(async |client| client.banks().update_bank(request.clone()).await).await?;
                format.object(&describe(&updated.bank.unwrap_or_default()))
            }
            Self::Members { bank, format } => {
                let when_empty = "no members; a worker with the bank's agent starts them";
                format.list(&members(session, &bank).await?, &["id", "state", "cost_usd", "jobs"], when_empty)
            }
            Self::List(format) => {
                let banks: Vec<_> = all(session).await?.iter().map(describe).collect();
                let columns = ["name", "agent", "desired_members", "jobs_per_member", "cost_usd", "id"];
                format.list(&banks, &columns, "no banks; `muster bank create` or a config's [banks.NAME] makes one")
            }
            Self::Show { bank, format } => {
                let bank = find(session, &bank).await?;
                let mut shown = describe(&bank);
                shown["members"] = members(session, &bank.id).await?.into();
                format.object(&shown)
            }
            Self::SignIn { bank, member } => {
                let bank = find(session, &bank).await?;
                sign_in(session, &bank, member.as_deref()).await
            }
            Self::Delete { bank } => {
                let api::Bank { id, name, .. } = find(session, &bank).await?;
                session
                    .call(async |client| client.banks().delete_bank(DeleteBankRequest { id: id.clone() }).await)
                    .await?;
                output::note(format!("deleted the bank {}", output::line(&name)));
                Ok(())
            }
        })
        .await
    }
}

pub async fn all(session: &mut Session) -> Result<Vec<api::Bank>> {
    let page = async |client: Client, page_token| {
        let request = ListBanksRequest { page_size: 200, page_token };
        Ok(client.banks().list_banks(request).await?.map(|page| (page.banks, page.next_page_token)))
    };
    session.pages(usize::MAX, page).await
}

async fn members(session: &mut Session, bank: &str) -> Result<Vec<Value>> {
    Ok(listed_members(session, bank).await?.into_iter().map(describe_member).collect())
}

pub async fn listed_members(session: &mut Session, bank: &str) -> Result<Vec<Member>> {
    let page = async |client: Client, page_token| {
        let request = ListMembersRequest { bank_id: bank.to_owned(), page_size: 200, page_token };
        Ok(client.banks().list_members(request).await?.map(|page| (page.members, page.next_page_token)))
    };
    session.pages(usize::MAX, page).await
}

pub async fn find(session: &mut Session, name_or_id: &str) -> Result<api::Bank> {
    let banks = all(session).await?;
    banks.iter().find(|bank| bank.name == name_or_id || bank.id == name_or_id).cloned().ok_or_else(|| {
        match text::nearest(name_or_id, banks.iter().map(|bank| bank.name.as_str())) {
            Some(nearest) => anyhow!("there is no bank `{name_or_id}`; did you mean `{nearest}`?"),
            None => anyhow!("there is no bank `{name_or_id}`; `muster bank list` lists them"),
        }
    })
}

fn describe(bank: &api::Bank) -> Value {
    let stale_limit = bank.stale_limit.and_then(|limit| limit.try_into().ok());
    json!({
        "id": bank.id,
        "name": bank.name,
        "agent": bank.agent_name,
        "model": ([&bank.model, &bank.provider_config_name].into_iter().find(|name| !name.is_empty())),
        "login": output::variant(bank.login_shape().as_str_name(), "LOGIN_SHAPE_"),
        "desired_members": bank.desired_count,
        "jobs_per_member": bank.max_jobs_in_flight,
        "stale_limit": stale_limit.map(|limit| humantime::format_duration(limit).to_string()),
        "spill": output::variant(bank.spill_policy().as_str_name(), "SPILL_POLICY_"),
        "owner": bank.owner.as_ref().and_then(|owner| Some(format!("{}/{}", output::variant(owner.kind().as_str_name(), "KIND_")?, owner.id))),
        "created_at": output::time(bank.created_at),
        "cost_usd": bank.cost_usd,
        "tokens": bank.tokens,
        "metered": bank.metered,
        "max_budget_usd": bank.max_budget_usd,
        "parked_until": output::time(bank.parked_until),
        "parked_for": Some(&bank.parked_for).filter(|reason| !reason.is_empty()),
    })
}

fn describe_member(member: Member) -> Value {
    let status = member.status.unwrap_or_default();
    let state = output::variant(status.state().as_str_name(), "MEMBER_STATE_");
    json!({"id": member.id, "state": state, "jobs": status.active_job_ids, "cost_usd": member.cost_usd, "tokens": member.tokens})
}
