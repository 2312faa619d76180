//! `ledger decisions`: who decided what, and why.

use ledger_client::Use;
use ledger_console::args::{Options, word};
use ledger_console::table::{self, local};
use ledger_core::Result;
use ledger_core::model::{Action, CallView, Decider};
use ledger_core::protocol::{DecisionLine, DecisionQuery};
use ledger_core::render::describe;
use ledger_core::render::text::one_line;

use crate::filter::SearchOptions;
use crate::listing::{Listed, Listing};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger decisions --action approve --since yesterday
  ledger decisions --actor ana --tool 'refund*' --format csv > ana.csv
  ledger decisions --decider model --label customer=acme")]
pub struct DecisionsArgs {
    #[arg(long, help_heading = "Filters", value_parser = word::<Action>())]
    action: Option<Action>,
    /// What really decided
    #[arg(long, help_heading = "Filters", value_parser = word::<Decider>())]
    decider: Option<Decider>,
    #[command(flatten)]
    search: SearchOptions,
    #[command(flatten)]
    listing: Listing,
}

impl DecisionsArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Looking)?;
        let query = DecisionQuery {
            job: self.search.job(&client)?,
            labels: self.search.jobs.labels()?,
            tool: self.search.tool.clone(),
            action: self.action,
            actor: self.search.jobs.actor.clone(),
            decider: self.decider,
            since: self.search.jobs.since(),
            until: self.search.until(),
            reveal: self.listing.reveal,
            ..DecisionQuery::default()
        };
        self.listing.print(query.job.is_some(), |page| {
            let found = client.call(DecisionQuery {
                newest_first: page.newest_first,
                max_value_chars: page.max_value_chars,
                limit: page.limit,
                cursor: page.cursor,
                ..query.clone()
            })?;
            Ok((found.decisions, found.next_cursor))
        })?;
        Ok(0)
    }
}

impl Listed for DecisionLine {
    const NOUN: &str = "decision";
    const PLURAL: &str = "decisions";
    const CSV_HEADER: &[&str] = &[
        "decided_at",
        "job",
        "idempotency_key",
        "tool",
        "action",
        "decider",
        "decided_by",
        "rule",
        "reason",
        "args",
        "status_before",
        "status_now",
    ];

    fn csv_row(&self) -> Vec<String> {
        let decision = &self.decision;
        vec![
            decision.decided_at.to_string(),
            self.job.clone(),
            decision.idempotency_key.to_string(),
            decision.tool.clone(),
            decision.action.to_string(),
            decision.decider.to_string(),
            decision.decided_by.clone(),
            decision.rule.to_string(),
            decision.reason.clone(),
            self.args.text().to_owned(),
            decision.evidence.status.to_string(),
            self.call.as_ref().map(|call| call.status.to_string()).unwrap_or_default(),
        ]
    }

    fn print_table(lines: &[Self], one_job: bool) {
        let row = |Self { job, decision, args, call }: &Self| {
            let then = CallView { tool: decision.tool.clone(), args: args.clone(), ..call.clone().unwrap_or_default() };
            [
                one_line(job, 24),
                decision.idempotency_key.short(),
                local(decision.decided_at),
                decision.action.to_string(),
                decision.decided_by.clone(),
                describe::call(&then, 100),
                decision.reason.clone(),
            ]
        };
        let header @ [_, without_job @ ..] = ["JOB", "KEY", "AT", "DECISION", "BY", "CALL", "REASON"];
        match lines {
            [] => {}
            _ if one_job => table::print(without_job, 3, lines.iter().map(row).map(|[_, rest @ ..]| rest)),
            _ => table::print(header, 4, lines.iter().map(row)),
        }
    }
}
