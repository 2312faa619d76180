//! Two accounts may share a job, since nothing tells another account from a rotated secret.
//!
//! So a call guards against a repeat under any credentials, but its outcome is only for those that made it.

use crate::model::{Call, Mark, Position};
use crate::render::mask;

/// Words in the name of a variable that may say whose account, or which, a server acts on.
const ACCOUNT_WORDS: &str = "ACCOUNT DATABASE DB EMAIL ENDPOINT HOST KEY KUBECONFIG ORG ORGANIZATION PGDATABASE PGHOST \
                             PGUSER PROFILE PROJECT REGION TEAM TENANT TOKEN URI URL USER USERNAME WORKSPACE";
/// First words of those that the ledger, a harness, an editor or a terminal sets. Some are new in each session.
const SESSION_WORDS: &str = "CLAUDE CODEX CURSOR ITERM KITTY LEDGER SSH STARSHIP VSCODE XDG";

/// Whether that variable of a server's environment is part of its credentials.
pub fn includes_variable(name: &str, value: &str) -> bool {
    let is_among = |list: &str, word: &str| list.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    let mut words = name.split('_');
    !words.clone().next().is_some_and(|first| is_among(SESSION_WORDS, first))
        && (words.any(|word| is_among(ACCOUNT_WORDS, word))
            || mask::is_secret_name(name)
            || !mask::secrets_of_variable(name, value).is_empty())
}

/// A caller with other credentials is only told of the call, so its maker still gets the receipt.
pub fn note_told(call: &mut Call, now: Position) {
    // The run that lost the result has it marked, and that would count once this turn succeeds.
    if !call.is_unique() {
        call.marks.erase(Mark::Seen);
    }
    call.marks.add(Mark::Asked, now);
    call.marks.add(Mark::Replayed, now);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_counts_if_it_may_name_an_account() {
        for name in ["GITHUB_PERSONAL_ACCESS_TOKEN", "PGPASSWORD", "AWS_PROFILE", "STRIPE_KEY", "jira_url"] {
            assert!(includes_variable(name, "a"), "{name}");
        }
        assert!(includes_variable("SHOP", "postgres://ana:hunter22@db/shop"));
        for name in ["TERM_SESSION_ID", "SSH_AUTH_SOCK", "LEDGER_TOKEN", "KITTY_PUBLIC_KEY", "XDG_ACTIVATION_TOKEN"] {
            assert!(!includes_variable(name, "a"), "{name}");
        }
        for name in ["PWD", "OLDPWD", "PATH"] {
            assert!(!includes_variable(name, "/home/ana/shop"), "{name}");
        }
    }
}
