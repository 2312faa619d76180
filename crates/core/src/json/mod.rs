//! JSON kept as text, so that digits, member order and half surrogates survive.

pub mod canonical;
pub mod escapes;
pub mod tokens;

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Error, Result};

/// One JSON value, exactly as it was given.
///
/// ```
/// # use tool_ledger::Json;
/// let big = Json::parse("1000000000000000000000000000001")?;
/// assert_eq!(big.text(), "1000000000000000000000000000001");
/// assert_eq!(Json::of(&[1, 2])?.read::<Vec<u8>>()?, [1, 2]);
/// # Ok::<(), tool_ledger::Error>(())
/// ```
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

impl Json {
    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    pub fn parse(text: impl Into<String>) -> Result<Self> {
        let raw = RawValue::from_string(text.into());
        raw.map(Self::on_one_line).map_err(|cause| Error::invalid(format!("not valid JSON: {cause}")))
    }

    pub fn of<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let raw = serde_json::value::to_raw_value(value);
        raw.map(Self::on_one_line)
            .map_err(|cause| Error::invalid(format!("the value has no JSON form: {cause}")).caused_by(cause))
    }

    pub fn string(text: &str) -> Self {
        Self::plain(text)
    }

    /// For this crate's own types, whose serialisation cannot fail.
    pub fn plain<T: Serialize + ?Sized>(value: &T) -> Self {
        Self::of(value).expect("plain data has a JSON form")
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(self.text()).map_err(|cause| {
            Error::invalid(format!("the value has another shape than expected: {cause}")).caused_by(cause)
        })
    }

    /// A raw line break can only stand between tokens, and would split a message in two.
    fn on_one_line(raw: Box<RawValue>) -> Self {
        if !raw.get().contains('\n') && !raw.get().contains('\r') {
            return Self(raw);
        }
        let compact: String = tokens::Tokens::new(raw.get()).map(|token| token.text).collect();
        Self(RawValue::from_string(compact).expect("the same tokens are still valid"))
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(from).map(Self::on_one_line)
    }
}

impl Default for Json {
    fn default() -> Self {
        Self::null()
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::plain(&value)
    }
}

impl std::fmt::Debug for Json {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        to.write_str(self.text())
    }
}

impl JsonSchema for Json {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({})
    }
}
