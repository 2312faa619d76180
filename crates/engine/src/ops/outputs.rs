//! Output files: recording how the job left them, and comparing that with the disk on a resume.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::payloads::chunks_are_sound;
use super::{OpenJob, check_size};
use ledger_core::model::{Call, CallNo, Content, Digest, FileDigest, OutputFile};
use ledger_core::protocol::Watch;
use ledger_core::secrets::Trace;
use ledger_core::{Error, Result};

/// How many of the latest output files a call is checked for having changed without declaring them.
const WATCHED_FILES: usize = 256;

pub(super) fn check_paths(paths: &[String]) -> Result<()> {
    for path in paths {
        check_size("outputs", path, 2000)?;
        if path.is_empty() || path.contains('\0') {
            return Err(Error::invalid("a path in `outputs` is empty or holds a NUL"));
        }
    }
    Ok(())
}

/// How the recorded files compare with the disk.
#[derive(Default)]
pub(super) struct Survey {
    pub drifted: Vec<String>,
    restorable: Vec<OutputFile>,
    /// Rewritten by a call that was settled without saying how it left them.
    unknown: Vec<String>,
}

impl OpenJob<'_> {
    pub(super) fn survey_outputs(&mut self) -> Result<Survey> {
        let mut survey = Survey::default();
        if !self.lineage().has_outputs {
            return Ok(survey);
        }
        let files = self.store.outputs(self.job.id, usize::MAX)?;
        let paths: Vec<String> = files.iter().map(|file| file.path.clone()).collect();
        let Some(reports) = self.evidence.files(self.job.state.workspace.as_ref(), &paths, None) else {
            return Ok(survey);
        };
        for (file, report) in files.into_iter().zip(reports) {
            let rewriter = file.rewriter.map(|seq| self.call(seq)).transpose()?;
            match (report, &file.content.chunks) {
                (Some(found), _) if found.sha256 == file.content.sha256 => {}
                _ if rewriter.as_ref().is_some_and(|call| call.status().is_finished()) => {
                    survey.unknown.push(file.path)
                }
                (None, Some(chunks)) if chunks_are_sound(&mut self.store, chunks)? => survey.restorable.push(file),
                _ if rewriter.is_some() => {}
                (Some(found), _) if self.has_only_lost_entries(found, &file.content)? => survey.restorable.push(file),
                _ => survey.drifted.push(file.path),
            }
        }
        // A folder's archive fills only gaps, so what was recorded by itself inside it comes first.
        survey.restorable.sort_by_key(|file| (file.content.is_folder, Reverse(file.path.len())));
        Ok(survey)
    }

    fn has_only_lost_entries(&mut self, found: &Content, stored: &Content) -> Result<bool> {
        let Some(chunks @ [listing, ..]) = stored.chunks.as_deref().filter(|_| stored.is_folder) else {
            return Ok(false);
        };
        Ok(self.store.blob(listing)?.is_some_and(|listing| found.has_only_lost_entries(&listing))
            && chunks_are_sound(&mut self.store, chunks)?)
    }

    /// Forgets the records that an admitted start has outdated. Returns the files to restore.
    pub(super) fn settle_outputs(&mut self, survey: Survey, redo: bool) -> Result<Vec<OutputFile>> {
        if redo {
            self.store.remove_outputs(self.job.id)?;
            return Ok(Vec::new());
        }
        for path in survey.drifted.iter().chain(&survey.unknown) {
            self.store.remove_output(self.job.id, path)?;
        }
        Ok(survey.restorable)
    }

    /// Notes that a call is about to rewrite those of `paths` that are on record, and returns the
    /// other recorded files, for the client to see whether the call changes them too.
    pub(super) fn announce_outputs(&mut self, call: &Call, paths: &[String]) -> Result<Option<Watch>> {
        if !self.lineage().has_outputs {
            return Ok(None);
        }
        for path in paths {
            let path = ledger_core::model::output_path(self.job.state.workspace.as_deref(), path);
            if let Some(file) = self.store.output(self.job.id, &path)? {
                self.store.save_output(self.job.id, &OutputFile { rewriter: Some(call.seq), ..file })?;
            }
        }
        if call.effect == ledger_core::model::Effect::Read {
            return Ok(None);
        }
        let recent = self.store.outputs(self.job.id, WATCHED_FILES)?.into_iter();
        let others = recent.filter(|file| file.rewriter.is_none_or(|seq| seq == call.seq));
        Ok(Some(Watch {
            workspace: self.job.state.workspace.clone(),
            files: others.map(|file| (file.path, file.content.sha256)).collect(),
        }))
    }

    /// Records the files as they are now, under the next event. `call` is the call that left them so,
    /// and `secrets` are its secret fields.
    pub(super) fn capture_outputs(
        &mut self,
        declared: &[String],
        call: Option<CallNo>,
        secrets: &[Trace],
    ) -> Result<Vec<FileDigest>> {
        let workspace = self.job.state.workspace.clone();
        let mut paths: Vec<String> =
            declared.iter().map(|path| ledger_core::model::output_path(workspace.as_deref(), path)).collect();
        let untouched = BTreeMap::<String, Digest>::new();
        for (path, before) in self.context.evidence.as_ref().map_or(&untouched, |evidence| &evidence.touched) {
            // A parallel call may have recorded the file since, or be rewriting it now.
            let file = self.store.output(self.job.id, path)?;
            if file.is_some_and(|file| {
                file.content.sha256 == *before && (file.rewriter.is_none() || file.rewriter == call)
            }) {
                paths.push(path.clone());
            }
        }
        paths.sort();
        paths.dedup();
        let mut reports = Vec::new();
        let (secret, plain) = self.partition_by_secrets(paths)?;
        for (paths, store_unless) in [(secret, None), (plain, Some(secrets))] {
            let found = self.evidence.files(workspace.as_ref(), &paths, store_unless).unwrap_or_default();
            reports.extend(paths.into_iter().zip(found).map(|(path, report)| (path, report, store_unless.is_none())));
        }
        let mut digests = Vec::new();
        for (path, report, held_secret) in reports {
            let Some(content) = report.clone() else {
                self.store.remove_output(self.job.id, &path)?;
                continue;
            };
            let holds_secret = content.holds_secret || held_secret;
            let (event, content) = (self.next_event(), Content { entries: Vec::new(), holds_secret, ..content });
            self.claim(event, content.chunks.as_deref().unwrap_or_default())?;
            digests.push(FileDigest { path: path.clone(), sha256: content.sha256 });
            self.store.save_output(self.job.id, &OutputFile { path, content, event, rewriter: None })?;
            self.job.state.lineage.has_outputs = true;
        }
        Ok(digests)
    }

    /// The paths that are on record as holding a secret, and the others. A later call need not know that secret.
    fn partition_by_secrets(&mut self, paths: Vec<String>) -> Result<(Vec<String>, Vec<String>)> {
        let (mut secret, mut plain) = (Vec::new(), Vec::new());
        for path in paths {
            let may_be_secret = self.job.state.secrets.is_some();
            if may_be_secret && self.store.output(self.job.id, &path)?.is_some_and(|file| file.content.holds_secret) {
                secret.push(path);
            } else {
                plain.push(path);
            }
        }
        Ok((secret, plain))
    }
}
