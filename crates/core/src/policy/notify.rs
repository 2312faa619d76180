//! One `[[notify]]` of `ledger.toml`: where notices go, and which.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Globs;
use crate::Json;
use crate::model::{Digest, Labels, NoticeKind, Period, in_any_case};

const DEFAULT_TIMEOUT_S: f64 = 15.0;
const MAX_TIMEOUT_S: f64 = 300.0;
const MIN_SECRET_BYTES: usize = 24;

/// As written. It has no `Debug` or `Serialize`, since its address and secret must show nowhere.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    name: Option<String>,
    url: Option<String>,
    url_env: Option<String>,
    command: Option<String>,
    secret: Option<String>,
    secret_env: Option<String>,
    on: Option<Vec<Word>>,
    job: Option<Globs>,
    labels: Labels,
    page: Option<String>,
    timeout: Option<Period>,
    #[serde(skip)]
    pub(super) line: usize,
}

#[derive(Clone, Deserialize)]
struct Word(#[serde(deserialize_with = "in_any_case")] Option<NoticeKind>);

/// Which notices a destination is sent.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NoticeFilter {
    /// Empty for all. `end` includes `failure`.
    pub on: Vec<NoticeKind>,
    pub job: Option<Globs>,
    /// Only jobs that have all of these.
    pub labels: Labels,
}

/// A `[[notify]]` with its variables looked up.
#[derive(Clone)]
pub struct Destination {
    /// What the ledger knows it by.
    pub name: String,
    pub line: usize,
    pub receiver: Receiver,
    pub filter: NoticeFilter,
    pub page: Option<String>,
    pub timeout_s: f64,
    key: Option<Vec<u8>>,
}

#[derive(Clone)]
pub enum Receiver {
    Url(String),
    Command(String),
}

impl NoticeFilter {
    pub fn fits_kind(&self, kind: NoticeKind) -> bool {
        self.on.is_empty()
            || self.on.contains(&kind)
            || kind == NoticeKind::Failure && self.on.contains(&NoticeKind::End)
    }

    pub fn fits_every_job(&self) -> bool {
        self.job.is_none() && self.labels.is_empty()
    }

    pub fn fits_job(&self, job: &str, labels: &Labels) -> bool {
        self.job.iter().all(|globs| globs.iter().any(|glob| glob.fits(job)))
            && self.labels.iter().all(|(name, value)| labels.get(name) == Some(value))
    }
}

impl Notify {
    /// Catches what the types let through. No message repeats a value.
    pub(super) fn check(&self) -> Result<(), String> {
        if [&self.url, &self.url_env, &self.command].into_iter().flatten().count() != 1 {
            return Err("it needs exactly one of `url`, `url_env` and `command`".into());
        }
        if self.secret.is_some() && self.secret_env.is_some() {
            return Err("it has both `secret` and `secret_env`".into());
        }
        let is_blank = |text: &String| text.trim().is_empty() || text.contains('\0');
        if self.command.iter().any(is_blank) {
            return Err("`command` is empty".into());
        }
        if self.name.iter().any(|name| is_blank(name) || name.len() > 200 || name.contains(char::is_control)) {
            return Err("`name` must be one line of 1 to 200 bytes".into());
        }
        let is_variable = |name: &str| {
            !name.is_empty()
                && !name.starts_with("whsec_")
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        if !self.variables().all(is_variable) {
            return Err("`url_env` and `secret_env` take the name of an environment variable, without `$`".into());
        }
        if self.on.as_ref().is_some_and(Vec::is_empty) {
            return Err("`on` is empty; name some of hold, crash, failure and end, or leave it out for all".into());
        }
        if self.timeout.is_some_and(|timeout| timeout.seconds() > MAX_TIMEOUT_S) {
            return Err("`timeout` must be at most 5m".into());
        }
        for (member, url) in [("`url`", &self.url), ("`page`", &self.page)] {
            url.as_deref().map_or(Ok(()), |url| check_url(member, url))?;
        }
        self.secret.as_deref().map_or(Ok(()), |secret| decode_secret("`secret`", secret).map(drop))
    }

    /// The environment variables that it reads.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        [&self.url_env, &self.secret_env].into_iter().flatten().map(String::as_str)
    }

    fn filter(&self) -> NoticeFilter {
        let mut on: Vec<_> = self.on.iter().flatten().filter_map(|word| word.0).collect();
        on.sort_unstable();
        NoticeFilter { on, job: self.job.clone(), labels: self.labels.clone() }
    }

    /// Without a `name`, it is a digest of where it sends what.
    pub(super) fn name_with(&self, url: Option<&str>) -> String {
        let what = (url.or(self.url.as_deref()).or(self.url_env.as_deref()), &self.command, self.filter());
        self.name.clone().unwrap_or_else(|| Digest::of(Json::plain(&what).text()).to_string())
    }

    pub fn resolve(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Destination, String> {
        let read = |name: &String| {
            let value = variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
            value.ok_or_else(|| format!("the environment variable {name} is not set"))
        };
        let resolved = || {
            let url = match &self.url_env {
                Some(name) => Some(read(name).and_then(|url| check_url(name, &url).map(|()| url))?),
                None => self.url.clone(),
            };
            let key = match (&self.secret_env, &self.secret) {
                (Some(name), _) => Some(decode_secret(name, &read(name)?)?),
                (None, Some(secret)) => Some(decode_secret("`secret`", secret)?),
                (None, None) => None,
            };
            Ok(Destination {
                name: self.name_with(url.as_deref()),
                line: self.line,
                receiver: url
                    .map_or_else(|| Receiver::Command(self.command.clone().unwrap_or_default()), Receiver::Url),
                filter: self.filter(),
                page: self.page.clone(),
                timeout_s: self.timeout.map_or(DEFAULT_TIMEOUT_S, Period::seconds),
                key,
            })
        };
        resolved().map_err(|fault: String| format!("[[notify]] at line {}: {fault}", self.line))
    }
}

impl Destination {
    /// The headers of Standard Webhooks. Without a secret there is no signature.
    pub fn headers(&self, id: &str, unix_seconds: i64, body: &str) -> Vec<(&'static str, String)> {
        let mut headers = vec![("webhook-id", id.to_owned()), ("webhook-timestamp", unix_seconds.to_string())];
        if let Some(key) = &self.key {
            let mut mac = Hmac::<sha2::Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.update(format!("{id}.{unix_seconds}.{body}").as_bytes());
            headers.push(("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))));
        }
        headers
    }
}

fn check_url(member: &str, url: &str) -> Result<(), String> {
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://")).unwrap_or_default();
    let is_allowed = |letter: char| letter.is_ascii_graphic() && !"<>|\"`".contains(letter);
    if rest.is_empty() || rest.starts_with(['/', '?', '#', ':']) || !rest.chars().all(is_allowed) {
        return Err(format!("{member} must be an http:// or https:// address, with no spaces"));
    }
    Ok(())
}

fn decode_secret(member: &str, secret: &str) -> Result<Vec<u8>, String> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
    key.filter(|key| key.len() >= MIN_SECRET_BYTES).ok_or_else(|| {
        format!(
            "{member} must be whsec_ and then at least {MIN_SECRET_BYTES} bytes in base64; \
             `openssl rand -base64 32` makes those"
        )
    })
}
