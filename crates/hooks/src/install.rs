//! `ledger hook install` and `uninstall`.

use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use ledger_client::PolicyFile;
use ledger_core::error::Doing;
use ledger_core::limits::SETTINGS_FILE_BYTES;
use ledger_core::policy::shell::{base_name, join};
use ledger_core::render::mask;
use ledger_core::{Error, Result};
use serde_json::{Value, json};

use super::harness::{Harness, Name, ending_that_fails_closed};
use super::project::{own_names, own_path};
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

/// JSON with comments, and nothing looser: a harness would reject the file.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

impl InstallArgs {
    pub fn install(self, options: &Options) -> Result<u8> {
        let (harness, command) = (self.target.harness.harness(), self.command(options)?);
        let (path, changed) = self.target.edit(|document| add_hooks(document, harness, &command))?;
        let state = if changed { "Installed the hooks in" } else { "The hooks are already in" };
        out::line(format!("{state} {}: {command}\n{}", path.display(), harness.setup.left_to_do));
        let other = Target { user: !self.target.user, ..self.target }.path().ok().filter(|other| *other != path);
        let has_hooks = |other: &PathBuf| {
            let document = read(other).ok().and_then(|text| CstRootNode::parse(&text, &SYNTAX).ok());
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
            remove_hooks(document, self.harness.harness(), |_| false);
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
    fn edit(&self, change: impl FnOnce(&CstRootNode) -> Result<(), String>) -> Result<(PathBuf, bool)> {
        let path = self.path()?;
        let refusal = |why: String| {
            Error::invalid(format!("{} was left as it is: {why}", path.display())).hint("correct it, then try again")
        };
        let before = read(&path)?;
        let document =
            CstRootNode::parse(&before, &SYNTAX).map_err(|cause| refusal(format!("it is not valid JSON: {cause}")))?;
        if let Some(found) = own_handlers(&document, self.harness.harness()).iter().find(|found| found.does_more()) {
            return Err(refusal(format!("its {} hook runs another command beside the ledger's", found.event)));
        }
        change(&document).map_err(refusal)?;
        let after = document.to_string();
        let changed = after != before;
        if changed {
            write(&path, &after)?;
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

fn add_hooks(document: &CstRootNode, harness: &Harness, command: &str) -> Result<(), String> {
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
    let handler = |event: &str| -> Vec<(&str, Value)> {
        let options = (harness.setup.options)(event);
        let command = format!("{command}{}", ending_that_fails_closed(event));
        [("type", json!("command")), ("command", json!(command))].into_iter().chain(options).collect()
    };
    // One that is right stays where it is, since Codex's trust goes by position.
    let is_current = |found: &Found| {
        harness.setup.events.contains(&found.event.as_str())
            && found.handler.to_serde_value() == Some(handler(&found.event).into_iter().collect())
    };
    remove_hooks(document, harness, is_current);
    let present = own_handlers(document, harness);
    let root = document.object_value_or_create().ok_or("it is not a JSON object")?;
    let hooks = member_or_add(&root, "hooks", CstInputValue::Object(Vec::new()));
    let hooks = hooks.object_value().ok_or("`hooks` is not an object")?;
    for &event in harness.setup.events.iter().filter(|&event| !present.iter().any(|found| found.event == *event)) {
        let groups = member_or_add(&hooks, event, CstInputValue::Array(Vec::new()));
        let groups = groups.array_value().ok_or_else(|| format!("`{event}` is not a list"))?;
        let members = handler(event).into_iter().map(|(name, value)| (name.to_owned(), input_value(value)));
        let handlers = CstInputValue::Array(vec![CstInputValue::Object(members.collect())]);
        groups.append(CstInputValue::Object(vec![("hooks".to_owned(), handlers)]));
    }
    Ok(())
}

/// A handler's members are texts and numbers.
fn input_value(value: Value) -> CstInputValue {
    match value {
        Value::String(text) => text.into(),
        number => CstInputValue::Number(number.to_string()),
    }
}

/// Of two members with one name, a harness reads the last.
fn member(object: &CstObject, name: &str) -> Option<CstObjectProp> {
    object.properties().into_iter().rfind(|member| member.decoded_name().as_deref() == Some(name))
}

fn member_or_add(object: &CstObject, name: &str, empty: CstInputValue) -> CstObjectProp {
    member(object, name).unwrap_or_else(|| object.append(name, empty))
}

/// One of the ledger's handlers.
struct Found {
    event: String,
    words: Vec<String>,
    handler: CstNode,
    /// The handler, or the outermost group, event or `hooks` member that holds nothing else.
    outermost: CstNode,
}

impl Found {
    fn does_more(&self) -> bool {
        self.words.iter().any(|word| matches!(&**word, "&&" | "||" | "|" | "&") || word.ends_with(';'))
    }
}

fn own_handlers(document: &CstRootNode, harness: &Harness) -> Vec<Found> {
    let (names, mut found) = (own_names(), Vec::new());
    let words_of_own = |handler: &CstNode, event: &str| {
        let command = member(&handler.as_object()?, "command")?.value()?.as_string_lit()?.decoded_value().ok()?;
        let words = shlex::split(command.strip_suffix(ending_that_fails_closed(event)).unwrap_or(&command))?;
        let sets_variable = |word: &str| word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
        let program = words.iter().find(|word| *word != "exec" && !sets_variable(word))?;
        let is_own = names.iter().any(|name| name == base_name(program))
            && words.windows(2).any(|pair| pair[0] == "hook" && pair[1].trim_end_matches(';') == harness.name);
        is_own.then_some(words)
    };
    let elements = |list: Option<CstArray>| list.map(|list| list.elements()).unwrap_or_default();
    let Some(hooks) = document.object_value().and_then(|root| member(&root, "hooks")) else { return found };
    let events = hooks.object_value().map(|events| events.properties()).unwrap_or_default();
    for event in &events {
        let groups = elements(event.array_value());
        for group in &groups {
            let handlers = elements(group.as_object().and_then(|group| member(&group, "hooks")?.array_value()));
            for handler in &handlers {
                let name = event.decoded_name().unwrap_or_default();
                let Some(words) = words_of_own(handler, &name) else { continue };
                let outermost = match (handlers.len(), groups.len(), events.len()) {
                    (1, 1, 1) if !has_comment(&hooks.clone().into()) => hooks.clone().into(),
                    (1, 1, _) if !has_comment(&event.clone().into()) => event.clone().into(),
                    (1, _, _) if !has_comment(group) => group.clone(),
                    _ => handler.clone(),
                };
                found.push(Found { event: name, words, handler: handler.clone(), outermost });
            }
        }
    }
    found
}

fn has_comment(node: &CstNode) -> bool {
    node.is_comment() || node.children().iter().any(has_comment)
}

/// Removes our handlers, and whatever held only them, but for one for each event that is to `stay`.
fn remove_hooks(document: &CstRootNode, harness: &Harness, stay: impl Fn(&Found) -> bool) {
    loop {
        let mut kept = std::collections::HashSet::new();
        let mut stays = |found: &Found| stay(found) && kept.insert(found.event.clone());
        let Some(found) = own_handlers(document, harness).into_iter().find(|found| !stays(found)) else { return };
        found.outermost.remove();
    }
}
