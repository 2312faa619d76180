//! Values on their way into and out of SQL.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use ledger_core::model::*;
use ledger_core::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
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

impl Value<'_> {
    pub fn json(value: &impl Serialize) -> Self {
        Self::Text(json_text(value).into())
    }

    pub fn to_static(&self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Integer(number) => Value::Integer(*number),
            Self::Text(text) => Value::Text(text.to_string().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.to_vec().into()),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Null | Self::Integer(_) => size_of::<i64>(),
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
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
    &'a Digest: |digest| digest.0.as_slice().into();
    &'a ShortDigest: |digest| digest.0.as_slice().into();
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
}

impl<'a> Row<'a> {
    /// `cell` gives the value in a column. Text that is not UTF-8 comes as bytes.
    pub fn new(cell: &'a dyn Fn(usize) -> Result<Value<'a>>) -> Self {
        Self { cell, next: 0 }
    }

    pub fn take<T: Column>(&mut self) -> Result<T> {
        let value = self.take_any()?;
        T::decode(value).ok_or_else(|| self.unreadable())
    }

    pub fn take_json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let Value::Text(text) = self.take_any()? else { return Err(self.unreadable()) };
        serde_json::from_str(&text).map_err(|_| self.unreadable())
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
    ShortDigest: Value::Bytes(bytes) => (*bytes).try_into().ok().map(ShortDigest);
}

impl Column for Digest {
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
