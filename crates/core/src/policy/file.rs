//! The whole of `ledger.toml`.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::{Notify, Policy, Rule};

/// Only `rules` ever leaves the machine that reads the file.
#[derive(Clone, Default)]
pub struct PolicyText {
    pub rules: Policy,
    pub notify: Arc<Vec<Notify>>,
    pub retention: Option<Retention>,
}

/// What is pruned without being asked.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    pub older_than: crate::model::Period,
}

impl PolicyText {
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            rule: Vec<Spanned<Rule>>,
            #[serde(default)]
            notify: Vec<Spanned<Notify>>,
            retention: Option<Retention>,
        }
        let line_at = |offset: usize| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let file = toml::from_str::<File>(text).map_err(|cause| match cause.span() {
            // The usual message quotes the line, which may hold a secret, and a service shows it to its callers.
            Some(span) if text.contains("notify") => format!("at line {}: {}", line_at(span.start), cause.message()),
            _ => cause.to_string().trim_end().to_owned(),
        })?;
        for (index, rule) in file.rule.iter().enumerate() {
            let place = || format!("rule {}, at line {}", index + 1, line_at(rule.span().start));
            rule.get_ref().check().map_err(|fault| format!("{}: {fault}", place()))?;
        }
        let (mut notify, mut lines) = (Vec::new(), HashMap::new());
        for entry in file.notify {
            let line = line_at(entry.span().start);
            let mut entry = entry.into_inner();
            entry.line = line;
            entry.check().map_err(|fault| format!("[[notify]] at line {line}: {fault}"))?;
            if let Some(first) = lines.insert(entry.name_with(None), line) {
                return Err(format!("[[notify]] at line {line}: it repeats the one at line {first}, or its name"));
            }
            notify.push(entry);
        }
        Ok(Self {
            rules: Arc::new(file.rule.into_iter().map(Spanned::into_inner).collect()),
            notify: notify.into(),
            retention: file.retention,
        })
    }
}

/// The rules in the text of a policy file.
pub fn parse_policy(text: &str) -> Result<Vec<Rule>, String> {
    PolicyText::parse(text).map(|parsed| Policy::unwrap_or_clone(parsed.rules))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_destination_names_its_line_and_repeats_no_secret() {
        for (entry, line, cause) in [
            ("", 3, "exactly one of"),
            ("url = 'https://a/hush'\ncommand = 'x'", 3, "exactly one of"),
            ("url = 'ftp://a/hush'", 3, "http://"),
            ("url = 'https://a/hush", 4, "string"),
            ("uri = 'https://a/hush'", 4, "unknown field `uri`"),
            ("command = 'x'\nsecret = 'whsec_hush'", 3, "24 bytes"),
            ("command = 'x'\nsecret_env = 'whsec_hush'", 3, "name of an environment variable"),
            ("command = 'x'\non = ['holds']", 5, "expected one of `hold`"),
            ("command = 'x'\non = []", 3, "`on` is empty"),
            ("command = 'x'\ntimeout = '1h'", 3, "at most 5m"),
            ("command = 'x'\n[[notify]]\ncommand = 'x'", 5, "repeats the one at line 3"),
        ] {
            let fault = parse_policy(&format!("[[rule]]\ntool = 'a'\n[[notify]]\n{entry}")).unwrap_err();
            assert!(fault.contains(&format!("line {line}:")) && fault.contains(cause), "{entry}: {fault}");
            assert!(!fault.contains("hush"), "{fault}");
        }
    }

    #[test]
    fn a_variable_is_needed_only_by_whoever_delivers() {
        let notify = PolicyText::parse("[[notify]]\nurl_env = 'HOOK'\non = ['Hold']").unwrap().notify[0].clone();
        assert!(notify.resolve(|_| None).is_err_and(|fault| fault.contains("line 1: the environment variable HOOK")));
        assert!(!notify.resolve(|_| Some("https://a/hush".into())).unwrap().name.contains("hush"));
    }
}
