//! The secrets in a URL's authority and path. Those in its query are named, like any other pair.

use std::ops::Range;

use super::names::{is_reference, looks_random};

/// `start` follows a `://`.
pub fn find(text: &str, start: usize, found: &mut Vec<Range<usize>>) {
    let rest = &text.as_bytes()[start..];
    let ends = |at: usize| {
        rest[at].is_ascii_whitespace() || matches!(rest[at], b'"' | b'`' | b'<') || rest[at..].starts_with(b"://")
    };
    let url = &text[start..start + (0..rest.len()).find(|&at| ends(at)).unwrap_or(rest.len())];
    let (secret, host) = user_info(url);
    let secrets = secret.into_iter().chain(in_path(url, host));
    found.extend(secrets.map(|secret| start + secret.start..start + secret.end));
}

/// Of the first of those signs, or else of the end.
fn position(text: &str, signs: &[u8]) -> usize {
    text.bytes().position(|byte| !byte.is_ascii_alphanumeric() && signs.contains(&byte)).unwrap_or(text.len())
}

/// The password, or the token that stands for a user; and where the host starts.
fn user_info(url: &str) -> (Option<Range<usize>>, usize) {
    let authority = &url[..position(url, b"/?#")];
    let colon = authority.find(':').filter(|_| !url.starts_with('['));
    let is_port =
        |colon: usize| url[colon + 1..].bytes().find(|byte| !byte.is_ascii_digit()).is_none_or(|byte| byte == b'/');
    // People leave `/`, `?` and `#` unescaped in a password, and the programs that reject it quote it.
    let at = authority.rfind('@').or_else(|| url.find('@').filter(|_| colon.is_some_and(|colon| !is_port(colon))));
    let Some(at) = at else {
        let cut = colon
            .filter(|&colon| !is_port(colon))
            .and_then(|colon| Some(colon + 1..colon + authority[colon..].find('…')?));
        return (cut, 0);
    };
    let is_token = |user: &str| user.len() >= 16 && !user.contains('@') && looks_random(user.as_bytes());
    let secret = match colon.filter(|&colon| colon < at) {
        Some(colon) if is_token(&url[..colon]) => Some(0..at),
        Some(colon) => Some(colon + 1..at).filter(|password| !is_reference(url[password.clone()].as_bytes())),
        None => is_token(&url[..at]).then_some(0..at),
    };
    (secret, at + 1)
}

/// A webhook's address is its credential.
fn in_path(url: &str, host: usize) -> Option<Range<usize>> {
    const SECRET_AFTER: [&str; 10] = [
        "hooks.slack.com/services/",
        "hooks.slack.com/workflows/",
        "hooks.slack.com/triggers/",
        "hooks.zapier.com/hooks/catch/",
        "discord.com/api/webhooks/",
        "discordapp.com/api/webhooks/",
        "api.telegram.org/bot",
        "api.telegram.org/file/bot",
        "hc-ping.com/",
        "maker.ifttt.com/trigger/",
    ];
    let address = &url[host..];
    let address = &address[..position(address, b"?#'\\),")];
    let secret = match SECRET_AFTER.iter().find(|known| address.starts_with(**known)) {
        Some(known) => known.len(),
        None if !address.contains("hook") => return None,
        None => {
            let mut segments = address.split_inclusive('/').scan(0, |at, segment| {
                *at += segment.len();
                Some((*at - segment.len(), segment))
            });
            let names_hook = |segment: &str| {
                let segment =
                    segment.strip_prefix("incoming-").or(segment.strip_prefix("incoming_")).unwrap_or(segment);
                ["hook.", "hooks.", "hook/", "hooks/", "webhook"].iter().any(|name| segment.starts_with(name))
            };
            segments.find(|(_, segment)| names_hook(segment))?;
            segments.find(|(_, segment)| segment.len() >= 12 && looks_random(segment.as_bytes()))?.0
        }
    };
    Some(host + secret..host + address.len()).filter(|secret| !is_reference(url[secret.clone()].as_bytes()))
}
