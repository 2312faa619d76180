//! A conversation's project: which ledger and policy it uses, wherever its commands have wandered.

use std::path::{Path, PathBuf};

use ledger_client::{Client, Home, PolicyFile, Settings, Use};
use ledger_core::Result;
use ledger_core::error::Doing;
use ledger_core::policy::Policy;
use ledger_core::policy::shell::quote;
use ledger_core::render::mask;
use ledger_engine::database::Lifespan;

use super::event::Input;
use super::harness::Harness;
use super::ledger_check::LedgerCheck;
use super::markers::Markers;
use ledger_console::args::Options;
use ledger_console::connect::{current_folder, variable};

#[derive(Clone)]
pub struct Project {
    settings: Settings,
    /// The folder beside the home, in which most commands run.
    pub root: PathBuf,
    /// Where the model's next command runs.
    cwd: PathBuf,
    /// Where the harness was started. Unlike `root`, it does not depend on where a home is found.
    start: PathBuf,
}

impl Project {
    pub fn find(harness: &Harness, input: &Input, of_tool: bool, options: &Options) -> Result<Self> {
        let cwd = PathBuf::from(&*input.text("cwd"));
        let (own, told) = (current_folder(), Some(cwd.clone()).filter(|cwd| cwd.is_absolute() && cwd.is_dir()));
        let has_home = |folder: &PathBuf| Home::find(folder).is_ok_and(|home| home.path().exists());
        let named = harness.project_variable.and_then(variable).filter(|folder| folder.is_dir());
        let start = named.clone().or(own.clone().ok()).unwrap_or_default();
        // A tool's `cwd` may be any folder, so it is no place for a new home.
        let with_home = || own.iter().chain(&told).find(|folder| has_home(folder)).cloned();
        let folder = named.or_else(with_home).or(told.clone().filter(|_| !of_tool)).map_or(own, Ok)?;
        // A relative LEDGER_DB must not follow a `cd` either.
        std::env::set_current_dir(&folder).doing("entering", &folder)?;
        let nearest = Home::find(&folder).ok();
        let root = nearest.as_ref().and_then(|home| home.path().parent()).unwrap_or(&folder).to_owned();
        Ok(Self { settings: Settings { lifespan: Lifespan::Moment, ..options.settings()? }, root, cwd, start })
    }

    pub fn markers(&self, harness: &Harness, input: &Input) -> Markers {
        Markers::of(&self.settings.home, &harness.job(input))
    }

    /// Only a file can vanish unnoticed.
    pub fn ledger_check(&self, job: &str) -> Option<LedgerCheck> {
        LedgerCheck::of(&self.start, job, self.settings.location().ok().filter(|_| !self.is_shared())?)
    }

    pub fn policy(&self) -> Result<Policy> {
        match &self.settings.policy {
            Some(path) => PolicyFile::required(path)?.rules(),
            None => PolicyFile::optional(self.settings.home.policy()).rules(),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.settings.db.as_ref().is_some_and(|db| db.to_string_lossy().contains("://"))
    }

    pub fn open(&self, harness: &Harness) -> Result<Client> {
        let mut client = self.settings.open(Use::Recording)?;
        client.audience.command = self.command(harness)?;
        client.audience.reader = ledger_core::render::audience::Reader::ModelWithShell;
        Ok(client)
    }

    /// The start of a command line that reaches this ledger from the harness's shell.
    fn command(&self, harness: &Harness) -> Result<String> {
        let me = own_path()?;
        let on_path = harness.tools.shell_keeps_path.then(ledger_on_path).flatten();
        let program = if on_path.as_ref() == Some(&me) { "ledger".to_owned() } else { quote(&me.to_string_lossy()) };
        let location = self.settings.location()?;
        let (is_nearest, address) =
            (Home::find(&self.cwd).is_ok_and(|home| home.db() == location), location.to_string_lossy());
        // An address with a password is left to the shell's own LEDGER_DB.
        let unnamed =
            is_nearest && variable("LEDGER_DB").is_none() || self.is_shared() && mask::text(&address) != address;
        Ok(if unnamed { program } else { format!("{program} --db {}", quote(&address)) })
    }

    pub fn is_its_ledger(&self, address: &str) -> bool {
        self.settings.location().is_ok_and(|location| location.as_os_str() == address)
    }

    /// How a folder is named in a call's arguments: not at all if it is the project's.
    pub fn name_of(&self, folder: &Path) -> Option<String> {
        if folder == self.root {
            return None;
        }
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let (folder, root) = (real(folder), real(&self.root));
        Some(folder.strip_prefix(root).unwrap_or(&folder).to_string_lossy().into_owned())
            .filter(|name| !name.is_empty())
    }
}

pub fn own_path() -> Result<PathBuf> {
    std::env::current_exe().and_then(|path| path.canonicalize()).doing("finding", "this program")
}

fn ledger_on_path() -> Option<PathBuf> {
    std::env::split_paths(&variable("PATH")?).find_map(|folder| folder.join("ledger").canonicalize().ok())
}

/// Whether that word of a command line can start no program but this one.
pub fn is_this_program(word: &str) -> bool {
    let is_me = |path: PathBuf| own_path().is_ok_and(|me| me == path);
    match word {
        "ledger" => ledger_on_path().is_none_or(is_me),
        _ => word.starts_with('/') && Path::new(word).canonicalize().is_ok_and(is_me),
    }
}

/// The names under which this program may be started.
pub fn own_names() -> [String; 2] {
    let file = std::env::current_exe().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    ["ledger".to_owned(), file.unwrap_or("ledger".to_owned())]
}
