//! Under `ledger drill`, whichever ledger a program names is replaced by the drill's scratch one.

use std::path::Path;

use ledger_core::error::Doing;
use ledger_core::{Error, Result};

use crate::{Home, Settings, home};

/// Holds the drill's folder.
pub const VARIABLE: &str = "LEDGER_DRILL";
const ADDRESS_FILE: &str = "address";

/// The home that stands in for the job's own.
pub fn home_in(folder: &Path) -> Result<Home> {
    Home::at(folder.join(home::NAME))
}

/// Tells the programs that are given this folder where the scratch ledger is served.
pub fn announce(folder: &Path, url: &str, token: &str) -> Result<()> {
    let path = folder.join(ADDRESS_FILE);
    std::fs::write(&path, format!("{url}\n{token}")).doing("writing", &path)
}

/// Outside a drill, the settings as they are. The policy stays the program's own.
pub fn redirect(settings: Settings) -> Result<Settings> {
    let folder = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty());
    // A ledger in memory does not survive a kill, and the drill must not hide that.
    let Some(folder) = folder.as_deref().map(Path::new).filter(|_| !settings.is_in_memory()) else {
        return Ok(settings);
    };
    let address = std::fs::read_to_string(folder.join(ADDRESS_FILE)).unwrap_or_default();
    let (url, token) = address.split_once('\n').ok_or_else(|| {
        Error::invalid(format!("{VARIABLE} is set, but no drill is running in {}", folder.display()))
            .hint("unset it: only `ledger drill` sets it, for the job that it runs")
    })?;
    Ok(Settings {
        policy: settings.policy.or_else(|| Some(settings.home.policy()).filter(|file| file.exists())),
        home: home_in(folder)?,
        db: Some(url.into()),
        token: Some(token.to_owned()),
        ..settings
    })
}
