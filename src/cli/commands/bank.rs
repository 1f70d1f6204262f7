//! `bank`.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use crate::{
    cli::{
        output::{self, Format},
        server::{Session, connected},
        settings::Settings,
    },
    client::Client,
    proto::gibson::bank::v1::{self as api, DeleteBankRequest, ListBanksRequest, ListMembersRequest, Member},
    types::text,
};

#[derive(clap::Subcommand)]
pub enum Bank {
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
    /// Delete a bank. Its open jobs are abandoned
    #[command(after_help = "Example:\n  muster bank delete fixers")]
    Delete {
        /// Its name or id
        bank: String,
    },
}

impl Bank {
    pub async fn run(self, settings: Settings) -> Result<()> {
        connected(settings, async |session| match self {
            Self::List(format) => {
                let banks: Vec<_> = all(session).await?.iter().map(describe).collect();
                let columns = ["name", "agent", "desired_members", "jobs_per_member", "id"];
                format.list(&banks, &columns, "no banks; a config's [banks.NAME] makes one")
            }
            Self::Show { bank, format } => {
                let bank = find(session, &bank).await?;
                let page = async |client: Client, page_token| {
                    let request = ListMembersRequest { bank_id: bank.id.clone(), page_size: 0, page_token };
                    Ok(client.banks().list_members(request).await?.map(|page| (page.members, page.next_page_token)))
                };
                let mut shown = describe(&bank);
                shown["members"] = session.pages(usize::MAX, page).await?.into_iter().map(describe_member).collect();
                format.object(&shown)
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
        "desired_members": bank.desired_count,
        "jobs_per_member": bank.max_jobs_in_flight,
        "stale_limit": stale_limit.map(|limit| humantime::format_duration(limit).to_string()),
        "created_at": output::time(bank.created_at),
    })
}

fn describe_member(member: Member) -> Value {
    let status = member.status.unwrap_or_default();
    let state = output::variant(status.state().as_str_name(), "MEMBER_STATE_");
    json!({"id": member.id, "state": state, "jobs": status.active_job_ids})
}
