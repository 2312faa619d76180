//! How each provider and framework writes calls and results.

mod ai_sdk;
mod anthropic;
mod bedrock;
mod gemini;
mod langchain;
mod openai;

use strum::VariantArray;

use super::answer::SuppliedResult;
use super::conversation::{Asked, Message};
use super::object::Object;
use crate::protocol::TranscriptFormat;
use crate::render::text::{listed, one_line};
use crate::{Error, Json, Result};

pub(super) trait Format {
    /// What in the message is written in no other format, if anything.
    fn sign(&self, message: &Object, content: &[Object]) -> Option<Sign>;

    /// Fills in what the message holds, or says why it is not one of this format.
    fn read(&self, message: &mut Message) -> Result<(), String>;

    /// Adds to the calls what only the whole conversation shows.
    fn review(&self, _messages: &[Message], _calls: &mut [Asked]) {}

    /// The part, or the whole message, that answers a call of that message.
    fn result(&self, call: &Asked, message: &Message, answer: &SuppliedResult) -> String;

    /// A message for after the turn's results, where the result has no room for the answer's words.
    fn note(&self, _call: &Asked, _message: &Message, _answer: &SuppliedResult) -> Option<String> {
        None
    }

    /// The member that lists a message's parts.
    fn parts_member(&self) -> &'static str {
        "content"
    }

    /// A message that carries results. `parts` are JSON texts with commas between them.
    fn message(&self, parts: &str) -> String {
        format!(r#"{{"role":"user","{}":[{parts}]}}"#, self.parts_member())
    }

    fn text_part(&self, quoted: &str) -> String {
        format!(r#"{{"type":"text","text":{quoted}}}"#)
    }
}

/// What gives a message's format away, in words that follow "it has".
pub(super) enum Sign {
    /// A call, a result, or the form of the message as a whole.
    Structure(String),
    /// A kind of text or image part, which LangChain passes on as it is.
    Content(String),
}

pub(super) fn named(name: TranscriptFormat) -> &'static dyn Format {
    match name {
        TranscriptFormat::Anthropic => &anthropic::Anthropic,
        TranscriptFormat::Openai => &openai::Openai,
        TranscriptFormat::Gemini => &gemini::Gemini,
        TranscriptFormat::Bedrock => &bedrock::Bedrock,
        TranscriptFormat::AiSdk => &ai_sdk::AiSdk,
        TranscriptFormat::Langchain => &langchain::Langchain,
    }
}

/// The message at that index, which must be in the format named.
pub(super) fn read(name: TranscriptFormat, given: &[Json], at: usize) -> Result<Message<'_>> {
    let format = named(name);
    let object = Object::new(given[at].text());
    let parts = object.list(format.parts_member());
    let mut message = Message { object, parts, ..Message::default() };
    let read = match foreign_sign(name, &message.object) {
        Some((_, sign)) => Err(format!("it has {sign}")),
        None => format.read(&mut message),
    };
    let Err(cause) = read else { return Ok(message) };
    let error = Error::invalid(if message.object.json.starts_with('{') {
        format!("`messages[{at}]` is not in the format `{name}`: {cause}")
    } else {
        format!("`messages[{at}]` is not a message: in the format `{name}` that is an object")
    });
    // The first message that does not fit need not be one that shows the right format.
    Err(match given[at..].iter().find_map(|json| foreign_sign(name, &Object::new(json.text()))) {
        Some((other, _)) => error.hint(format!("the messages look like the format `{other}`")),
        None => error,
    })
}

fn foreign_sign(name: TranscriptFormat, message: &Object) -> Option<(TranscriptFormat, String)> {
    let content = message.list("content");
    // LangChain comes first, since its messages also carry their provider's own blocks.
    let mut formats = std::iter::once(&TranscriptFormat::Langchain).chain(TranscriptFormat::VARIANTS);
    let is_langchain = name == TranscriptFormat::Langchain;
    if is_langchain && (named(name).sign(message, &content).is_some() || langchain::is_tool_dict(message)) {
        return None;
    }
    formats.find_map(|&other| match named(other).sign(message, &content).filter(|_| other != name)? {
        Sign::Content(_) if is_langchain => None,
        Sign::Structure(sign) | Sign::Content(sign) => Some((other, sign)),
    })
}

/// The first of those types that a part has, in words.
fn part_of_type(parts: &[Object], types: &[&str]) -> Option<String> {
    let found = parts.iter().find_map(|part| part.text("type").filter(|found| types.contains(&&**found)))?;
    Some(format!("a `{found}` part"))
}

/// The message's role, which must be one of those.
fn role_among(message: &Object, roles: &[&'static str]) -> Result<&'static str, String> {
    let role = message.text("role").ok_or("it has no `role`")?;
    let known = roles.iter().copied().find(|&known| known == role);
    known.ok_or_else(|| format!("its role is `{}`, and not one of {}", one_line(&role, 40), listed(roles)))
}

fn check_content(message: &Object) -> Result<(), String> {
    match message.get("content") {
        Some(content) if content.starts_with(['"', '[']) => Ok(()),
        None if message.has("parts") => Err("it has `parts` and no `content`".to_owned()),
        _ => Err("it has no `content` that is a string or a list".to_owned()),
    }
}

#[cfg(test)]
mod testing {
    use serde_json::Value;

    use crate::Json;
    use crate::render::audience::Audience;
    use crate::transcript::{Conversation, Record, answer};

    fn attempt(format: &str, messages: &Value) -> crate::Result<Value> {
        let messages: Vec<Json> = messages.as_array().unwrap().iter().map(Json::plain).collect();
        let conversation = Conversation::read(format.parse().unwrap(), &messages)?;
        let answers: Vec<_> =
            conversation.calls.iter().map(|call| answer(call, &Record::Nothing, &Audience::default())).collect();
        Json::plain(&conversation.repaired(&answers)).read()
    }

    pub const NEVER: &str =
        "never started: the harness stopped before this call ran. Make it again if it is still needed.";

    /// Repairs from an empty record, and checks that a second repair changes nothing.
    #[track_caller]
    pub fn repair(format: &str, messages: Value) -> Value {
        let repaired = attempt(format, &messages).unwrap();
        assert_eq!(attempt(format, &repaired).unwrap(), repaired);
        repaired
    }

    #[track_caller]
    pub fn assert_unchanged(format: &str, messages: Value) {
        assert_eq!(repair(format, messages.clone()), messages);
    }

    #[track_caller]
    pub fn assert_refused(format: &str, message: Value, cause: &str) {
        let error = attempt(format, &Value::Array(vec![message])).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
