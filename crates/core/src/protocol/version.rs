//! Which version of the protocol the two sides speak.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result};

/// It rises when a caller may rely on something that the version before would refuse or pass over.
/// Every earlier version is still served. The first had no way to say so.
pub const PROTOCOL: u32 = 2;

/// Asks which versions the ledger has.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LedgerHello {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Versions {
    /// The latest version of the protocol that it serves.
    pub protocol: u32,
    /// Its release of tool-ledger.
    pub release: String,
    /// Whether it is encrypted at rest. Its clients then write no report files.
    #[serde(default)]
    pub encrypted: bool,
}

impl Versions {
    pub fn own(encrypted: bool) -> Self {
        Self { encrypted, protocol: PROTOCOL, release: env!("CARGO_PKG_VERSION").to_owned() }
    }
}

/// `needed` is the text of a request's member `protocol`.
pub(super) fn check_protocol(needed: &str) -> Result<()> {
    match serde_json::from_str::<Option<u32>>(needed) {
        Ok(None | Some(1..=PROTOCOL)) => Ok(()),
        Ok(Some(0)) | Err(_) => Err(Error::invalid("`protocol` must be a whole number, 1 or more")),
        Ok(Some(needed)) => Err(protocol_mismatch("this ledger", PROTOCOL, needed)),
    }
}

/// The refusal of a caller that is newer than `ledger`.
pub fn protocol_mismatch(ledger: &str, served: u32, needed: u32) -> Error {
    Error::new(Code::ProtocolMismatch, format!("the client needs protocol {needed}, but {ledger} speaks {served}"))
        .hint("upgrade tool-ledger where the ledger is served; nothing was changed")
}
