//! What harnesses send and are told, in words that they all share.

use std::borrow::Cow;

use ledger_core::json::tokens::{as_text, members};
use ledger_core::model::{CallView, Time};
use ledger_core::{Error, Json, Result};
use serde_json::value::RawValue;

use super::outcome::Outcome;

/// One event's members, each as the JSON text that it came in.
pub struct Input<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Input<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| Error::invalid(why.to_string());
        let value: &RawValue = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| invalid(&format!("it is not JSON ({cause})")))?;
        Self::of(value.get()).ok_or_else(|| invalid(&"it is not a JSON object"))
    }

    pub fn of(object: &'a str) -> Option<Self> {
        members(object).map(|members| Self(members.collect()))
    }

    pub fn raw(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(found, _)| found == name).map(|&(_, value)| value).filter(|&value| value != "null")
    }

    /// Empty unless the member is a string.
    pub fn text(&self, name: &str) -> Cow<'a, str> {
        self.raw(name).and_then(as_text).unwrap_or_default()
    }

    /// Whether this record of a transcript is no older than the call. Some providers give every call the same id.
    pub fn is_since(&self, call: &CallView) -> bool {
        self.json("timestamp").read::<Time>().is_ok_and(|at| at >= call.started_at)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.raw(name) == Some("true")
    }

    pub fn json(&self, name: &str) -> Json {
        self.raw(name).and_then(|value| Json::parse(value).ok()).unwrap_or_default()
    }

    /// The members of a member; none unless it is an object.
    pub fn inner(&self, name: &str) -> Self {
        self.raw(name).and_then(Self::of).unwrap_or(Self(Vec::new()))
    }

    pub fn tool_use(&self) -> Option<ToolUse<'a>> {
        let given = |name| Some(self.text(name)).filter(|text| !text.is_empty());
        Some(ToolUse {
            tool: given("tool_name")?,
            input: self.raw("tool_input").unwrap_or("{}"),
            id: given("tool_use_id"),
            within: given("agent_id").map(|id| Within::Agent(id.into_owned())),
        })
    }
}

#[derive(Clone)]
pub struct ToolUse<'a> {
    pub tool: Cow<'a, str>,
    pub input: &'a str,
    pub id: Option<Cow<'a, str>>,
    pub within: Option<Within>,
}

/// A larger piece of work. The harness keeps the results of its calls only once all of it has ended.
#[derive(Clone)]
pub enum Within {
    Agent(String),
    Script,
}

pub enum Event<'a> {
    Start {
        resumed: bool,
    },
    Compacted,
    /// The person has spoken, so the last turn is over.
    Prompt,
    Before(ToolUse<'a>),
    After(ToolUse<'a>, Outcome),
    /// Word of calls by their ids, which counts for those that have no outcome yet.
    BatchEnded {
        calls: Vec<(String, Outcome)>,
        stored: bool,
    },
    BackgroundEnded(Vec<(String, Outcome)>),
    AgentStarted(String),
    AgentEnded(String),
    Interrupted,
    /// The model means to end its turn. `idle` says, where the harness does, whether no other work goes on.
    Stop {
        idle: Option<bool>,
        may_block: bool,
    },
    /// `by_person` where the harness says that it was no signal.
    End {
        by_person: bool,
    },
    /// One that says nothing that the hook needs.
    Other,
}

impl<'a> Event<'a> {
    pub fn tool_use(&self) -> Option<&ToolUse<'a>> {
        match self {
            Self::Before(call) | Self::After(call, _) => Some(call),
            _ => None,
        }
    }

    /// The events that all harnesses which have them name and shape alike. `None` if a tool's event names no tool.
    pub fn common(input: &Input<'a>) -> Option<Self> {
        Some(match &*input.text("hook_event_name") {
            "SessionStart" => match &*input.text("source") {
                "compact" => Self::Compacted,
                source => Self::Start { resumed: source == "resume" },
            },
            "UserPromptSubmit" if input.raw("agent_id").is_some() => Self::Other,
            "UserPromptSubmit" | "BeforeAgent" => Self::Prompt,
            "PreToolUse" | "BeforeTool" => Self::Before(input.tool_use()?),
            "SubagentStart" => Self::AgentStarted(input.text("agent_id").into_owned()),
            "SubagentStop" => Self::AgentEnded(input.text("agent_id").into_owned()),
            "Stop" | "AfterAgent" => Self::Stop {
                idle: input
                    .raw("background_tasks")
                    .and_then(ledger_core::json::tokens::elements)
                    .map(|t| t.count() == 0),
                may_block: !input.is_true("stop_hook_active"),
            },
            "SessionEnd" => Self::End {
                by_person: matches!(&*input.text("reason"), "prompt_input_exit" | "clear" | "logout" | "resume"),
            },
            _ => Self::Other,
        })
    }
}

pub enum Reply {
    /// The call does not run, and the model is told why.
    Deny(String),
    /// The call runs only if the person agrees.
    Ask(String),
    /// The call runs with no permission prompt.
    Grant,
    /// For the model.
    Context(String),
    /// The turn goes on with this message.
    Remind(String),
    /// For the person.
    Warn(String),
}

impl Reply {
    /// Nothing if there is nothing to tell.
    pub fn context(texts: impl IntoIterator<Item = String>) -> Option<Self> {
        let texts: Vec<String> = texts.into_iter().collect();
        (!texts.is_empty()).then(|| Self::Context(texts.join("\n\n")))
    }
}
