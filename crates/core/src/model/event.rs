use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallNo, Digest, Ending, EventNo, RunNo, ShortDigest, Time, is_default, word_enum};

word_enum! {
    /// What an event records.
    #[derive(Default)]
    EventType {
        #[default]
        RunStart = "run.start",
        RunResume = "run.resume",
        RunUpdate = "run.update",
        RunCheckpoint = "run.checkpoint",
        RunInterrupt = "run.interrupt",
        RunCrash = "run.crash",
        RunEnd = "run.end",
        RunForce = "run.force",
        RunTakeover = "run.takeover",
        CallBegin = "call.begin",
        CallHold = "call.hold",
        CallFinish = "call.finish",
        CallDecision = "call.decision",
        CallLoosen = "call.loosen",
        CallRemove = "call.remove",
        CallGone = "call.gone",
        CallDiffers = "call.differs",
        CallDisclose = "call.disclose",
        CallShared = "call.shared",
        CallRedact = "call.redact",
        RunRedact = "run.redact",
        ModelReply = "model.reply",
        JobSecrets = "job.secrets",
        CheckpointPrune = "checkpoint.prune",
        JobPrune = "job.prune",
        JobErase = "job.erase",
        JobImport = "job.import",
    }
}

/// One link of a job's hash chain. Only its payload and the remarks in its detail are ever erased.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Event {
    pub seq: EventNo,
    #[serde(rename = "type")]
    pub kind: EventType,
    pub at: Time,
    pub run: RunNo,
    pub call: Option<CallNo>,
    /// For a call's event, that call's previous event.
    pub caused_by: Option<EventNo>,
    /// A JSON object as text; empty for none.
    pub detail: String,
    /// The state in which it left its call, checkpoint or run.
    pub seal: Option<ShortDigest>,
    pub payload: Option<Payload>,
    pub hash: Digest,
}

/// The value that an event brought: arguments, an outcome, a state or a charter.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Payload {
    pub digest: Digest,
    pub bytes: u64,
    /// A small value whole, or the start of a large one. Absent once erased.
    pub text: Option<String>,
}

impl Payload {
    pub fn is_inline(&self) -> bool {
        self.bytes <= crate::limits::INLINE_BYTES as u64
    }

    /// Only its start and digest were kept.
    pub fn is_cut(&self) -> bool {
        self.bytes > crate::limits::PAYLOAD_BYTES as u64
    }
}

impl Event {
    pub fn new(kind: EventType) -> Self {
        Self { kind, ..Self::default() }
    }

    #[must_use]
    pub fn with(mut self, detail: &impl Serialize) -> Self {
        let text = serde_json::to_string(detail).expect("plain data has a JSON form");
        self.detail = if text == "{}" { String::new() } else { text };
        self
    }

    pub fn detail<T: serde::de::DeserializeOwned>(&self) -> crate::Result<T> {
        serde_json::from_str(if self.detail.is_empty() { "{}" } else { &self.detail })
            .map_err(|cause| crate::Error::damaged(format_args!("event {}: {cause}", self.seq)))
    }

    /// The hash that comes before a job's first event.
    pub fn genesis(job: &str) -> Digest {
        Digest::of_parts(&[b"tool-ledger", job.as_bytes()])
    }

    pub fn hash_after(&self, previous: Digest) -> Digest {
        self.hash_with(previous, &crate::erasure::committed(&self.detail))
    }

    /// Whether it has the hash that follows from that one. Format 1 hashed the detail as it stands.
    pub fn follows(&self, previous: Digest) -> bool {
        self.hash == self.hash_after(previous) || self.hash == self.hash_with(previous, &self.detail)
    }

    fn hash_with(&self, previous: Digest, detail: &str) -> Digest {
        let links = [self.seq.0, self.run.0, self.call.unwrap_or_default().0, self.caused_by.unwrap_or_default().0]
            .map(u32::to_be_bytes);
        Digest::of_parts(&[
            &previous.0,
            <&str>::from(self.kind).as_bytes(),
            links.as_flattened(),
            &self.at.0.to_be_bytes(),
            detail.as_bytes(),
            self.seal.as_ref().map_or(&[], |seal| &seal.0),
            self.payload.as_ref().map_or(&[], |payload| &payload.digest.0),
            &self.payload.as_ref().map_or(0, |payload| payload.bytes).to_be_bytes(),
        ])
    }
}

/// The detail of `call.begin`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BeginDetail {
    pub attempt: u32,
    /// On a later attempt, since the row then holds another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub call_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Option<String>,
    /// The token that asked, through a service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
    /// The digest of those with which the tool acts, if its client gave one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
}

/// Where the traces of a call's `secret_fields` are: in a `job.secrets` event, among the withheld ones.
#[derive(Debug, Serialize, Deserialize)]
pub struct Withheld {
    pub event: EventNo,
    pub positions: Vec<usize>,
}

/// What the details of `call.begin` and `call.hold` both say.
#[derive(Debug, Default, Deserialize)]
pub struct AskDetail {
    pub credentials: Option<String>,
    pub origin: Option<String>,
    pub withheld: Option<Withheld>,
}

/// The detail of `call.finish`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FinishDetail {
    pub attempt: u32,
    pub status: Ending,
    /// A failure that may have acted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: bool,
    /// The call had been cut off first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<super::FileDigest>,
}

/// The detail of `model.reply`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReplyDetail {
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: super::Usage,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost_usd: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Option<String>,
}

/// The detail of `job.prune` and `checkpoint.prune`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PruneDetail {
    /// The last event whose payload or checkpoint it may have erased.
    pub through: EventNo,
    pub by: String,
}

/// The detail of `job.erase`, as far as a check of the chain needs it.
#[derive(Debug, Default, Deserialize)]
pub struct EraseDetail {
    pub payloads: ErasedPayloads,
}

/// The events whose payloads and checkpoints were erased, as ranges that may span events with neither.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ErasedPayloads {
    ranges: Vec<(EventNo, EventNo)>,
    #[serde(skip)]
    may_extend: bool,
}

impl ErasedPayloads {
    /// Events come in their order.
    pub fn add(&mut self, event: EventNo) {
        match self.ranges.last_mut() {
            Some((_, last)) if self.may_extend => *last = event,
            _ => self.ranges.push((event, event)),
        }
        self.may_extend = true;
    }

    /// Notes that the next event keeps what it has.
    pub fn pass_over(&mut self) {
        self.may_extend = false;
    }

    pub fn contains(&self, event: EventNo) -> bool {
        let next = self.ranges.partition_point(|&(_, last)| last < event);
        self.ranges.get(next).is_some_and(|&(first, _)| first <= event)
    }
}
