//! A file that a job's commands can read by a path, and that ends with this process.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use ledger_core::{Error, Result};

pub struct UnnamedFile(File);

impl UnnamedFile {
    pub fn holding(text: &str) -> Result<Self> {
        let write = |mut file: File| file.write_all(text.as_bytes()).and_then(|()| file.rewind()).map(|()| Self(file));
        Self::create().and_then(write).map_err(|cause| Error::io("handing a file to the job", cause))
    }
}

#[cfg(target_os = "linux")]
impl UnnamedFile {
    fn create() -> std::io::Result<File> {
        Ok(rustix::fs::memfd_create("ledger", rustix::fs::MemfdFlags::CLOEXEC)?.into())
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }
}

/// Without `/proc`, the commands must inherit it.
#[cfg(not(target_os = "linux"))]
impl UnnamedFile {
    fn create() -> std::io::Result<File> {
        let file = tempfile::tempfile()?;
        rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
        Ok(file)
    }

    pub fn path(&self) -> PathBuf {
        format!("/dev/fd/{}", self.0.as_raw_fd()).into()
    }
}
