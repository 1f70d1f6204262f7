//! Keeping secrets out of the stored archive of an agent's state.
//!
//! Each is overwritten in place, and a list of the places is put at the archive's end. The next worker is given the same
//! secrets, and writes them back. So the agent finds its files as it left them, even those with checksums.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs::File,
    io::{Seek, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use aho_corasick::AhoCorasick;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::types::spellings;

/// The archive's last bytes, after the list and its length. A plain archive ends in zeros.
const MARK: [u8; 8] = *b"\nblanks\n";
/// Anything shorter could be found in the archive's own headers.
const SHORTEST: usize = 8;
const MOST_PLACES: usize = 100_000;

/// By name.
pub type Values = BTreeMap<String, Vec<u8>>;

#[derive(Serialize, Deserialize)]
struct Blanks {
    secret: String,
    /// Its position among the secret's spellings.
    spelling: usize,
    length: usize,
    offsets: Vec<u64>,
}

/// It blocks.
pub fn blank(archive: &Path, secrets: &Values) -> Result<()> {
    let spelt = secrets.iter().flat_map(|(name, value)| {
        spellings(value.trim_ascii()).into_iter().enumerate().map(move |(position, text)| (name, position, text))
    });
    let mut spelt: Vec<_> = spelt.filter(|(.., text)| text.len() >= SHORTEST).collect();
    // One secret may hold another.
    spelt.sort_by_key(|(.., text)| Reverse(text.len()));
    let (mut file, mut list) = (File::options().read(true).write(true).open(archive)?, Vec::new());
    for (name, spelling, text) in spelt {
        file.rewind()?;
        let search = AhoCorasick::new([&text])?;
        let found = search.try_stream_find_iter(&file)?.map(|found| found.map(|found| found.start() as u64));
        let offsets = found.take(MOST_PLACES + 1).collect::<Result<Vec<_>, _>>()?;
        ensure!(offsets.len() <= MOST_PLACES, "it holds the secret `{name}` more than {MOST_PLACES} times");
        let stars = vec![b'*'; text.len()];
        offsets.iter().try_for_each(|&offset| file.write_all_at(&stars, offset))?;
        if !offsets.is_empty() {
            list.push(Blanks { secret: name.clone(), spelling, length: text.len(), offsets });
        }
    }
    if !list.is_empty() {
        let list = serde_json::to_vec(&list)?;
        let ending = [&list[..], &(list.len() as u64).to_le_bytes(), &MARK].concat();
        File::options().append(true).open(archive)?.write_all(&ending)?;
    }
    Ok(())
}

/// A secret that is gone, or has another length by now, stays blank. It blocks.
pub fn fill(archive: &Path, secrets: &Values) -> Result<()> {
    let file = File::options().read(true).write(true).open(archive)?;
    let Some(list_end) = file.metadata()?.len().checked_sub(16) else { return Ok(()) };
    let mut ending = [[0; 8]; 2];
    file.read_exact_at(ending.as_flattened_mut(), list_end)?;
    let [length, MARK] = ending else { return Ok(()) };
    let damaged = "its list of blanks is damaged";
    let end = list_end.checked_sub(u64::from_le_bytes(length)).context(damaged)?;
    let mut list = vec![0; usize::try_from(list_end - end)?];
    file.read_exact_at(&mut list, end)?;
    file.set_len(end)?;
    for Blanks { secret, spelling, length, offsets } in serde_json::from_slice::<Vec<Blanks>>(&list).context(damaged)? {
        let text = secrets.get(&secret).and_then(|value| spellings(value.trim_ascii()).into_iter().nth(spelling));
        let Some(text) = text.filter(|text| text.len() == length) else { continue };
        for offset in offsets {
            ensure!(offset < end, damaged);
            file.write_all_at(&text, offset)?;
        }
    }
    Ok(())
}
