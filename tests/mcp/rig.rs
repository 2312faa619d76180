//! A real proxy process, with the test at both of its ends.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::process::{ChildStdin, ChildStdout, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

use crate::support::{Space, Spawned, merged, until};

/// Joins the server's streams to two named pipes, and exits when its input closes.
pub const SERVER: &str = r#"cat <"$PIPES.out" & exec >&-; cat >"$PIPES.in"; kill $! 2>/dev/null; exit 7"#;

/// The member of `_meta` in which the server gets the downstream key.
pub const KEY: &str = "tool-ledger/idempotency-key";

fn without_key(mut params: Value) -> Value {
    params["_meta"][KEY] = Value::Null;
    params
}

pub struct End<R, W> {
    from: BufReader<R>,
    to: Option<W>,
}

impl End<ChildStdout, ChildStdin> {
    pub fn of(process: &mut Spawned) -> Self {
        Self { from: BufReader::new(process.0.stdout.take().unwrap()), to: process.0.stdin.take() }
    }
}

impl<R: Read + AsFd, W: Write> End<R, W> {
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.to.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn send(&mut self, message: Value) {
        self.write(format!("{}\n", merged(json!({ "jsonrpc": "2.0" }), message)));
    }

    /// Empty at the end of the stream.
    #[track_caller]
    pub fn line(&mut self) -> Vec<u8> {
        let limit = Timespec { tv_sec: 60, tv_nsec: 0 };
        let mut watched = [PollFd::new(self.from.get_ref(), PollFlags::IN)];
        assert!(!self.from.buffer().is_empty() || poll(&mut watched, Some(&limit)) == Ok(1), "no message came");
        let mut line = Vec::new();
        self.from.read_until(b'\n', &mut line).unwrap();
        line
    }

    #[track_caller]
    pub fn next(&mut self) -> Value {
        serde_json::from_slice(&self.line()).unwrap()
    }

    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        let message = self.next();
        assert_eq!(message["method"], method, "{message}");
        message
    }

    #[track_caller]
    pub fn result(&mut self, id: impl Into<Value>) -> Value {
        let mut message = self.next();
        assert!(message["id"] == id.into() && message["result"].is_object(), "{message}");
        message["result"].take()
    }

    pub fn reply(&mut self, request: &Value, result: Value) {
        self.send(json!({ "id": request["id"], "result": result }));
    }

    pub fn close(&mut self) {
        self.to = None;
    }
}

pub struct Rig {
    pub process: Spawned,
    pub client: End<ChildStdout, ChildStdin>,
    pub server: End<File, File>,
}

pub fn tools() -> Value {
    let typed = |more| {
        merged(json!({ "type": "object", "required": ["id"], "properties": { "id": { "type": "string" } } }), more)
    };
    json!([
        { "name": "send" },
        { "name": "look", "annotations": { "readOnlyHint": true } },
        { "name": "put", "annotations": { "idempotentHint": true } },
        { "name": "open", "outputSchema": typed(json!({})) },
        { "name": "closed", "outputSchema": typed(json!({ "additionalProperties": false })) },
    ])
}

pub fn said(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

pub fn text(result: &Value) -> String {
    result["content"].as_array().unwrap().iter().map(|block| format!("{}\n", block["text"].as_str().unwrap())).collect()
}

pub fn params(tool: &str) -> Value {
    json!({ "name": tool, "arguments": { "to": "ana" } })
}

pub fn stateless(params: Value) -> Value {
    merged(params, json!({ "_meta": { "io.modelcontextprotocol/protocolVersion": "2026-07-28" } }))
}

pub fn statuses(space: &Space) -> Vec<String> {
    space.calls(None).iter().map(|call| call["status"].as_str().unwrap().to_owned()).collect()
}

pub fn until_run_ends(space: &Space) {
    until("the run to end", || space.json(&["status", &space.job])["status"] != "running");
}

impl Rig {
    /// Nothing has been said yet.
    pub fn bare(space: &Space, options: &[&str]) -> Self {
        Self::launch(space, options, &[])
    }

    /// The server has those arguments, and the client has listed the tools.
    pub fn of_server(space: &Space, arguments: &[&str]) -> Self {
        Self::launch(space, &[], arguments).listed()
    }

    fn launch(space: &Space, options: &[&str], arguments: &[&str]) -> Self {
        let pipes = space.path(&uuid::Uuid::new_v4().to_string()).display().to_string();
        let (input, output) = (format!("{pipes}.in"), format!("{pipes}.out"));
        assert!(space.program("mkfifo", &[&input, &output]).status().unwrap().success());
        let mut command = space.command(&[&["mcp"], options, &["--", "sh", "-c", SERVER], arguments].concat());
        let mut process = space.spawn(command.env("PIPES", pipes).stdin(Stdio::piped()).stdout(Stdio::piped()));
        let client = End::of(&mut process);
        let to = Some(File::options().write(true).open(output).unwrap());
        Self { process, client, server: End { from: BufReader::new(File::open(input).unwrap()), to } }
    }

    /// The client has listed the tools.
    pub fn with(space: &Space, options: &[&str]) -> Self {
        Self::bare(space, options).listed()
    }

    fn listed(mut self) -> Self {
        self.exchange("tools/list", json!({}), json!({ "tools": tools() }));
        self
    }

    pub fn new(space: &Space) -> Self {
        Self::with(space, &["--job", &space.job])
    }

    /// A request that must reach the server. Returns the result that the client gets.
    #[track_caller]
    pub fn exchange(&mut self, method: &str, params: Value, result: Value) -> Value {
        let id = uuid::Uuid::new_v4().to_string();
        self.client.send(json!({ "id": id, "method": method, "params": params }));
        let request = self.server.expect(method);
        assert_eq!(without_key(request["params"].clone()), without_key(params));
        self.server.reply(&request, result);
        self.client.result(id)
    }

    /// Shows that the proxy has dealt with all that was sent, and passed on nothing more.
    #[track_caller]
    pub fn quiet(&mut self) {
        self.exchange("ping", json!({}), json!({}));
    }

    pub fn ask(&mut self, id: u32, params: Value) {
        self.client.send(json!({ "id": id, "method": "tools/call", "params": params }));
    }

    /// A call that must reach the server, which has not answered it yet.
    #[track_caller]
    pub fn start(&mut self, id: u32, params: Value) -> Value {
        self.ask(id, params);
        self.server.expect("tools/call")
    }

    #[track_caller]
    pub fn executes(&mut self, params: Value, result: Value) {
        assert_eq!(self.exchange("tools/call", params, result.clone()), result);
    }

    /// A call that the proxy must answer itself.
    #[track_caller]
    pub fn answered(&mut self, params: Value) -> Value {
        self.ask(999, params);
        let result = self.client.result(999);
        self.quiet();
        result
    }

    #[track_caller]
    pub fn resolve(&mut self, call: &Value, action: &str, more: Value) -> Value {
        let decision = json!({ "idempotency_key": call["idempotency_key"], "action": action, "reason": "looked" });
        self.answered(json!({ "name": "ledger_resolve", "arguments": merged(decision, more) }))
    }

    /// As a client's timer does.
    pub fn cancel(&mut self, id: u32) {
        let params = json!({ "requestId": id, "reason": "McpError: MCP error -32001: Request timed out" });
        self.client.send(json!({ "method": "notifications/cancelled", "params": params }));
    }

    /// As a person does.
    pub fn escape(&mut self, id: u32) {
        self.client.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    }

    pub fn leave(mut self) {
        self.client.close();
        assert_eq!(self.process.wait(), 7);
    }

    /// The client dies, and the rest lives on.
    pub fn orphan(self) -> (Spawned, End<File, File>) {
        (self.process, self.server)
    }

    pub fn crash(mut self) {
        self.process.kill();
    }
}
