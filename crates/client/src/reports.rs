//! Writes resume packets and completion summaries into the home, which keeps a job's latest of each.

use std::path::PathBuf;

use super::{Client, Home, PrivateFile};
use ledger_core::limits::PAGE_ROWS;
use ledger_core::protocol::{JobPacket, JobReceipts, JobSummary, LedgerHello, RunEarlier};
use ledger_core::render::packet;
use ledger_core::render::summary::{self, Summary};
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
        self.remove_previous(home, Home::packet, run_id)
    }

    pub fn write_summary(&self, run_id: &str) -> Result<()> {
        let Some(home) = self.home_for_reports()? else { return Ok(()) };
        let head = self.call(JobSummary { job: run_id.to_owned() })?;
        if head.is_empty_turn {
            return Ok(());
        }
        let drafts = home.drafts()?;
        let (mut json, mut markdown) = (
            PrivateFile::drafted_in(&drafts, home.summary(run_id, "json"))?,
            PrivateFile::drafted_in(&drafts, home.summary(run_id, "md"))?,
        );
        self.render_summary(run_id, &head, |as_json, as_markdown| json.put(as_json).and(markdown.put(as_markdown)))?;
        json.commit().and_then(|()| markdown.commit())?;
        self.remove_previous(home, Home::summary, run_id)
    }

    /// Hands `put` each piece as JSON and as Markdown, so that a job of any size needs the same memory.
    /// `head` is the summary of `job`, which may be a run's id.
    pub fn render_summary(
        &self,
        job: &str,
        head: &Summary,
        mut put: impl FnMut(&str, &str) -> Result<()>,
    ) -> Result<()> {
        let members = Json::plain(head);
        put(&format!("{},\"writes\":[", &members.text()[..members.text().len() - 1]), &summary::render(head))?;
        let mut separator = "\n";
        for page in self.pages(JobReceipts { job: job.to_owned(), cursor: None }) {
            for call in &page?.calls {
                put(std::mem::replace(&mut separator, ",\n"), "")?;
                put(Json::plain(call).text(), &packet::receipt(call))?;
            }
        }
        put("\n]}\n", "")
    }

    /// Removes the report that this run's replaces. Not every run writes one, so it may lie some way back.
    fn remove_previous(&self, home: &Home, path_of: fn(&Home, &str, &str) -> PathBuf, run_id: &str) -> Result<()> {
        for limit in [4, 64, PAGE_ROWS] {
            let earlier = self.call(RunEarlier { run_id: run_id.to_owned(), limit: Some(limit as u32) })?.run_ids;
            let ids = earlier.iter().filter(|id| uuid::Uuid::try_parse(id).is_ok());
            let files = ids.flat_map(|id| ["md", "json"].map(|form| path_of(home, id, form)));
            if files.filter(|path| std::fs::remove_file(path).is_ok()).count() > 0 || earlier.len() < limit {
                break;
            }
        }
        Ok(())
    }
}
