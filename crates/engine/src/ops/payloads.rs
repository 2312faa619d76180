//! Stores the values that events bring, and checks them on the way back.

use super::OpenJob;
use crate::store::Store;
use ledger_core::json::tokens::member;
use ledger_core::limits::PREVIEW_BYTES;
use ledger_core::model::{Bytes, Call, CommandResult, Digest, Event, EventNo, Outcome, Payload, Stream};
use ledger_core::{Json, Result};

/// Why a stored value cannot be given back.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    /// Only its start and digest were kept.
    TooLarge,
    Erased,
    /// It fails its digest.
    Corrupt,
}

pub type Stored<T> = std::result::Result<T, Loss>;

pub fn load(store: &mut Store, payload: Payload) -> Result<Stored<String>> {
    let (inline, cut) = (payload.is_inline(), payload.is_cut());
    let text = match payload.text {
        None => return Ok(Err(Loss::Erased)),
        Some(_) if cut => return Ok(Err(Loss::TooLarge)),
        Some(text) if inline => Some(text),
        Some(start) => store
            .blob(&payload.digest)?
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .filter(|all| all.starts_with(&start)),
    };
    Ok(text.filter(|text| Digest::of(text) == payload.digest).ok_or(Loss::Corrupt))
}

pub fn chunks_are_sound(store: &mut Store, chunks: &[Digest]) -> Result<bool> {
    for chunk in chunks {
        if store.blob(chunk)?.is_none_or(|bytes| Digest::of(bytes) != *chunk) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The stored pieces of a command's output.
pub fn command_chunks(result: Option<&Json>) -> Vec<Digest> {
    let printed = result.and_then(|result| result.read::<CommandResult>().ok()).unwrap_or_default();
    [printed.stdout.chunks(), printed.stderr.chunks()].concat()
}

/// What a command printed that was not text, if that is a command's outcome.
pub fn binary_output(outcome: &str) -> Vec<Bytes> {
    let result = member(outcome, "result").filter(|result| result.contains("base64"));
    let printed: CommandResult = result.and_then(|result| serde_json::from_str(result).ok()).unwrap_or_default();
    let binary = |stream| if let Stream::Binary { base64 } = stream { Some(base64) } else { None };
    [printed.stdout, printed.stderr].into_iter().filter_map(binary).collect()
}

impl OpenJob<'_> {
    pub(super) fn stow(&mut self, event: EventNo, text: &str) -> Result<Payload> {
        let mut payload = Payload { digest: Digest::of(text), bytes: text.len() as u64, text: None };
        let kept = if payload.is_inline() { text } else { &text[..text.floor_char_boundary(PREVIEW_BYTES)] };
        payload.text = Some(kept.to_owned());
        if !payload.is_inline() && !payload.is_cut() {
            self.store.put_blob(self.job.id, event, &payload.digest, text.as_bytes())?;
        }
        Ok(payload)
    }

    /// Makes chunks that were put for the job belong to an event.
    pub(super) fn claim(&mut self, event: EventNo, chunks: &[Digest]) -> Result<()> {
        for chunk in chunks {
            // Only what the job itself has stored: a digest alone must not fetch another job's data.
            if self.store.first_use(self.job.id, chunk, EventNo::NONE)?.is_some() {
                self.store.use_blob(self.job.id, event, chunk)?;
                self.store.unuse_blob(self.job.id, EventNo::NONE, chunk)?;
            }
        }
        Ok(())
    }

    /// The value that an event brought.
    pub fn value(&mut self, event: EventNo) -> Result<Stored<String>> {
        let event = self.store.event(self.job.id, event)?;
        self.value_in(event)
    }

    /// The stored arguments of a call, by a read that a finish can declare.
    pub(super) fn args_of(&mut self, call: &Call) -> Result<Stored<String>> {
        let event = self.store.args_event(self.job.id, &call.key)?;
        self.value_in(event)
    }

    fn value_in(&mut self, event: Option<Event>) -> Result<Stored<String>> {
        match event.and_then(|event| event.payload) {
            Some(payload) => load(&mut self.store, payload),
            None => Ok(Err(Loss::Corrupt)),
        }
    }

    pub fn parsed<T: serde::de::DeserializeOwned>(&mut self, event: EventNo) -> Result<Stored<T>> {
        Ok(self.value(event)?.and_then(|text| serde_json::from_str(&text).map_err(|_| Loss::Corrupt)))
    }

    /// A finished call's outcome, with every part of it checked against its digest.
    pub fn receipt(&mut self, call: &Call) -> Result<Stored<Outcome>> {
        self.outcome_at(call, call.state.outcome_event().unwrap_or_default())
    }

    /// The same, for the attempt whose outcome that event holds.
    pub fn outcome_at(&mut self, call: &Call, event: EventNo) -> Result<Stored<Outcome>> {
        let outcome: Stored<Outcome> = self.parsed(event)?;
        let (Ok(Outcome { result: Some(result), .. }), true) = (&outcome, call.exec) else { return Ok(outcome) };
        let Ok(printed) = result.read::<CommandResult>() else { return Ok(Err(Loss::Corrupt)) };
        for stream in [printed.stdout, printed.stderr] {
            if matches!(stream, Stream::Large { chunks: None, .. }) {
                return Ok(Err(Loss::TooLarge));
            }
            if !chunks_are_sound(&mut self.store, stream.chunks())? {
                return Ok(Err(Loss::Corrupt));
            }
        }
        Ok(outcome)
    }
}
