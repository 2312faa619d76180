//! Looks facts up in a request's evidence, and notes those that are missing.
//!
//! An operation goes on with a stand-in, so that one round gathers all its needs. Its result is
//! then thrown away.

use std::cell::RefCell;
use std::collections::HashMap;

use ledger_core::model::{Content, Evidence, Input, Key, Liveness, Need, ProbeReport, Process, Run};
use ledger_core::protocol::Context;
use ledger_core::secrets::Trace;
use ledger_core::{Code, Error};

pub struct EvidenceLookup<'a> {
    /// Absent for a caller that cannot gather any.
    evidence: Option<&'a Evidence>,
    /// A service's own look at a process.
    sees: Option<fn(&Process) -> Liveness>,
    inputs: HashMap<Input, bool>,
    probes: HashMap<(Key, u32), &'a ProbeReport>,
    needs: RefCell<Vec<Need>>,
}

impl<'a> EvidenceLookup<'a> {
    pub fn new(context: &'a Context) -> Self {
        let (evidence, sees) = (context.evidence.as_ref(), context.authority.sees);
        let inputs = evidence.iter().flat_map(|evidence| &evidence.inputs).copied().collect();
        let probes = evidence.into_iter().flat_map(|evidence| &evidence.probes);
        let probes = probes.map(|report| ((report.idempotency_key, report.attempt), report)).collect();
        Self { evidence, sees, inputs, probes, needs: RefCell::default() }
    }

    pub fn need(&self, need: Need) {
        if self.evidence.is_some() {
            self.needs.borrow_mut().push(need);
        }
    }

    /// `run` is the job's latest.
    pub fn liveness(&self, process: &Process, run: &Run) -> Liveness {
        let known = self.evidence.and_then(|evidence| evidence.processes.iter().find(|(other, _)| other == process));
        if known.is_none() {
            self.need(Need::Liveness(process.clone()));
        }
        match (known.map_or(Liveness::Unknown, |&(_, liveness)| liveness), self.sees) {
            (Liveness::Unknown, Some(sees)) if run.lease.is_none() => sees(process),
            (known, _) => known,
        }
    }

    pub fn probe(&self, key: Key, attempt: u32) -> Option<&'a ProbeReport> {
        self.probes.get(&(key, attempt)).copied()
    }

    /// A report for each path, once all are known. With `store_unless`, those that hold none of its secrets are stored.
    pub fn files(
        &self,
        workspace: Option<&String>,
        paths: &[String],
        store_unless: Option<&[Trace]>,
    ) -> Option<Vec<&'a Option<Content>>> {
        let files = &self.evidence?.files;
        let missing: Vec<String> = paths.iter().filter(|path| !files.contains_key(*path)).cloned().collect();
        if !missing.is_empty() {
            let (store, withhold) = (store_unless.is_some(), store_unless.unwrap_or_default().to_vec());
            self.need(Need::Files { workspace: workspace.cloned(), paths: missing, store, withhold });
        }
        paths.iter().map(|path| files.get(path)).collect()
    }

    /// Whether the caller's stdin starts with `input`. The first candidate usually fits, so it is
    /// asked for alone; if it does not, all the others are asked for at once.
    pub fn has_input(&self, input: &Input) -> bool {
        self.inputs.get(input).copied().unwrap_or_else(|| {
            self.need(Need::Input(*input));
            self.evidence.is_some() && self.inputs.is_empty()
        })
    }

    /// A probe is slow and may depend on the other facts, so it is asked for last.
    pub fn into_needs(self) -> Option<Error> {
        let (probes, others): (Vec<_>, Vec<_>) =
            self.needs.into_inner().into_iter().partition(|need| matches!(need, Need::Probe { .. }));
        let needs = if others.is_empty() { probes } else { others };
        (!needs.is_empty()).then(|| {
            Error::new(Code::NeedsEvidence, "the request needs facts from the caller's machine")
                .hint("find out each of `needs`, and send the request again with them in `evidence`")
                .with_needs(needs)
        })
    }
}
