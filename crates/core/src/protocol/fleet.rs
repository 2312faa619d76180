//! Waiting for decisions, following all jobs' events, and recovering jobs unattended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

/// Answers when the call is decided, or the time is up. It also answers, undecided, when a running call falls in
/// doubt or the `lifts_at` of one in doubt comes: asking for the call again then runs its probe.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallWait {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    #[serde(default)]
    pub wait_ms: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Waited {
    /// It is no longer running, in doubt or awaiting approval.
    pub decided: bool,
    /// It is worth asking for again: it is decided, or that would run its probe.
    #[serde(default)]
    pub ask_again: bool,
    pub status: CallStatus,
    pub decision: Option<Decision>,
    /// When it may lift with no decision: its approval expires, or its probe's "no" counts.
    pub lifts_at: Option<Time>,
}

/// The events of all jobs. Each job's come in order, and following the cursor never skips one.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventsFollow {
    /// From an earlier answer, or `now`. The default is the ledger's start.
    pub cursor: Option<String>,
    pub types: Vec<EventType>,
    pub job: Option<String>,
    pub limit: Option<u32>,
    /// How long to wait if there is no event yet.
    pub wait_ms: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Followed {
    pub events: Vec<JobEvent>,
    pub next_cursor: String,
    /// No later event was there.
    pub caught_up: bool,
}

/// An event, with the job that it belongs to.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct JobEvent {
    pub job: String,
    #[serde(flatten)]
    pub event: EventView,
}

/// By hand, because serde's `flatten` cannot carry exact JSON.
impl<'de> Deserialize<'de> for JobEvent {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Named {
            job: String,
        }
        let whole = crate::Json::deserialize(from)?;
        let both = whole.read::<Named>().and_then(|named| Ok(Self { job: named.job, event: whole.read()? }));
        both.map_err(|error| serde::de::Error::custom(error.message))
    }
}

/// Records the crashes that nobody has noticed, and denies the approvals that have expired.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerSweep {
    /// A lapsed lease alone is not taken for a crash, as after an outage in which nobody could renew one.
    pub spare_leases: bool,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Swept {
    pub crashed: u32,
    pub expired: u32,
    pub next_cursor: Option<String>,
}

/// Lists the turns that crashed or whose holds are settled, and that nobody has claimed. Longest due first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobRecoverable {
    pub by: RecoveredBy,
    /// Only jobs that have all of these.
    #[serde(default)]
    pub labels: Labels,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RecoverablePage {
    pub runs: Vec<Recoverable>,
    pub next_cursor: Option<String>,
    /// When the next one that is backing off falls due.
    pub next_due_at: Option<Time>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Recoverable {
    pub job: String,
    /// The turn's last run.
    pub run_id: String,
    pub turn: Option<String>,
    pub cause: StopCause,
    pub workspace: Option<String>,
    /// How often it has been claimed with no run following.
    pub claims: u32,
}

/// Says whether anything will resume the job.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobOutlook {
    pub job: String,
    /// A run of the turn that is meant, such as a call's. The default is the latest.
    #[serde(default)]
    pub run_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Outlook {
    pub next: Prospect,
    /// The same for a person, with what to do about it.
    pub message: String,
}

/// Takes a recoverable turn for this worker, which then resumes it. Of several that try, one succeeds;
/// the others get `wrong_status`. If no run follows, it falls due again later, up to five times.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobClaim {
    pub run_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Claimed {
    pub run: RunView,
    pub cause: StopCause,
    pub workspace: Option<String>,
    pub labels: Labels,
    /// What the run was started with, exactly: its `input` or its command, its goal and its config.
    pub charter: Charter,
}
