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
        let new_key_file = match self {
            Self::Create { file } => return create(&file).map(|()| 0),
            Self::Encrypt => None,
            Self::Rotate { new_key_file } => Some(new_key_file),
        };
        let mut settings = options.settings()?;
        let given = settings.key_file.take().ok_or_else(|| {
            Error::invalid("LEDGER_KEY_FILE is not set")
                .hint("set it to the ledger's key file; `ledger key create FILE` makes one")
        })?;
        let (old, new) = match new_key_file {
            Some(new) => (Some(given), new),
            None => (None, given),
        };
        rekey(settings, old, &new).map(|()| 0)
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

fn rekey(settings: Settings, old: Option<PathBuf>, new: &Path) -> Result<()> {
    let secret = key_file::read(new)?;
    let open = |key_file| Settings { key_file, ..settings.clone() }.open_engine(Use::Maintaining);
    let mut engine = match open(old) {
        // It may have been cut off after its commit, with the earlier form still in the files.
        Err(error) if error.code == Code::WrongKey => open(Some(new.to_owned())).map_err(|_| error)?,
        opened => opened?,
    };
    engine.rekey(&secret)?;
    settings.home.remove_reports()?;
    out::line(format!("The ledger is encrypted with the key in {}.", new.display()));
    Ok(())
}
