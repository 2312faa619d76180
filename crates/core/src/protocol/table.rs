//! The one table of operations.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserializer, Serialize};

use super::*;
use crate::model::{Decision, RunView};
use crate::render::summary::Summary;

/// What an operation does to the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Only reads, and masks secrets unless asked to reveal them.
    Read,
    /// Only reads, but returns exact values, which a resuming caller needs.
    ReadExact,
    Write,
    /// Writes working state, which needs no sync of its own on the caller's machine.
    WriteLightly,
    /// Erases or imports history.
    Administer,
}

impl Access {
    pub fn may_share_commit(self) -> bool {
        matches!(self, Self::Write | Self::WriteLightly)
    }

    pub fn only_reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadExact)
    }
}

/// The params of one operation.
pub trait Op: Serialize + DeserializeOwned + JsonSchema + Into<Request> {
    type Reply: Serialize + DeserializeOwned + JsonSchema;
    const METHOD: Method;

    /// Unwraps the reply to a request of this type.
    fn unwrap(reply: Reply) -> Option<Self::Reply>;
}

macro_rules! operations {
    ($($name:literal $op:ident -> $reply:ty, $access:ident, $permission:ident;)*) => {
        /// An operation's name.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        pub enum Method {
            $(#[strum(serialize = $name)] $op),*
        }

        /// Any operation's params.
        #[derive(Debug, Clone, Serialize)]
        #[serde(untagged)]
        pub enum Request {
            $($op(Box<$op>)),*
        }

        /// Any operation's result.
        #[derive(Debug, Clone, Serialize)]
        #[serde(untagged)]
        pub enum Reply {
            $($op(Box<$reply>)),*
        }

        impl Method {
            pub fn access(self) -> Access {
                match self { $(Self::$op => Access::$access),* }
            }

            /// What any request of it needs. Some need more: see [`Role::may_ask`].
            pub fn permission(self) -> Permission {
                match self { $(Self::$op => Permission::$permission),* }
            }

            pub fn parse_params<'de, D: Deserializer<'de>>(self, from: D) -> Result<Request, D::Error> {
                match self { $(Self::$op => serde::Deserialize::deserialize(from).map(Request::$op)),* }
            }

            pub fn parse_reply(self, text: &str) -> serde_json::Result<Reply> {
                match self { $(Self::$op => serde_json::from_str(text).map(Reply::$op)),* }
            }

            /// The schemas of its params and its result.
            pub fn schemas(self, generator: &mut SchemaGenerator) -> (Schema, Schema) {
                match self { $(Self::$op => (<$op>::json_schema(generator), generator.subschema_for::<$reply>())),* }
            }
        }

        impl Request {
            pub fn method(&self) -> Method {
                match self { $(Self::$op(_) => Method::$op),* }
            }
        }

        $(
            impl From<$op> for Request {
                fn from(op: $op) -> Self {
                    Self::$op(Box::new(op))
                }
            }

            impl Op for $op {
                type Reply = $reply;
                const METHOD: Method = Method::$op;

                fn unwrap(reply: Reply) -> Option<$reply> {
                    if let Reply::$op(reply) = reply { Some(*reply) } else { None }
                }
            }
        )*
    };
}

// Name, params -> result, access, permission.
operations! {
    "run.start" RunStart -> Started, Write, RunJobs;
    "run.preview" RunPreview -> Preview, Write, RunJobs;
    "run.update" RunUpdate -> RunView, Write, RunJobs;
    "run.checkpoint" RunCheckpoint -> Checkpointed, Write, RunJobs;
    "run.interrupt" RunInterrupt -> Checkpointed, Write, RunJobs;
    "run.reconcile" RunReconcile -> Reconciled, Write, RunJobs;
    "run.end" RunEnd -> RunView, Write, RunJobs;
    "run.earlier" RunEarlier -> EarlierRuns, Read, Inspect;
    "call.begin" CallBegin -> Begun, Write, RunJobs;
    "call.find" CallFind -> Found, ReadExact, RunJobs;
    "call.attach" CallAttach -> Finished, WriteLightly, RunJobs;
    "call.finish" CallFinish -> Finished, Write, RunJobs;
    "call.release" CallRelease -> Decision, Write, RunJobs;
    "call.recall" CallRecall -> Recalled, Write, RunJobs;
    "call.forget" CallForget -> Forgotten, Write, RunJobs;
    "call.resolve" CallResolve -> Decision, Write, RunJobs;
    "call.wait" CallWait -> Waited, Read, Inspect;
    "call.query" CallQuery -> CallPage, Read, Inspect;
    "call.totals" CallTotals -> Totals, Read, Inspect;
    "decision.query" DecisionQuery -> DecisionPage, Read, Inspect;
    "call.get" CallGet -> CallHistory, Read, Inspect;
    "call.redact" CallRedact -> Redacted, Administer, Operate;
    "model.begin" ModelBegin -> ModelBegun, Write, RunJobs;
    "model.finish" ModelFinish -> ModelFinished, Write, RunJobs;
    "tools.list" ToolsList -> ToolDefinitions, Read, Inspect;
    "tools.call" ToolsCall -> ToolAnswer, Write, RunJobs;
    "job.list" JobList -> JobPage, Read, Inspect;
    "job.get" JobGet -> JobInfo, Read, Inspect;
    "job.events" JobEvents -> EventPage, Read, Inspect;
    "job.packet" JobPacket -> RenderedPacket, Read, Inspect;
    "job.summary" JobSummary -> Summary, Read, Inspect;
    "job.receipts" JobReceipts -> CallPage, Read, Inspect;
    "job.charter" JobCharter -> Relaunch, ReadExact, RunJobs;
    "job.recoverable" JobRecoverable -> RecoverablePage, Read, Inspect;
    "job.outlook" JobOutlook -> Outlook, Read, Inspect;
    "job.claim" JobClaim -> Claimed, Write, RunJobs;
    "job.prune" JobPrune -> Pruned, Administer, Operate;
    "transcript.repair" TranscriptRepair -> Repaired, Read, Inspect;
    "checkpoint.list" CheckpointList -> Checkpoints, Read, Inspect;
    "checkpoint.get" CheckpointGet -> CheckpointShown, Read, Inspect;
    "checkpoint.prune" CheckpointPrune -> CheckpointsPruned, Administer, Operate;
    "blob.put" BlobPut -> BlobStored, WriteLightly, RunJobs;
    "blob.get" BlobGet -> Blob, ReadExact, RunJobs;
    "ledger.hello" LedgerHello -> Versions, Read, Inspect;
    "events.follow" EventsFollow -> Followed, Read, Inspect;
    "ledger.sweep" LedgerSweep -> Swept, Write, RunJobs;
    "notice.lease" NoticeLease -> Leased, Write, Operate;
    "notice.settle" NoticeSettle -> NoticesSettled, Write, Operate;
    "ledger.erase" LedgerErase -> ErasedPage, Administer, Operate;
    "ledger.erasures" LedgerErasures -> Erasures, Read, Inspect;
    "ledger.verify" LedgerVerify -> Verified, Read, Inspect;
}

impl Method {
    /// A typo in the policy stops only these: never the recording of an outcome, nor an auditor.
    pub fn follows_policy(self) -> bool {
        matches!(
            self,
            Self::RunStart
                | Self::RunPreview
                | Self::CallBegin
                | Self::CallFind
                | Self::RunReconcile
                | Self::ModelFinish
                | Self::ToolsCall
        )
    }

    /// These use the policy if it can be read, and go on without it otherwise.
    pub fn consults_policy(self) -> bool {
        matches!(self, Self::CallResolve | Self::CallGet)
    }
}

impl Request {
    /// The run that sends it.
    pub fn run_id(&self) -> Option<&str> {
        Some(match self {
            Self::CallBegin(op) => &op.run_id,
            Self::CallFinish(op) => &op.run_id,
            Self::CallAttach(op) => &op.run_id,
            Self::RunUpdate(op) => &op.run_id,
            Self::RunCheckpoint(op) => &op.run_id,
            Self::RunInterrupt(op) => &op.run_id,
            Self::RunReconcile(op) => &op.run_id,
            Self::RunEnd(op) => &op.run_id,
            Self::CallRecall(op) => &op.run_id,
            Self::CallForget(op) => &op.run_id,
            Self::ModelBegin(op) => &op.run_id,
            Self::ModelFinish(op) => &op.run_id,
            Self::ToolsCall(op) => &op.run_id,
            _ => return None,
        })
    }

    /// The run that sends it, if it begins or finishes a call.
    pub fn calling_run(&self) -> Option<&str> {
        self.run_id().filter(|_| matches!(self, Self::CallBegin(_) | Self::CallFinish(_)))
    }
}
