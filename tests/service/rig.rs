//! A running service, and just enough of HTTP to see exactly what it answers.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Space, Spawned, merged, until};

pub struct Service {
    /// The service's own folder, which no client shares.
    pub space: Space,
    pub process: Spawned,
    pub address: String,
    pub operator: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    head: String,
    pub body: String,
}

/// A request whose answer has not been read.
pub struct Pending(pub TcpStream);

impl Service {
    pub fn start(flags: &[&str]) -> Self {
        Self::with_policy("", flags)
    }

    pub fn with_policy(policy: &str, flags: &[&str]) -> Self {
        let space = Space::sqlite();
        space.write("ledger.toml", policy);
        let (process, address) = launch(&space, "127.0.0.1:0", flags);
        let mut service = Self { space, process, address, operator: String::new() };
        service.operator = service.token("operator", "ana");
        service
    }

    /// Starts it again on the same address, after it has ended.
    pub fn relaunch(&mut self) {
        self.process = launch(&self.space, &self.address, &[]).0;
    }

    pub fn token(&self, role: &str, name: &str) -> String {
        self.space.ledger(&["token", "create", "--role", role, "--name", name]).exits(0).stdout.trim().to_owned()
    }

    /// Another project's folder, whose ledger is this service.
    pub fn client(&self, token: &str) -> Space {
        client_of(&format!("http://{}", self.address), token)
    }

    /// Sends exactly these bytes.
    pub fn open(&self, text: &str) -> Pending {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        // The service may refuse a long request before all of it has been sent.
        _ = stream.write_all(text.as_bytes());
        Pending(stream)
    }

    /// `line` is a verb and a path.
    pub fn begin(&self, line: &str, headers: &[&str], body: &str) -> Pending {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let (host, length) = (&self.address, body.len());
        self.open(&format!(
            "{line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
        ))
    }

    pub fn send(&self, line: &str, headers: &[&str], body: &str) -> Answer {
        self.begin(line, headers, body).answer()
    }

    pub fn begin_post(&self, token: &str, method: &str, params: impl ToString) -> Pending {
        self.begin(&format!("POST /v1/{method}"), &[&bearer(token)], &params.to_string())
    }

    pub fn post(&self, token: &str, method: &str, params: impl ToString) -> Answer {
        self.begin_post(token, method, params).answer()
    }

    /// As the operator.
    #[track_caller]
    pub fn ask(&self, method: &str, params: Value) -> Value {
        self.post(&self.operator, method, params).ok()
    }

    /// Starts a run over plain HTTP, and returns `call` with its `run_id`.
    #[track_caller]
    pub fn in_new_run(&self, token: &str, start: Value, call: Value) -> Value {
        merged(json!({ "run_id": self.post(token, "run.start", start).ok()["run_id"] }), call)
    }

    pub fn metric(&self, series: &str) -> f64 {
        let text = self.send("GET /metrics", &[&bearer(&self.operator)], "").body;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0.0)
    }

    /// Keeps the service from committing, as a stalled disk would, until the result is dropped.
    pub fn stall(&self) -> rusqlite::Connection {
        let db = rusqlite::Connection::open(self.space.db()).unwrap();
        db.execute_batch("BEGIN IMMEDIATE").unwrap();
        db
    }

    pub fn health(&self) -> u16 {
        self.send("GET /healthz", &[], "").status
    }

    pub fn until_queued(&self, writes: u32) {
        until("the writes to queue", || self.metric(r#"ledger_queue_depth{lane="write"}"#) == f64::from(writes));
    }
}

fn launch(space: &Space, listen: &str, flags: &[&str]) -> (Spawned, String) {
    let log = |name| File::create(space.path(name)).unwrap();
    let mut command = space.command(&[&["serve", "--listen", listen], flags].concat());
    let mut process = space.spawn(command.stdout(log("out")).stderr(log("err")));
    until("the service to listen", || {
        assert!(process.0.try_wait().unwrap().is_none(), "{}", space.read("err"));
        space.read("out").ends_with('\n')
    });
    let address = space.read("out").lines().next().unwrap().strip_prefix("Listening on http://").unwrap().to_owned();
    (process, address)
}

pub fn client_of(url: &str, token: &str) -> Space {
    let mut space = Space::sqlite();
    space.env.extend([("LEDGER_DB".into(), url.into()), ("LEDGER_TOKEN".into(), token.into())]);
    space
}

pub fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

impl Pending {
    pub fn answer(mut self) -> Answer {
        let mut bytes = Vec::new();
        // A refusal that leaves the body unread may be followed by a reset.
        _ = self.0.read_to_end(&mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").expect("an answer");
        Answer { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }
}

impl Answer {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:#?}");
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.header("content-type")), (status, "application/problem+json"), "{self:#?}");
        let problem: Value = serde_json::from_str(&self.body).unwrap();
        assert_eq!((&problem["code"], &problem["status"]), (&json!(code), &json!(status)), "{problem}");
        problem
    }
}
