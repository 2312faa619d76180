//! `ledger packet` and `ledger summary`.

use ledger_client::Use;
use ledger_console::args::Options;
use ledger_console::out;
use ledger_core::Result;
use ledger_core::protocol::{JobPacket, JobSummary};
use ledger_runner::job_meant;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum ReportFormat {
    #[default]
    Md,
    Json,
}

#[derive(clap::Args)]
pub struct PacketArgs {
    /// The job as it stands, or as it stood when that run started
    #[arg(value_name = "JOB|RUN_ID")]
    job: String,
    /// json prints the Markdown and the structured form together
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,
    /// The longest that the Markdown may be [default: 8000]
    #[arg(long, value_name = "N")]
    max_chars: Option<u32>,
    /// Show secrets
    #[arg(long)]
    reveal: bool,
}

impl PacketArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Looking)?;
        let rendered = client.call(JobPacket {
            job: job_meant(&client, &self.job)?,
            max_chars: self.max_chars,
            reveal: self.reveal,
        })?;
        if self.format == ReportFormat::Json {
            out::json(&rendered)
        } else {
            out::put(&rendered.markdown)
        }
        Ok(0)
    }
}

#[derive(clap::Args)]
pub struct SummaryArgs {
    /// The whole job as it stands, or that run's turn as it stood when the run ended
    #[arg(value_name = "JOB|RUN_ID")]
    job: String,
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,
}

impl SummaryArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Looking)?;
        let job = job_meant(&client, &self.job)?;
        client.render_summary(&job, &client.call(JobSummary { job: job.clone() })?, |json, markdown| {
            out::put(if self.format == ReportFormat::Json { json } else { markdown });
            Ok(())
        })?;
        Ok(0)
    }
}
