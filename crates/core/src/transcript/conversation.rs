//! The tool calls of a conversation, each with the result that it already has.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use super::answer::lacks_outcome;
use super::formats::{self, Format};
use super::object::Object;
use crate::json::tokens::{as_text, depth};
use crate::limits::ARGUMENT_DEPTH;
use crate::protocol::TranscriptFormat;
use crate::{Json, Result};

/// Where a provider wants a call's result.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Placement {
    /// A message of its own, among those straight after the call.
    #[default]
    Message,
    /// An item of its own, anywhere after the call.
    Item,
    /// A part at the start of the next message, which is the user's.
    OpensUserMessage,
    /// A part of the next message, which has all the turn's results in the order of its calls.
    InOrder,
    /// A part of one of the tool messages straight after the call.
    InToolMessage,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    User,
    /// It holds results, and is nobody's words.
    Tool,
    #[default]
    Other,
}

/// A message's index and, unless the whole message is meant, the index of one of its parts.
pub(super) type Place = (usize, Option<usize>);

/// What a format finds in one message.
#[derive(Default)]
pub(super) struct Message<'a> {
    pub object: Object<'a>,
    pub role: Role,
    pub parts: Vec<Object<'a>>,
    pub calls: Vec<Asked<'a>>,
    pub results: Vec<Given<'a>>,
    /// Neighbours that both have this are pieces of one reply.
    pub is_piece: bool,
    /// It stands for an item that the provider keeps, which may be a call.
    pub is_reference: bool,
}

/// A result that the conversation has.
#[derive(Default)]
pub(super) struct Given<'a> {
    pub id: Option<Cow<'a, str>>,
    /// Only where the format matches results by it.
    pub tool: Option<Cow<'a, str>>,
    pub part: Option<usize>,
}

/// Where a call stands with its framework's own approvals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Approval {
    /// The framework will itself run or refuse it when the conversation goes on.
    Underway,
    Refused,
}

/// A call that the model asked for.
#[derive(Default)]
pub struct Asked<'a> {
    pub(super) id: Option<String>,
    pub(super) tool: String,
    /// JSON text.
    pub(super) args: String,
    /// The JSON text of its id, or `null`.
    pub(super) quoted_id: &'a str,
    pub(super) placement: Placement,
    /// The provider defines the tool and gives it no name, so the record may have it under any.
    pub(super) is_built_in: bool,
    /// The provider runs it, and so gives its result.
    pub(super) is_hosted: bool,
    pub(super) approval: Option<Approval>,
    /// Where the answer to its approval stands.
    pub(super) approval_at: Option<Place>,
    pub(super) message: usize,
    pub(super) part: Option<usize>,
    /// The first message of its reply.
    pub(super) turn: usize,
    pub(super) result: Option<Place>,
}

impl<'a> Asked<'a> {
    /// `id` and `args` are JSON text.
    pub(super) fn new(id: Option<&'a str>, tool: Option<Cow<str>>, args: Option<&str>) -> Self {
        Self {
            id: id.and_then(as_text).map(Into::into),
            quoted_id: id.unwrap_or("null"),
            tool: tool.unwrap_or_default().into_owned(),
            args: arguments(args.unwrap_or("{}")),
            ..Self::default()
        }
    }

    /// For the formats in which a result can only name its call by an id.
    pub(super) fn identified(self) -> Result<Self, String> {
        if self.id.is_none() { Err("it has a tool call without an id".to_owned()) } else { Ok(self) }
    }

    /// Whether it still needs a result.
    pub fn is_open(&self) -> bool {
        self.result.is_none() && !self.is_hosted
    }
}

/// Arguments often come as JSON inside a string, which a model may have left unfinished.
fn arguments(given: &str) -> String {
    let args = match as_text(given) {
        Some(text) if text.trim().is_empty() => "{}".to_owned(),
        Some(text) => Json::parse(text).map_or(given.to_owned(), |parsed| parsed.text().to_owned()),
        None => given.to_owned(),
    };
    // No call with such arguments can have begun, and they have no canonical form.
    if depth(&args) > ARGUMENT_DEPTH { Json::string(&args).text().to_owned() } else { args }
}

/// The calls that a result can still answer, under one id or tool. Those recur, so only the latest turn's count.
#[derive(Default)]
struct Waiting {
    turn: usize,
    calls: VecDeque<usize>,
    answered: Option<usize>,
}

#[derive(PartialEq, Eq, Hash)]
enum Label {
    Id(String),
    Tool(String),
    ToolWithoutId(String),
}

pub struct Conversation<'a> {
    pub calls: Vec<Asked<'a>>,
    pub(super) format: &'static dyn Format,
    pub(super) given: &'a [Json],
    pub(super) messages: Vec<Message<'a>>,
    /// The results that have no call, or whose call has another.
    pub(super) surplus: Vec<Place>,
    waiting: HashMap<Label, Waiting>,
}

impl<'a> Conversation<'a> {
    pub fn read(name: TranscriptFormat, given: &'a [Json]) -> Result<Self> {
        let mut conversation = Self {
            calls: Vec::new(),
            format: formats::named(name),
            given,
            messages: Vec::with_capacity(given.len()),
            surplus: Vec::new(),
            waiting: HashMap::new(),
        };
        let mut turn = 0;
        let mut has_references = false;
        for at in 0..given.len() {
            let mut message = formats::read(name, given, at)?;
            if !(message.is_piece && conversation.messages.last().is_some_and(|last| last.is_piece)) {
                turn = at;
            }
            has_references |= message.is_reference;
            let calls = std::mem::take(&mut message.calls);
            conversation.messages.push(message);
            for call in calls {
                conversation.ask(Asked { message: at, turn, ..call });
            }
            for index in 0..conversation.messages[at].results.len() {
                conversation.give(at, index, has_references);
            }
        }
        conversation.format.review(&conversation.messages, &mut conversation.calls);
        Ok(conversation)
    }

    pub(super) fn text_at(&self, (message, part): Place) -> &'a str {
        let message = &self.messages[message];
        part.map_or(message.object.json, |part| message.parts[part].json)
    }

    fn ask(&mut self, call: Asked<'a>) {
        let own = call.id.clone().map_or_else(|| Label::ToolWithoutId(call.tool.clone()), Label::Id);
        for label in [own, Label::Tool(call.tool.clone())] {
            let waiting = self.waiting.entry(label).or_default();
            if waiting.turn != call.turn {
                *waiting = Waiting { turn: call.turn, ..Waiting::default() };
            }
            waiting.calls.push_back(self.calls.len());
        }
        self.calls.push(call);
    }

    /// Gives a message's result to its call, or marks it as surplus.
    fn give(&mut self, at: usize, index: usize, has_references: bool) {
        let result = &self.messages[at].results[index];
        let place = (at, result.part);
        let id = result.id.as_deref().map(|id| Label::Id(id.to_owned()));
        let label = match (id, result.tool.as_deref()) {
            // A harness may invent an id for the result of a call that had none.
            (Some(id), Some(tool)) if !self.waiting.contains_key(&id) => Label::ToolWithoutId(tool.to_owned()),
            (Some(id), _) => id,
            (None, Some(tool)) => Label::Tool(tool.to_owned()),
            (None, None) => return self.surplus.push(place),
        };
        let Some(waiting) = self.waiting.get_mut(&label) else {
            if has_references {
                self.waiting.insert(label, Waiting::default());
            } else {
                self.surplus.push(place);
            }
            return;
        };
        while let Some(call) = waiting.calls.pop_front() {
            if self.calls[call].result.is_none() {
                self.calls[call].result = Some(place);
                waiting.answered = Some(call);
                return;
            }
        }
        // The first result stays, unless an earlier repair wrote it before the call had an outcome.
        let first = waiting.answered.take().and_then(|call| Some((call, self.calls[call].result?)));
        match first.filter(|&(_, first)| lacks_outcome(self.text_at(first))) {
            Some((call, first)) => {
                self.calls[call].result = Some(place);
                self.waiting.insert(label, Waiting { answered: Some(call), ..Waiting::default() });
                self.surplus.push(first);
            }
            None => self.surplus.push(place),
        }
    }
}
