//! The backend that is a service. It sends a request again until it is answered, which the
//! request's id makes safe.

mod http;

use std::io::{BufRead, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::Http;
pub use http::agent_for;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::{Body, SendBody};

use crate::wire::{self, Batch, BatchAnswer, BatchAnswers, BatchRequest, Export, Faults};

use ledger_core::error::Doing;
use ledger_core::protocol::{Access, ChainHead, Context, Envelope, Method, Reply};
use ledger_core::{Error, Json, Result};
use ledger_engine::database::{Backend, Chore};

/// How long a request is sent again: enough for a restart.
const PATIENCE: Duration = Duration::from_secs(20);
/// An outcome that is not recorded leaves its call in doubt, so it is worth more.
const PATIENCE_FOR_OUTCOME: Duration = Duration::from_secs(60);
/// A first look at a service that is not there is more likely a wrong address.
const PATIENCE_FOR_FIRST_READ: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const BATCH_BYTES: usize = 256 * 1024;

pub fn open(url: &str, token: Option<&str>) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(Remote { http: Http::new(url, token)?, has_answered: AtomicBool::new(false) }))
}

struct Remote {
    http: Http,
    has_answered: AtomicBool,
}

impl Remote {
    fn patience(&self, method: Method) -> Duration {
        match method {
            Method::CallFinish | Method::BlobPut => PATIENCE_FOR_OUTCOME,
            _ if method.access().only_reads() && !self.has_answered.load(Ordering::Relaxed) => PATIENCE_FOR_FIRST_READ,
            _ => PATIENCE,
        }
    }

    fn insist<T>(&self, patience: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut pause, mut failing_since) = (FIRST_PAUSE, None);
        loop {
            match attempt() {
                Err(error) if error.code.is_retryable() => {
                    if failing_since.get_or_insert_with(Instant::now).elapsed() >= patience {
                        return Err(error);
                    }
                    if pause < LONGEST_PAUSE && pause * 2 >= LONGEST_PAUSE {
                        tracing::warn!("{}; trying again for up to {} s", error.message, patience.as_secs());
                    }
                    // Spread out, so that a restarted service is not met by all its callers at once.
                    let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
                    std::thread::sleep(pause.mul_f64(0.5 + jitter));
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                result => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return result;
                }
            }
        }
    }

    fn send_alone(&self, envelope: &Envelope) -> Result<Reply> {
        let method = envelope.request.method();
        let (path, params) = (format!("/v1/{method}"), envelope.params());
        let may_take_long = method.access() == Access::Administer;
        let attempt = || self.http.text(self.http.post(&path, params.text(), may_take_long)?);
        self.reply(method, &self.insist(self.patience(method), attempt)?)
    }

    /// Sent again as a whole, those that were performed get their first answers.
    fn send_together(&self, batch: &[Envelope], requests: Vec<BatchRequest>) -> Result<Vec<Result<Reply>>> {
        let body = Json::plain(&Batch { requests });
        let methods = || batch.iter().map(|envelope| envelope.request.method());
        let patience = methods().map(|method| self.patience(method)).max().unwrap_or(PATIENCE);
        let answers = self.insist(patience, || {
            let BatchAnswers { answers } = self.parsed(self.http.post(wire::BATCH, body.text(), false)?)?;
            match answers.last() {
                None => Err(self.http.unreadable("it is empty")),
                Some(BatchAnswer::Error(error)) if error.code.is_retryable() => Err(error.clone()),
                Some(_) => Ok(answers),
            }
        })?;
        let reply = |(method, answer)| match answer {
            BatchAnswer::Result(result) => self.reply(method, result.text()),
            BatchAnswer::Error(error) => Err(error),
        };
        Ok(methods().zip(answers).map(reply).collect())
    }

    fn reply(&self, method: Method, text: &str) -> Result<Reply> {
        method.parse_reply(text).map_err(|cause| self.http.unreadable(cause))
    }

    fn parsed<T: DeserializeOwned>(&self, response: Response<Body>) -> Result<T> {
        serde_json::from_str(&self.http.text(response)?).map_err(|cause| self.http.unreadable(cause))
    }

    /// For work that can be asked for twice, and may take long.
    fn order(&self, path: &str, params: &str) -> Result<Response<Body>> {
        self.insist(self.patience(Method::LedgerVerify), || self.http.post(path, params, true))
    }

    fn download(&self, response: Response<Body>, to: &mut dyn Write) -> Result<()> {
        let (mut from, mut piece) = (response.into_body().into_reader(), vec![0; 64 * 1024]);
        loop {
            match from.read(&mut piece).map_err(|cause| self.http.failed(cause.into()))? {
                0 => return Ok(()),
                read => to.write_all(&piece[..read]).map_err(|cause| Error::io("saving the download", cause))?,
            }
        }
    }
}

impl Backend for Remote {
    fn resends(&self) -> bool {
        true
    }

    fn waits(&self) -> bool {
        true
    }

    fn send(&self, batch: &[Envelope]) -> Vec<Result<Reply>> {
        let writes =
            batch.iter().take(wire::BATCH_REQUESTS).take_while(|one| one.request.method().access().may_share_commit());
        let mut bytes = 0;
        let requests: Vec<BatchRequest> = writes
            .filter(|_| batch.len() > 1)
            .map(|one| BatchRequest { method: one.request.method().to_string(), params: one.params() })
            .take_while(|request| {
                bytes += request.params.text().len();
                bytes <= BATCH_BYTES
            })
            .collect();
        let replies = match requests.len() {
            0 | 1 => batch.iter().take(1).map(|envelope| self.send_alone(envelope)).collect(),
            count => self.send_together(&batch[..count], requests).unwrap_or_else(|error| vec![Err(error); count]),
        };
        replies.into_iter().map(|reply| reply.map_err(|error| self.http.name_old_protocol(error))).collect()
    }

    fn export(&self, job: &str, to: &mut dyn Write) -> Result<ChainHead> {
        let response = self.order(wire::EXPORT, Json::plain(&Export { job: job.to_owned() }).text())?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        let head = || {
            let (events, head) = (header(wire::EVENTS_HEADER)?.parse().ok()?, header(wire::HEAD_HEADER)?.parse().ok()?);
            Some(ChainHead { job: job.to_owned(), events, head })
        };
        let head = head().ok_or_else(|| self.http.unreadable("it does not name the bundle's head"))?;
        self.download(response, to).map(|()| head)
    }

    /// Sent once, since the bundle may come from a pipe.
    fn import(&self, _: &Context, workspace: &str, mut from: &mut dyn BufRead) -> Result<ChainHead> {
        let request = self.http.request(wire::IMPORT, true).query("workspace", workspace);
        let sent = request.header("expect", "100-continue").send(SendBody::from_reader(&mut from));
        self.parsed(self.http.accepted(sent)?)
    }

    fn maintain(&self, chore: &Chore) -> Result<Vec<String>> {
        let path = match chore {
            Chore::Check => wire::CHECK,
            Chore::Compact | Chore::Rewrite => wire::COMPACT,
            Chore::CopyInto(path) => {
                let mut file = std::fs::OpenOptions::new().write(true).open(path).doing("writing", path)?;
                return self.download(self.order(wire::BACKUP, "")?, &mut file).map(|()| Vec::new());
            }
        };
        self.parsed(self.order(path, "")?).map(|Faults { faults }| faults)
    }
}
