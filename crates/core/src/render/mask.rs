//! Hides secrets, by the name under which they stand and by their shape.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::Regex;

use crate::Json;
use crate::json::tokens::{Tokens, as_text};

pub const MASK: &str = "[masked]";

const NAME_ENDINGS: [&str; 22] = [
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "secret",
    "secrets",
    "token",
    "apikey",
    "apikeys",
    "accesskey",
    "secretkey",
    "privatekey",
    "signingkey",
    "encryptionkey",
    "authorization",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "cardnumber",
    "cvv",
    "cvc",
];
const WHOLE_NAMES: [&str; 5] = ["auth", "pass", "pin", "otp", "jwt"];

/// Shapes that are secrets wherever they stand. Group 1, where there is one, is context to keep.
/// Every match holds one of its clues. Most text holds none, and so spares compiling the shape.
const SHAPES: [(&[&str], &str); 12] = [
    (&["-----begin"], r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)"),
    (&["sk-", "sk_", "rk-", "rk_"], r"(?-u:\b)(?:sk|rk)[-_][A-Za-z0-9_-]{16,}"),
    (
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_", "glpat", "npm_", "pypi-", "hf_", "whsec", "ldg_"],
        r"(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|hf_|whsec_|ldg_)[A-Za-z0-9_-]{20,}",
    ),
    (&["xox"], r"xox[a-z]-[A-Za-z0-9-]{10,}"),
    (&["akia", "asia"], r"(?:AKIA|ASIA)[A-Z0-9]{16}"),
    (&["aiza"], r"AIza[A-Za-z0-9_-]{30,}"),
    (&["eyj"], r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*"),
    (
        &["bearer", "authorization"],
        r"((?i-u:bearer) +|(?i-u:authorization)[\x22':= ]+(?i-u:basic|token) +)[A-Za-z0-9._~+/=-]{6,}",
    ),
    (&["@"], r"(://[^ /:@]*:)[^ /]+@"),
    (&["hooks.slack"], r"(hooks\.slack\.com/services/)[A-Za-z0-9/]+"),
    (
        &[" -u ", "--user", "password ", "token ", "secret ", "api-key "],
        r"( (?:-u|--user) +['\x22]?[^ :]+:| ?--[a-z-]*(?:password|token|secret|api-key) +)[^ -][^ ]*",
    ),
    (
        &["pass", "secret", "token", "key", "cookie"],
        r"((?i-u:passw(?:or)?d|passphrase|secret|token|(?:api|access|secret|private)[_-]?key|cookie)\\?[\x22']? ?[:=] ?)(?:\\?\x22[^\x22]*\x22|'[^']*'|[^ \n\x22'&,;]+)",
    ),
];

static COMPILED: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];

pub fn is_secret_name(name: &str) -> bool {
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    WHOLE_NAMES.contains(&&*name) || NAME_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Masks what has the shape of a secret.
pub fn text(text: &str) -> Cow<'_, str> {
    const SHORTEST: usize = 7;
    if text.len() < SHORTEST {
        return text.into();
    }
    let lower = text.to_ascii_lowercase();
    let likely = SHAPES.iter().zip(&COMPILED).filter(|((clues, _), _)| clues.iter().any(|clue| lower.contains(clue)));
    likely.fold(text.into(), |text: Cow<str>, ((_, shape), compiled)| {
        let shape = compiled.get_or_init(|| Regex::new(shape).expect("the shapes are valid"));
        let masked = shape.replace_all(&text, |found: &regex::Captures| {
            let tail = if found[0].ends_with('@') { "@" } else { "" };
            format!("{}{MASK}{tail}", found.get(1).map_or("", |context| context.as_str()))
        });
        if let Cow::Owned(masked) = masked { masked.into() } else { text }
    })
}

pub fn in_place(value: &mut Option<String>) {
    *value = value.as_deref().map(|value| text(value).into_owned());
}

/// Masks the secrets in JSON, or in the start of it. All else keeps its exact text.
pub fn json(all: &str) -> Cow<'_, str> {
    let (mut masked, mut copied) = (String::new(), 0);
    let mut tokens = Tokens::new(all);
    // The previous string says that what follows is secret: a member's name, or a flag in an argv.
    let mut announced = false;
    // The value of a pair such as {"name": "API_TOKEN", "value": …} is secret too.
    let mut named_pair = false;
    while let Some(token) = tokens.next() {
        let (replaced, replacement) = match token.first() {
            b':' | b',' => continue,
            b'"' if tokens.at_colon() => {
                let name = as_text(token.text).unwrap_or_default();
                announced =
                    is_secret_name(&name) || std::mem::take(&mut named_pair) && name.eq_ignore_ascii_case("value");
                (token.text, changed(&name))
            }
            b'"' | b'[' | b'{' | b'-' | b'0'..=b'9' if std::mem::take(&mut announced) => {
                (tokens.rest_of(token), Some(MASK.to_owned()))
            }
            b'"' => {
                let content = as_text(token.text).unwrap_or_default();
                named_pair = content.len() < 64 && is_secret_name(&content);
                announced = named_pair && content.starts_with("--") && !content.contains('=')
                    || is_user_flag(&content, tokens.clone());
                (token.text, changed(&content))
            }
            _ => {
                announced = false;
                continue;
            }
        };
        if let Some(replacement) = replacement {
            masked += &all[copied..token.offset];
            masked += Json::string(&replacement).text();
            copied = token.offset + replaced.len();
        }
    }
    if copied == 0 { all.into() } else { (masked + &all[copied..]).into() }
}

fn changed(content: &str) -> Option<String> {
    if let Cow::Owned(masked) = text(content) { Some(masked) } else { None }
}

/// `-u name:password`, as curl takes it.
fn is_user_flag(word: &str, mut rest: Tokens) -> bool {
    matches!(word, "-u" | "--user")
        && rest.next_item().is_some_and(|next| next.first() == b'"' && next.text.contains(':'))
}

pub fn value(value: &Json) -> Json {
    match json(value.text()) {
        Cow::Borrowed(_) => value.clone(),
        Cow::Owned(masked) => Json::parse(masked).expect("one value replaced another"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_by_name_and_by_shape() {
        for secret in [
            r#"{"api_key": "hunter2"}"#,
            r#"{"a": [{"X-Auth-Token": {"v": "hunter2"}}]}"#,
            r#"{"pass\u0077ord": "hunter2"}"#,
            r#"{"env": [{"name": "DB_PASSWORD", "value": "hunter2"}]}"#,
            r#"["mysql", "--password", "hunter2"]"#,
            r#"["curl", "-u", "ana:hunter2"]"#,
            r#""curl -u ana:hunter2 x""#,
            r#""deploy --api-key hunter2""#,
            r#""curl -H 'Authorization: Bearer hunter2abc'""#,
            r#""postgres://ana:hunter2@db/x""#,
            r#""line\nGITHUB_TOKEN=hunter2 make""#,
            r#""https://x/?a=1&access_token=hunter2""#,
            r#""{\"client_secret\": \"a hunter2\"}""#,
            r#""key\nsk-ant-hunter2aaaaaaaaaaaaaaaa""#,
            r#"{"ghp_hunter2aaaaaaaaaaaaaaaaaaaa": 1}"#,
            r#""-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----""#,
        ] {
            let masked = value(&Json::parse(secret).unwrap());
            assert!(!masked.text().contains("hunter2") && masked.text().contains(MASK), "{secret} became {masked:?}");
        }
        assert!(!json(r#"{"a": 1, "token": "hunter2 and then it is cu"#).contains("hunter2"));
    }

    #[test]
    fn all_else_keeps_its_exact_text() {
        let plain = r#"{"max_tokens": 1.0, "key": "inv-42", "idempotency_key": "ab", "has_password": true, "s": "\ud83d",
                        "argv": ["git", "push", "-u", "origin"], "u": "https://a.example:8080/x", "t": "task-runner-configuration-file"}"#;
        assert_eq!(json(plain), plain);
    }
}
