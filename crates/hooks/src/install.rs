//! `ledger hook install` and `uninstall`.

use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use ledger_client::PolicyFile;
use ledger_core::error::Doing;
use ledger_core::json::tokens::as_text;
use ledger_core::limits::SETTINGS_FILE_BYTES;
use ledger_core::policy::shell::{base_name, join};
use ledger_core::render::mask;
use ledger_core::{Error, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::harness::{Harness, Name};
use super::jsonc::{Document, Span};
use super::place::{own_names, own_path};
use ledger_console::args::Options;
use ledger_console::connect::{current_folder, variable};
use ledger_console::out;

#[derive(clap::Args)]
pub struct Target {
    harness: Name,
    /// Edit the user's settings, which hold for every project
    #[arg(long, visible_alias = "global")]
    user: bool,
    /// Edit the settings of the project in this folder [default]
    #[arg(long, conflicts_with = "user")]
    project: bool,
}

#[derive(clap::Args)]
pub struct InstallArgs {
    #[command(flatten)]
    target: Target,
    /// Start `ledger` from PATH instead of by its full path, for settings that a team shares
    #[arg(long)]
    portable: bool,
}

#[derive(Serialize)]
struct Handler<'a> {
    r#type: &'a str,
    command: &'a str,
    #[serde(flatten)]
    options: Map<String, Value>,
}

#[derive(Serialize)]
struct Group<'a> {
    hooks: [Handler<'a>; 1],
}

impl InstallArgs {
    pub fn install(self, options: &Options) -> Result<u8> {
        let (harness, command) = (self.target.harness.harness(), self.command(options)?);
        let (path, changed) = self.target.edit(|document| add_hooks(document, harness, &command))?;
        let state = if changed { "Installed the hooks in" } else { "The hooks are already in" };
        out::line(format!("{state} {}: {command}\n{}", path.display(), harness.setup.left_to_do));
        let other = Target { user: !self.target.user, ..self.target }.path().ok().filter(|other| *other != path);
        let has_hooks = |other: &PathBuf| {
            let document = read(other).ok().and_then(|text| Document::parse(text).ok());
            document.is_some_and(|document| !own_handlers(&document, harness).is_empty())
        };
        if let Some(other) = other.filter(has_hooks) {
            out::line(format!(
                "{} has them too. Uninstall one of the two, or events may be handled twice.",
                other.display()
            ));
        }
        Ok(0)
    }

    /// `--db` and `--policy` go into it. Variables do not: the harness hands on its own.
    fn command(&self, options: &Options) -> Result<String> {
        let mut words = vec![if self.portable { "ledger".into() } else { own_path()? }];
        words.extend(["hook", self.target.harness.harness().name].map(PathBuf::from));
        if options.db.is_some() {
            let location = options.settings()?.location()?;
            let address = location.to_string_lossy();
            if mask::text(&address) != address {
                return Err(Error::invalid("the ledger's address holds a secret, which must not go into settings")
                    .hint("leave out --db, and set LEDGER_DB where the harness is started"));
            }
            words.extend(["--db".into(), location]);
        }
        if let Some(policy) = &options.policy {
            PolicyFile::required(policy)?.rules()?;
            words.extend(["--policy".into(), std::path::absolute(policy).doing("finding", policy)?]);
        }
        let words: Option<Vec<&str>> = words.iter().map(|word| word.to_str()).collect();
        words
            .map(|words| join(&words))
            .ok_or_else(|| Error::invalid("a path that is not UTF-8 cannot go into settings"))
    }
}

impl Target {
    pub fn uninstall(self) -> Result<u8> {
        let (path, changed) = self.edit(|document| {
            remove_hooks(document, self.harness.harness(), |_, _| false);
            Ok(())
        })?;
        out::line(match changed {
            true => format!("Removed the hooks from {}. The ledger's records stay.", path.display()),
            false => format!("There are no ledger hooks in {}.", path.display()),
        });
        Ok(0)
    }

    fn path(&self) -> Result<PathBuf> {
        let setup = &self.harness.harness().setup;
        match (self.user, variable(setup.moved_by.0)) {
            (false, _) => Ok(current_folder()?.join(setup.file)),
            (true, Some(folder)) => Ok(folder.join(setup.moved_by.1)),
            (true, None) => {
                variable("HOME").map(|home| home.join(setup.file)).ok_or_else(|| Error::invalid("HOME is not set"))
            }
        }
    }

    /// Returns the file, and whether it had to change.
    fn edit(&self, change: impl FnOnce(&mut Document) -> Result<(), String>) -> Result<(PathBuf, bool)> {
        let path = self.path()?;
        let refusal = |why: String| {
            Error::invalid(format!("{} was left as it is: {why}", path.display())).hint("correct it, then try again")
        };
        let before = read(&path)?;
        let mut document = Document::parse(before.clone()).map_err(refusal)?;
        if let Some(found) = own_handlers(&document, self.harness.harness()).iter().find(|found| found.does_more()) {
            return Err(refusal(format!("its {} hook runs another command beside the ledger's", found.event)));
        }
        change(&mut document).map_err(refusal)?;
        let changed = document.text != before;
        if changed {
            write(&path, &document.text)?;
        }
        Ok((path, changed))
    }
}

/// With its byte-order mark and line ends, which are written back.
fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|file| file.take(SETTINGS_FILE_BYTES + 1).read_to_string(&mut text)) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause).doing("reading", path),
        _ if text.len() as u64 > SETTINGS_FILE_BYTES => {
            Err(Error::invalid(format!("{} is larger than {SETTINGS_FILE_BYTES} bytes", path.display())))
        }
        _ if text.trim_start_matches('\u{feff}').trim().is_empty() => Ok("{}\n".to_owned()),
        _ => Ok(text),
    }
}

/// Through a symbolic link, such as one into a repository of dotfiles.
fn write(path: &Path, text: &str) -> Result<()> {
    let not_yet_there =
        |_| path.read_link().map_or_else(|_| path.to_owned(), |target| path.with_file_name("").join(target));
    let real = path.canonicalize().unwrap_or_else(not_yet_there);
    real.parent().iter().try_for_each(std::fs::create_dir_all).doing("creating the folder of", path)?;
    let mut file = AtomicWriteFile::open(&real).doing("writing", path)?;
    file.write_all(text.as_bytes()).and_then(|()| file.commit()).doing("writing", path)
}

fn add_hooks(document: &mut Document, harness: &Harness, command: &str) -> Result<(), String> {
    // Without it, a resumed conversation would meet another ledger or other rules.
    let is_dropped = |word: &&String| {
        word.starts_with("LEDGER_")
            || ["--db", "--policy"].iter().any(|flag| word.starts_with(flag) && !command.contains(flag))
    };
    if let Some(word) = own_handlers(document, harness).iter().flat_map(|found| &found.words).find(is_dropped) {
        let name = word.split('=').next().unwrap_or(word);
        return Err(format!(
            "its hooks have {name}, which this would drop; give that option again, or uninstall them first"
        ));
    }
    let handler = |event: &str| {
        let options = (harness.setup.options)(event).map(|(name, value)| (name.to_owned(), value));
        Handler { r#type: "command", command, options: Map::from_iter(options) }
    };
    // One that is right stays where it is, since Codex's trust goes by position.
    let is_current = |event: &str, found: &str| {
        harness.setup.events.contains(&event) && serde_json::from_str(found).ok() == Some(json!(handler(event)))
    };
    remove_hooks(document, harness, is_current);
    for &event in harness.setup.events {
        if own_handlers(document, harness).iter().any(|found| found.event == event) {
            continue;
        }
        child(document, |document| Some(document.root()), "hooks", json!({}))?;
        let groups = child(document, |document| document.member(&document.root(), "hooks"), event, json!([]))?;
        document.append(&groups, None, &Group { hooks: [handler(event)] });
    }
    Ok(())
}

/// The member of that name, which is added as `empty` if it is missing.
fn child(
    document: &mut Document,
    parent: impl Fn(&Document) -> Option<Span>,
    name: &str,
    empty: Value,
) -> Result<Span, String> {
    let object =
        parent(document).filter(|span| document.value(span).starts_with('{')).ok_or("it is not a JSON object")?;
    if document.member(&object, name).is_none() {
        document.append(&object, Some(name), &empty);
    }
    let (opener, kind) = if empty.is_array() { ('[', "a list") } else { ('{', "an object") };
    let found = parent(document).and_then(|object| document.member(&object, name));
    found.filter(|span| document.value(span).starts_with(opener)).ok_or_else(|| format!("`{name}` is not {kind}"))
}

struct Found {
    event: String,
    words: Vec<String>,
    /// From the handler outward: each value, with the list or object that holds it.
    nest: [(Span, Span); 4],
    /// How many of those hold nothing else.
    sole: usize,
}

impl Found {
    fn does_more(&self) -> bool {
        self.words.iter().any(|word| matches!(&**word, "&&" | "||" | "|" | "&") || word.ends_with(';'))
    }
}

fn own_handlers(document: &Document, harness: &Harness) -> Vec<Found> {
    let (root, names, mut found) = (document.root(), own_names(), Vec::new());
    let words_of_own = |handler: &Span| {
        let words = shlex::split(&as_text(document.value(&document.member(handler, "command")?))?)?;
        let sets_variable = |word: &str| word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
        let program = words.iter().find(|word| *word != "exec" && !sets_variable(word))?;
        let is_own = names.iter().any(|name| name == base_name(program))
            && words.windows(2).any(|pair| pair[0] == "hook" && pair[1].trim_end_matches(';') == harness.name);
        is_own.then_some(words)
    };
    let Some(hooks) = document.member(&root, "hooks") else { return found };
    let events = document.items(&hooks, b'{').unwrap_or_default();
    for event in &events {
        let groups = document.items(&event.value, b'[').unwrap_or_default();
        for group in &groups {
            let Some(list) = document.member(&group.value, "hooks") else { continue };
            let handlers = document.items(&list, b'[').unwrap_or_default();
            let sole = [handlers.len(), groups.len(), events.len()].iter().take_while(|&&count| count == 1).count();
            for (handler, words) in handlers.iter().filter_map(|handler| Some((handler, words_of_own(&handler.value)?)))
            {
                let nest =
                    [(&handler.value, &list), (&group.value, &event.value), (&event.value, &hooks), (&hooks, &root)];
                let nest = nest.map(|(value, holder)| (value.clone(), holder.clone()));
                found.push(Found { event: event.name.clone(), words, nest, sole });
            }
        }
    }
    found
}

/// Removes our handlers, and whatever held only them, but for one for each event that is to `stay`.
fn remove_hooks(document: &mut Document, harness: &Harness, stay: impl Fn(&str, &str) -> bool) {
    loop {
        let mut kept = std::collections::HashSet::new();
        let mut stays =
            |found: &Found| stay(&found.event, document.value(&found.nest[0].0)) && kept.insert(found.event.clone());
        let Some(found) = own_handlers(document, harness).into_iter().find(|found| !stays(found)) else { return };
        let (value, holder) = &found.nest[found.sole];
        document.remove(holder, value);
    }
}
