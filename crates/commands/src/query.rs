//! `ledger query`: the auditor's tool.

use std::io::IsTerminal;

use ledger_client::{Client, Use};
use ledger_core::model::{CallStatus, Effect};
use ledger_core::model::{CallView, Decision, EventType, EventView, Time};
use ledger_core::protocol::{CallGet, CallHistory, CallQuery};
use ledger_core::render::describe;
use ledger_core::render::text::{cell, one_line};
use ledger_core::{Json, Result};

use ledger_console::args::{Options, moment, word};
use ledger_console::out::{self, JsonList};
use ledger_console::table::{self, local};

/// How many of the newest calls a terminal shows unless told otherwise.
const SCREENFUL: u32 = 50;
const TABLE_VALUE_CHARS: u32 = 600;
const CSV_HEADER: [&str; 17] = [
    "idempotency_key",
    "job",
    "run_id",
    "tool",
    "status",
    "effect",
    "attempt",
    "started_at",
    "finished_at",
    "args",
    "result",
    "error",
    "decision",
    "decided_by",
    "external_id",
    "cost_usd",
    "unproven",
];

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Jsonl,
    Csv,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger query --status in_doubt
  ledger query --job release-1.4 --effect write
  ledger query --tool 'send_*' --since 2027-01-01 --until 2027-02-01 --format csv > january.csv
  ledger query --text ana@example.com --since 2h
  ledger query 3f9a01c2")]
pub struct QueryArgs {
    /// Show the whole history of the call with this key or prefix
    #[arg(conflicts_with_all = ["job", "run", "tool", "status", "unproven", "effect", "since", "until", "text", "limit", "cursor"])]
    key: Option<String>,
    #[arg(long)]
    job: Option<String>,
    /// Calls that this run executed
    #[arg(long, alias = "run-id", value_name = "RUN_ID")]
    run: Option<String>,
    /// A name or a glob
    #[arg(long)]
    tool: Option<String>,
    #[arg(long, value_parser = word::<CallStatus>())]
    status: Option<CallStatus>,
    /// Only the failures that may have taken effect
    #[arg(long)]
    unproven: bool,
    #[arg(long, value_parser = word::<Effect>())]
    effect: Option<Effect>,
    /// Started at or after: an age (2h, 3d), or a local date or time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Time>,
    /// Started before
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Time>,
    /// Text in the tool's name, ids, arguments or outcome, in any case
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// At most this many [default: all, but the newest 50 in a table on a terminal]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Go on from the next_cursor of an earlier JSON result
    #[arg(long)]
    cursor: Option<String>,
    #[arg(long)]
    newest_first: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Show secrets
    #[arg(long)]
    reveal: bool,
}

impl QueryArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Looking)?;
        let Some(key) = self.key.clone() else { return self.list(&client).map(|()| 0) };
        let history = client.call(CallGet { idempotency_key: key, reveal: self.reveal, max_value_chars: None })?;
        match self.format {
            Format::Table => print_history(&client, &history),
            Format::Json | Format::Jsonl => out::json(&history),
            Format::Csv => [CSV_HEADER.map(str::to_owned), csv_row(&history.call)].into_iter().for_each(print_csv),
        }
        Ok(0)
    }

    fn list(&self, client: &Client) -> Result<()> {
        let is_table = self.format == Format::Table;
        let one_job = self.job.is_some() || self.run.is_some();
        let screenful = is_table && self.limit.is_none() && std::io::stdout().is_terminal();
        let mut query = CallQuery {
            job: self.job.as_ref().map(|job| ledger_runner::job_meant(client, job)).transpose()?,
            run_id: self.run.clone(),
            tool: self.tool.clone(),
            status: self.status,
            unproven: self.unproven,
            effect: self.effect,
            since: self.since.map(|time| time.to_string()),
            until: self.until.map(|time| time.to_string()),
            text: self.text.clone(),
            newest_first: self.newest_first || screenful,
            max_value_chars: is_table.then_some(TABLE_VALUE_CHARS),
            reveal: self.reveal,
            limit: if screenful { Some(SCREENFUL) } else { self.limit },
            cursor: self.cursor.clone(),
            ..CallQuery::default()
        };
        let (mut list, mut rows, mut found) = (JsonList::new("calls"), Vec::new(), false);
        if self.format == Format::Csv {
            print_csv(CSV_HEADER.map(str::to_owned));
        }
        loop {
            let page = client.call(query.clone())?;
            found |= !page.calls.is_empty();
            query.limit = query.limit.map(|left| left - page.calls.len() as u32);
            query.cursor = page.next_cursor;
            match self.format {
                Format::Json => page.calls.iter().for_each(|call| list.item(call)),
                Format::Jsonl => page.calls.iter().for_each(out::json),
                Format::Csv => page.calls.iter().map(csv_row).for_each(print_csv),
                Format::Table if screenful => rows.extend(page.calls),
                Format::Table => print_table(&page.calls, one_job),
            }
            out::flush();
            if query.cursor.is_none() || query.limit == Some(0) {
                break;
            }
        }
        if !self.newest_first {
            rows.reverse();
        }
        print_table(&rows, one_job);
        out::flush();
        match self.format {
            Format::Json => list.end(query.cursor.as_deref()),
            Format::Table if !found => out::say("no call fits"),
            Format::Table if screenful && query.cursor.is_some() => {
                out::say(format!("these are the newest {SCREENFUL}; for more, add --limit N or a pipe"))
            }
            _ => {}
        }
        Ok(())
    }
}

/// `one_job` spares the column for the job, which leaves more of a screen to the calls.
fn print_table(calls: &[CallView], one_job: bool) {
    let row = |call: &CallView| {
        let status = if call.attempt > 1 {
            format!("{} #{}", describe::status(call), call.attempt)
        } else {
            describe::status(call)
        };
        let (what, outcome) = (describe::call(call, 100), describe::outcome(call, 80).unwrap_or_default());
        [
            one_line(&call.job, 24),
            call.idempotency_key.short(),
            local(call.started_at),
            status,
            call.effect.to_string(),
            what,
            outcome,
        ]
    };
    let header @ [_, without_job @ ..] = ["JOB", "KEY", "STARTED", "STATUS", "EFFECT", "CALL", "OUTCOME"];
    match calls {
        [] => {}
        _ if one_job => table::print(without_job, 4, calls.iter().map(row).map(|[_, rest @ ..]| rest)),
        _ => table::print(header, 5, calls.iter().map(row)),
    }
}

fn csv_row(call: &CallView) -> [String; 17] {
    let value = |value: Option<&Json>| value.map_or(String::new(), |value| value.text().to_owned());
    let decision = call.decision.as_ref();
    [
        call.idempotency_key.to_string(),
        call.job.clone(),
        call.run_id.clone(),
        call.tool.clone(),
        call.status.to_string(),
        call.effect.to_string(),
        call.attempt.to_string(),
        call.started_at.to_string(),
        call.finished_at.map(|at| at.to_string()).unwrap_or_default(),
        value(Some(&call.args)),
        value(call.result.as_ref()),
        value(call.error.as_ref()),
        decision.map(|decision| decision.action.to_string()).unwrap_or_default(),
        decision.map(|decision| decision.decided_by.clone()).unwrap_or_default(),
        call.external_id.clone().unwrap_or_default(),
        call.cost_usd.map(|cost| cost.to_string()).unwrap_or_default(),
        call.unproven.to_string(),
    ]
}

fn print_csv(row: [String; 17]) {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer
        .write_record(row.map(|text| cell(&text)))
        .and_then(|()| Ok(writer.flush()?))
        .expect("writing to memory succeeds");
    out::put(&String::from_utf8_lossy(writer.get_ref()));
}

fn print_history(client: &Client, CallHistory { call, events, .. }: &CallHistory) {
    let value = |value: &Option<Json>| value.as_ref().map(|value| value.text().to_owned());
    let facts = [
        ("Call", Some(call.idempotency_key.to_string())),
        ("Job", Some(call.job.clone())),
        ("Tool", Some(format!("{} ({})", call.tool, call.effect))),
        ("Status", Some(format!("{}, attempt {}", describe::status(call), call.attempt))),
        ("Key", call.key.clone()),
        ("Downstream", Some(call.downstream_key).filter(|&key| key != call.idempotency_key).map(|key| key.to_string())),
        ("Inside call", call.parent.map(|key| key.to_string())),
        ("Command", describe::command(call)),
        ("Arguments", Some(call.args.text().to_owned())),
        ("Result", value(&call.result)),
        ("Error", value(&call.error)),
        ("External id", call.external_id.clone()),
        ("Cost", call.cost_usd.map(|cost| format!("${cost}"))),
        ("Replayed in", Some(call.replayed_in.join(", ")).filter(|runs| !runs.is_empty())),
    ];
    for (label, fact) in facts {
        if let Some(fact) = fact {
            out::line(format!("{label:<13}{}", one_line(&fact, usize::MAX)));
        }
    }
    let mut run_id = "";
    for event in events {
        if std::mem::replace(&mut run_id, &event.run_id) != event.run_id {
            out::line(format!("\nRun {run_id}"));
        }
        out::line(format!(
            "  {}  {:<14}{}",
            local(event.at),
            event.kind.to_string(),
            one_line(&what_happened(event), 1000)
        ));
    }
    if !client.audience.choices(call).is_empty() {
        crate::status::describe_unfinished(client, call);
    }
}

fn what_happened(event: &EventView) -> String {
    let payload = event.payload.as_ref().map(|payload| one_line(payload.text(), 200)).unwrap_or_default();
    match event.detail.read::<Decision>().ok().filter(|_| event.kind == EventType::CallDecision) {
        Some(decision) => format!("{} by {}: {}", decision.action, decision.decided_by, decision.reason),
        None => format!("{} {payload}", event.detail.text()),
    }
}
