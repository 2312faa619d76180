//! The one place through which values pass on their way into an encrypted ledger, and back.
//!
//! A statement marks each private value with its [`Guard`]. The operations above never see a difference, so keys,
//! chains and bundles are the same with and without encryption.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};

use super::{EachRow, Lookup, Row, Sql, Statement, Value};
use ledger_core::model::{Digest, JobId, Time};
use ledger_core::rules::wait::Topic;
use ledger_core::{Code, Error, Result};

/// Begins each encrypted value in a text column.
pub(super) const TEXT_PREFIX: &str = "encrypted:";

/// How a private value is stored where there is a key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Guard {
    /// Encrypted under that job's data key.
    Job(JobId),
    /// Encrypted so that equal values stay equal, for a column that is searched.
    Searchable,
    /// A digest. A keyed permutation keeps it searchable, and keeps its value from being guessed.
    Digest,
}

/// The algorithms, which only a build with the feature `encryption` has.
pub trait Cipher: Send + Sync {
    /// What the ledger stores to recognise the key by.
    fn key_check(&self) -> &str;
    /// Without a job, equal values give equal results. The result begins with `prefix`.
    fn encrypt(&self, job: Option<JobId>, clear: &[u8], prefix: &[u8]) -> Result<Vec<u8>>;
    /// `None` if it was altered. An error if another key encrypted it.
    fn decrypt(&self, stored: &[u8]) -> Result<Option<Vec<u8>>>;
    /// Takes whole blocks of 16 bytes.
    fn permute(&self, digest: &mut [u8]);
    fn permute_back(&self, digest: &mut [u8]);
}

pub fn missing_key() -> Error {
    Error::new(Code::WrongKey, "the ledger is encrypted, and no key was given")
        .hint("set LEDGER_KEY_FILE to its key file; nothing was changed")
}

pub fn wrong_key() -> Error {
    Error::new(Code::WrongKey, "the ledger is encrypted with another key")
        .hint("set LEDGER_KEY_FILE to its present key file, and start again; nothing was changed")
}

/// The bits of a key's prefix that an encrypted ledger's index goes by: its first 8 digits.
pub(super) fn indexed_part(prefix: i64) -> i64 {
    prefix >> 28
}

/// These say nothing, and most calls have one.
fn is_blank(text: &str) -> bool {
    matches!(text, "" | "{}")
}

impl dyn Cipher {
    pub(crate) fn protect<'a>(&self, value: &Value<'a>) -> Result<Value<'a>> {
        let encrypt =
            |guard: Guard, clear| self.encrypt(if let Guard::Job(job) = guard { Some(job) } else { None }, clear, &[]);
        Ok(match value {
            Value::KeyPrefix(prefix) => {
                let mut block = i128::from(indexed_part(*prefix)).to_be_bytes();
                self.permute(&mut block);
                Value::Integer(i128::from_be_bytes(block) as i64)
            }
            Value::PrivateBytes(Guard::Digest, digest) => {
                let mut digest = digest.to_vec();
                self.permute(&mut digest);
                Value::Bytes(digest.into())
            }
            Value::PrivateText(Guard::Digest, key) => {
                let mut key: Digest = key.parse().map_err(Error::damaged)?;
                self.permute(&mut key.0);
                key.to_string().into()
            }
            Value::PrivateBytes(guard, bytes) => Value::Bytes(encrypt(*guard, bytes)?.into()),
            Value::PrivateText(_, text) if is_blank(text) => Value::Text(text.clone()),
            Value::PrivateText(guard, text) => {
                let mut stored = TEXT_PREFIX.to_owned();
                BASE64_STANDARD_NO_PAD.encode_string(encrypt(*guard, text.as_bytes())?, &mut stored);
                stored.into()
            }
            other => other.clone(),
        })
    }

    pub(crate) fn protect_all<'a>(&self, values: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        values.iter().map(|value| self.protect(value)).collect()
    }

    pub(crate) fn protect_lookup<'a>(&self, lookup: &Lookup<'a>) -> Result<Lookup<'a>> {
        Ok(Lookup { statement: lookup.statement, params: self.protect_all(&lookup.params)? })
    }

    pub(super) fn restore_digest<'a>(&self, stored: Value<'a>) -> Value<'a> {
        match stored {
            Value::Bytes(digest) if digest.len() % 16 == 0 => {
                let mut digest = digest.into_owned();
                self.permute_back(&mut digest);
                Value::Bytes(digest.into())
            }
            Value::Text(text) => match text.parse::<Digest>() {
                Ok(mut key) => {
                    self.permute_back(&mut key.0);
                    key.to_string().into()
                }
                Err(_) => Value::Text(text),
            },
            other => other,
        }
    }

    /// An altered value comes back as one that no check accepts, so that it is reported like any other damage.
    pub(super) fn restore<'a>(&self, stored: Value<'a>) -> Result<Value<'a>> {
        const ALTERED: &str = "[it fails its authentication]";
        let as_text = |clear: Option<Vec<u8>>| {
            clear.and_then(|clear| String::from_utf8(clear).ok()).map_or(ALTERED.into(), Value::from)
        };
        Ok(match stored {
            Value::Bytes(bytes) if bytes.starts_with(TEXT_PREFIX.as_bytes()) => {
                as_text(self.decrypt(&bytes[TEXT_PREFIX.len()..])?)
            }
            Value::Bytes(bytes) => Value::Bytes(self.decrypt(&bytes)?.unwrap_or_else(|| ALTERED.into()).into()),
            Value::Text(text) if !is_blank(&text) => {
                let bytes = text.strip_prefix(TEXT_PREFIX).and_then(|text| BASE64_STANDARD_NO_PAD.decode(text).ok());
                as_text(bytes.map(|bytes| self.decrypt(&bytes)).transpose()?.flatten())
            }
            other => other,
        })
    }
}

/// A connection that protects the values it is given, and hands out rows that restore theirs.
pub struct Encrypting<'a> {
    pub sql: &'a mut dyn Sql,
    pub cipher: &'a Arc<dyn Cipher>,
}

impl Encrypting<'_> {
    /// Where a text column takes bytes, a value is spared the third that base64 adds.
    fn to_store<'v>(&self, values: &[Value<'v>]) -> Result<Vec<Value<'v>>> {
        let protect = |value: &Value<'v>| match value {
            Value::PrivateText(Guard::Job(job), text) if self.sql.takes_bytes_as_text() && !is_blank(text) => {
                Ok(Value::Bytes(self.cipher.encrypt(Some(*job), text.as_bytes(), TEXT_PREFIX.as_bytes())?.into()))
            }
            _ => self.cipher.protect(value),
        };
        values.iter().map(protect).collect()
    }

    fn read_with(&mut self, each: EachRow, read: impl FnOnce(&mut dyn Sql, EachRow) -> Result<()>) -> Result<()> {
        read(self.sql, &mut |row: &mut Row| each(row.restoring_with(Some(self.cipher))))
    }
}

impl Sql for Encrypting<'_> {
    fn cipher(&self) -> Option<&Arc<dyn Cipher>> {
        Some(self.cipher)
    }

    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        let params = self.to_store(params)?;
        self.sql.write(sql, &params)
    }

    fn execute(&mut self, statement: &'static Statement, params: &[Value]) -> Result<()> {
        let params = self.to_store(params)?;
        self.sql.execute(statement, &params)
    }

    fn read(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        let params = self.cipher.protect_all(params)?;
        self.read_with(each, |inner, each| inner.read(sql, &params, each))
    }

    fn read_locking(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        let params = self.cipher.protect_all(params)?;
        self.read_with(each, |inner, each| inner.read_locking(sql, &params, each))
    }

    fn read_unless_locked(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        let params = self.cipher.protect_all(params)?;
        self.read_with(each, |inner, each| inner.read_unless_locked(sql, &params, each))
    }

    fn look_up(&mut self, lookup: &Lookup, each: EachRow) -> Result<()> {
        let lookup = self.cipher.protect_lookup(lookup)?;
        self.read_with(each, |inner, each| inner.look_up(&lookup, each))
    }

    fn exclude_writers(&mut self) -> Result<()> {
        self.sql.exclude_writers()
    }

    fn announce(&mut self, topic: Topic) {
        self.sql.announce(topic);
    }

    fn now(&mut self) -> Result<Time> {
        self.sql.now()
    }
}
