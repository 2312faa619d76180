//! Reads a small file that a person wrote: a policy, a plan or a certificate.

use std::io::Read;
use std::path::Path;

use ledger_core::error::Doing;
use ledger_core::{Code, Error, Result};

/// The text of a file that a person typed, without its byte-order mark.
pub fn read_settings_file(path: &Path, max_bytes: u64) -> Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_string(&mut text))
        .doing("reading", path)?;
    if text.len() as u64 > max_bytes {
        return Err(Error::new(Code::TooLarge, format!("{} is larger than {max_bytes} bytes", path.display())));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
