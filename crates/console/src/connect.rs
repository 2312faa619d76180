//! From options and environment to an open ledger.

use std::path::PathBuf;

use ledger_client::{Client, Home, Settings, Use};
use ledger_core::error::Doing;
use ledger_core::policy::shell::quote;
use ledger_core::render::mask;
use ledger_core::{Error, Result};
use ledger_engine::database::Lifespan;

use crate::args::Options;
use crate::out;

/// An environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(Into::into)
}

/// Whether a script is to run as if it did not use the ledger. Inside a run it never is, so that no write escapes it.
pub fn is_off() -> bool {
    variable("LEDGER_RUN_ID").is_none() && std::env::var_os("LEDGER_OFF").is_some_and(|value| value == "1")
}

/// The run that `ledger run` handed on to this process.
pub fn current_run(command: &str) -> Result<String> {
    variable("LEDGER_RUN_ID").map(|id| id.to_string_lossy().into_owned()).ok_or_else(|| {
        Error::invalid(format!("`ledger {command}` works only inside a run, and LEDGER_RUN_ID is not set"))
            .hint("start the script with `ledger run JOB -- sh script.sh`, or set LEDGER_OFF=1 to run it unrecorded")
    })
}

pub fn current_folder() -> Result<PathBuf> {
    std::env::current_dir().doing("finding", "the current folder")
}

impl Options {
    pub fn settings(&self) -> Result<Settings> {
        let home = variable("LEDGER_HOME").map_or_else(|| Home::find(&current_folder()?), Home::at)?;
        let db = self.db.clone().or(variable("LEDGER_DB"));
        let token = variable("LEDGER_TOKEN").map(|token| token.to_string_lossy().trim().to_owned());
        ledger_client::drill::redirect(Settings {
            db,
            token,
            policy: self.policy.clone().or(variable("LEDGER_POLICY")),
            lifespan: Lifespan::Command,
            ..Settings::new(home)
        })
    }

    pub fn open(&self, purpose: Use) -> Result<Client> {
        self.open_with(&self.settings()?, purpose)
    }

    pub fn open_with(&self, settings: &Settings, purpose: Use) -> Result<Client> {
        let location = settings.location()?;
        let address = location.to_string_lossy();
        let is_the_runs = variable("LEDGER_RUN_ID").is_some() && variable("LEDGER_DB").as_ref() == Some(&location);
        // `ledger run` hands on its home too, and a program that sets LEDGER_DB for itself means another ledger.
        if is_the_runs && location == settings.home.db() && !location.exists() {
            return Err(Error::vanished(&location));
        }
        if purpose == Use::Recording && !settings.is_in_memory() && !settings.home.path().exists() {
            // With the ledger elsewhere, the home is needed only for reports, which say so themselves.
            match settings.home.ensure() {
                Ok(true) => out::say(format!("created {}", settings.home.path().display())),
                Err(error) if settings.db.is_none() => return Err(error),
                _ => {}
            }
        }
        let mut client = settings.open(purpose)?;
        // A command that the ledger suggests must work when it is pasted into another shell.
        let is_standing_server = self.db.is_none() && address.contains("://");
        if location != settings.home.db() && !is_standing_server && mask::text(&address) == address {
            client.audience.command = format!("ledger --db {}", quote(&address));
        }
        Ok(client)
    }
}
