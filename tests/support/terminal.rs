//! A command at a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use super::{Space, Spawned, until};

pub struct Terminal {
    pub process: Spawned,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen `expect` has gone past.
    seen: usize,
}

impl Space {
    pub fn at_terminal(&self, args: &[&str]) -> Terminal {
        let (mut master, mut slave) = (0, 0);
        let size = libc::winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the pointers are valid or null, and the two new descriptors belong to nothing else.
        let (keyboard, slave) = unsafe {
            assert_eq!(libc::openpty(&mut master, &mut slave, std::ptr::null_mut(), std::ptr::null(), &size), 0);
            (File::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
        };
        let end = || slave.try_clone().unwrap();
        let process = self.spawn(self.command(args).stdin(end()).stdout(end()).stderr(end()));
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..read]);
            }
        });
        Terminal { process, keyboard, screen, seen: 0 }
    }
}

impl Terminal {
    /// Waits for the text, and returns all that was shown since the last one.
    pub fn expect(&mut self, text: &str) -> String {
        let mut new = String::new();
        until(&format!("{text:?} on the screen"), || {
            new = String::from_utf8_lossy(&self.screen.lock().unwrap()[self.seen..]).into_owned();
            new.contains(text)
        });
        new.truncate(new.find(text).unwrap() + text.len());
        self.seen += new.len();
        new
    }

    pub fn answer(&mut self, question: &str, line: &str) -> String {
        let shown = self.expect(question);
        writeln!(self.keyboard, "{line}").unwrap();
        shown
    }
}
