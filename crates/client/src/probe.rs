//! Asks probes whether cut-off calls happened.

use std::path::Path;
use std::time::Duration;

use super::{Client, ProbeFn, shell_line};
use ledger_core::model::{CallView, Need, ProbeAnswer, ProbeReport};
use ledger_core::{Code, Error, Json, Result};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 16;

impl Client {
    /// With `caller_probes`, a probe that this side does not know is handed up as `needs_evidence`.
    pub(crate) fn run_probes(&self, needs: &[&Need], caller_probes: bool) -> Result<Vec<ProbeReport>> {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for &need in needs {
            let Need::Probe { probe, call, asked_at } = need else { continue };
            match self.probe_named(probe)? {
                None if caller_probes => unknown.push(need.clone()),
                found => known.push((found, call, *asked_at)),
            }
        }
        if !unknown.is_empty() {
            return Err(Error::new(Code::NeedsEvidence, "the caller's own probes must be asked").with_needs(unknown));
        }
        let mut reports = Vec::new();
        for group in known.chunks(AT_ONCE) {
            std::thread::scope(|scope| {
                let asking: Vec<_> = group
                    .iter()
                    .map(|(probe, call, _)| scope.spawn(move || probe.as_ref().map(|probe| probe(call))))
                    .collect();
                for (thread, (_, call, asked_at)) in asking.into_iter().zip(group) {
                    let (answer, output) =
                        thread.join().ok().flatten().unwrap_or((ProbeAnswer::CannotTell, String::new()));
                    reports.push(ProbeReport {
                        idempotency_key: call.idempotency_key,
                        attempt: call.attempt,
                        asked_at: *asked_at,
                        answer,
                        output,
                    });
                }
            });
        }
        Ok(reports)
    }

    /// A shell line runs only if this side's own policy holds it, whatever a backend asks for.
    fn probe_named(&self, name: &str) -> Result<Option<ProbeFn>> {
        let in_policy = self.policy.rules()?.iter().any(|rule| rule.probe.as_deref() == Some(name));
        let Some(folder) = self.policy.folder().filter(|_| in_policy) else {
            return Ok(self.probes.lock().get(name).cloned());
        };
        let (line, folder) = (name.to_owned(), folder.to_owned());
        Ok(Some(std::sync::Arc::new(move |call: &CallView| match run(&line, &folder, call) {
            Ok(printed) => read_answer(&printed),
            Err(cause) => {
                tracing::warn!("the probe of call {} cannot tell: {cause}", call.idempotency_key.short());
                (ProbeAnswer::CannotTell, String::new())
            }
        })))
    }
}

fn read_answer(printed: &str) -> (ProbeAnswer, String) {
    let (first, rest) = printed.split_once('\n').unwrap_or((printed, ""));
    match first.trim() {
        "yes" => (ProbeAnswer::Yes, rest.to_owned()),
        "no" => (ProbeAnswer::No, String::new()),
        _ => (ProbeAnswer::CannotTell, String::new()),
    }
}

fn run(line: &str, folder: &Path, call: &CallView) -> std::io::Result<String> {
    let stdin = format!("{}\n", Json::plain(call).text());
    let printed = shell_line::run(&mut shell_line::command(line, folder), &stdin, TIME_LIMIT)?;
    String::from_utf8(printed).map_err(std::io::Error::other)
}
