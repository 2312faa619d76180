//! Writes resume packets and completion summaries into the home.

use super::Client;
use super::files::PrivateFile;
use crate::model::{CallStatus, CallView};
use crate::ops::{CallQuery, JobPacket, JobSummary};
use crate::report::{packet, summary};
use crate::{Json, Result};

/// A report is a copy of what the ledger holds. Failing to write one must not fail a committed operation.
pub(super) fn or_warn(written: Result<()>) {
    if let Err(error) = written {
        tracing::warn!("a report was not written: {}", error.message);
    }
}

impl Client {
    pub fn write_packet(&self, job: &str, run_id: &str) -> Result<()> {
        let Some(home) = &self.home else { return Ok(()) };
        home.ensure()?;
        let rendered = self.call(JobPacket { job: job.to_owned(), ..JobPacket::default() })?;
        for (form, text) in [("json", format!("{}\n", Json::plain(&rendered.packet).text())), ("md", rendered.markdown)]
        {
            let mut file = PrivateFile::create(home.packet(run_id, form))?;
            file.put(&text)?;
            file.commit()?;
        }
        Ok(())
    }

    /// The receipts are streamed, so that a job of any size needs the same memory.
    pub fn write_summary(&self, job: &str, run_id: &str) -> Result<()> {
        let Some(home) = &self.home else { return Ok(()) };
        home.ensure()?;
        let head = self.call(JobSummary { job: job.to_owned() })?;
        let (mut json, mut markdown) =
            (PrivateFile::create(home.summary(run_id, "json"))?, PrivateFile::create(home.summary(run_id, "md"))?);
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
        self.each_page(writes, |calls| {
            for call in &calls {
                json.put(std::mem::replace(&mut separator, ",\n"))?;
                json.put(Json::plain(call).text())?;
                markdown.put(&packet::receipt(call))?;
            }
            Ok(true)
        })?;
        json.put("\n]}\n")?;
        json.commit().and_then(|()| markdown.commit())
    }

    /// Hands each page of a query to `each`, until that returns `false`.
    pub fn each_page(&self, mut query: CallQuery, mut each: impl FnMut(Vec<CallView>) -> Result<bool>) -> Result<()> {
        loop {
            let page = self.call(query.clone())?;
            query.cursor = page.next_cursor;
            if !each(page.calls)? || query.cursor.is_none() {
                return Ok(());
            }
        }
    }
}
