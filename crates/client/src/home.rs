//! The `.ledger` folder.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ledger_core::Result;
use ledger_core::error::Doing;

use crate::git_guard;

pub(crate) const NAME: &str = ".ledger";
const IGNORE_ALL: &[u8] = b"*\n";
/// Reports are written here first, so that an erasure finds what a kill has left of one.
const DRAFTS: &str = "drafts";

/// Where a project's ledger and reports live. It need not exist yet.
#[derive(Debug, Clone)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(path: impl AsRef<Path>) -> Result<Self> {
        std::path::absolute(&path).map(Self).doing("finding", path)
    }

    /// The nearest one upward that belongs to this user, or else a new one in `folder`.
    pub fn find(folder: &Path) -> Result<Self> {
        let me = rustix::process::geteuid().as_raw();
        let mine = |found: std::io::Result<fs::Metadata>| found.is_ok_and(|found| found.uid() == me);
        let is_mine = |path: &PathBuf| path.is_dir() && mine(fs::symlink_metadata(path)) && mine(fs::metadata(path));
        let here = folder.join(NAME);
        match folder.ancestors().map(|folder| folder.join(NAME)).find(is_mine) {
            Some(path) => Self::at(path),
            None if here.is_dir() && !is_mine(&here) => Err(ledger_core::Error::new(
                ledger_core::Code::Forbidden,
                format!("{} belongs to another user", here.display()),
            )
            .hint("work in another folder, or set LEDGER_HOME to a folder of your own")),
            None => Self::at(here),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn db(&self) -> PathBuf {
        self.0.join("runtime_state.db")
    }

    pub fn policy(&self) -> PathBuf {
        self.0.with_file_name("ledger.toml")
    }

    /// Makes sure that it exists, is private and is ignored by git. Returns whether it is new.
    pub fn ensure(&self) -> Result<bool> {
        let created = match fs::metadata(&self.0) {
            // A folder of the user's own making and naming may hold other things.
            Ok(_) if !self.0.ends_with(NAME) => return Ok(false),
            Ok(found) if found.mode() & 0o077 == 0 => false,
            Ok(found) => fs::set_permissions(&self.0, fs::Permissions::from_mode(found.mode() & 0o700))
                .map(|()| false)
                .doing("making private", &self.0)?,
            Err(_) => {
                private_folder(&self.0)?;
                ledger_engine::store::sqlite::sync_folder(ledger_engine::store::sqlite::folder_of(&self.0))?;
                true
            }
        };
        let ignore = self.0.join(".gitignore");
        match fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&ignore) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            file => file.and_then(|mut file| file.write_all(IGNORE_ALL)).doing("writing", &ignore)?,
        }
        Ok(created)
    }

    /// Keeps `git clean` and `git stash` away from it. Where that cannot be done, the ledger still works.
    pub(crate) fn guard_from_git(&self) {
        // A folder that the user made and named may hold files that git should see.
        let is_ours =
            self.0.ends_with(NAME) || fs::read(self.0.join(".gitignore")).is_ok_and(|text| text == IGNORE_ALL);
        if is_ours && let Err(cause) = git_guard::install(&self.0) {
            tracing::debug!("{} is not guarded from git clean: {cause}", self.0.display());
        }
    }

    pub fn packet(&self, run_id: &str, extension: &str) -> PathBuf {
        self.0.join(format!("resume_packet_{run_id}.{extension}"))
    }

    pub fn summary(&self, run_id: &str, extension: &str) -> PathBuf {
        self.0.join(format!("job_completion_{run_id}.{extension}"))
    }

    /// The private folder in which packets and summaries are drafted.
    pub fn drafts(&self) -> Result<PathBuf> {
        self.subfolder(DRAFTS)
    }

    /// A private folder of that name.
    pub fn subfolder(&self, name: &str) -> Result<PathBuf> {
        self.ensure()?;
        let path = self.0.join(name);
        private_folder(&path).map(|()| path)
    }

    /// A private folder under that name, which stays until the run or lineage of that id is pruned.
    pub fn scratch(&self, kind: &str, run_id: &str) -> Result<PathBuf> {
        self.ensure()?;
        let path = self.0.join(kind).join(run_id);
        private_folder(&path).map(|()| path)
    }

    /// Removes every packet and summary, and what runs were handed.
    pub fn remove_reports(&self) -> Result<()> {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            if name == DRAFTS || name == "run" {
                fs::remove_dir_all(&path).doing("removing", &path)?;
            } else if is_report(&name.to_string_lossy()) {
                fs::remove_file(&path).doing("removing", &path)?;
            }
        }
        Ok(())
    }

    /// Whether it may hold anything that [`Home::forget_runs`] removes.
    pub fn has_files_of_runs(&self) -> bool {
        let is_of_run = |name: &str| is_report(name) || [DRAFTS, "run", "tmp"].contains(&name);
        fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .any(|entry| is_of_run(&entry.file_name().to_string_lossy()))
    }

    /// Removes the files that quote those runs' calls; with `all`, the job's own scratch files too.
    pub fn forget_runs(&self, run_ids: &[String], all: bool) -> Result<()> {
        if run_ids.is_empty() {
            return Ok(());
        }
        let gone = |result: std::io::Result<()>| {
            result.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
        };
        let drafts: Vec<_> = fs::read_dir(self.0.join(DRAFTS)).into_iter().flatten().flatten().collect();
        for run_id in run_ids.iter().filter(|id| uuid::Uuid::try_parse(id).is_ok()) {
            let reports =
                ["md", "json"].into_iter().flat_map(|form| [self.packet(run_id, form), self.summary(run_id, form)]);
            let own_drafts = drafts.iter().filter(|draft| draft.file_name().to_string_lossy().contains(run_id));
            for path in reports.chain(own_drafts.map(fs::DirEntry::path)) {
                gone(fs::remove_file(&path)).doing("removing", &path)?;
            }
            for path in ["run", "tmp"][..if all { 2 } else { 1 }].iter().map(|kind| self.0.join(kind).join(run_id)) {
                gone(fs::remove_dir_all(&path)).doing("removing", &path)?;
            }
        }
        Ok(())
    }
}

fn is_report(name: &str) -> bool {
    name.starts_with("resume_packet_") || name.starts_with("job_completion_")
}

fn private_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).doing("creating", path)
}
