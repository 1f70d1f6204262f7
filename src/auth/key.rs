//! The server's one key, from which the keys for tokens and for secrets are derived. Replicas share it.

use std::{fs, io, io::Write, path::Path};

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use chacha20poly1305::{
    XChaCha20Poly1305, XNonce,
    aead::{Aead, Generate, KeyInit, Payload},
};

use super::token::Tokens;
use crate::{store::Store, types::Tenant};

const MIN_KEY_CHARS: usize = 32;
const NONCE_BYTES: usize = 24;

pub struct Key {
    pub tokens: Tokens,
    secrets: XChaCha20Poly1305,
}

impl Key {
    /// Reads the key, or makes one if that can lose nothing. A key that does not fit the stored secrets is refused.
    pub async fn open(file: &Path, store: &Store) -> anyhow::Result<Self> {
        let stored = store.any_secret().await?;
        if !file.try_exists().with_context(|| format!("cannot reach the key file {}", file.display()))? {
            if stored.is_some() {
                bail!(
                    "the database holds secrets, but the key file {} is missing; restore it, or name it with --key-file",
                    file.display()
                );
            }
            create(file).with_context(|| format!("cannot make the key file {}", file.display()))?;
        }
        let text = fs::read_to_string(file).with_context(|| format!("cannot read the key file {}", file.display()))?;
        let material = text.trim().as_bytes();
        if material.len() < MIN_KEY_CHARS {
            bail!("the key file {} must hold at least {MIN_KEY_CHARS} random characters", file.display());
        }
        let key = Self {
            tokens: Tokens::new(&blake3::derive_key("muster 1 tokens", material))?,
            secrets: XChaCha20Poly1305::new(&blake3::derive_key("muster 1 secrets", material).into()),
        };
        if stored.is_some_and(|(tenant, name, secret)| key.unseal(&tenant, &name, &secret.sealed).is_none()) {
            bail!(
                "the database's secrets were not stored with the key in {}; give every replica the same key file",
                file.display()
            );
        }
        Ok(key)
    }

    /// Encrypts a secret so that it opens only under this tenant and name.
    pub fn seal(&self, tenant: &Tenant, name: &str, value: &[u8]) -> String {
        let nonce = XNonce::generate();
        let payload = Payload { msg: value, aad: &label(tenant, name) };
        let sealed = self.secrets.encrypt(&nonce, payload).expect("a secret is far below the cipher's limit");
        BASE64_STANDARD.encode([nonce.as_slice(), &sealed].concat())
    }

    pub fn unseal(&self, tenant: &Tenant, name: &str, sealed: &str) -> Option<Vec<u8>> {
        let sealed = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.secrets.decrypt(&(*nonce).into(), Payload { msg, aad: &label(tenant, name) }).ok()
    }
}

fn label(tenant: &Tenant, name: &str) -> Vec<u8> {
    format!("{tenant}/{name}").into_bytes()
}

/// The file appears whole, private and on disk, and of replicas that race to make it one wins.
fn create(file: &Path) -> io::Result<()> {
    let folder = std::path::absolute(file)?.parent().map(Path::to_owned).unwrap_or_default();
    let mut new = tempfile::NamedTempFile::new_in(&folder)?;
    writeln!(new, "{}", BASE64_STANDARD.encode(<[u8; 32]>::generate()))?;
    new.as_file().sync_all()?;
    match new.persist_noclobber(file) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => fs::File::open(folder)?.sync_all(),
    }
}
