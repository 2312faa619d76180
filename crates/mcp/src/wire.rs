//! What the proxy sends, either way.

use std::collections::HashSet;

use ledger_core::Json;

use super::message::{Id, id_of, joined, with_member};
use super::routing::Headers;

pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

/// A batch that was taken apart. Its answers go back as one array.
struct Batch {
    awaited: HashSet<Id>,
    answers: Vec<String>,
}

#[derive(Default)]
pub struct ToServer {
    /// With its line break.
    pub line: Vec<u8>,
    /// For a transport that has headers: those of a call.
    pub headers: Headers,
    /// It is a call, and no read, so a transport must never send it twice.
    pub may_write: bool,
}

#[derive(Default)]
pub struct Output {
    pub to_client: Vec<u8>,
    pub to_server: Vec<ToServer>,
}

#[derive(Default)]
pub struct Wire {
    output: Output,
    batches: Vec<Batch>,
}

pub fn error_response(id: &str, code: i32, message: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":{}}}}}"#, Json::string(message).text())
}

/// An id that no client will use, as JSON.
pub fn own_id() -> String {
    format!("\"ledger-{}\"", uuid::Uuid::new_v4().simple())
}

impl Wire {
    pub fn send_to_server(&mut self, line: impl Into<Vec<u8>>) {
        self.send(ToServer { line: line.into(), ..ToServer::default() });
    }

    pub fn send(&mut self, mut message: ToServer) {
        if !message.line.ends_with(b"\n") {
            message.line.push(b'\n');
        }
        self.output.to_server.push(message);
    }

    /// Sends a request of the proxy's own.
    pub fn request_from_server(&mut self, method: &str, params: &str, meta: Option<&str>) -> Id {
        let id = own_id();
        let params = meta.map_or(params.to_owned(), |meta| with_member(params, "_meta", meta));
        self.send_to_server(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#));
        id_of(&id).expect("a string is an id")
    }

    /// `answers` is the request that the line is the response to.
    pub fn send_to_client(&mut self, answers: Option<Id>, line: &[u8]) {
        match answers.and_then(|id| self.batches.iter_mut().find(|batch| batch.awaited.contains(&id))) {
            Some(batch) => batch.answers.push(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
            None => {
                self.output.to_client.extend(line);
                self.output.to_client.extend((!line.ends_with(b"\n")).then_some(b'\n'));
            }
        }
        if let Some(id) = answers {
            self.stop_awaiting(id);
        }
    }

    /// `member` is `result` or `error`.
    pub fn respond(&mut self, id: &str, member: &str, value: &str) {
        self.send_to_client(id_of(id), format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{value}}}"#).as_bytes());
    }

    pub fn refuse(&mut self, id: &str, code: i32, message: &str) {
        self.send_to_client(id_of(id), error_response(id, code, message).as_bytes());
    }

    pub fn open_batch(&mut self, awaited: HashSet<Id>) {
        self.batches.push(Batch { awaited, answers: Vec::new() });
    }

    pub fn stop_awaiting(&mut self, id: Id) {
        self.batches.retain_mut(|batch| {
            batch.awaited.remove(&id);
            if batch.awaited.is_empty() && !batch.answers.is_empty() {
                self.output.to_client.extend(joined(batch.answers.iter().map(String::as_str)).bytes().chain([b'\n']));
            }
            !batch.awaited.is_empty()
        });
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }
}
