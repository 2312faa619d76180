//! What a server is known by: the words that start or reach it, without their secrets.

use std::ffi::OsString;
use std::path::Path;

use ledger_core::Json;
use ledger_core::model::{Digest, Labels};
use ledger_core::render::mask;

/// A key for a provider's test mode opens another account than its live one.
pub const TEST_KEY: &str = "_test_";

pub struct ServerIdentity {
    /// How the names of its jobs start.
    pub prefix: String,
    /// The digest of its words with their secrets masked. It outlives a new token.
    masked: String,
    /// The digest of its words as they are. It outlives a release that masks more of them.
    exact: String,
}

impl ServerIdentity {
    /// Only digests show, since masking may miss a secret.
    pub fn new(home: &Path, program: &str, words: &[OsString]) -> Self {
        let digest = |words: &[OsString]| {
            let words = [home.as_os_str()].into_iter().chain(words.iter().map(OsString::as_os_str));
            Digest::of_parts(&words.map(|word| word.as_encoded_bytes()).collect::<Vec<_>>()).short()[..8].to_owned()
        };
        Self { prefix: format!("mcp-{program}-"), masked: digest(&without_secrets(words)), exact: digest(words) }
    }

    pub fn job(&self) -> String {
        format!("{}{}", self.prefix, self.masked)
    }

    /// The name that the first release gave its job, if that is another.
    pub fn first_releases_job(&self) -> Option<String> {
        (self.exact != self.masked).then(|| format!("{}{}", self.prefix, self.exact))
    }

    /// Either one finds its jobs again, whatever their names are.
    pub fn labels(&self) -> Labels {
        [("mcp_server".to_owned(), self.masked.clone()), ("mcp_command".to_owned(), self.exact.clone())].into()
    }
}

fn without_secrets(words: &[OsString]) -> Vec<OsString> {
    let texts: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let masked: Vec<String> = serde_json::from_str(mask::value(&Json::plain(&texts)).text()).unwrap_or_default();
    let known_as = |(index, word): (usize, &OsString)| match masked.get(index) {
        Some(masked) if *masked != texts[index] && !names_a_file(&texts[index]) => {
            format!("{masked}{}", if texts[index].contains(TEST_KEY) { TEST_KEY } else { "" }).into()
        }
        _ => word.clone(),
    };
    words.iter().enumerate().map(known_as).collect()
}

/// `--credentials prod.json` says which account, and stays when the secret in that file changes.
fn names_a_file(word: &str) -> bool {
    Path::new(word).exists() || word.split_once('=').is_some_and(|(_, value)| Path::new(value).exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(line: &str) -> ServerIdentity {
        let words: Vec<OsString> = line.split('|').map(Into::into).collect();
        ServerIdentity::new(Path::new("/project/.ledger"), "srv", &words)
    }

    #[test]
    fn a_new_secret_keeps_the_name() {
        for line in [
            "srv|--token|SECRET",
            "srv|--api-key=SECRET|/data",
            "docker|run|-e|GITHUB_PERSONAL_ACCESS_TOKEN=SECRET|image",
            "srv|postgres://app:SECRET@db/shop",
            "srv|--header|Authorization: Bearer SECRET",
            "sh|-c|srv --password SECRET --db shop",
            "https://mcp.example/mcp?api_key=SECRET&project=1",
        ] {
            let [old, new] = ["a1a1a1a1a1a1", "b2b2b2b2b2b2"].map(|secret| of(&line.replace("SECRET", secret)));
            assert_eq!(old.job(), new.job(), "{line}");
        }
    }

    #[test]
    fn other_data_is_another_server() {
        for (line, one, two) in [
            ("srv|--token|a1a1a1a1|WHICH", "/shop", "/blog"),
            ("srv|postgres://app:a1a1a1a1@db/WHICH", "shop", "blog"),
            ("srv|postgres://WHICH:a1a1a1a1@db/shop", "ana", "bo"),
            ("srv|--api-key=sk_WHICH_a1a1a1a1a1a1a1a1", "test", "live"),
            ("srv|--credentials|WHICH", "/usr", "/etc"),
            ("srv|--secret=WHICH", "/usr", "/etc"),
        ] {
            assert_ne!(of(&line.replace("WHICH", one)).job(), of(&line.replace("WHICH", two)).job(), "{line}");
        }
    }

    #[test]
    fn a_command_with_no_secret_keeps_the_first_releases_name() {
        assert_eq!(of("srv|/data").first_releases_job(), None);
    }
}
