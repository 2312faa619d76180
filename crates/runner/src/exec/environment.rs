//! The environment variables that are part of a command's identity.

use std::collections::BTreeMap;

use ledger_core::model::Digest;
use ledger_core::policy::shell::Command;
use ledger_core::render::mask;

use super::portable;

/// The shell gives these a value of its own. The folder that `PWD` holds counts already, as `cwd`.
const SET_BY_THE_SHELL: [&str; 10] =
    ["_", "BASHPID", "IFS", "LINENO", "OLDPWD", "PPID", "PWD", "RANDOM", "SECONDS", "SHLVL"];

/// The digest of each value, since any variable may hold a secret. `None` for one that is not set.
pub type Values = BTreeMap<String, Option<Digest>>;

/// The variables that the command's shell lines read. A secret may be rotated between runs, and the
/// ledger's own variables change with each.
pub fn named_in(argv: &[String]) -> Values {
    let counts = |name: &String| {
        let last_word = name.rsplit('_').next().unwrap_or(name);
        let is_secret = mask::is_secret_name(name) || mask::is_secret_name(last_word);
        !is_secret && !name.starts_with("LEDGER_") && !SET_BY_THE_SHELL.contains(&name.as_str())
    };
    values_of(Command::of_argv(argv).variables.into_iter().filter(counts))
}

pub fn values_of(names: impl IntoIterator<Item = String>) -> Values {
    let mut values = Values::new();
    for name in names {
        let digest = std::env::var_os(&name).map(|value| match value.to_str() {
            Some(text) => Digest::of(portable(text)),
            None => Digest::of(value.as_encoded_bytes()),
        });
        values.insert(name, digest);
    }
    values
}

/// The error does not quote the text, which may be `NAME=secret`.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err("takes the name of a variable, without a value");
    }
    Ok(())
}
