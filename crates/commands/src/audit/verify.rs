//! `ledger verify`.

use ledger_client::Use;
use ledger_core::model::Digest;
use ledger_core::protocol::{ChainHead, Fault, LedgerVerify};
use ledger_core::render::text::{counted, one_line};
use ledger_core::{Code, Result};
use ledger_engine::database::Chore;
use serde_json::json;

use ledger_console::args::{Format, Options};
use ledger_console::out;

/// More faults than this are counted, not listed.
const LISTED_FAULTS: usize = 200;

#[derive(clap::Args)]
#[command(after_help = "\
A chain shows edits by someone who did not rewrite it. It cannot show that a tool told the truth,
that a whole job was removed, or that the file was rewritten or rolled back. For that, keep the
printed heads elsewhere and pass them back with --head.")]
pub struct VerifyArgs {
    /// Only this job
    job: Option<String>,
    /// A head noted earlier, which must still be in a chain
    #[arg(long, value_name = "HASH")]
    head: Vec<Digest>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl VerifyArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Maintaining)?;
        let bar = out::progress(None, "{spinner} verifying: {human_pos} events");
        bar.enable_steady_tick(std::time::Duration::from_millis(200));
        let of_ledger = |message| Fault { job: String::new(), message };
        let structural = match self.job.is_none().then(|| client.backend().maintain(&Chore::Check)) {
            Some(Err(error)) if error.code == Code::Damaged => vec![error.message],
            checked => checked.transpose()?.unwrap_or_default(),
        };
        let mut faults: Vec<Fault> =
            structural.into_iter().map(|fault| of_ledger(format!("the file is corrupted: {fault}"))).collect();
        let (mut jobs, mut unlisted, mut missing_heads) = (Vec::new(), 0, self.head.clone());
        for page in client.pages(LedgerVerify { job: self.job, heads: self.head.clone(), cursor: None }) {
            let page = page?;
            bar.inc(page.events);
            jobs.extend(page.jobs);
            faults.extend(page.faults);
            unlisted += faults.drain(faults.len().min(LISTED_FAULTS)..).count();
            missing_heads.retain(|head| !page.found.contains(head));
        }
        bar.finish_and_clear();
        faults.extend(missing_heads.iter().map(|head| {
            of_ledger(format!("the head {head} is in no chain: its job was removed, rolled back or rewritten"))
        }));
        if self.format == Format::Json {
            out::json(
                &json!({ "sound": faults.is_empty(), "faults": faults, "unlisted_faults": unlisted, "jobs": jobs }),
            );
        } else {
            print_verdict(&jobs, &faults, unlisted);
        }
        Ok((!faults.is_empty()).into())
    }
}

fn print_verdict(jobs: &[ChainHead], faults: &[Fault], unlisted: usize) {
    jobs.iter().for_each(|job| {
        out::line(format!("head {}  {} ({})", job.head, one_line(&job.job, 200), counted(job.events.0, "event")))
    });
    for Fault { job, message } in faults {
        let place = if job.is_empty() { String::new() } else { format!("job {}: ", one_line(job, 200)) };
        out::line(format!("FAULT {place}{}", one_line(message, 1000)));
    }
    out::line(match faults.len() + unlisted {
        0 => format!(
            "Sound: {} checked. Keep the heads elsewhere, and pass them to --head to show later that nothing was rewritten.",
            counted(jobs.len() as u64, "job")
        ),
        count => format!("Not sound: {}.", counted(count as u64, "fault")),
    });
}
