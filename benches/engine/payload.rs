//! What each step gives, so that the driver can check what a worker in another process has sent.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};

const PAYLOAD_BYTES: usize = 1024;

/// Pseudo-random text, the same in every process, so that compression cannot erase the payloads.
static NOISE: LazyLock<String> = LazyLock::new(|| {
    let mut bytes = vec![0; 3 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    BASE64_STANDARD.encode(bytes)
});

fn hash(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

pub fn payload(run: &str, step: &str, pass: u32) -> &'static str {
    let start = hash((run, step, pass)) as usize % (NOISE.len() - PAYLOAD_BYTES);
    &NOISE[start..start + PAYLOAD_BYTES]
}

/// Pass 0 is the base.
pub fn commit(run: &str, pass: u32) -> String {
    format!("{:040x}", hash((run, pass)))
}

/// The verifier's, which fails all passes but the last.
pub fn report(run: &str, question: &str) -> anyhow::Result<String> {
    #[derive(serde::Deserialize)]
    struct Question {
        pass: u32,
    }
    let Question { pass } = serde_json::from_str(question)?;
    let (passed, report) = (pass == crate::verify_loop::PASSES, payload(run, "verify", pass));
    Ok(format!(r#"{{"pass":{passed},"score":{},"report":"{report}"}}"#, u8::from(passed)))
}

/// A work id begins with its run's.
pub fn run_of(work_id: &str) -> &str {
    work_id.split_once('.').unwrap_or_default().0
}
