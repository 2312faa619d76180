//! `ledger query`: the auditor's tool.

use ledger_client::{Client, Use};
use ledger_console::args::Options;
use ledger_console::out;
use ledger_console::table::{self, local};
use ledger_core::model::{CallView, EventType, EventView};
use ledger_core::protocol::{CallGet, CallHistory, CallQuery, Grouping};
use ledger_core::render::describe;
use ledger_core::render::text::one_line;
use ledger_core::{Json, Result};

use crate::filter::CallOptions;
use crate::listing::{Format, Listed, Listing, print_csv};
use crate::totals;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger query --status in_doubt
  ledger query --job release-1.4 --effect write
  ledger query --tool 'send_*' --since 2027-01-01 --until 2027-02-01 --format csv > january.csv
  ledger query --text ana@example.com --since 2h
  ledger query --actor billing-bot --since yesterday
  ledger query --label customer=acme --group-by day,tool
  ledger query 3f9a01c2")]
pub struct QueryArgs {
    /// Show the whole history of the call with this key or prefix
    #[arg(conflicts_with_all = CallOptions::IDS, conflicts_with_all = ["limit", "cursor", "group_by"])]
    key: Option<String>,
    /// Count calls and cost by any of tool, job, status, effect, actor, hour, day, month and label:NAME
    #[arg(long, value_name = "WHAT", value_delimiter = ',', conflicts_with_all = ["cursor", "newest_first"])]
    group_by: Vec<Grouping>,
    #[command(flatten)]
    filter: CallOptions,
    #[command(flatten)]
    listing: Listing,
}

impl QueryArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Looking)?;
        let Listing { reveal, format, limit, .. } = self.listing;
        if let Some(key) = self.key {
            let history = client.call(CallGet { idempotency_key: key, reveal, max_value_chars: None })?;
            match format {
                Format::Table => print_history(&client, &history),
                Format::Json | Format::Jsonl => out::json(&history),
                Format::Csv => {
                    print_csv(CallView::CSV_HEADER);
                    print_csv(history.call.csv_row());
                }
            }
            return Ok(0);
        }
        let query = CallQuery { reveal, ..self.filter.query(&client)? };
        if !self.group_by.is_empty() {
            return totals::print(&client, CallQuery { limit, ..query }, self.group_by, format).map(|()| 0);
        }
        self.listing.print(self.filter.names_one_job(), |page| {
            let found = client.call(CallQuery {
                newest_first: page.newest_first,
                max_value_chars: page.max_value_chars,
                limit: page.limit,
                cursor: page.cursor,
                ..query.clone()
            })?;
            Ok((found.calls, found.next_cursor))
        })?;
        Ok(0)
    }
}

impl Listed for CallView {
    const NOUN: &str = "call";
    const PLURAL: &str = "calls";
    const CSV_HEADER: &[&str] = &[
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

    fn csv_row(&self) -> Vec<String> {
        let value = |value: Option<&Json>| value.map_or(String::new(), |value| value.text().to_owned());
        let decision = self.decision.as_ref();
        vec![
            self.idempotency_key.to_string(),
            self.job.clone(),
            self.run_id.clone(),
            self.tool.clone(),
            self.status.to_string(),
            self.effect.to_string(),
            self.attempt.to_string(),
            self.started_at.to_string(),
            self.finished_at.map(|at| at.to_string()).unwrap_or_default(),
            value(Some(&self.args)),
            value(self.result.as_ref()),
            value(self.error.as_ref()),
            decision.map(|decision| decision.action.to_string()).unwrap_or_default(),
            decision.map(|decision| decision.decided_by.clone()).unwrap_or_default(),
            self.external_id.clone().unwrap_or_default(),
            self.cost_usd.map(|cost| cost.to_string()).unwrap_or_default(),
            self.unproven.to_string(),
        ]
    }

    fn print_table(calls: &[Self], one_job: bool) {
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
}

fn print_history(client: &Client, CallHistory { call, asked_by, events, .. }: &CallHistory) {
    let value = |value: &Option<Json>| value.as_ref().map(|value| value.text().to_owned());
    let facts = [
        ("Call", Some(call.idempotency_key.to_string())),
        ("Job", Some(call.job.clone())),
        ("Tool", Some(format!("{} ({})", call.tool, call.effect))),
        ("Status", Some(format!("{}, attempt {}", describe::status(call), call.attempt))),
        ("Asked by", asked_by.clone()),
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
    match &event.decision {
        Some(cause) if event.kind != EventType::CallDecision => {
            format!("{} after {} by {}: {}", event.detail.text(), cause.action, cause.decided_by, cause.reason)
        }
        Some(decision) => format!("{} by {}: {}", decision.action, decision.decided_by, decision.reason),
        None => format!("{} {payload}", event.detail.text()),
    }
}
