//! Finds the tool calls in a provider's messages, and gives each its one result in its place.
//!
//! It works on JSON text, so whatever it does not touch stays exactly as it was.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::json;

use ledger_core::json::tokens::{as_text, elements, member, members};
use ledger_core::protocol::TranscriptFormat;
use ledger_core::{Error, Json, Result};

/// How a call is written, which decides the shape and place of its result.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// `tool_use`: a `tool_result` block that opens the next message.
    Block,
    /// `tool_calls`: a `tool` message straight after.
    Chat,
    /// A Responses item: an item of this type, anywhere after.
    Item(&'static str),
}

/// A message's index, and a block's index within it.
type Place = (usize, usize);

/// A call that the model asked for.
pub struct Asked<'a> {
    pub id: String,
    pub tool: String,
    /// JSON text.
    pub args: String,
    quoted_id: &'a str,
    shape: Shape,
    message: usize,
    result: Option<(Place, &'a str)>,
}

impl Asked<'_> {
    pub fn is_open(&self) -> bool {
        self.result.is_none()
    }

    fn result_saying(&self, answer: &ToolResult) -> String {
        let (id, text) = (self.quoted_id, json!(answer.text));
        match self.shape {
            Shape::Block => {
                let is_error = answer.is_error;
                format!(r#"{{"type":"tool_result","tool_use_id":{id},"content":{text},"is_error":{is_error}}}"#)
            }
            Shape::Chat => format!(r#"{{"role":"tool","tool_call_id":{id},"content":{text}}}"#),
            Shape::Item(kind) => format!(r#"{{"type":"{kind}","call_id":{id},"output":{text}}}"#),
        }
    }
}

/// What an open call is told.
pub struct ToolResult {
    pub text: String,
    pub is_error: bool,
}

pub struct Conversation<'a> {
    messages: Vec<&'a str>,
    pub calls: Vec<Asked<'a>>,
    /// By id, the calls that a result can still answer. Ids recur, so only the latest turn's count.
    waiting: HashMap<String, VecDeque<usize>>,
}

fn text_of(object: &str, name: &str) -> Option<String> {
    member(object, name).and_then(as_text).map(Into::into)
}

fn is(object: &str, name: &str, word: &str) -> bool {
    text_of(object, name).is_some_and(|text| text == word)
}

fn list<'a>(object: &'a str, name: &str) -> Vec<&'a str> {
    member(object, name).and_then(elements).into_iter().flatten().collect()
}

/// The type of the item that answers a Responses call.
fn output_type(item: &str) -> Option<&'static str> {
    match text_of(item, "type")?.as_str() {
        "function_call" => Some("function_call_output"),
        "custom_tool_call" => Some("custom_tool_call_output"),
        _ => None,
    }
}

fn is_output(item: &str) -> bool {
    matches!(text_of(item, "type").as_deref(), Some("function_call_output" | "custom_tool_call_output"))
}

/// OpenAI sends arguments as JSON inside a string, which a model may have left unfinished.
fn arguments(call: &str) -> String {
    let given = member(call, "arguments").or(member(call, "input")).unwrap_or("{}");
    match as_text(given) {
        Some(text) if text.trim().is_empty() => "{}".to_owned(),
        Some(text) => Json::parse(text).map_or(given.to_owned(), |parsed| parsed.text().to_owned()),
        None => given.to_owned(),
    }
}

impl<'a> Conversation<'a> {
    pub fn read(format: TranscriptFormat, messages: &'a [Json]) -> Result<Self> {
        let messages: Vec<&str> = messages.iter().map(Json::text).collect();
        let mut conversation = Self { messages: messages.clone(), calls: Vec::new(), waiting: HashMap::new() };
        let mut turn = 0;
        for (at, &message) in messages.iter().enumerate() {
            let fault = |what: &str| Error::invalid(format!("`messages[{at}]` {what}"));
            if member(message, "role").or(member(message, "type")).is_none() {
                return Err(fault("is not a message: that is an object with a `role` or a `type`"));
            }
            // Responses has an item for each call, so one turn's calls span several.
            if at == 0 || output_type(message).and(output_type(messages[at - 1])).is_none() {
                turn = at;
            }
            let before = conversation.calls.len();
            conversation.read_message(at, turn).ok_or_else(|| fault("has a tool call without an id"))?;
            let foreign = |call: &Asked| (call.shape == Shape::Block) != (format == TranscriptFormat::Anthropic);
            if conversation.calls[before..].iter().any(foreign) {
                return Err(fault(&format!("has a tool call that is not in the format `{format}`"))
                    .hint("`anthropic` has `tool_use` blocks; `openai` has `tool_calls` or `function_call` items"));
            }
        }
        Ok(conversation)
    }

    fn read_message(&mut self, at: usize, turn: usize) -> Option<()> {
        let message = self.messages[at];
        for (index, block) in list(message, "content").into_iter().enumerate() {
            if is(block, "type", "tool_use") {
                self.ask(member(block, "id")?, block, Shape::Block, at, turn)?;
            } else if is(block, "type", "tool_result") {
                self.answer(text_of(block, "tool_use_id"), (at, index), block);
            }
        }
        for call in list(message, "tool_calls") {
            let body = member(call, "function").or(member(call, "custom")).unwrap_or(call);
            self.ask(member(call, "id")?, body, Shape::Chat, at, turn)?;
        }
        if let Some(kind) = output_type(message) {
            self.ask(member(message, "call_id")?, message, Shape::Item(kind), at, turn)?;
        } else if is_output(message) {
            self.answer(text_of(message, "call_id"), (at, 0), message);
        } else if is(message, "role", "tool") {
            self.answer(text_of(message, "tool_call_id"), (at, 0), message);
        }
        Some(())
    }

    fn ask(&mut self, quoted_id: &'a str, body: &str, shape: Shape, message: usize, turn: usize) -> Option<()> {
        let id = as_text(quoted_id)?.into_owned();
        let waiting = self.waiting.entry(id.clone()).or_default();
        if waiting.back().is_some_and(|&older| self.calls[older].message < turn) {
            waiting.clear();
        }
        waiting.push_back(self.calls.len());
        let tool = text_of(body, "name").unwrap_or_default();
        self.calls.push(Asked { id, tool, args: arguments(body), quoted_id, shape, message, result: None });
        Some(())
    }

    fn answer(&mut self, id: Option<String>, place: Place, text: &'a str) {
        if let Some(call) = id.and_then(|id| self.waiting.get_mut(&id)?.pop_front()) {
            self.calls[call].result = Some((place, text));
        }
    }

    /// The first place, after the message `at` with its calls, that holds neither a result nor a call of its turn.
    fn end_of_results(&self, at: usize, shape: Shape) -> Place {
        let after = &self.messages[at + 1..];
        let run = |items: &[&str], fits: &dyn Fn(&str) -> bool| items.iter().take_while(|item| fits(item)).count();
        match shape {
            Shape::Block => {
                let next = after.first().filter(|next| is(next, "role", "user"));
                let blocks = next.map(|next| list(next, "content")).unwrap_or_default();
                (at + 1, run(&blocks, &|block| is(block, "type", "tool_result")))
            }
            Shape::Chat => (at + 1 + run(after, &|message| is(message, "role", "tool")), 0),
            Shape::Item(_) => (at + 1 + run(after, &is_output), 0),
        }
    }

    /// The messages with one result for each call. `answers` has one for each open call, in order.
    pub fn repaired(&self, answers: Vec<ToolResult>) -> Vec<Json> {
        let (mut answers, mut edits) = (answers.into_iter(), Edits::default());
        let same_turn = |a: &Asked, b: &Asked| {
            a.message == b.message
                || matches!((a.shape, b.shape), (Shape::Item(_), Shape::Item(_))) && a.message + 1 == b.message
        };
        for turn in self.calls.chunk_by(same_turn) {
            let last = &turn[turn.len() - 1];
            let end = self.end_of_results(last.message, last.shape);
            for call in turn {
                let result = match call.result {
                    Some((place, _)) if place < end || matches!(call.shape, Shape::Item(_)) => continue,
                    Some((place, text)) => {
                        edits.moved.insert(place);
                        text.to_owned()
                    }
                    None => call.result_saying(&answers.next().expect("each open call has an answer")),
                };
                let added = if call.shape == Shape::Block { &mut edits.blocks } else { &mut edits.messages };
                added.entry(end.0).or_default().push(result);
            }
        }
        let texts = (0..=self.messages.len()).flat_map(|at| edits.at(at, self.messages.get(at).copied()));
        texts.map(|text| Json::parse(text).expect("made of valid values")).collect()
    }
}

/// By message index: what goes before a message, what goes into it, and what leaves.
#[derive(Default)]
struct Edits {
    messages: HashMap<usize, Vec<String>>,
    blocks: HashMap<usize, Vec<String>>,
    moved: HashSet<Place>,
}

impl Edits {
    /// What stands in the place of that message; `None` is the end of the conversation.
    fn at(&mut self, at: usize, message: Option<&str>) -> Vec<String> {
        let mut texts = self.messages.remove(&at).unwrap_or_default();
        let mut added = self.blocks.remove(&at).unwrap_or_default();
        if !added.is_empty() && !message.is_some_and(|message| is(message, "role", "user")) {
            texts.push(with_content(r#"{"role":"user"}"#, &std::mem::take(&mut added)));
        }
        let Some(message) = message else { return texts };
        if is(message, "role", "tool") {
            texts.extend((!self.moved.contains(&(at, 0))).then(|| message.to_owned()));
            return texts;
        }
        let given = list(message, "content");
        let kept = given.iter().enumerate().filter(|(index, _)| !self.moved.contains(&(at, *index)));
        let mut blocks: Vec<String> = kept.map(|(_, &block)| block.to_owned()).collect();
        if added.is_empty() && blocks.len() == given.len() {
            texts.push(message.to_owned());
            return texts;
        }
        // The provider refuses a text block that is blank.
        let text = member(message, "content").filter(|text| as_text(text).is_some_and(|text| !text.trim().is_empty()));
        blocks.extend(text.map(|text| format!(r#"{{"type":"text","text":{text}}}"#)));
        let results = given.iter().enumerate();
        let leading = results.take_while(|(_, block)| is(block, "type", "tool_result"));
        let leading = leading.filter(|(index, _)| !self.moved.contains(&(at, *index))).count();
        blocks.splice(leading..leading, added);
        texts.extend((!blocks.is_empty()).then(|| with_content(message, &blocks)));
        texts
    }
}

fn with_content(message: &str, blocks: &[String]) -> String {
    let others = members(message).into_iter().flatten().filter(|(name, _)| name != "content");
    let others: String = others.map(|(name, value)| format!("{}:{value},", json!(name))).collect();
    format!(r#"{{{others}"content":[{}]}}"#, blocks.join(","))
}
