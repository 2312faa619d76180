//! Asks probes whether cut-off calls happened.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Client, ProbeFn};
use ledger_core::limits::VALUE_BYTES;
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

/// Files rather than pipes, so that neither an unread stdin nor a background child can block it.
fn run(line: &str, folder: &Path, call: &CallView) -> std::io::Result<String> {
    let (mut input, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
    writeln!(input, "{}", Json::plain(call).text())?;
    input.rewind()?;
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(folder).stdin(input).stdout(output.try_clone()?).stderr(Stdio::null());
    let mut child = command.process_group(0).spawn()?;
    let (began, mut pause) = (Instant::now(), Duration::from_micros(200));
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if began.elapsed() > TIME_LIMIT || output.metadata()?.len() > VALUE_BYTES as u64 {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
            return Err(std::io::Error::other("it ran too long or printed too much"));
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(10));
    };
    if !status.success() {
        return Err(std::io::Error::other(format!("it ended with {status}")));
    }
    let mut printed = String::new();
    output.rewind()?;
    output.read_to_string(&mut printed)?;
    Ok(printed)
}
