//! Under `ledger drill`, whichever ledger a program names is replaced by the drill's scratch one.

use std::path::Path;

use ledger_core::{Error, Result};

use crate::{Home, Settings, home};

// The drill's variables. A program that sets LEDGER_DB for itself leaves these as they are.
pub const FOLDER: &str = "LEDGER_DRILL";
pub const URL: &str = "LEDGER_DRILL_URL";
pub const TOKEN: &str = "LEDGER_DRILL_TOKEN";

/// The home that stands in for the job's own.
pub fn home_in(folder: &Path) -> Result<Home> {
    Home::at(folder.join(home::NAME))
}

/// Outside a drill, the settings as they are. The policy stays the program's own.
pub fn redirect(settings: Settings) -> Result<Settings> {
    let folder = std::env::var_os(FOLDER).filter(|folder| !folder.is_empty());
    // A ledger in memory does not survive a kill, and the drill must not hide that.
    let Some(folder) = folder.as_deref().map(Path::new).filter(|_| !settings.is_in_memory()) else {
        return Ok(settings);
    };
    let address = std::env::var(URL).ok().zip(std::env::var(TOKEN).ok());
    let (url, token) = address.filter(|_| folder.is_dir()).ok_or_else(|| {
        Error::invalid(format!("{FOLDER} is set, but no drill is running in {}", folder.display()))
            .hint("unset it: only `ledger drill` sets it, for the job that it runs")
    })?;
    Ok(Settings {
        policy: settings.policy.or_else(|| Some(settings.home.policy()).filter(|file| file.exists())),
        home: home_in(folder)?,
        db: Some(url.into()),
        token: Some(token),
        ..settings
    })
}
