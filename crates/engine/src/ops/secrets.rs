//! The secrets that a job's callers are known to hold: their traces are kept, and their echoes withheld.

use std::borrow::Cow;

use super::OpenJob;
use super::begin::Ask;
use crate::store::json_text;
use ledger_core::json::canonical;
use ledger_core::model::*;
use ledger_core::protocol::{Execution, Replay};
use ledger_core::render::mask::Masker;
use ledger_core::secrets::{self, KnownSecrets, Trace};
use ledger_core::{Json, Result};

#[derive(Default)]
pub(super) struct JobSecrets {
    known: KnownSecrets,
    to_mask: Vec<Trace>,
    has_changed: bool,
}

impl JobSecrets {
    fn change(&mut self, change: impl FnOnce(&mut KnownSecrets) -> bool) {
        if change(&mut self.known) {
            self.has_changed = true;
            self.to_mask = self.known.to_mask();
        }
    }

    /// A withheld value that the record holds after all must stay masked, however many others follow it.
    pub fn note_stored(&mut self, payload: &str) {
        if !self.known.withheld().is_empty() {
            let found = secrets::found_in(payload, self.known.withheld());
            self.change(|known| known.add_stored(&found));
        }
    }
}

impl OpenJob<'_> {
    pub(super) fn load_secrets(&mut self) -> Result<()> {
        if let Some(event) = self.job.state.secrets {
            let known: KnownSecrets = self.parsed(event)?.unwrap_or_default();
            self.secrets = JobSecrets { to_mask: known.to_mask(), known, has_changed: false };
        }
        self.secrets.change(|known| known.add_stored(&self.context.client.secrets));
        Ok(())
    }

    pub(super) fn save_secrets(&mut self) -> Result<()> {
        if self.secrets.has_changed {
            let known = json_text(&self.secrets.known);
            self.job.state.secrets = Some(self.append(Event::new(EventType::JobSecrets), Some(&known))?);
            self.secrets.has_changed = false;
        }
        Ok(())
    }

    pub fn masker(&self) -> Masker<'_> {
        Masker { known: &self.secrets.to_mask }
    }

    /// Keeps the traces of the request's `secret_fields`, and says where they are.
    pub(super) fn withhold_secret_fields(&mut self, ask: &Ask) -> Result<Option<Withheld>> {
        if ask.terms.secret_fields.is_empty() {
            return Ok(None);
        }
        let values = canonical::named(ask.begin.args.text(), &ask.terms.secret_fields);
        let own: Vec<Trace> =
            values.into_iter().flat_map(|(_, value)| secrets::traces_of(value)).take(secrets::MAX_TRACES).collect();
        self.secrets.change(|known| known.add_withheld(&own));
        self.save_secrets()?;
        let all = self.secrets.known.withheld().iter();
        let positions: Vec<usize> = all.enumerate().filter(|(_, it)| own.contains(it)).map(|(at, _)| at).collect();
        Ok(self.job.state.secrets.filter(|_| !positions.is_empty()).map(|event| Withheld { event, positions }))
    }

    /// The traces of the call's own `secret_fields`. Only those can be put back when it is replayed.
    pub(super) fn secret_fields_of(&mut self, call: &Call) -> Result<Vec<Trace>> {
        if self.job.state.secrets.is_none() {
            return Ok(Vec::new());
        }
        let Some(own) = self.event(call.begin_event)?.detail::<AskDetail>()?.withheld else { return Ok(Vec::new()) };
        let known: KnownSecrets = self.parsed(own.event)?.unwrap_or_default();
        Ok(own.positions.iter().filter_map(|&at| known.withheld().get(at).copied()).collect())
    }

    /// A command's output may come as bytes and in chunks, so its caller must take the echoes out of those.
    pub(super) fn name_what_to_withhold(&mut self, execution: &mut Execution) -> Result<()> {
        if self.job.state.secrets.is_some()
            && let Some(call) = self.store.call_by_key(self.job.id, &execution.idempotency_key)?
        {
            execution.withhold = self.secret_fields_of(&call)?;
        }
        Ok(())
    }

    /// For the text with which a run ends, which often quotes a call's error.
    pub(super) fn without_secret_fields(&self, text: &str) -> String {
        secrets::withhold_from_text(text, self.secrets.known.withheld())
    }

    /// Gives the caller its own secrets back. It may now quote them, so they count as recent again.
    pub(super) fn restore_echoes(&mut self, replay: &mut Replay, args: &Json) -> Result<()> {
        let restored = restore_echoes(replay, args);
        if restored.is_empty() || self.live_run().is_none() {
            return Ok(());
        }
        self.secrets.change(|known| known.add_withheld(&restored));
        self.save_secrets()
    }
}

pub(super) fn restore_echoes(replay: &mut Replay, args: &Json) -> Vec<Trace> {
    let mut restored = Vec::new();
    replay.result.iter_mut().chain(&mut replay.error).for_each(|value| secrets::restore(value, args, &mut restored));
    restored
}

/// A part of the call's outcome, as it is stored.
pub(super) fn without_echoes<'a>(value: &'a Json, call: &Call, traces: &[Trace]) -> Cow<'a, Json> {
    // A command's exit code and sizes are read before anything is put back.
    if traces.is_empty() { Cow::Borrowed(value) } else { Cow::Owned(secrets::withhold(value, traces, !call.exec)) }
}
