//! The file that holds an encrypted ledger's key.

use std::io::Read;
use std::path::Path;

use ledger_core::{Code, Error, Result};

const SHORTEST_BYTES: usize = 32;
const LONGEST_BYTES: usize = 4096;

/// Any random bytes will do. What an editor or `echo` puts around a text is no part of it.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let unusable = |why: &str| {
        Error::new(Code::WrongKey, format!("cannot use the key file {}: {why}", path.display()))
            .hint("`ledger key create FILE` makes one for a ledger that is not encrypted yet; nothing was changed")
    };
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LONGEST_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|cause| unusable(&cause.to_string()))?;
    let secret =
        str::from_utf8(&bytes).map_or(&bytes[..], |text| text.trim_start_matches('\u{feff}').trim().as_bytes());
    if !(SHORTEST_BYTES..=LONGEST_BYTES).contains(&secret.len()) {
        return Err(unusable(&format!("a key has {SHORTEST_BYTES} to {LONGEST_BYTES} bytes")));
    }
    Ok(secret.to_vec())
}
