//! `ledger query --group-by`.

use ledger_client::Client;
use ledger_console::args::local_zone;
use ledger_console::{out, table};
use ledger_core::Result;
use ledger_core::protocol::{CallQuery, CallTotals, Group, Grouping, Tally};

use crate::listing::{Format, print_csv};

const FIGURES: [&str; 7] = ["calls", "attempts", "failed", "model_calls", "input_tokens", "output_tokens", "cost_usd"];

pub fn print(client: &Client, filter: CallQuery, group_by: Vec<Grouping>, format: Format) -> Result<()> {
    let names: Vec<String> = group_by.iter().map(ToString::to_string).collect();
    let time_zone = group_by.iter().any(Grouping::is_time).then(local_zone);
    let totals = client.call(CallTotals { filter, group_by, time_zone })?;
    let header = names.iter().cloned().chain(FIGURES.map(String::from));
    let row = |Group { group, tally }: &Group| {
        let values = names.iter().map(|name| group.get(name).cloned().unwrap_or_default());
        values.chain(figures(tally)).collect::<Vec<_>>()
    };
    match format {
        Format::Json => out::json(&totals),
        Format::Jsonl => totals.groups.iter().for_each(out::json),
        Format::Csv => {
            print_csv(header);
            totals.groups.iter().map(row).for_each(print_csv);
        }
        Format::Table if totals.groups.is_empty() => out::say("no call fits"),
        Format::Table => {
            let mut total = vec![String::new(); names.len()];
            total[0] = "(all)".to_owned();
            total.extend(figures(&totals.total));
            let header: Vec<_> = header.map(|name| name.to_uppercase().replace('_', " ")).collect();
            table::print_rows(header, usize::MAX, totals.groups.iter().map(row).chain([total]));
        }
    }
    Ok(())
}

fn figures(tally: &Tally) -> impl Iterator<Item = String> {
    let counts =
        [tally.calls, tally.attempts, tally.failed, tally.model_calls, tally.input_tokens, tally.output_tokens];
    counts.map(|count| count.to_string()).into_iter().chain([tally.cost_usd.to_string()])
}
