//! Results go to stdout and all else to stderr, made safe for a terminal.

use std::io::{BufWriter, ErrorKind, Stdout, Write};
use std::sync::LazyLock;

use ledger_core::render::{mask, text};
use ledger_core::{Error, Json};
use parking_lot::Mutex;
use serde::Serialize;

static STDOUT: LazyLock<Mutex<BufWriter<Stdout>>> =
    LazyLock::new(|| Mutex::new(BufWriter::with_capacity(64 * 1024, std::io::stdout())));

/// A reader that has seen enough is no error.
fn exit_unless_written(written: std::io::Result<()>) {
    match written {
        Ok(()) => {}
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        Err(cause) => {
            complain(&Error::io("writing to stdout", cause));
            std::process::exit(1)
        }
    }
}

pub fn put(piece: &str) {
    exit_unless_written(STDOUT.lock().write_all(text::lines(piece).as_bytes()));
}

pub fn line(line: impl AsRef<str>) {
    put(line.as_ref());
    put("\n");
}

pub fn json(value: &impl Serialize) {
    line(Json::plain(value).text());
}

pub fn flush() {
    exit_unless_written(STDOUT.lock().flush());
}

/// One message for the person, on stderr.
pub fn say(message: impl AsRef<str>) {
    // There is nowhere left to report a closed stderr.
    _ = std::io::stderr().write_all(format!("ledger: {}\n", text::lines(message.as_ref())).as_bytes());
}

pub fn complain(error: &Error) {
    let hint = error.hint.as_ref().map(|hint| format!("\n  hint: {hint}")).unwrap_or_default();
    say(mask::text(&format!("{} [{}]{hint}", error.message, error.code)));
}

/// A JSON object whose one list is printed as its items arrive.
pub struct JsonList {
    started: bool,
    name: &'static str,
}

impl JsonList {
    pub fn new(name: &'static str) -> Self {
        Self { started: false, name }
    }

    pub fn item(&mut self, item: &impl Serialize) {
        let started = std::mem::replace(&mut self.started, true);
        put(&if started { ",\n".to_owned() } else { format!("{{\"{}\":[\n", self.name) });
        put(Json::plain(item).text());
    }

    pub fn end(self, next_cursor: Option<&str>) {
        let opening = if self.started { "\n".to_owned() } else { format!("{{\"{}\":[", self.name) };
        line(format!("{opening}],\"next_cursor\":{}}}", Json::plain(&next_cursor).text()));
    }
}

/// Shows on a terminal, once the work has taken a moment.
pub fn progress(total: Option<u64>, template: &str) -> indicatif::ProgressBar {
    let style =
        indicatif::ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> ");
    let bar = indicatif::ProgressBar::with_draw_target(total, indicatif::ProgressDrawTarget::stderr());
    bar.with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

pub fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}
