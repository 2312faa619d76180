//! `ledger redact` and `ledger forget`.

use ledger_client::{Client, Use};
use ledger_core::Result;
use ledger_core::model::Digest;
use ledger_core::protocol::{CallRedact, JobErased, LedgerErase};
use ledger_core::render::text::{counted, listed};
use serde_json::json;

use ledger_console::args::{Format, Options, label};
use ledger_console::out;

const AFTER_HELP: &str = "\
Keys, statuses and digests stay, so no finished write can run again. Backups and bundles made
earlier still hold what is erased, so revoke a leaked secret as well.

Exit status: 0 also where a copy is beyond reach; each such place is named.";

#[derive(clap::Args)]
struct Common {
    /// Recorded with the event
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Say what would be erased, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct RedactArgs {
    /// The call's key, or a prefix that only it has
    #[arg(required_unless_present = "text", conflicts_with_all = ["text", "job"])]
    key: Option<String>,
    /// Erase every value and remark that holds this text, in any case
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// With --text: only in this job
    #[arg(long)]
    job: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl RedactArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let (client, common) = (options.open(Use::Maintaining)?, self.common);
        let Some(idempotency_key) = self.key else {
            return common.erase(
                options,
                &client,
                LedgerErase { text: self.text, job: self.job, ..LedgerErase::default() },
            );
        };
        let redacted =
            client.call(CallRedact { idempotency_key, reason: common.reason.clone(), dry_run: common.dry_run })?;
        if !redacted.shared_with.is_empty() {
            out::say(format!(
                "other calls hold the same large value, which stays until they are redacted too: {}",
                listed(redacted.shared_with.iter().map(Digest::short))
            ));
        }
        name_what_is_left(options, &client, &redacted.erased)?;
        match common.format {
            Format::Json => out::json(&redacted),
            Format::Text => out::line(format!(
                "{} call {} of job {}: {}. The digests stay.",
                common.verb(),
                redacted.idempotency_key.short(),
                redacted.erased.job,
                amount(&redacted.erased)
            )),
        }
        Ok(0)
    }
}

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct ForgetArgs {
    /// The jobs that have this label; with several, those that have all
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label, required_unless_present = "job")]
    labels: Vec<(String, String)>,
    /// Only this job
    #[arg(long)]
    job: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl ForgetArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let labels = crate::filter::labels(&self.labels)?;
        let client = options.open(Use::Maintaining)?;
        self.common.erase(options, &client, LedgerErase { job: self.job, labels, ..LedgerErase::default() })
    }
}

impl Common {
    fn verb(&self) -> &'static str {
        if self.dry_run { "Would erase" } else { "Erased" }
    }

    fn erase(&self, options: &Options, client: &Client, op: LedgerErase) -> Result<u8> {
        let mut jobs = Vec::new();
        for page in client.pages(LedgerErase { reason: self.reason.clone(), dry_run: self.dry_run, ..op }) {
            for erased in page?.jobs {
                if self.format == Format::Text {
                    out::line(format!("{}: {}", erased.job, amount(&erased)));
                }
                name_what_is_left(options, client, &erased)?;
                jobs.push(erased);
            }
        }
        let changed = jobs.iter().filter(|erased| !erased.is_nothing()).count() as u64;
        match self.format {
            Format::Json => out::json(&json!({ "dry_run": self.dry_run, "jobs": jobs })),
            Format::Text if changed == 0 => out::line("Found nothing to erase."),
            Format::Text => {
                out::line(format!("{} that from {}. The digests stay.", self.verb(), counted(changed, "job")))
            }
        }
        Ok(0)
    }
}

fn amount(erased: &JobErased) -> String {
    let parts = [
        (erased.payloads, "payload"),
        (erased.remarks, "remark"),
        (erased.checkpoints, "checkpoint"),
        (erased.answers, "stored answer"),
    ];
    let present: Vec<_> =
        parts.into_iter().filter(|&(count, _)| count > 0).map(|(count, what)| counted(count, what)).collect();
    if present.is_empty() { "nothing that is still stored".to_owned() } else { present.join(", ") }
}

fn name_what_is_left(options: &Options, client: &Client, erased: &JobErased) -> Result<()> {
    let job = &erased.job;
    for place in &erased.left {
        out::say(format!("job {job}: a copy stays in {place}"));
    }
    if erased.is_live {
        out::say(format!("job {job} is running, and may record the same again; repeat this once it has ended"));
    }
    let is_own_ledger = client.home.as_ref().map(|home| home.db()) == Some(options.settings()?.location()?);
    let is_only_here = erased.hosts.iter().all(|host| *host == ledger_client::process::host_name());
    let may_have_other_homes = !is_own_ledger || !is_only_here;
    if may_have_other_homes && !erased.is_nothing() {
        let hosts = if erased.hosts.is_empty() { String::new() } else { format!(" ({})", listed(&erased.hosts)) };
        out::say(format!("job {job}: each worker{hosts} removes its own report files when it next connects"));
    }
    Ok(())
}
