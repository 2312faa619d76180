//! Who may ask for what. A service asks with its caller's role; a job, a hook and the proxy ask as an agent.

use super::{Method, Request};
use crate::model::{Action, word_enum};

word_enum! {
    /// What a token's holder may do.
    Role { Agent, Operator, Auditor }
}

/// What an operation needs of its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    /// To read the record, with its secrets masked.
    Inspect,
    /// To run jobs, read back exactly what they stored, and settle their calls.
    RunJobs,
    /// To approve, force, reveal, erase or copy.
    Operate,
}

impl Role {
    pub fn has(self, permission: Permission) -> bool {
        match permission {
            Permission::Inspect => true,
            Permission::RunJobs => self != Self::Auditor,
            Permission::Operate => self == Self::Operator,
        }
    }

    pub fn may_decide(self, action: Action) -> bool {
        self.has(match action {
            Action::Approve | Action::Deny | Action::Same | Action::Gone => Permission::Operate,
            _ => Permission::RunJobs,
        })
    }

    pub fn may_reveal(self) -> bool {
        self.has(Permission::Operate)
    }

    /// The error is what this role may not do, in words that follow "may not".
    pub fn may_ask(self, request: &Request) -> Result<(), String> {
        let method = request.method();
        let refused = match request {
            _ if !self.has(method.permission()) => &format!("call {method}"),
            Request::RunStart(start) if start.force && !self.has(Permission::Operate) => "force a start",
            Request::RunPreview(op) if op.start.force && !self.has(Permission::Operate) => "force a start",
            Request::CallResolve(resolve) if !self.may_decide(resolve.action) => "decide a call that awaits approval",
            _ if reveals(request) && !self.may_reveal() => "reveal secrets",
            _ => return Ok(()),
        };
        Err(refused.to_owned())
    }
}

impl Method {
    /// Whether a token that is tied to jobs may call it. A new operation is closed to such tokens until it is listed.
    pub fn serves_tenants(self) -> bool {
        use Method::*;
        matches!(
            self,
            RunStart
                | RunPreview
                | RunUpdate
                | RunCheckpoint
                | RunInterrupt
                | RunReconcile
                | RunEnd
                | RunEarlier
                | CallBegin
                | CallFind
                | CallAttach
                | CallFinish
                | CallRelease
                | CallRecall
                | CallForget
                | CallResolve
                | CallWait
                | CallQuery
                | CallTotals
                | DecisionQuery
                | CallGet
                | CallRedact
                | ModelBegin
                | ModelFinish
                | ToolsList
                | ToolsCall
                | JobList
                | JobGet
                | JobEvents
                | JobPacket
                | JobSummary
                | JobReceipts
                | JobCharter
                | JobRecoverable
                | JobOutlook
                | JobClaim
                | JobPrune
                | TranscriptRepair
                | CheckpointList
                | CheckpointGet
                | CheckpointPrune
                | BlobPut
                | BlobGet
                | LedgerHello
                | EventsFollow
                | LedgerSweep
                | LedgerErase
                | LedgerErasures
                | LedgerVerify
        )
    }
}

pub(super) fn reveals(request: &Request) -> bool {
    match request {
        Request::CallQuery(op) => op.reveal,
        Request::CallTotals(op) => op.filter.reveal,
        Request::DecisionQuery(op) => op.reveal,
        Request::CallGet(op) => op.reveal,
        Request::JobList(op) => op.reveal,
        Request::JobGet(op) => op.reveal,
        Request::JobPacket(op) => op.reveal,
        Request::CheckpointGet(op) => op.reveal,
        Request::TranscriptRepair(op) => op.reveal,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use strum::VariantArray;

    use super::*;
    use crate::Json;
    use crate::protocol::{Access, Envelope};

    fn request(method: Method, params: &Value) -> Request {
        Envelope::parse(method.into(), Json::plain(params).read().unwrap()).unwrap().request
    }

    fn allowed(request: &Request) -> Vec<Role> {
        Role::VARIANTS.iter().copied().filter(|role| role.may_ask(request).is_ok()).collect()
    }

    #[test]
    fn an_auditor_changes_nothing_and_only_an_operator_erases() {
        for method in Method::VARIANTS {
            assert_eq!(Role::Auditor.has(method.permission()), method.access() == Access::Read, "{method}");
            assert!(method.access() != Access::Administer || !Role::Agent.has(method.permission()), "{method}");
        }
    }

    #[test]
    fn an_agent_settles_calls_but_decides_none_that_awaits_approval() {
        let decide = |action| {
            allowed(&request(Method::CallResolve, &json!({ "idempotency_key": "3f", "action": action, "reason": "x" })))
        };
        for action in ["approve", "deny", "same", "gone"] {
            assert_eq!(decide(action), [Role::Operator]);
        }
        for action in ["adopt", "rerun", "fail", "skip", "invalidate"] {
            assert_eq!(decide(action), [Role::Agent, Role::Operator]);
        }
    }

    /// So that an operation which gains `reveal` or `force` cannot be forgotten here.
    #[test]
    fn every_reveal_and_force_in_the_table_needs_an_operator() {
        let mut guarded = 0;
        for method in Method::VARIANTS {
            let schema = method.schemas(&mut schemars::SchemaGenerator::default()).0.to_value();
            for flag in ["reveal", "force"].into_iter().filter(|flag| schema["properties"].get(flag).is_some()) {
                let required = schema["required"].as_array().into_iter().flatten();
                let sample = |name| match name {
                    "format" => json!("openai"),
                    "messages" => json!([]),
                    _ => json!("x"),
                };
                let mut params: Value = required.filter_map(Value::as_str).map(|name| (name, sample(name))).collect();
                params[flag] = json!(true);
                assert_eq!(allowed(&request(*method, &params)), [Role::Operator], "{method} with {flag}");
                guarded += 1;
            }
        }
        assert!(guarded >= 6);
    }
}
