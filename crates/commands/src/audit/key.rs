//! `ledger key`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ledger_client::{Settings, Use, key_file};
use ledger_core::error::Doing;
use ledger_core::model::Digest;
use ledger_core::{Code, Error, Result};
use ledger_engine::database::encryption;
use ledger_engine::store::sqlite::{folder_of, sync_folder};

use ledger_console::args::Options;
use ledger_console::out;

const STOP_FIRST: &str = "\
Stop the ledger's services and jobs first: one that keeps running is refused from then on.
Backups made earlier stay as they were.";

#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Write a new random key to a private file
    Create { file: PathBuf },
    /// Encrypt an existing ledger with the key in $LEDGER_KEY_FILE
    #[command(after_help = STOP_FIRST)]
    Encrypt,
    /// Encrypt the ledger anew, from the key in $LEDGER_KEY_FILE to another
    #[command(after_help = STOP_FIRST)]
    Rotate { new_key_file: PathBuf },
}

impl KeyCommand {
    pub fn run(self, options: &Options) -> Result<u8> {
        let settings = || {
            let settings = options.settings()?;
            let key = settings.key_file.clone().ok_or_else(|| {
                Error::invalid("LEDGER_KEY_FILE is not set")
                    .hint("set it to the ledger's key file; `ledger key create FILE` makes one")
            })?;
            Ok::<_, Error>((settings, key))
        };
        match self {
            Self::Create { file } => create(&file),
            Self::Encrypt => {
                let (settings, key) = settings()?;
                // Asked for again, as after a kill, it rewrites what may be left in clear.
                let is_done = settings.open_engine(Use::Maintaining).is_ok();
                rekey(&Settings { key_file: is_done.then(|| key.clone()), ..settings }, &key)
            }
            Self::Rotate { new_key_file } => rekey(&settings()?.0, &new_key_file),
        }?;
        Ok(0)
    }
}

fn create(path: &Path) -> Result<()> {
    let key = Digest(encryption::random()?);
    let mut file = match std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => {
            return Err(Error::new(Code::AlreadyExists, format!("{} exists already", path.display()))
                .hint("name a new file: a ledger whose key is overwritten is lost"));
        }
        opened => opened.doing("creating", path)?,
    };
    writeln!(file, "{key}").and_then(|()| file.sync_all()).doing("writing", path)?;
    sync_folder(folder_of(path))?;
    out::line(format!(
        "Wrote a key to {}. Keep a copy elsewhere: without it the ledger cannot be read.",
        path.display()
    ));
    Ok(())
}

fn rekey(settings: &Settings, new_key_file: &Path) -> Result<()> {
    let secret = key_file::read(new_key_file)?;
    settings.open_engine(Use::Maintaining)?.rekey(&secret)?;
    settings.home.remove_reports()?;
    out::line(format!("The ledger is encrypted with the key in {}.", new_key_file.display()));
    Ok(())
}
