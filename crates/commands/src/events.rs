//! `ledger events`.

use std::sync::Arc;
use std::time::Duration;

use ledger_client::{Client, Use};
use ledger_core::model::{EventType, EventView};
use ledger_core::protocol::{Context, EventsFollow, Followed, JobEvent, JobEvents};
use ledger_core::render::text::one_line;
use ledger_core::{Error, Result};
use ledger_runner::job_meant;
use serde::Serialize;

use ledger_console::args::{Options, word};
use ledger_console::out::{self, JsonList};
use ledger_console::signals;
use ledger_console::table::{self, local};

/// Each page costs the ledger a commit, so a follower that has caught up lets events gather.
const BETWEEN_PAGES: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum EventFormat {
    #[default]
    #[value(alias = "table")]
    Text,
    Json,
    Jsonl,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger events release-1.4
  ledger events --follow --type call.hold,run.crash --format jsonl")]
pub struct EventsArgs {
    /// Leave it out for the events of all jobs
    job: Option<String>,
    /// Keep printing events as they are recorded. Without a job or a cursor, only new ones
    #[arg(short, long)]
    follow: bool,
    /// Only events of this type
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = word::<EventType>(), hide_possible_values = true)]
    types: Vec<EventType>,
    /// Where to begin: start, now, or a next_cursor that was printed before
    #[arg(long)]
    cursor: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: EventFormat,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    event: &'a JobEvent,
    /// On the last event of each page.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<&'a str>,
}

impl EventsArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        if self.follow && self.format == EventFormat::Json {
            return Err(
                Error::invalid("--follow never ends, so it cannot print one JSON document").hint("use --format jsonl")
            );
        }
        // The empty stand-in for a missing ledger would never get an event.
        let client = options.open(if self.follow { Use::Maintaining } else { Use::Looking })?;
        match self.job.as_deref().map(|job| job_meant(&client, job)).transpose()? {
            Some(job) if !self.follow && self.cursor.is_none() => self.list_job(&client, job),
            job => self.read_feed(&client, job),
        }
    }

    fn list_job(&self, client: &Client, job: String) -> Result<u8> {
        let mut list = JsonList::new("events");
        for page in client.pages(JobEvents { job: job.clone(), ..JobEvents::default() }) {
            let events = page?.events.into_iter();
            let events = events.filter(|event| self.types.is_empty() || self.types.contains(&event.kind));
            match self.format {
                EventFormat::Text => table::print(["SEQ", "AT", "TYPE", "CALL", "DETAIL"], 4, events.map(cells)),
                EventFormat::Json => events.for_each(|event| list.item(&event)),
                EventFormat::Jsonl => events.for_each(|event| out::json(&JobEvent { job: job.clone(), event })),
            }
        }
        if self.format == EventFormat::Json {
            list.end(None);
        }
        Ok(0)
    }

    fn read_feed(&self, client: &Client, job: Option<String>) -> Result<u8> {
        let cursor = match self.cursor.as_deref() {
            None if self.follow && job.is_none() => Some("now".to_owned()),
            None | Some("start") => None,
            Some(cursor) => Some(cursor.to_owned()),
        };
        let wait_ms = if self.follow { u32::MAX } else { 0 };
        let mut request = EventsFollow { cursor, types: self.types.clone(), job, limit: None, wait_ms };
        let waiter = if self.follow { signals::waiter()? } else { Arc::default() };
        if self.format == EventFormat::Text {
            print_row(["AT", "JOB", "TYPE", "CALL", "DETAIL"].map(str::to_owned));
            out::flush();
        }
        let mut list = JsonList::new("events");
        let cursor = loop {
            let page = client.call_until(request.clone(), Context::default(), &waiter)?;
            let (cursor, caught_up) = (page.next_cursor.clone(), page.caught_up);
            self.print_page(page, &mut list);
            if waiter.is_cancelled() || caught_up && !self.follow {
                break cursor;
            }
            if caught_up {
                std::thread::sleep(BETWEEN_PAGES);
            }
            request.cursor = Some(cursor);
        };
        if self.format == EventFormat::Json {
            list.end(Some(&cursor));
        } else if self.follow {
            out::say(format!("to go on from here, add: --cursor {cursor}"));
        }
        Ok(signals::received().map_or(0, |signal| 128 + signal as u8))
    }

    fn print_page(&self, page: Followed, list: &mut JsonList) {
        let count = page.events.len();
        for (number, event) in (1..).zip(page.events) {
            match self.format {
                EventFormat::Text => {
                    let [_, at, kind, call, detail] = cells(event.event);
                    print_row([at, event.job, kind, call, detail]);
                }
                EventFormat::Json => list.item(&event),
                EventFormat::Jsonl => {
                    out::json(&Line { event: &event, next_cursor: (number == count).then_some(&page.next_cursor) })
                }
            }
        }
        out::flush();
    }
}

fn cells(event: EventView) -> [String; 5] {
    let call = event.idempotency_key.map(|key| format!("{} {}", key.short(), event.tool.unwrap_or_default()));
    let detail = event.detail.text().to_owned();
    [event.seq.to_string(), local(event.at), event.kind.to_string(), call.unwrap_or_default(), detail]
}

/// The widths are fixed, since later rows are not known yet.
fn print_row(cells: [String; 5]) {
    let [at, job, kind, call, detail] = cells.map(|cell| one_line(&cell, 200));
    out::line(format!("{at:<19}  {job:<20}  {kind:<15}  {call:<24}  {detail}"));
}
