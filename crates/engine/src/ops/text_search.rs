//! Whether a call holds a text, in any case.

use super::OpenJob;
use super::views::Showing;
use ledger_core::json::tokens::{Tokens, as_text};
use ledger_core::model::{Call, Payload};
use ledger_core::{Json, Result};

/// `needle` is in lower case.
pub(super) fn holds(open: &mut OpenJob, call: &Call, needle: &str) -> Result<bool> {
    let reveal = !open.context.authority.restricted;
    let holds = |text: &str| text.to_lowercase().contains(needle);
    // How long a look at the stored text takes would tell of the secrets in it.
    if reveal && is_ruled_out(open, call, needle, holds)? {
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

/// Spares most calls the check of their digests and the parsing, where the text as stored is enough to tell.
fn is_ruled_out(open: &mut OpenJob, call: &Call, needle: &str, holds: impl Fn(&str) -> bool) -> Result<bool> {
    let mut labels = [Some(&call.tool), call.caller_key.as_ref(), call.call_id.as_ref(), call.external_id.as_ref()]
        .into_iter()
        .flatten();
    // JSON escapes these, and a command's line gains spaces and quotes between its words.
    let may_be_spelt_otherwise =
        |c: char| c.is_control() || "\"\\/".contains(c) || call.program.is_some() && " '".contains(c);
    if needle.contains(may_be_spelt_otherwise) || labels.any(|label| holds(label)) {
        return Ok(false);
    }
    for seq in [Some(call.args_event), call.state.outcome_event()].into_iter().flatten() {
        let payload = open.store.event(open.job.id, seq)?.and_then(|event| event.payload).filter(Payload::is_inline);
        if payload.and_then(|payload| payload.text).is_none_or(|text| text.contains("\\u") || holds(&text)) {
            return Ok(false);
        }
    }
    Ok(true)
}
