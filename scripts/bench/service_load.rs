//! Runs jobs against `ledger serve`, each on its own connection, and prints one JSON object.
//! It uses only the standard library, so that it leaves the cores to the service.
//!
//! Usage: LEDGER_TOKEN=… service-load HOST:PORT JOBS CALLS_EACH [query]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

struct Connection {
    stream: BufReader<TcpStream>,
    headers: String,
}

impl Connection {
    fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let token = std::env::var("LEDGER_TOKEN").unwrap();
        let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json");
        Self { stream: BufReader::new(stream), headers }
    }

    fn post(&mut self, method: &str, params: &str) -> String {
        let (headers, length) = (&self.headers, params.len());
        let request = format!("POST /v1/{method} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{params}");
        self.stream.get_mut().write_all(request.as_bytes()).unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(self.stream.read_line(&mut head).unwrap() > 0, "the service hung up");
        }
        let mut body = vec![0; between(&head, "content-length: ", '\r').unwrap().parse().unwrap()];
        self.stream.read_exact(&mut body).unwrap();
        let body = String::from_utf8(body).unwrap();
        assert!(head.starts_with("HTTP/1.1 200"), "{method}: {body}");
        body
    }
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

/// Hex digits that do not repeat.
fn noise(state: &mut u64, length: usize) -> String {
    let digit = |_| {
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        char::from(b"0123456789abcdef"[(*state >> 60) as usize])
    };
    (0..length).map(digit).collect()
}

/// The time of each call: a begin with 200 B of arguments and a finish with 1 KiB, both safe to resend.
fn run_job(address: &str, job: u64, calls: usize) -> Vec<Duration> {
    let (mut service, mut seed) = (Connection::open(address), u64::from(std::process::id()) << 32 | job);
    let started = service.post("run.start", &format!(r#"{{"job":"load-{seed}","mode":"clean"}}"#));
    let run = between(&started, r#""run_id":""#, '"').unwrap();
    let call = |n| {
        let (text, result) = (noise(&mut seed, 180), noise(&mut seed, 1022));
        let args = format!(r#"{{"n":{n},"text":"{text}"}}"#);
        let begin = format!(r#"{{"run_id":"{run}","request_id":"{n:036}","tool":"t","args":{args}}}"#);
        let began = Instant::now();
        let begun = service.post("call.begin", &begin);
        assert!(begun.contains(r#""verdict":"execute""#), "{begun}");
        let key = between(&begun, r#""idempotency_key":""#, '"').unwrap();
        let outcome = format!(r#""attempt":1,"status":"succeeded","result":"{result}""#);
        let finish = format!(r#"{{"run_id":"{run}","idempotency_key":"{key}",{outcome}}}"#);
        service.post("call.finish", &finish);
        began.elapsed()
    };
    let times = (0..calls).map(call).collect();
    service.post("run.end", &format!(r#"{{"run_id":"{run}","status":"succeeded"}}"#));
    times
}

/// Searches every call for a text that none holds, over and over. Returns the pages read.
fn search_until(address: &str, done: &AtomicBool) -> usize {
    let (mut service, mut cursor, mut pages) = (Connection::open(address), "null".to_owned(), 0);
    while !done.load(Ordering::Relaxed) {
        let page = service.post("call.query", &format!(r#"{{"text":"nowhere","cursor":{cursor}}}"#));
        cursor = between(&page, r#""next_cursor":"#, '}').unwrap().to_owned();
        pages += 1;
    }
    pages
}

fn main() {
    let words: Vec<String> = std::env::args().collect();
    let (address, jobs, calls) = (&words[1], words[2].parse().unwrap(), words[3].parse().unwrap());
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let search = (words.len() > 4).then(|| scope.spawn(|| search_until(address, &done)));
        let began = Instant::now();
        let running: Vec<_> = (0..jobs).map(|job| scope.spawn(move || run_job(address, job, calls))).collect();
        let ended: Vec<_> = running.into_iter().map(|job| job.join()).collect();
        let seconds = began.elapsed().as_secs_f64();
        done.store(true, Ordering::Relaxed);
        let mut times: Vec<Duration> = ended.into_iter().flat_map(Result::unwrap).collect();
        times.sort();
        let ms = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
        println!(
            r#"{{"calls_per_s":{},"p50_ms":{},"p99_ms":{},"max_ms":{},"pages":{}}}"#,
            times.len() as f64 / seconds,
            ms(50),
            ms(99),
            ms(100),
            search.map_or(0, |search| search.join().unwrap()),
        );
    });
}
