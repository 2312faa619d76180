use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use sha2::{Digest as _, Sha256};

use super::text_in_json;

/// A SHA-256 digest, written as 64 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

/// A call's idempotency key.
pub type Key = Digest;

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Each part is prefixed with its length, so that no two lists read alike.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        hasher.into()
    }

    /// Enough digits for a person to name a call by.
    pub fn short(&self) -> String {
        const_hex::encode(&self.0[..6])
    }

    /// The first 15 digits as a number: a compact index entry.
    pub fn prefix(&self) -> i64 {
        self.0[..8].iter().fold(0_u64, |sum, &byte| sum << 8 | u64::from(byte)).cast_signed() >> 4 & (i64::MAX >> 3)
    }

    pub fn shortened(&self) -> ShortDigest {
        ShortDigest(std::array::from_fn(|index| self.0[index]))
    }
}

/// The first 128 bits of a digest, where one is stored for every call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShortDigest(pub [u8; 16]);

impl From<Sha256> for Digest {
    fn from(hasher: Sha256) -> Self {
        Self(hasher.finalize().into())
    }
}

macro_rules! hex_text {
    ($name:ident, $digits:literal, $pattern:literal) => {
        impl fmt::Display for $name {
            fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
                to.write_str(const_hex::Buffer::<{ $digits / 2 }>::new().format(&self.0))
            }
        }

        impl std::str::FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                // The length rules out the `0x` that the decoder allows.
                let bytes = const_hex::decode_to_array(text).ok().filter(|_| text.len() == $digits);
                bytes.map(Self).ok_or(concat!("expected ", $digits, " hex digits"))
            }
        }

        text_in_json!($name, { "type": "string", "pattern": $pattern });
    };
}
hex_text!(Digest, 64, "^[0-9a-f]{64}$");
hex_text!(ShortDigest, 32, "^[0-9a-f]{32}$");

impl fmt::Debug for Digest {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, to)
    }
}

/// Bytes, written as base64.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl fmt::Display for Bytes {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.write_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl std::str::FromStr for Bytes {
    type Err = base64::DecodeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

text_in_json!(Bytes, { "type": "string", "contentEncoding": "base64" });
