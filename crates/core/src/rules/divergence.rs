//! Whether a write that matches nothing may be an old one in new words.

use crate::model::{Call, CallStatus, Effect, Mark, Memory, RunNo};

/// The calls with which a new write is compared.
pub struct Family<'a> {
    pub tool: &'a str,
    pub program: Option<&'a str>,
}

impl Family<'_> {
    pub fn holds(&self, call: &Call) -> bool {
        call.tool == self.tool
            && call.effect.is_write()
            && call.facts.caller_key.is_none()
            && call.facts.program.as_deref() == self.program
    }
}

/// While such a call stands, its whole family is held.
pub fn blocks_all(call: &Call, live_run: RunNo) -> bool {
    call.effect == Effect::Once && call.is_cut_off(Some(live_run))
}

/// In style `replay`: it ran, and the code has not come back to it.
pub fn is_unclaimed(call: &Call, memory: &Memory) -> bool {
    let excused = call.status == CallStatus::Failed && call.notes.retry_offered;
    call.attempt > 0 && !excused && !call.notes.marks.has(Mark::Asked, memory)
}

/// In style `continue`: the model may not know that it happened, and has not been told.
pub fn needs_warning(call: &Call, memory: &Memory) -> bool {
    let forgotten = call.effect == Effect::Once
        && call.status == CallStatus::Succeeded
        && !call.notes.marks.has(Mark::Seen, memory);
    (forgotten || call.is_cut_off(Some(memory.now.run))) && !call.notes.marks.has(Mark::Warned, memory)
}

/// A command that was offered no input may never read any, as the last of a `while read` loop does not.
pub fn may_have_ignored_its_input(call: &Call) -> bool {
    call.status == CallStatus::Succeeded && call.notes.input.is_some_and(|input| input.bytes == 0)
}

/// The candidate that differs in the fewest fields; of equals, the earliest.
pub fn nearest(candidates: Vec<(Call, Vec<String>)>) -> Option<(Call, Vec<String>)> {
    let distance = |fields: &[String]| fields.iter().map(|field| if is_leaf(field) { 1 } else { 8 }).sum::<usize>();
    candidates.into_iter().min_by_key(|(call, fields)| (distance(fields), call.seq))
}

/// A command of another length, or a value of another shape, differs in more than one field.
fn is_leaf(field: &str) -> bool {
    field != "*" && field != "argv"
}
