//! `ledger resume --dry-run`.

use ledger_client::Client;
use ledger_console::{EXIT_HELD, out};
use ledger_core::Result;
use ledger_core::protocol::{RunPreview, RunStart, Sample};
use ledger_core::render::describe;
use ledger_core::render::text::{counted, one_line};

/// A start that would be refused gives its own error. Exits as a hold does if a call would be held.
pub fn print(client: &Client, start: RunStart) -> Result<u8> {
    let job = start.job.clone();
    let preview = client.call(RunPreview { start })?;
    let from = preview.checkpoint_id.map(|id| format!(" from checkpoint {id}")).unwrap_or_default();
    out::line(format!("Job {job} would resume{from}. Nothing was changed."));
    for notice in &preview.notices {
        out::line(format!("Note: {notice}"));
    }
    for path in &preview.restore {
        out::line(format!("It would restore the missing output file {}", one_line(path, 400)));
    }
    if !preview.decisions.is_empty() {
        out::line(format!("\nIt would make {}:", counted(preview.decisions.len() as u64, "decision")));
    }
    for decision in &preview.decisions {
        let (key, reason) = (decision.idempotency_key.short(), one_line(&decision.reason, 400));
        out::line(format!("  {key}  {} {}: {reason}", decision.action, decision.tool));
    }
    for (verb, sample) in [("replay", &preview.replay), ("execute", &preview.execute), ("be held", &preview.hold)] {
        print_sample(verb, sample);
    }
    Ok(if preview.hold.count > 0 { EXIT_HELD } else { 0 })
}

fn print_sample(verb: &str, Sample { count, calls }: &Sample) {
    if *count > 0 {
        out::line(format!("\nIf asked for again, {} would {verb}:", counted(*count, "call")));
    }
    for call in calls {
        out::line(format!(
            "  {}  {}  {}",
            call.idempotency_key.short(),
            describe::status(call),
            describe::call(call, 200)
        ));
    }
    if *count as usize > calls.len() {
        out::line(format!("  and {} more", *count as usize - calls.len()));
    }
}
