//! Values on their way into and out of SQL.

use std::borrow::Cow;
use std::sync::Arc;
use std::thread::LocalKey;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cipher::{self, Cipher, Guard};
use super::memo::Memo;
use ledger_core::model::*;
use ledger_core::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    // These three are stored like the three above, unless the ledger is encrypted.
    KeyPrefix(i64),
    PrivateText(Guard, Cow<'a, str>),
    PrivateBytes(Guard, Cow<'a, [u8]>),
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::store::Value::from($value)),*] };
}
pub(crate) use params;

/// For every call's rows. Unlike `Json::plain`, it does not parse its own output, and seldom has to grow it.
pub fn json_text(value: &impl Serialize) -> String {
    let mut bytes = Vec::with_capacity(1000);
    serde_json::to_writer(&mut bytes, value).expect("plain data has a JSON form");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

impl<'a> Value<'a> {
    pub fn json(job: JobId, value: &impl Serialize) -> Self {
        Self::private(job, json_text(value))
    }

    /// What a user or a tool may have written.
    pub fn private(job: JobId, value: impl Into<Self>) -> Self {
        value.into().guarded(Guard::Job(job))
    }

    /// The same, in a column that statements compare.
    pub fn searchable(text: &'a str) -> Self {
        Self::PrivateText(Guard::Searchable, text.into())
    }

    /// A key in a text column.
    pub fn key(key: &Key) -> Self {
        Self::PrivateText(Guard::Digest, key.to_string().into())
    }

    pub fn key_prefix(key: &Key) -> Self {
        Self::KeyPrefix(key.prefix())
    }

    pub(super) fn guarded(self, guard: Guard) -> Self {
        match self {
            Self::Text(text) => Self::PrivateText(guard, text),
            Self::Bytes(bytes) => Self::PrivateBytes(guard, bytes),
            other => other,
        }
    }

    pub fn to_static(&self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Integer(number) => Value::Integer(*number),
            Self::Text(text) => Value::Text(text.to_string().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.to_vec().into()),
            Self::KeyPrefix(prefix) => Value::KeyPrefix(*prefix),
            Self::PrivateText(guard, text) => Value::PrivateText(*guard, text.to_string().into()),
            Self::PrivateBytes(guard, bytes) => Value::PrivateBytes(*guard, bytes.to_vec().into()),
        }
    }

    pub fn size(&self) -> usize {
        self.bytes().len().max(size_of::<i64>())
    }

    /// Empty for a number.
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Null | Self::Integer(_) | Self::KeyPrefix(_) => &[],
            Self::Text(text) | Self::PrivateText(_, text) => text.as_bytes(),
            Self::Bytes(bytes) | Self::PrivateBytes(_, bytes) => bytes,
        }
    }
}

macro_rules! into_value {
    ($($kind:ty: |$value:ident| $made:expr;)*) => {$(
        impl<'a> From<$kind> for Value<'a> {
            fn from($value: $kind) -> Self {
                $made
            }
        }
    )*};
}

into_value! {
    i64: |number| Self::Integer(number);
    u32: |number| Self::Integer(number.into());
    usize: |number| Self::Integer(number.try_into().unwrap_or(i64::MAX));
    bool: |flag| Self::Integer(flag.into());
    JobId: |job| Self::Integer(job.0);
    RunNo: |run| run.0.into();
    CallNo: |call| call.0.into();
    EventNo: |event| event.0.into();
    Time: |time| Self::Integer(time.0);
    &'a str: |text| Self::Text(text.into());
    &'a String: |text| Self::Text(text.into());
    String: |text| Self::Text(text.into());
    &'a [u8]: |bytes| Self::Bytes(bytes.into());
    &'a Digest: |digest| Self::PrivateBytes(Guard::Digest, digest.0.as_slice().into());
    &'a ShortDigest: |digest| Self::PrivateBytes(Guard::Digest, digest.0.as_slice().into());
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// One row, read from left to right.
pub struct Row<'a> {
    cell: &'a dyn Fn(usize) -> Result<Value<'a>>,
    next: usize,
    cipher: Option<Arc<dyn Cipher>>,
}

impl<'a> Row<'a> {
    /// `cell` gives the value in a column. Text that is not UTF-8 comes as bytes.
    pub fn new(cell: &'a dyn Fn(usize) -> Result<Value<'a>>) -> Self {
        Self { cell, next: 0, cipher: None }
    }

    pub(crate) fn restoring_with(&mut self, cipher: Option<&Arc<dyn Cipher>>) -> &mut Self {
        self.cipher = cipher.cloned();
        self
    }

    pub fn take<T: Column>(&mut self) -> Result<T> {
        let value = if T::IS_DIGEST { self.take_restored_digest()? } else { self.take_any()? };
        T::decode(value).ok_or_else(|| self.unreadable())
    }

    /// A value that was stored as private or searchable.
    pub fn take_private<T: Column>(&mut self) -> Result<T> {
        let value = self.take_restored()?;
        T::decode(value).ok_or_else(|| self.unreadable())
    }

    pub fn take_json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let value = self.take_restored()?;
        self.parse(&value)
    }

    /// The same, unless the memo has that very value for the row with that id.
    pub(super) fn take_json_by<T: DeserializeOwned + Clone>(
        &mut self,
        memo: &'static LocalKey<Memo<T>>,
        id: i64,
    ) -> Result<T> {
        let stored = self.take_any()?;
        if let Some(known) = Memo::recall(memo, id, stored.bytes()) {
            return Ok(known);
        }
        // What was just saved is known by its clear text.
        let clear = self.restore(stored.clone())?;
        if let Some(known) = Memo::recall(memo, id, clear.bytes()) {
            return Ok(known);
        }
        self.parse(&clear).inspect(|value: &T| Memo::keep(memo, id, stored.bytes().to_vec(), value.clone()))
    }

    fn parse<T: DeserializeOwned>(&self, value: &Value) -> Result<T> {
        match value {
            // It has been encrypted since this process opened it.
            _ if value.bytes().starts_with(cipher::TEXT_PREFIX.as_bytes()) => Err(cipher::missing_key()),
            Value::Text(text) => serde_json::from_str(text).map_err(|_| self.unreadable()),
            _ => Err(self.unreadable()),
        }
    }

    pub(super) fn take_restored(&mut self) -> Result<Value<'a>> {
        let stored = self.take_any()?;
        self.restore(stored)
    }

    fn restore(&self, stored: Value<'a>) -> Result<Value<'a>> {
        match &self.cipher {
            Some(cipher) => cipher.restore(stored),
            None => Ok(stored),
        }
    }

    pub(super) fn take_restored_digest(&mut self) -> Result<Value<'a>> {
        let stored = self.take_any()?;
        Ok(match &self.cipher {
            Some(cipher) => cipher.restore_digest(stored),
            None => stored,
        })
    }

    pub fn take_any(&mut self) -> Result<Value<'a>> {
        self.next += 1;
        (self.cell)(self.next - 1)
    }

    fn unreadable(&self) -> Error {
        Error::damaged(format_args!("column {} of a row holds a value that the ledger never writes", self.next))
    }
}

/// A type that a column can hold.
pub trait Column: Sized {
    const IS_DIGEST: bool = false;

    fn decode(value: Value) -> Option<Self>;
}

macro_rules! column {
    ($($kind:ty: $shape:pat => $made:expr;)*) => {$(
        impl Column for $kind {
            fn decode(value: Value) -> Option<Self> {
                if let $shape = value { $made } else { None }
            }
        }
    )*};
}

column! {
i64: Value::Integer(number) => Some(number);
u32: Value::Integer(number) => number.try_into().ok();
u64: Value::Integer(number) => number.try_into().ok();
JobId: Value::Integer(number) => Some(JobId(number));
RunNo: Value::Integer(number) => number.try_into().ok().map(RunNo);
CallNo: Value::Integer(number) => number.try_into().ok().map(CallNo);
EventNo: Value::Integer(number) => number.try_into().ok().map(EventNo);
bool: Value::Integer(number) => Some(number != 0);
Time: Value::Integer(number) => Some(Time(number));
}

impl Column for ShortDigest {
    const IS_DIGEST: bool = true;

    fn decode(value: Value) -> Option<Self> {
        if let Value::Bytes(bytes) = value { (*bytes).try_into().ok().map(Self) } else { None }
    }
}

impl Column for Digest {
    const IS_DIGEST: bool = true;

    fn decode(value: Value) -> Option<Self> {
        match value {
            Value::Bytes(bytes) => (*bytes).try_into().ok().map(Self),
            Value::Text(text) => text.parse().ok(),
            _ => None,
        }
    }
}

impl Column for Vec<u8> {
    fn decode(value: Value) -> Option<Self> {
        match value {
            Value::Bytes(bytes) => Some(bytes.into_owned()),
            Value::Text(text) => Some(text.into_owned().into_bytes()),
            _ => None,
        }
    }
}

/// Damaged text is still read, so that its digest can tell what is wrong with it.
impl Column for String {
    fn decode(value: Value) -> Option<Self> {
        match value {
            Value::Text(text) => Some(text.into_owned()),
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        }
    }
}

impl<T: Column> Column for Option<T> {
    const IS_DIGEST: bool = T::IS_DIGEST;

    fn decode(value: Value) -> Option<Self> {
        if matches!(value, Value::Null) { Some(None) } else { T::decode(value).map(Some) }
    }
}

macro_rules! word_column {
    ($($kind:ty),*) => {$(
        into_value! { $kind: |word| Self::Text(<&str>::from(word).into()); }
        column! { $kind: Value::Text(text) => text.parse().ok(); }
    )*};
}
word_column!(CallStatus, RunStatus, RecoveredBy, StopCause, NoticeKind, Effect, EventType);
