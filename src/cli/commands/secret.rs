//! `secret`. A value goes in by stdin, and no command prints one.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result};
use console::Term;
use serde_json::{Value, json};

use crate::{
    cli::{
        exit::usage,
        output::{self, Format},
        server::connected,
        settings::Settings,
    },
    client::Client,
    proto::gibson::secrets::v1::{
        DeleteSecretRequest, GetSecretRequest, ListSecretsRequest, SecretCategory, SecretMetadata, SetSecretRequest,
    },
    types::limits::SECRET_BYTES,
};

#[derive(clap::Subcommand)]
pub enum Secret {
    /// Store a secret, encrypted. Its value is read from stdin; a single line loses its line ending
    #[command(after_help = "Example:\n  muster secret set git-token < token.txt")]
    Set {
        name: String,
        /// Taken only to be refused without being printed
        #[arg(hide = true)]
        value: Option<String>,
    },
    /// List the secrets, without their values
    #[command(after_help = "Example:\n  muster secret list")]
    List(Format),
    /// Show when a secret was set, and by whom
    #[command(after_help = "Example:\n  muster secret show git-token")]
    Show {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a secret
    #[command(after_help = "Example:\n  muster secret delete git-token")]
    Delete { name: String },
}

impl Secret {
    pub async fn run(self, settings: Settings) -> Result<()> {
        if let Self::Set { value: Some(_), .. } = self {
            let remedy = "give it on stdin, as in `muster secret set NAME < FILE`";
            return Err(crate::cli::exit::usage(format!("other users could read a value in an argument; {remedy}")));
        }
        // Read before connecting, so that a slow typist does not hold the data folder.
        let value = if matches!(self, Self::Set { .. }) { read_value()? } else { Vec::new() };
        connected(settings, async |session| match self {
            Self::Set { name, .. } => {
                let request = SetSecretRequest { name, category: SecretCategory::Cred.into(), value };
                session.call(async |client| client.secrets().set_secret(request.clone()).await).await?;
                output::note(format!("stored the secret {}", output::line(&request.name)));
                Ok(())
            }
            Self::List(format) => {
                let page = async |client: Client, page_token| {
                    let request = ListSecretsRequest { page_token, ..Default::default() };
                    Ok(client.secrets().list_secrets(request).await?.map(|page| (page.secrets, page.next_page_token)))
                };
                let secrets: Vec<_> = session.pages(usize::MAX, page).await?.iter().map(describe).collect();
                format.list(&secrets, &["name", "version", "updated_at", "updated_by"], "no secrets")
            }
            Self::Show { name, format } => {
                let request = GetSecretRequest { name };
                let found = session.call(async |client| client.secrets().get_secret(request.clone()).await).await?;
                format.object(&describe(&found.metadata.unwrap_or_default()))
            }
            Self::Delete { name } => {
                let request = DeleteSecretRequest { name };
                session.call(async |client| client.secrets().delete_secret(request.clone()).await).await?;
                output::note(format!("deleted the secret {}", output::line(&request.name)));
                Ok(())
            }
        })
        .await
    }
}

fn read_value() -> Result<Vec<u8>> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    let mut value = Vec::new();
    if io::stdin().is_terminal() {
        let terminal = Term::stderr();
        terminal.write_str("Value (not shown): ")?;
        value = terminal.read_secure_line()?.into();
    } else {
        io::stdin().take(2 * SECRET_BYTES as u64).read_to_end(&mut value).context("cannot read stdin")?;
    }
    // `echo` and editors add to a token what is no part of it. A key of many lines needs its last line ending.
    let line = value.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&value);
    let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    let value = if line.contains(&b'\n') || str::from_utf8(line).is_err() { &value } else { line };
    match value.len() {
        0 => Err(usage("the value is empty; give it on stdin, as in `muster secret set NAME < FILE`")),
        1..=SECRET_BYTES => Ok(value.to_vec()),
        _ => Err(usage(format!("the value is larger than the limit for a secret, {} KiB", SECRET_BYTES / 1024))),
    }
}

fn describe(secret: &SecretMetadata) -> Value {
    let time = |seconds| output::time(Some(prost_types::Timestamp { seconds, nanos: 0 }));
    json!({
        "name": secret.name,
        "version": secret.version,
        "created_at": time(secret.created_at_unix),
        "created_by": secret.created_by,
        "updated_at": time(secret.updated_at_unix),
        "updated_by": secret.updated_by,
    })
}
