//! A real proxy process before an HTTP server that the test plays, one request at a time.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::{End, tools};
use crate::support::{Space, Spawned, until};

pub struct Web {
    listener: TcpListener,
    pub origin: String,
}

pub struct Request {
    /// The method and the path.
    pub line: String,
    headers: HashMap<String, String>,
    pub body: String,
    connection: TcpStream,
}

impl Web {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { origin: format!("http://{}", listener.local_addr().unwrap()), listener }
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.origin)
    }

    #[track_caller]
    pub fn next(&self, expected: &str) -> Request {
        let mut accepted = None;
        until(expected, || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        let (connection, _) = accepted.unwrap();
        connection.set_nonblocking(false).unwrap();
        connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut from = BufReader::new(&connection);
        let head: Vec<_> = from.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = String::new();
        from.take(headers.get("content-length").map_or(0, |n| n.parse().unwrap())).read_to_string(&mut body).unwrap();
        let line = head[0].trim_end_matches(" HTTP/1.1").to_owned();
        assert!(line.starts_with(expected), "{line} {body}");
        Request { line, headers, body, connection }
    }

    #[track_caller]
    pub fn expect(&self, method: &str) -> Request {
        let request = self.next("POST /mcp");
        assert_eq!(request.json()["method"], method);
        request
    }

    /// Plays the server's part of a handshake, up to the client's last message.
    pub fn open_session(&self, session: &str) -> Request {
        let greeting = self.expect("initialize");
        assert_eq!(greeting.header("mcp-session-id"), "");
        let answer = greeting.response(json!({ "protocolVersion": "2025-11-25" }));
        greeting.respond(200, &format!("mcp-session-id: {session}\r\n"), &answer);
        let ready = self.expect("notifications/initialized");
        assert_eq!([ready.header("mcp-session-id"), ready.header("mcp-protocol-version")], [session, "2025-11-25"]);
        ready
    }
}

impl Request {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn response(&self, result: Value) -> Value {
        json!({ "jsonrpc": "2.0", "id": self.json()["id"], "result": result })
    }

    pub fn write(&self, text: &str) {
        (&self.connection).write_all(text.as_bytes()).unwrap();
    }

    pub fn respond(self, status: u16, headers: &str, body: &Value) {
        let body = format!("{body:#}");
        let framing = format!("content-type: application/json\r\ncontent-length: {}", body.len());
        self.write(&format!("HTTP/1.1 {status} X\r\n{headers}{framing}\r\n\r\n{body}"));
    }

    pub fn reply(self, result: Value) {
        let response = self.response(result);
        self.respond(200, "", &response);
    }

    pub fn stream(&self, events: &str) {
        self.write(&format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{events}"));
    }

    #[track_caller]
    pub fn expect_close(mut self) {
        assert_eq!(self.connection.read(&mut [0]).unwrap(), 0);
    }
}

pub struct Remote {
    pub process: Spawned,
    pub client: End<ChildStdout, ChildStdin>,
}

impl Remote {
    pub fn bare(space: &Space, url: &str, options: &[&str]) -> Self {
        let mut command = space.command(&[&["mcp", "--job", &space.job, "--url", url], options].concat());
        let mut process = space.spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self { client: End::of(&mut process), process }
    }

    /// The client has listed the tools.
    pub fn stateless(space: &Space, web: &Web, options: &[&str]) -> Self {
        let mut remote = Self::bare(space, &web.url(), options);
        remote.quiet(web);
        remote
    }

    /// It has the session `s1` and the list of tools. Also returns the request for the server's own stream.
    pub fn in_session(space: &Space, web: &Web) -> (Self, Request) {
        let mut remote = Self::bare(space, &web.url(), &[]);
        remote.client.send(json!({ "id": 0, "method": "initialize", "params": {} }));
        remote.client.send(json!({ "method": "notifications/initialized" }));
        web.open_session("s1").respond(202, "", &Value::Null);
        remote.client.result(0);
        let stream = web.next("GET /mcp");
        remote.quiet(web);
        (remote, stream)
    }

    /// Shows that the proxy has sent nothing more.
    #[track_caller]
    pub fn quiet(&mut self, web: &Web) {
        self.client.send(json!({ "id": "list", "method": "tools/list" }));
        web.expect("tools/list").reply(json!({ "tools": tools() }));
        self.client.result("list");
    }

    pub fn ask(&mut self, id: u32, params: Value) {
        self.client.send(json!({ "id": id, "method": "tools/call", "params": params }));
    }

    #[track_caller]
    pub fn error(&mut self, id: u32) -> String {
        let message = self.client.next();
        assert!(message["id"] == id && message["error"]["code"].is_i64(), "{message}");
        message["error"]["message"].as_str().unwrap().to_owned()
    }
}

/// Whether any file of the ledger's home holds that text.
pub fn is_stored(space: &Space, text: &str) -> bool {
    space.program("grep", &["-rqF", text, ".ledger"]).status().unwrap().success()
}
