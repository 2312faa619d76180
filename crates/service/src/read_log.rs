//! One line on stderr for each answer that holds exact values, before that answer leaves.

use std::collections::HashSet;

use ledger_console::out;
use ledger_core::Json;
use ledger_core::model::{Digest, Time};
use ledger_core::protocol::LoggedRead;
use ledger_engine::store::tokens::Token;
use parking_lot::Mutex;
use serde::Serialize;

/// Past this, they are all forgotten, and each is logged once more.
const REPLAYS_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct ReadLog {
    /// A resume may replay a million calls. One line stands for those of one token, run and method.
    replays: Mutex<HashSet<Digest>>,
}

#[derive(Serialize)]
struct Line<'a> {
    at: Time,
    token: &'a str,
    #[serde(flatten)]
    read: &'a LoggedRead,
}

impl ReadLog {
    pub fn note(&self, token: &Token, read: Option<LoggedRead>) {
        let Some(read) = &read else { return };
        if read.is_replay {
            let mut replays = self.replays.lock();
            if replays.len() == REPLAYS_REMEMBERED {
                replays.clear();
            }
            if !replays.insert(Digest::of(Json::plain(&(&token.name, read)).text())) {
                return;
            }
        }
        let line = Line { at: ledger_engine::clock::now(), token: &token.name, read };
        out::say(format!("exact read {}", Json::plain(&line).text()));
    }
}
