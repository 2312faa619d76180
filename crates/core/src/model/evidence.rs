//! What only the caller's machine can know.
//!
//! An operation that lacks such a fact changes nothing and answers with [`Need`]s. The client
//! finds out, outside any transaction, and sends the request again with the [`Evidence`].

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallView, Content, Digest, Input, Key, Time, is_default, word_enum};
use crate::secrets::Trace;

/// One process, exactly: a later one with the same pid is another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Process {
    pub host: String,
    /// Stays the same across reboots, and is empty where the machine has no such id.
    pub machine: String,
    /// The kernel's boot id.
    pub boot: String,
    pub namespace: u64,
    pub pid: u32,
    /// Its start time, in the kernel's own unit.
    pub started: u64,
    /// The lock that it holds beside the ledger, which shows it alive across containers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lock: Option<u32>,
}

word_enum! {
    Liveness { Alive, Dead, Unknown }
}

word_enum! {
    /// Whether a probe found that the call happened.
    ProbeAnswer { Yes, No, CannotTell }
}

/// A fact to find out.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Liveness(Process),
    /// Run the probe of that name or shell line on the call.
    Probe {
        probe: String,
        call: Box<CallView>,
        asked_at: Time,
    },
    /// Digest these files; with `store`, also put their chunks.
    Files {
        workspace: Option<String>,
        paths: Vec<String>,
        store: bool,
        /// Put no chunk of a file or folder that holds one of these.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        withhold: Vec<Trace>,
    },
    /// Compare the start of stdin with this.
    Input(Input),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProbeReport {
    pub idempotency_key: Key,
    pub attempt: u32,
    /// Copied from the need.
    pub asked_at: Time,
    pub answer: ProbeAnswer,
    /// With `yes`: the result, as JSON or else as text.
    #[serde(default)]
    pub output: String,
}

/// What the client has found out for one request.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Evidence {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<(Process, Liveness)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<ProbeReport>,
    /// Null where there is no such file.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, Option<Content>>,
    /// Whether stdin starts with each input.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<(Input, bool)>,
    /// Recorded output files that changed while the call ran, with the digest each had before.
    #[serde(skip_serializing_if = "is_default")]
    pub touched: BTreeMap<String, Digest>,
}
