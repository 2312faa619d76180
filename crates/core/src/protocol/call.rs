//! Beginning, finishing and deciding calls.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Json;
use crate::model::*;
use crate::secrets::Trace;

/// Asks whether a tool may run. On `execute`, the intent is on disk.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallBegin {
    pub run_id: String,
    pub tool: String,
    pub args: Json,
    /// Where a rule names one too, the stricter counts.
    pub effect: Option<Effect>,
    /// The caller's own name for the call, which then is its identity.
    pub key: Option<String>,
    /// The harness's id for the call: a label, never identity.
    pub call_id: Option<String>,
    /// Names the very request, as `REPLY/CALL`: the same origin, tool and arguments are the same call, in any run.
    /// What stands before the last `/` is the same for the calls of one model reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The call inside which this one is made. A replay of that call accounts for this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Key>,
    /// A person follows the conversation, so a stopped command is held only until it is asked for twice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attended: bool,
    /// The caller can ask a person itself. A call that needs approval then gets `execute` with `needs_approval`,
    /// in place of a hold. It counts only for a caller that may approve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub can_prompt: bool,
    /// Calls of other jobs of which the caller was told before it asked again. Going ahead is recorded as its decision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub told_of: Vec<Key>,
    /// Who asks for this call, if not the run's usual caller: `continue` for a model inside a script.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub style: Option<Style>,
    /// It never replays, as suits a build. Its effect defaults to `idempotent`, and it can be neither `once` nor keyed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub always: bool,
    /// Paths of files that the call will write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// The call is a command: `args` holds its `argv`, and its result is what it printed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: bool,
    /// The process that will record the outcome even if the run's owner dies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// For a caller with calls in parallel: how long its client waits for a `diverged` hold to lapse.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait_ms: u32,
}

word_enum! {
    HoldReason { InDoubt, Running, Approval, Diverged }
}

/// The answer to a begin.
#[derive(Debug, Clone, Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(tag = "verdict", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Begun {
    /// Run the tool, then send `call.finish`.
    Execute(Execution),
    /// Do not run it: here is its recorded outcome.
    Replay(Replay),
    /// Do not run it: something must be decided first.
    Hold(Hold),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Execution {
    pub idempotency_key: Key,
    /// Pass it on as the `Idempotency-Key`. It changes only when nothing can have happened under it.
    #[serde(default)]
    pub downstream_key: Key,
    pub effect: Effect,
    pub attempt: u32,
    /// With `can_prompt`: run the tool only if a person agrees, and send the answer with the finish.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_approval: bool,
    /// With `exec`: the traces of its secret fields, to be kept out of output that is sent as bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withhold: Vec<Trace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Replay {
    pub idempotency_key: Key,
    /// The key under which its latest attempt ran.
    #[serde(default)]
    pub downstream_key: Key,
    pub effect: Effect,
    pub status: CallStatus,
    pub finished_at: Time,
    /// The event that holds this outcome.
    #[serde(default)]
    pub event: EventNo,
    #[serde(default, deserialize_with = "null_too", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    #[serde(default, deserialize_with = "null_too", skip_serializing_if = "Option::is_none")]
    pub error: Option<Json>,
    /// Says that it is a replay, and when the call ran. Absent when the request's own origin made the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// The failure may have acted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: bool,
    /// The fields whose new values were not applied, since `key_fields` make this the earlier call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differs: Vec<String>,
    /// It was made under other credentials than the caller's, so it comes with no outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_credentials: bool,
    /// For a command: how much of its stdin it read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// Of the call that must be decided, or that a warning is about.
    pub idempotency_key: Key,
    /// The key under which the latest attempt of that call ran, by which its provider can be asked.
    #[serde(default)]
    pub downstream_key: Key,
    pub status: CallStatus,
    pub reason: HoldReason,
    /// The cause, and the exact way out.
    pub message: String,
}

/// Recorded output files. The client reports those that the call changes, so that they are not drift.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Watch {
    pub workspace: Option<String>,
    pub files: BTreeMap<String, Digest>,
}

impl Begun {
    pub fn verdict(&self) -> &'static str {
        self.into()
    }

    pub fn idempotency_key(&self) -> Key {
        match self {
            Self::Execute(execution) => execution.idempotency_key,
            Self::Replay(replay) => replay.idempotency_key,
            Self::Hold(hold) => hold.idempotency_key,
        }
    }

    pub fn may_lapse(&self) -> bool {
        matches!(self, Self::Hold(hold) if hold.may_lapse())
    }
}

/// By hand, because serde's tagged enums cannot carry exact JSON.
impl<'de> Deserialize<'de> for Begun {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let whole = Json::deserialize(from)?;
        let read = match crate::json::tokens::member(whole.text(), "verdict") {
            Some(r#""execute""#) => whole.read().map(Self::Execute),
            Some(r#""replay""#) => whole.read().map(Self::Replay),
            Some(r#""hold""#) => whole.read().map(Self::Hold),
            _ => return Err(serde::de::Error::custom("the verdict is missing or unknown")),
        };
        read.map_err(|error| serde::de::Error::custom(error.message))
    }
}

impl Replay {
    #[must_use]
    pub fn with_outcome(self, outcome: Outcome) -> Self {
        if self.other_credentials {
            return self;
        }
        let failed = self.status == CallStatus::Failed;
        Self {
            result: outcome.result.or((!failed).then(Json::null)),
            error: outcome.error.or(failed.then(Json::null)),
            ..self
        }
    }
}

impl Hold {
    pub fn new(call: &Call, reason: HoldReason, message: String) -> Self {
        Self {
            idempotency_key: call.key,
            downstream_key: call.downstream_key(),
            status: call.status(),
            reason,
            message,
        }
    }

    /// It ends by itself once the run has asked for the older calls.
    pub fn may_lapse(&self) -> bool {
        self.reason == HoldReason::Diverged && self.status == CallStatus::AwaitingApproval
    }

    /// It needs no decision: the call executes if it is asked for again.
    pub fn is_warning(&self) -> bool {
        self.reason == HoldReason::Diverged && !self.may_lapse()
    }
}

/// Finds the earlier write that a model's begin would mean, where one piece of work is spread over several jobs.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallFind {
    pub tool: String,
    pub args: Json,
    /// The effect if no rule names one.
    pub default_effect: Option<Effect>,
    /// Where to look. Of two calls that count alike, the one in the job named first is found.
    #[serde(default)]
    pub jobs: Vec<String>,
    /// The caller's own live runs of those jobs.
    #[serde(default)]
    pub own_runs: Vec<String>,
    /// With `if_done`: how the caller would start a job that has no live run.
    pub from: Option<String>,
    pub if_done: Option<IfDone>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    /// Equal for requests that would mean the same call. It is for comparing, and is not stored.
    pub identity: Digest,
    pub effect: Effect,
    /// The job that has such a call, and in which to begin this one.
    pub job: Option<String>,
    /// Present if another caller has that job's live run: the hold or replay that takes the place of a begin.
    pub verdict: Option<Begun>,
}

/// Records how an attempt ended. Sending it twice changes nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallFinish {
    pub run_id: String,
    pub idempotency_key: Option<Key>,
    /// In place of the key, if it names one running call.
    pub call_id: Option<String>,
    /// The caller's own word. Give this or `observed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Ending>,
    /// What the caller saw, for the ledger to judge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<Observed>,
    /// Whether whoever asked for the call has this outcome. By default it has, unless the finish is late.
    /// It may be sent again to correct that. For a stopped command, `true` says that its caller knows of the stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered: Option<bool>,
    /// After `needs_approval`: what the person answered, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<bool>,
    /// Defaults to this run's latest.
    pub attempt: Option<u32>,
    pub result: Option<Json>,
    pub error: Option<Json>,
    /// Paths of the files that it wrote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// Its id in the system that it acted on.
    pub external_id: Option<String>,
    pub cost_usd: Option<f64>,
    /// With `failed`: the tool was never launched, so nothing is in doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_started: bool,
    /// What a command read from its stdin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    pub idempotency_key: Key,
    /// The call's status now, which a late finish may have left as it was.
    pub status: CallStatus,
    pub attempt: u32,
    /// The failure may have acted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: bool,
    /// Says so, where the attempt may have acted though it ended badly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

/// Adds to a running call what is learnt only after its begin.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallAttach {
    pub run_id: String,
    pub idempotency_key: Key,
    /// The command's own process. While it lives, the call is waited for.
    pub process: Option<Process>,
    /// For so long, the command counts as alive where its process cannot be seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_s: Option<f64>,
    /// The start of what the command is offered on stdin.
    pub input: Option<Input>,
}

impl From<&Call> for Finished {
    fn from(call: &Call) -> Self {
        Self {
            idempotency_key: call.key,
            status: call.status(),
            attempt: call.attempt,
            unproven: call.state.is_unproven(),
            notice: crate::render::messages::after_finish(call),
        }
    }
}

/// Records a person's or a model's decision about a call.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallResolve {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    pub action: Action,
    /// What was checked, or why.
    pub reason: String,
    /// With `adopt`: what the call gave back. For a command, its stdout as a string.
    pub result: Option<Json>,
    /// The last event that `call.get` showed. The decision is refused if the call has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_event: Option<EventNo>,
    /// Who really decides: a `person` (the default), a `model`, or an `adapter` on its own account.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Decider,
    /// With `adapter`: its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
}

/// Gives a running attempt back, because its tool paused before it acted. The call is then owed,
/// and executes when it is next asked for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRelease {
    pub run_id: String,
    pub idempotency_key: Key,
    pub reason: String,
    /// Its caller has left, so the run may succeed without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub abandoned: bool,
}

/// Says which outcomes of earlier runs the caller still has, because its framework stored them. They count as seen.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRecall {
    pub run_id: String,
    /// Each is a call's `origin`, or the start of one up to a `:`.
    #[serde(default)]
    pub origins: Vec<String>,
    /// For a caller whose calls have no origin: their idempotency keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Key>,
}

/// Says that a model no longer has the results of those writes, as after a compaction, though it knows of them.
/// Repeating one draws its receipt, and no other write draws a warning on its account.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallForget {
    pub run_id: String,
    pub keys: Vec<Key>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Forgotten {
    /// How many of them have succeeded. No other call is changed.
    pub calls: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Recalled {
    /// How many calls this run had not seen before.
    pub calls: u32,
}

/// A null that is present is a value, not an absence.
fn null_too<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}
