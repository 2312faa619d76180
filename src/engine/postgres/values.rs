//! Values in PostgreSQL's binary form.

use std::error::Error;

use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::store::Value;

type Coded<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// A parameter that outlives the call that queued its statement.
#[derive(Debug)]
pub enum Parameter {
    Null,
    Integer(i64),
    /// Text and bytes travel alike.
    Raw(Vec<u8>),
}

impl Parameter {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Integer(number) => Self::Integer(*number),
            Value::Text(text) => Self::Raw(text.as_bytes().to_vec()),
            Value::Bytes(bytes) => Self::Raw(bytes.to_vec()),
        }
    }

    pub fn size(&self) -> usize {
        if let Self::Raw(bytes) = self { bytes.len() } else { size_of::<i64>() }
    }
}

impl ToSql for Parameter {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Coded<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Raw(bytes) if matches!(*kind, Type::TEXT | Type::BYTEA) => bytes.to_sql(&Type::BYTEA, out),
            Self::Raw(_) => Err(format!("text was given for a column of type {kind}").into()),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Coded<Self> {
        Ok(match *kind {
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::TEXT => str::from_utf8(raw).map_or(Self::Bytes(raw), Self::from),
            _ => Self::Bytes(raw),
        })
    }

    fn from_sql_null(_: &Type) -> Coded<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
