//! Splits a `postgres://` address into libpq's parameters. No message quotes a value, which may be a password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use ledger_core::render::text::one_line;
use ledger_core::{Error, Result};

/// Each part of the address under its name. As in libpq, a later value replaces an earlier one.
/// An empty parameter has no value, and takes none from elsewhere.
pub struct Parameters {
    values: BTreeMap<String, String>,
    pub password: Option<Vec<u8>>,
}

impl Parameters {
    pub fn parse(url: &str) -> Result<Self> {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // The rest of such a password could pass for the host, and errors name the host.
        if credentials.contains(['@', '/', '?']) {
            return Err(malformed("in a name or a password, write @ as %40, / as %2F and ? as %3F"));
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).collect::<Result<_>>()?;

        let mut all = Self { values: BTreeMap::new(), password: None };
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        for (name, value) in
            [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)]
        {
            if !value.is_empty() {
                all.set(name, value)?;
            }
        }
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=').ok_or_else(|| malformed("a parameter has no `=`"))? {
                ("ssl", "true") => all.set("sslmode", "require")?,
                (name, value) => all.set(&percent_decode_str(name).decode_utf8_lossy(), value)?,
            }
        }
        Ok(all)
    }

    fn set(&mut self, name: &str, encoded: &str) -> Result<()> {
        let bytes: Vec<u8> = percent_decode_str(encoded).collect();
        if name == "password" {
            self.password = Some(bytes).filter(|bytes| !bytes.is_empty());
            return Ok(());
        }
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        self.values.insert(name.to_owned(), text.ok_or_else(|| malformed(&format!("`{name}` is not text")))?);
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.values.remove(name).filter(|value| !value.is_empty())
    }

    /// The items of a value that is a list, of which some may be empty.
    pub fn take_list(&mut self, name: &str) -> Vec<String> {
        self.take(name).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }

    /// Returns whether it was left out.
    pub fn set_default(&mut self, name: &str, value: &str) -> bool {
        !self.values.contains_key(name) && self.values.insert(name.to_owned(), value.to_owned()).is_none()
    }

    /// Those that were not taken, in the form `name='value' …`.
    pub fn into_keywords(self) -> Result<String> {
        let keyword = |(name, value): (String, String)| {
            if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
                return Err(malformed(&format!("unknown option `{name}`")));
            }
            Ok(format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'")))
        };
        self.values.into_iter().filter(|(_, value)| !value.is_empty()).map(keyword).collect()
    }
}

fn host_and_port(server: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = server.strip_prefix('[') else { return Ok(server.split_once(':').unwrap_or((server, ""))) };
    let parts = bracketed.split_once("]:").or_else(|| Some((bracketed.strip_suffix(']')?, "")));
    parts.ok_or_else(|| malformed("write an IPv6 host as [ADDRESS] or [ADDRESS]:PORT"))
}

pub fn malformed(why: &str) -> Error {
    Error::invalid(format!("the PostgreSQL address is malformed: {}", one_line(why, 200)))
        .hint("write postgres://USER@HOST:PORT/DATABASE?NAME=VALUE, with the password in $PGPASSWORD")
}
