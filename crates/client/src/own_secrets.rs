//! The secrets in this process's environment. The ledger is told of one only by a request that holds it anyway.

use std::path::Path;
use std::sync::OnceLock;

use ledger_core::Json;
use ledger_core::protocol::Request;
use ledger_core::render::mask::{self, Masker};
use ledger_core::secrets::{self, SHORTEST_MASKED, Trace};

/// Each with its longest run of letters and digits, which every spelling in JSON holds.
pub(crate) fn own() -> &'static [(String, Trace)] {
    static OWN: OnceLock<Vec<(String, Trace)>> = OnceLock::new();
    OWN.get_or_init(|| {
        let mut own = Vec::new();
        for (name, value) in std::env::vars_os() {
            let Some((name, value)) = name.to_str().zip(value.to_str()) else { continue };
            // `GOOGLE_APPLICATION_CREDENTIALS` and its like name a file.
            let is_secret = |it: &&str| it.len() >= SHORTEST_MASKED && !(it.starts_with('/') && Path::new(it).exists());
            for spelling in
                mask::secrets_of_variable(name, value).into_iter().filter(is_secret).flat_map(secrets::spellings)
            {
                let clue = spelling.split(|sign: char| !sign.is_ascii_alphanumeric()).max_by_key(|run| run.len());
                own.push((clue.unwrap_or_default().to_owned(), Trace::of(&spelling)));
            }
        }
        own
    })
}

/// The traces of those that the request would have the ledger store.
pub(crate) fn held_by(request: &Request) -> Vec<Trace> {
    match request {
        _ if request.method().access().only_reads() || own().is_empty() => Vec::new(),
        // Their values may be large, and are not copied for this.
        Request::CallBegin(op) => held_in([&op.args, &Json::plain(&op.key)]),
        Request::CallFinish(op) => held_in(op.result.iter().chain(&op.error).chain([&Json::plain(&op.external_id)])),
        Request::BlobPut(_) | Request::ModelBegin(_) => Vec::new(),
        _ => held_in([&Json::plain(request)]),
    }
}

fn held_in<'a>(values: impl IntoIterator<Item = &'a Json>) -> Vec<Trace> {
    let held = values.into_iter().flat_map(|value| {
        let likely = own().iter().filter(|(clue, _)| value.text().contains(clue));
        let likely: Vec<Trace> = likely.map(|&(_, trace)| trace).collect();
        if likely.is_empty() { likely } else { secrets::found_in(value.text(), &likely) }
    });
    held.collect()
}

/// Masks a text for this process's own log, those secrets included.
pub fn mask_with_own_secrets(text: &str) -> String {
    let known: Vec<Trace> = own().iter().map(|&(_, trace)| trace).collect();
    Masker { known: &known }.text(text).into_owned()
}
