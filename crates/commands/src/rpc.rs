//! `ledger rpc`: JSON-RPC 2.0 on stdio, one message a line.
//!
//! Requests that have arrived together share a commit, and are answered in order. Only one that
//! must wait, for a probe, a hold or an event, is finished aside and answered later.

use std::collections::VecDeque;
use std::io::{BufReader, Write};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Scope;

use ledger_client::{Client, Prepared, Use, Waiter};
use ledger_console::input::read_line;
use ledger_core::model::RunStatus;
use ledger_core::protocol::{Envelope, Method, Reply, RunEnd};
use ledger_core::{Code, Error, Json, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use ledger_console::args::Options;

const BATCH_LIMIT: usize = 128;
/// Each has a thread.
const MAX_WAITING: usize = 1024;
const READ_BYTES: usize = 256 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Message<'a> {
    jsonrpc: String,
    /// Absent in a notification, which gets no answer.
    #[serde(default, borrow, deserialize_with = "present")]
    id: Option<&'a RawValue>,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

fn present<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// A request that is ready for the backend, apart from its envelope.
struct Ticket {
    id: Option<Json>,
    prepared: Prepared,
}

type Admitted = Result<(Envelope, Prepared)>;

struct Server<'a> {
    options: &'a Options,
    /// Opened by the first request that can, so that each is told why the ledger cannot be used.
    client: OnceLock<Client>,
    waiters: Mutex<Vec<Weak<Waiter>>>,
}

pub fn serve(options: &Options) -> Result<u8> {
    let server = Server { options, client: OnceLock::new(), waiters: Mutex::default() };
    let opened = server.client().map(drop).inspect_err(ledger_console::out::complain);
    let mut input = BufReader::with_capacity(READ_BYTES, std::io::stdin());
    std::thread::scope(|scope| {
        let (mut tickets, mut batch, mut answers) = (VecDeque::new(), Vec::new(), Vec::new());
        while let Some(line) = read_line(&mut input) {
            match line.map(|line| server.admit(&line)) {
                Ok(None) => {}
                Ok(Some((id, Ok((envelope, prepared))))) => {
                    // Any other operation has a local part that the requests after it may rely on.
                    let groups = matches!(
                        envelope.request.method(),
                        Method::CallBegin | Method::CallFinish | Method::RunCheckpoint
                    );
                    if !groups {
                        server.answer(scope, &mut tickets, &mut batch, &mut answers);
                    }
                    tickets.push_back(Ticket { id, prepared });
                    batch.push(envelope);
                    if !groups || batch.len() == BATCH_LIMIT {
                        server.answer(scope, &mut tickets, &mut batch, &mut answers);
                    }
                }
                Ok(Some((id, Err(error)))) => {
                    server.answer(scope, &mut tickets, &mut batch, &mut answers);
                    encode(&mut answers, id.as_ref(), &Err(error));
                }
                Err(error) => encode(&mut answers, Some(&Json::null()), &Err(error)),
            }
            if !input.buffer().contains(&b'\n') || answers.len() > READ_BYTES {
                server.answer(scope, &mut tickets, &mut batch, &mut answers);
                send(&std::mem::take(&mut answers));
                if input.buffer().is_empty() {
                    ledger_console::input::linger();
                }
            }
        }
        for waiter in server.waiters.lock().iter().filter_map(Weak::upgrade) {
            waiter.cancel();
        }
    });
    let Some(client) = server.client.get() else { return Ok(opened.is_err().into()) };
    for run_id in client.open_runs() {
        // It may be over already; and if this fails, it is found crashed once this process is gone.
        _ = client.call(RunEnd { run_id, status: RunStatus::Crashed, ..RunEnd::default() });
    }
    Ok(0)
}

impl Server<'_> {
    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let mut client = self.options.open(Use::Recording)?;
        client.program = Some(std::os::unix::process::parent_id());
        Ok(self.client.get_or_init(|| client))
    }

    /// A line's id and its prepared request; `None` for a blank line.
    fn admit(&self, line: &[u8]) -> Option<(Option<Json>, Admitted)> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.is_empty() {
            return None;
        }
        let message = match serde_json::from_slice::<Message>(line) {
            Ok(message) if message.jsonrpc == "2.0" && line[0] == b'{' => message,
            unfit => return Some((Some(id_in(line)), Err(not_a_request(line, unfit.err())))),
        };
        let prepared = self.client().and_then(|client| {
            let mut envelope = Envelope::parse(
                &message.method,
                message.params.unwrap_or(serde_json::from_str("{}").expect("valid JSON")),
            )?;
            envelope.context.client = Default::default();
            let prepared = client.prepare(&mut envelope)?;
            prepared.waiter().map_or(Ok(()), |waiter| self.keep_waiter(waiter))?;
            Ok((envelope, prepared))
        });
        Some((message.id.map(Json::plain), prepared))
    }

    /// Keeps it, so that the end of stdin can end its wait.
    fn keep_waiter(&self, waiter: &Arc<Waiter>) -> Result<()> {
        let mut waiters = self.waiters.lock();
        waiters.retain(|other| other.strong_count() > 0);
        if waiters.len() == MAX_WAITING {
            return Err(Error::new(Code::Busy, format!("{MAX_WAITING} requests are waiting already"))
                .hint("send it again once some are answered, or follow the decisions with one events.follow"));
        }
        waiters.push(Arc::downgrade(waiter));
        Ok(())
    }

    fn answer<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        tickets: &mut VecDeque<Ticket>,
        batch: &mut Vec<Envelope>,
        answers: &mut Vec<u8>,
    ) {
        let Some(client) = self.client.get() else { return };
        while !batch.is_empty() {
            let results = client.backend().send(batch);
            let answered = batch.drain(..results.len()).zip(tickets.drain(..results.len()));
            for ((envelope, Ticket { id, prepared }), result) in answered.zip(results) {
                let slow = Client::is_slow(&envelope, &prepared, &result);
                let conclude = move |answers: &mut Vec<u8>| {
                    let _span = client.span(&envelope).entered();
                    encode(answers, id.as_ref(), &client.conclude(envelope, prepared, result, None));
                };
                if slow {
                    scope.spawn(move || {
                        let mut answer = Vec::new();
                        conclude(&mut answer);
                        send(&answer);
                    });
                } else {
                    conclude(answers);
                }
            }
        }
    }
}

fn id_in(line: &[u8]) -> Json {
    let message = serde_json::from_slice::<&RawValue>(line).ok();
    message
        .and_then(|message| Json::parse(ledger_core::json::tokens::member(message.get(), "id")?).ok())
        .unwrap_or_default()
}

fn not_a_request(line: &[u8], cause: Option<serde_json::Error>) -> Error {
    let hint = r#"send one object a line: {"jsonrpc": "2.0", "id": 1, "method": "…", "params": {…}}"#;
    match serde_json::from_slice::<&RawValue>(line) {
        Err(cause) => Error::new(Code::InvalidJson, format!("the line is not valid JSON: {cause}")).hint(hint),
        Ok(_) => {
            let cause = cause.map_or("`jsonrpc` must be \"2.0\"".to_owned(), |cause| {
                ledger_core::render::text::one_line(&cause.to_string(), 300)
            });
            Error::new(Code::InvalidRequest, format!("the line is not a request: {cause}")).hint(hint)
        }
    }
}

fn encode(answers: &mut Vec<u8>, id: Option<&Json>, result: &Result<Reply>) {
    #[derive(Serialize)]
    struct Fault<'a> {
        code: i32,
        message: String,
        data: &'a Error,
    }
    #[derive(Serialize)]
    struct Response<'a> {
        jsonrpc: &'static str,
        id: &'a Json,
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<&'a Reply>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Fault<'a>>,
    }
    let Some(id) = id else {
        if let Err(error) = result {
            ledger_console::out::complain(error);
        }
        return;
    };
    let error = result.as_ref().err().map(|data| {
        let code = match data.code {
            Code::InvalidJson => -32700,
            Code::InvalidRequest => -32600,
            Code::UnknownMethod => -32601,
            Code::InvalidParams => -32602,
            _ => -32000,
        };
        Fault { code, message: data.to_string(), data }
    });
    serde_json::to_writer(&mut *answers, &Response { jsonrpc: "2.0", id, result: result.as_ref().ok(), error })
        .expect("plain data has a JSON form");
    answers.push(b'\n');
}

fn send(answers: &[u8]) {
    // A harness that has died reads no answers, but what it sent before is still recorded.
    _ = std::io::stdout().lock().write_all(answers);
}
