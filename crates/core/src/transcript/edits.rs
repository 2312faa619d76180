//! Puts each call's one result where its provider wants it.

use std::collections::{HashMap, HashSet};

use super::answer::{RESULT_REMOVED, SuppliedResult};
use super::conversation::{Asked, Conversation, Message, Place, Placement, Role};
use crate::Json;
use crate::json::tokens::as_text;

/// By message index: what goes before a message, what goes into it, and what leaves.
#[derive(Default)]
struct Edits {
    messages: HashMap<usize, Vec<(Role, String)>>,
    parts: HashMap<usize, Vec<String>>,
    removed: HashSet<Place>,
}

/// The repaired messages so far.
struct Output<'a> {
    messages: Vec<Json>,
    last: Role,
    /// A user's message has lost all its parts, and no other has taken its turn.
    lacks_user: bool,
    conversation: &'a Conversation<'a>,
}

impl Output<'_> {
    fn push(&mut self, role: Role, message: Json) {
        if role != Role::User {
            self.keep_users_turn();
        }
        self.messages.push(message);
        self.last = role;
        self.lacks_user = false;
    }

    /// Providers that want roles to alternate refuse a conversation in which the user's turn is missing.
    fn keep_users_turn(&mut self) {
        if self.lacks_user && self.last != Role::User {
            let format = self.conversation.format;
            self.messages.push(parsed(format.message(&format.text_part(Json::string(RESULT_REMOVED).text()))));
        }
    }
}

fn parsed(text: String) -> Json {
    Json::parse(text).expect("made of valid values")
}

impl Conversation<'_> {
    /// The messages with one result for each call. `answers` has an entry for each call: an open one with none stays open.
    pub fn repaired(&self, answers: &[Option<SuppliedResult>]) -> Vec<Json> {
        let mut edits = Edits { removed: self.surplus.iter().copied().collect(), ..Edits::default() };
        let calls: Vec<_> = self.calls.iter().zip(answers).filter(|(call, _)| !call.is_hosted).collect();
        for turn in calls.chunk_by(|(one, _), (other, _)| one.turn == other.turn) {
            self.place_results(turn, &mut edits);
        }
        let mut output = Output { messages: Vec::new(), last: Role::Other, lacks_user: false, conversation: self };
        for at in 0..=self.messages.len() {
            for (role, text) in edits.messages.remove(&at).unwrap_or_default() {
                output.push(role, parsed(text));
            }
            let Some(message) = self.messages.get(at) else { break };
            match self.edited(at, &mut edits) {
                Some(json) => output.push(message.role, json),
                None => output.lacks_user |= message.role == Role::User,
            }
        }
        output.keep_users_turn();
        output.messages
    }

    /// The index of the first message, from `start` on, that does not fit.
    fn end_of(&self, start: usize, fits: impl Fn(&Message) -> bool) -> usize {
        start + self.messages[start..].iter().take_while(|message| fits(message)).count()
    }

    fn place_results(&self, turn: &[(&Asked, &Option<SuppliedResult>)], edits: &mut Edits) {
        let (first, _) = turn[0];
        let is_in_pieces = self.messages[first.message].is_piece;
        let next = self.end_of(first.message + 1, |message| is_in_pieces && message.is_piece);
        let end = self.end_of(next, |message| message.role == Role::Tool);
        let user = self.messages.get(next).filter(|message| message.role == Role::User);
        let leading = user.map_or(0, leading_results);
        let is_whole = turn.iter().all(|(call, _)| call.result.is_some_and(|(message, _)| message == next));
        let is_in_place = |(message, part): Place| match first.placement {
            Placement::Item => true,
            Placement::Message | Placement::InToolMessage => (next..end).contains(&message),
            Placement::OpensUserMessage => message == next && part < Some(leading),
            Placement::InOrder => is_whole,
        };

        let mut results = Vec::new();
        let mut notes = Vec::new();
        for &(call, answer) in turn {
            let message = &self.messages[call.message];
            let mut take = |place: Place| {
                edits.removed.insert(place);
                self.text_at(place).to_owned()
            };
            match (call.result, answer) {
                (Some(place), _) if is_in_place(place) => {}
                (Some(place), _) => results.push(take(place)),
                (None, Some(answer)) => {
                    results.push(self.format.result(call, message, answer));
                    notes.extend(self.format.note(call, message, answer));
                }
                (None, None) => continue,
            }
            // An approval that comes after its call's result would make the framework run the call again.
            let stays_in = call.result.filter(|&place| is_in_place(place)).map(|(message, _)| message);
            if let Some(approval) = call.approval_at.filter(|&(at, _)| at > stays_in.unwrap_or(end - 1)) {
                let approval = take(approval);
                stays_in.map_or(&mut results, |at| edits.parts.entry(at).or_default()).push(approval);
            }
        }
        if results.is_empty() {
            return;
        }

        let in_one = |role| vec![(role, self.format.message(&results.join(",")))];
        let (at, messages) = match first.placement {
            Placement::OpensUserMessage if user.is_some() => {
                return edits.parts.entry(next).or_default().extend(results);
            }
            Placement::InToolMessage if end > next => return edits.parts.entry(end - 1).or_default().extend(results),
            Placement::OpensUserMessage | Placement::InOrder => (next, in_one(Role::User)),
            Placement::InToolMessage => (next, in_one(Role::Tool)),
            Placement::Message | Placement::Item => {
                (end, results.into_iter().chain(notes).map(|text| (Role::Other, text)).collect())
            }
        };
        edits.messages.entry(at).or_default().extend(messages);
    }

    /// The message as it comes back, unless nothing is left of it.
    fn edited(&self, at: usize, edits: &mut Edits) -> Option<Json> {
        if edits.removed.contains(&(at, None)) {
            return None;
        }
        let message = &self.messages[at];
        let added = edits.parts.remove(&at).unwrap_or_default();
        let kept = |range: std::ops::Range<usize>| {
            range.filter(|&part| !edits.removed.contains(&(at, Some(part)))).map(|part| message.parts[part].json)
        };
        let count = message.parts.len();
        if added.is_empty() && kept(0..count).count() == count {
            return Some(self.given[at].clone());
        }
        let list = self.format.parts_member();
        // Providers refuse a text part that is blank.
        let text = message.object.get(list).filter(|text| as_text(text).is_some_and(|text| !text.trim().is_empty()));
        let text = text.map(|text| self.format.text_part(text));
        let split = if message.role == Role::User { leading_results(message) } else { count };
        let parts: Vec<&str> = kept(0..split)
            .chain(added.iter().map(String::as_str))
            .chain(kept(split..count))
            .chain(text.as_deref())
            .collect();
        (!parts.is_empty()).then(|| parsed(message.object.with(list, &format!("[{}]", parts.join(",")))))
    }
}

/// How many results a message opens with.
fn leading_results(message: &Message) -> usize {
    message.results.iter().enumerate().take_while(|(index, result)| result.part == Some(*index)).count()
}
