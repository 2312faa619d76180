//! Whether a call holds a text, in any case.

use super::OpenJob;
use super::views::Showing;
use crate::store::{CallFilter, CallText};
use ledger_core::json::tokens::{Tokens, as_text};
use ledger_core::model::Call;
use ledger_core::{Json, Result};

/// `needle` is in lower case.
pub(super) fn holds(open: &mut OpenJob, call: &Call, needle: &str) -> Result<bool> {
    let reveal = !open.context.authority.restricted;
    let holds = |text: &str| text.to_lowercase().contains(needle);
    let only = CallFilter { after: call.seq.previous(), through: Some(call.seq), ..CallFilter::default() };
    if may_skim(open) && candidates(open, &only, 2, Some(needle))?.0.is_empty() {
        return Ok(false);
    }
    let view = open.call_view(call, Showing { reveal, max_chars: None, abridged: false })?;
    let labels = [Some(&view.tool), view.key.as_ref(), view.call_id.as_ref(), view.external_id.as_ref()];
    let in_value = |value: &Json| {
        holds(value.text())
            || value.text().contains('\\')
                && Tokens::new(value.text()).filter_map(|token| as_text(token.text)).any(|text| holds(&text))
    };
    let in_command = || ledger_core::render::describe::command(&view).is_some_and(|line| holds(&line));
    Ok(labels.into_iter().flatten().any(|label| holds(label)) || view.values().any(in_value) || in_command())
}

/// How long a look at the stored text takes would tell of the secrets in it.
fn may_skim(open: &OpenJob) -> bool {
    !open.context.authority.restricted
}

/// The next `limit` calls, without those whose stored text shows that they lack the needle; and how many there were.
/// The last is kept in any case, since the search goes on from it.
pub(super) fn candidates(
    open: &mut OpenJob,
    filter: &CallFilter,
    limit: usize,
    needle: Option<&str>,
) -> Result<(Vec<Call>, usize)> {
    let Some(needle) = needle.filter(|_| may_skim(open)) else {
        let calls = open.store.calls(open.job.id, filter, limit)?;
        let count = calls.len();
        return Ok((calls, count));
    };
    let (mut kept, mut count, skim) = (Vec::new(), 0, Skim::new(needle));
    open.store.each_call_text(open.job.id, filter, limit, |seq, text| {
        count += 1;
        kept.extend((count == limit || skim.may_hold(&text)).then_some(seq));
    })?;
    Ok((kept.into_iter().map(|seq| open.call(seq)).collect::<Result<_>>()?, count))
}

/// Spares most calls the check of their digests and the parsing, where the text as stored is enough to tell.
struct Skim<'a> {
    /// Its longest part that is spelt alike everywhere. JSON escapes the other characters, and a command's line gains
    /// spaces and quotes between its words.
    piece: &'a str,
}

impl<'a> Skim<'a> {
    fn new(needle: &'a str) -> Self {
        let pieces = needle.split(|c: char| c.is_control() || "\"\\/ '".contains(c));
        Self { piece: pieces.max_by_key(|piece| piece.len()).unwrap_or_default() }
    }

    fn may_hold(&self, call: &CallText) -> bool {
        !call.is_whole || call.parts.iter().any(|text| text.to_lowercase().contains(self.piece) || text.contains("\\u"))
    }
}
