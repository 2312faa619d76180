//! Collects output under headings, and compares it with its snapshot.

use crate::support::{LEDGER, Space};

/// What differs between two runs or two machines, in the order in which it is replaced.
const UNSTABLE: [(&str, &str); 9] = [
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?", "[time]"),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "[id]"),
    (r"\b[0-9a-f]{32,64}\b", "[hash]"),
    (r"\b[0-9a-f]{12}\b", "[key]"),
    (r"[\w.-]+@[\w.-]+", "[user]"),
    (r"\b\d+(\.\d+)? m?s\b", "[duration]"),
    (r#"("(\w+_ms|\w+_s|pid|start_ticks|lock)": ?)[\d.e-]+"#, "$1[number]"),
    (r#"("host": ?)"[^"]*""#, "$1[host]"),
    // A column is as wide as its widest cell, which may be a path or a user's name.
    (r"(\S) {2,}", "$1  "),
];

#[derive(Default)]
pub struct Transcript(String);

impl Transcript {
    pub fn add(&mut self, heading: &str, text: impl AsRef<str>) {
        self.0 += &format!("=== {heading}\n{}\n\n", text.as_ref().trim_end());
    }

    /// Runs `ledger`, and adds all that it printed.
    pub fn run(&mut self, space: &Space, args: &[&str]) {
        let done = space.ledger(args);
        self.add(&format!("ledger {} (exit {})", args.join(" "), done.code), done.stdout + &done.stderr);
    }

    #[track_caller]
    pub fn assert_exact(self, name: &str) {
        assert_snapshot(name, &self.0, Vec::new());
    }

    /// Leaves out times, ids and paths.
    #[track_caller]
    pub fn assert_redacted(self, name: &str, space: &Space) {
        let mut text = self.0.replace(LEDGER, "[ledger]");
        for folder in [space.path("").canonicalize().unwrap(), space.path("")] {
            text = text.replace(folder.to_str().unwrap().trim_end_matches('/'), "[folder]");
        }
        assert_snapshot(name, &text, UNSTABLE.to_vec());
    }
}

#[track_caller]
fn assert_snapshot(name: &str, text: &str, filters: Vec<(&str, &str)>) {
    insta::with_settings!(
        { filters => filters, snapshot_path => "expected", prepend_module_to_snapshot => false, omit_expression => true },
        { insta::assert_snapshot!(name, text) }
    );
}

/// On SQLite, with a job whose name is the same each time.
pub fn space() -> Space {
    let mut space = Space::sqlite();
    space.job = "invoices".to_owned();
    space
}
