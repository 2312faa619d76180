//! The loopback address to which the browser brings the authority's answer.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use ledger_core::{Code, Error, Result};
use oauth2::url::form_urlencoded;

const WAIT: Duration = Duration::from_secs(600);
/// A browser opens connections that it may never use.
const REQUEST_LIMIT: Duration = Duration::from_secs(2);
const REQUEST_BYTES: u64 = 64 * 1024;

pub type Answer = HashMap<String, String>;

pub struct Callback {
    listener: TcpListener,
    pub url: String,
}

impl Callback {
    pub fn listen(port: u16) -> Result<Self> {
        let bind = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            listener.set_nonblocking(true)?;
            Ok(Self { url: format!("http://{}/callback", listener.local_addr()?), listener })
        };
        bind().map_err(|cause| Error::io(format!("listening on port {port} for the browser"), cause))
    }

    /// Any request with another `state` is turned away, and the wait goes on.
    pub fn wait(&self, state: &str) -> Result<Answer> {
        let since = Instant::now();
        while since.elapsed() < WAIT {
            match self.listener.accept() {
                Ok((browser, _)) => {
                    if let Ok(Some(answer)) = serve(&browser, state) {
                        return Ok(answer);
                    }
                }
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(20)),
                Err(cause) => return Err(Error::io("waiting for the browser", cause)),
            }
        }
        Err(Error::new(Code::Unauthorized, format!("nobody signed in within {} seconds", WAIT.as_secs())))
    }
}

fn serve(mut browser: &TcpStream, state: &str) -> std::io::Result<Option<Answer>> {
    browser.set_nonblocking(false)?;
    browser.set_read_timeout(Some(REQUEST_LIMIT))?;
    let lines = BufReader::new(browser.take(REQUEST_BYTES)).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let query = head.first().and_then(|line| line.strip_prefix("GET /callback?")?.split(' ').next());
    let answer: Answer = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
    let is_ours = answer.get("state").is_some_and(|given| given == state);
    let (status, text) = match is_ours {
        true => ("200 OK", "You can close this page. The terminal has the outcome.\n"),
        false => ("400 Bad Request", "This is not the sign-in that the ledger waits for.\n"),
    };
    let length = text.len();
    _ = write!(
        browser,
        "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{text}"
    );
    Ok(is_ours.then_some(answer))
}
