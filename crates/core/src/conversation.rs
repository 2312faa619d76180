//! What makes two requests to a model the same, though a framework has given their messages new ids and times.

use std::borrow::Cow;
use std::collections::HashMap;

use sha2::{Digest as _, Sha256};

use crate::clocks;
use crate::json::canonical;
use crate::json::tokens::{Tokens, as_text, elements, members};
use crate::model::{Digest, Time};

/// Messages are sought only so deep, since each level reads its text once more.
const SEARCH_DEPTH: usize = 8;
/// What frameworks add to a message each time that they build it.
const VOLATILE_MEMBERS: [&str; 7] =
    ["id", "message_id", "run_id", "conversation_id", "timestamp", "created_at", "createdAt"];
const SYSTEM_MEMBERS: [&str; 7] = [
    "system",
    "system_prompt",
    "system_message",
    "system_instruction",
    "system_instructions",
    "systemInstruction",
    "instructions",
];
const ROLES: [&str; 9] = ["system", "developer", "user", "assistant", "tool", "function", "model", "human", "ai"];
const OTHER_KINDS: [&str; 6] = ["message", "function_call", "function_call_output", "reasoning", "request", "response"];
const BODY_MEMBERS: [&str; 5] = ["content", "parts", "tool_calls", "call_id", "summary"];

/// The two halves of a request's identity.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RequestDigests {
    pub without_clocks: Digest,
    /// Of the dates and times in its system prompt. They choose between requests that are otherwise the same.
    pub clocks: Digest,
}

/// The caller bounds the depth first.
pub fn digests(request: &str, now: Time) -> RequestDigests {
    let mut reader = Reader { clocks: Sha256::new(), now };
    let without_clocks = reader.value(request, 0);
    RequestDigests { without_clocks, clocks: reader.clocks.into() }
}

struct Reader {
    clocks: Sha256,
    now: Time,
}

type Members<'a> = [(Cow<'a, str>, &'a str)];

/// The role or kind of an object that is a message, or a part of one. Any other object keeps its `id`.
fn kind_of_message<'a>(members: &Members<'a>) -> Option<Cow<'a, str>> {
    let text_of = |wanted: &str| members.iter().find(|(name, _)| name == wanted).and_then(|(_, value)| as_text(value));
    let has_body = members.iter().any(|(name, _)| BODY_MEMBERS.contains(&&**name));
    let is_known = |kind: &Cow<str>| has_body && (ROLES.contains(&&**kind) || OTHER_KINDS.contains(&&**kind));
    text_of("part_kind").or_else(|| ["role", "type", "kind"].into_iter().filter_map(text_of).find(is_known))
}

impl Reader {
    fn value(&mut self, value: &str, depth: usize) -> Digest {
        let mut hasher = Sha256::new();
        if depth >= SEARCH_DEPTH {
            return canonical::digest(value);
        } else if let Some(elements) = elements(value) {
            let elements: Vec<&str> = elements.collect();
            hasher.update("list");
            // LangChain takes a message as a pair of role and text.
            let is_system = matches!(elements[..], [r#""system""#, _]);
            for element in elements {
                hasher.update(if is_system { self.system_prompt(element) } else { self.value(element, depth + 1) }.0);
            }
        } else if let Some(members) = members(value) {
            let mut members: Vec<_> = members.collect();
            members.sort_by(|a, b| a.0.cmp(&b.0));
            hasher.update("object");
            self.object(&members, depth, &mut hasher);
        } else {
            return canonical::digest(value);
        }
        hasher.into()
    }

    fn object(&mut self, members: &Members, depth: usize, hasher: &mut Sha256) {
        let kind = kind_of_message(members);
        let is_system = matches!(kind.as_deref(), Some("system" | "developer" | "system-prompt"));
        for (name, value) in members {
            let digest = match &**name {
                name if kind.is_some() && VOLATILE_MEMBERS.contains(&name) => continue,
                name if SYSTEM_MEMBERS.contains(&name) => self.system_prompt(value),
                "content" | "parts" if is_system => self.system_prompt(value),
                "parts" => self.value(value, depth + 1),
                // What a message says is data, whatever it looks like.
                _ if kind.is_some() => canonical::digest(value),
                _ => self.value(value, depth + 1),
            };
            hasher.update(Digest::of_parts(&[name.as_bytes(), &digest.0]).0);
        }
    }

    fn system_prompt(&mut self, value: &str) -> Digest {
        let (mut hasher, mut tokens) = (Sha256::new(), Tokens::new(value));
        while let Some(token) = tokens.next() {
            let text = as_text(token.text).unwrap_or(token.text.into());
            if tokens.at_colon() && VOLATILE_MEMBERS.contains(&&*text) {
                tokens.next_item().map(|first| tokens.rest_of(first));
            } else {
                hasher.update(self.without_clocks(&text).0);
            }
        }
        hasher.into()
    }

    fn without_clocks(&mut self, text: &str) -> Digest {
        let (mut hasher, mut read) = (Sha256::new(), 0);
        for clock in clocks::find(text, self.now) {
            hasher.update(&text[read..clock.start]);
            hasher.update("<clock>");
            read = clock.end;
            self.clocks.update(&text[clock]);
        }
        hasher.chain_update(&text[read..]).into()
    }
}

/// Whether a reply holds a member of one of those names, also in arguments that are JSON text, streamed in pieces.
pub fn names_any(reply: &str, fields: &[&str]) -> bool {
    if fields.is_empty() {
        return false;
    }
    let names: Vec<&str> = fields.iter().filter_map(|path| path.rsplit('.').next()).collect();
    let (mut tokens, mut member, mut joined) = (Tokens::new(reply), Cow::from(""), HashMap::<_, String>::new());
    while let Some(token) = tokens.next() {
        match as_text(token.text) {
            Some(name) if tokens.at_colon() && names.contains(&&*name) => return true,
            Some(name) if tokens.at_colon() => member = name,
            Some(text) => *joined.entry(member.clone()).or_default() += &text,
            None => {}
        }
    }
    names.iter().map(|name| format!("\"{name}\"")).any(|quoted| joined.values().any(|text| text.contains(&quoted)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: Time = Time(1_799_000_000_000);

    fn identity(request: &Value) -> Digest {
        digests(&request.to_string(), NOW).without_clocks
    }

    #[test]
    fn a_clock_in_the_system_prompt_does_not_make_a_request_new() {
        for (first, second) in [
            ("2027-01-04T14:03:22.123456+00:00", "2027-01-05T00:00:01Z"),
            ("2027-01-04 14:03:22.123456", "2027-01-04 14:09:00.000001"),
            ("Monday, January 4, 2027 at 2:03 PM", "Tuesday, January 5, 2027 at 11:59 AM"),
            ("Mon Jan  4 14:03:22 2027", "Sun Jan 10 09:00:00 2027"),
            ("4th of January 2027", "31 May 2027"),
            ("1/4/2027", "12/31/2027"),
            ("1799000000.123", "1799000050.5"),
            ("1799000000123456789", "1799000050000000000"),
        ] {
            let shapes: [fn(String) -> Value; 5] = [
                |text| json!({ "system": text }),
                |text| json!({ "system": [{ "type": "text", "text": text }] }),
                |text| json!({ "messages": [{ "role": "developer", "content": text }] }),
                |text| json!([["system", text]]),
                |text| json!([{ "kind": "request", "parts": [{ "part_kind": "system-prompt", "content": text }] }]),
            ];
            for shape in shapes {
                let [first, second] = [first, second].map(|clock| shape(format!("Now:\n{clock}\nBe brief.")));
                assert_eq!(identity(&first), identity(&second), "{first}");
                assert_ne!(digests(&first.to_string(), NOW), digests(&second.to_string(), NOW), "{first}");
            }
        }
    }

    #[test]
    fn a_message_id_does_not_make_a_request_new() {
        let shapes: [fn(&str) -> Value; 3] = [
            |id| json!([{ "role": "user", "content": "hi", "id": id }]),
            |id| json!({ "messages": [{ "type": "human", "data": { "type": "human", "content": "hi", "id": id } }] }),
            |id| json!([{ "kind": "request", "run_id": id, "parts": [{ "part_kind": "user-prompt", "timestamp": id }] }]),
        ];
        shapes.iter().for_each(|shape| assert_eq!(identity(&shape("a")), identity(&shape("b")), "{}", shape("a")));
    }

    #[test]
    fn anything_else_does() {
        let shapes: [fn(u32) -> Value; 7] = [
            |n| json!({ "system": format!("Serve customer {n}.") }),
            |n| json!({ "system": format!("Order 123456789{n}") }),
            |n| json!([{ "role": "user", "content": format!("Book 2027-01-0{n}") }]),
            |n| json!({ "user": { "role": "admin", "id": n } }),
            |n| json!([{ "role": "tool", "content": { "role": "user", "content": "x", "id": n } }]),
            |n| json!([{ "parts": [{ "part_kind": "tool-return", "content": { "id": n } }] }]),
            |n| json!({ "messages": [], "temperature": n }),
        ];
        shapes.iter().for_each(|shape| assert_ne!(identity(&shape(1)), identity(&shape(2)), "{}", shape(1)));
    }

    #[test]
    fn a_secret_field_is_found_however_the_reply_holds_its_arguments() {
        for (reply, found) in [
            (json!({ "input": { "pin": 1 } }), true),
            (json!({ "arguments": "{\"pin\": 1}" }), true),
            (json!([{ "id": "a", "partial_json": "{\"p" }, { "id": "b", "partial_json": "in\": 1}" }]), true),
            (json!({ "text": "I will not ask for your pin." }), false),
        ] {
            assert_eq!(names_any(&reply.to_string(), &["card.pin"]), found, "{reply}");
        }
    }
}
