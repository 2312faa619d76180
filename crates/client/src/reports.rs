//! Writes resume packets and completion summaries into the home.

use super::{Client, Home, PrivateFile};
use ledger_core::model::CallStatus;
use ledger_core::protocol::{CallQuery, JobPacket, JobSummary, LedgerHello};
use ledger_core::render::{packet, summary};
use ledger_core::{Json, Result};

/// A report is a copy of what the ledger holds. Failing to write one must not fail a committed operation.
pub(crate) fn or_warn(written: Result<()>) {
    if let Err(error) = written {
        tracing::warn!("a report was not written: {}", error.message);
    }
}

impl Client {
    /// Absent for an encrypted ledger, of which no file may hold a copy in clear.
    pub fn home_for_reports(&self) -> Result<Option<&Home>> {
        let Some(home) = &self.home else { return Ok(None) };
        if self.is_encrypted.get().is_none() {
            _ = self.is_encrypted.set(self.backend.ask(LedgerHello {})?.encrypted);
        }
        Ok(Some(home).filter(|_| self.is_encrypted.get() == Some(&false)))
    }

    pub fn write_packet(&self, job: &str, run_id: &str) -> Result<()> {
        let Some(home) = self.home_for_reports()? else { return Ok(()) };
        let drafts = home.drafts()?;
        let rendered = self.call(JobPacket { job: job.to_owned(), ..JobPacket::default() })?;
        for (form, text) in [("json", format!("{}\n", Json::plain(&rendered.packet).text())), ("md", rendered.markdown)]
        {
            let mut file = PrivateFile::drafted_in(&drafts, home.packet(run_id, form))?;
            file.put(&text)?;
            file.commit()?;
        }
        Ok(())
    }

    /// The receipts are streamed, so that a job of any size needs the same memory.
    pub fn write_summary(&self, job: &str, run_id: &str) -> Result<()> {
        let Some(home) = self.home_for_reports()? else { return Ok(()) };
        let drafts = home.drafts()?;
        let head = self.call(JobSummary { job: job.to_owned() })?;
        let (mut json, mut markdown) = (
            PrivateFile::drafted_in(&drafts, home.summary(run_id, "json"))?,
            PrivateFile::drafted_in(&drafts, home.summary(run_id, "md"))?,
        );
        let members = Json::plain(&head);
        json.put(&format!("{},\"writes\":[", &members.text()[..members.text().len() - 1]))?;
        markdown.put(&summary::render(&head))?;
        let writes = CallQuery {
            job: Some(job.to_owned()),
            status: Some(CallStatus::Succeeded),
            writes: true,
            current_lineage: true,
            max_value_chars: Some(400),
            ..CallQuery::default()
        };
        let mut separator = "\n";
        for page in self.pages(writes) {
            for call in &page?.calls {
                json.put(std::mem::replace(&mut separator, ",\n"))?;
                json.put(Json::plain(call).text())?;
                markdown.put(&packet::receipt(call))?;
            }
        }
        json.put("\n]}\n")?;
        json.commit().and_then(|()| markdown.commit())
    }
}
