//! Runs a shell line of the policy file, such as a probe, within a time limit.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use ledger_core::limits::VALUE_BYTES;

pub fn command(line: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(folder).stderr(Stdio::null());
    command
}

/// Returns what it printed, if it succeeded. It gets files rather than pipes, so that neither an unread stdin
/// nor a background child can block it.
pub fn run(command: &mut Command, stdin: &str, time_limit: Duration) -> std::io::Result<Vec<u8>> {
    let (mut input, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
    input.write_all(stdin.as_bytes())?;
    input.rewind()?;
    let mut child = command.stdin(input).stdout(output.try_clone()?).process_group(0).spawn()?;
    let (began, mut pause) = (Instant::now(), Duration::from_micros(200));
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if began.elapsed() > time_limit || output.metadata()?.len() > VALUE_BYTES as u64 {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
            return Err(std::io::Error::other("it ran too long or printed too much"));
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(10));
    };
    if !status.success() {
        return Err(std::io::Error::other(format!("it ended with {status}")));
    }
    let mut printed = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut printed)?;
    Ok(printed)
}
