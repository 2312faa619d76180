//! The jobs that a server had under other names: before a release masked a word of its command.

use ledger_client::Client;
use ledger_core::Result;
use ledger_core::model::{CallStatus, CallView};
use ledger_core::protocol::{CallFind, CallQuery, JobLine, JobList};
use ledger_core::render::mask;

use super::identity::ServerIdentity;
use super::message::ToolCall;

#[derive(Default)]
pub struct FormerJobs {
    /// Names that were this server's. Each may have a `NAME~2` and so on.
    pub names: Vec<String>,
    /// The cut-off writes of the first release's jobs for this program. Their names digest secrets
    /// that may have changed since, so nothing but an equal call shows whose they are.
    unclaimed: Vec<CallView>,
    /// The jobs in which such a call was found.
    pub claimed: Vec<String>,
}

fn list(client: &Client, filter: JobList) -> Result<Vec<JobLine>> {
    let pages: Vec<_> = client.pages(filter).collect::<Result<_>>()?;
    Ok(pages.into_iter().flat_map(|page| page.jobs).collect())
}

fn without_number(job: &str) -> &str {
    job.rsplit_once('~').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(job, |(name, _)| name)
}

impl FormerJobs {
    pub fn find(client: &Client, server: &ServerIdentity) -> Result<Self> {
        let mut found = Self { names: server.first_releases_job().into_iter().collect(), ..Self::default() };
        let of_program = JobList { text: Some(server.prefix.clone()), ..JobList::default() };
        for label in server.labels() {
            let jobs = list(client, JobList { labels: [label].into(), ..of_program.clone() })?;
            found.names.extend(jobs.iter().map(|job| without_number(&job.job).to_owned()));
        }
        found.names.sort();
        found.names.dedup();
        found.names.retain(|name| *name != server.job());
        if server.first_releases_job().is_none() {
            return Ok(found);
        }
        for job in list(client, of_program)? {
            let is_known = found.names.iter().any(|name| name == without_number(&job.job));
            if !is_known && job.labels.is_empty() && job.counts.in_doubt + job.counts.running > 0 {
                let query = CallQuery {
                    job: Some(job.job),
                    status: Some(CallStatus::InDoubt),
                    writes: true,
                    current_lineage: true,
                    ..CallQuery::default()
                };
                found.unclaimed.extend(client.call(query)?.calls);
            }
        }
        Ok(found)
    }

    /// The first release's jobs that have this very call in doubt.
    pub fn claim(&mut self, client: &Client, call: &ToolCall) -> Result<Vec<String>> {
        let identity = |args| {
            client.call(CallFind { tool: call.tool.clone(), args, ..CallFind::default() }).map(|found| found.identity)
        };
        let mut jobs = Vec::new();
        for other in self.unclaimed.iter().filter(|other| other.tool == call.tool) {
            if mask::may_stand_for(other.args.text(), call.args.text())
                || identity(other.args.clone())? == identity(mask::value(&call.args))?
            {
                jobs.push(other.job.clone());
            }
        }
        self.claimed.extend(jobs.iter().cloned());
        self.claimed.sort();
        self.claimed.dedup();
        Ok(jobs)
    }
}
