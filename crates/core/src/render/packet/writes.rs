//! The packet's list of finished writes. Those of one tool are grouped, so that many can be named in little room.

use std::collections::{HashMap, HashSet};

use super::{chars, receipt};
use crate::json::tokens::{as_text, member, members};
use crate::model::{CallView, Effect};
use crate::render::abridge::{abridge, is_id};
use crate::render::describe;
use crate::render::text::{code, counted, one_line};

/// Members that say whom a write reached.
const RECIPIENT_NAMES: [&str; 11] =
    ["to", "recipient", "recipients", "email", "phone", "channel", "customer", "order", "invoice", "account", "user"];
const FILE_NAMES: [&str; 5] = ["file_path", "path", "file", "filename", "notebook_path"];
const VALUE_CHARS: usize = 100;
/// Fewer calls than this are clearer one by one.
const LEAST_GROUPED: usize = 3;

/// How much a repeat would cost, worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rank {
    Once,
    Outward,
    Command,
    FileEdit,
}

pub fn rank(effect: Effect, is_command: bool, args: &str) -> Rank {
    let present: Vec<_> = members(args).into_iter().flatten().map(|(name, _)| name).collect();
    let has_any = |names: &[&str]| present.iter().any(|name| names.contains(&&**name));
    match effect {
        Effect::Once => Rank::Once,
        _ if is_command || has_any(&["command"]) => Rank::Command,
        _ if has_any(&FILE_NAMES) && !has_any(&RECIPIENT_NAMES) => Rank::FileEdit,
        _ => Rank::Outward,
    }
}

/// How much is said of each call.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    /// Only the value that tells it apart.
    Name,
    /// That, its result in short, and its key.
    Brief,
    Full,
}

/// One tool's writes, oldest first.
struct Group<'a> {
    calls: Vec<&'a CallView>,
    /// The arguments that are the same in all of them, as JSON members.
    shared: Vec<String>,
    /// The names of the others, the most telling first.
    varying: Vec<String>,
}

impl<'a> Group<'a> {
    fn new(calls: Vec<&'a CallView>) -> Self {
        let mut fields: Vec<(String, Vec<&str>)> = Vec::new();
        let mut positions = HashMap::new();
        for call in calls.iter().filter(|call| !call.exec) {
            for (name, value) in members(call.args.text()).into_iter().flatten() {
                let position = *positions.entry(name.clone()).or_insert(fields.len());
                if position == fields.len() {
                    fields.push((name.into_owned(), Vec::new()));
                }
                fields[position].1.push(value);
            }
        }
        let distinct = |values: &[&str]| values.iter().collect::<HashSet<_>>().len();
        let (shared, mut varying): (Vec<_>, Vec<_>) =
            fields.into_iter().partition(|(_, values)| values.len() == calls.len() && distinct(values) == 1);
        varying.sort_by_cached_key(|(name, values)| {
            let is_recipient = RECIPIENT_NAMES.contains(&&**name);
            let length: usize = values.iter().map(|value| value.len()).sum();
            let names_a_thing = is_recipient || is_id(name) || FILE_NAMES.contains(&&**name);
            (distinct(values) * 2 < calls.len(), !is_recipient, !names_a_thing, length)
        });
        Self {
            shared: shared.iter().map(|(name, values)| format!("{:?}:{}", name, values[0])).collect(),
            varying: varying.into_iter().map(|(name, _)| name).collect(),
            calls,
        }
    }

    fn heading(&self, detail: Detail) -> String {
        let (first, last) = (self.calls[0], self.calls[self.calls.len() - 1]);
        let [from, to] = [first, last].map(|call| call.finished_at.unwrap_or(call.started_at).brief());
        let mut text =
            format!("- {}, {} from {from} to {to}", code(&first.tool, 80), counted(self.calls.len() as u64, "call"));
        if !self.shared.is_empty() {
            text += &format!(", all with {}", code(&abridge(&format!("{{{}}}", self.shared.join(",")), 240), 300));
        }
        match self.varying.first().filter(|_| detail != Detail::Full) {
            Some(name) => text + &format!(". Their {}:", code(name, 80)),
            None => text + ":",
        }
    }

    fn name(&self, call: &CallView) -> String {
        let value = self.varying.first().and_then(|name| member(call.args.text(), name));
        // Bare text saves the quotes, as long as it cannot be taken for two names.
        let is_bare = |text: &std::borrow::Cow<str>| !text.contains([',', '"']) && !text.is_empty();
        let text = value.map_or_else(
            || describe::arguments(call),
            |value| as_text(value).filter(is_bare).unwrap_or(value.into()).into(),
        );
        one_line(&text, VALUE_CHARS)
    }

    fn entry(&self, call: &CallView, detail: Detail) -> String {
        let (what, outcome_chars) = match detail {
            Detail::Name => return self.name(call) + ", ",
            Detail::Brief => (self.name(call), 48),
            Detail::Full if self.varying.is_empty() => (describe::arguments(call), 120),
            Detail::Full => {
                let own = |name: &String| Some(format!("{name:?}:{}", member(call.args.text(), name)?));
                (
                    abridge(&format!("{{{}}}", self.varying.iter().filter_map(own).collect::<Vec<_>>().join(",")), 140),
                    120,
                )
            }
        };
        let outcome =
            describe::outcome(call, outcome_chars).map(|text| format!(" → {}", code(&text, 2 * outcome_chars)));
        format!("  - {}{} (call {})\n", code(&what, 180), outcome.unwrap_or_default(), call.idempotency_key.short())
    }

    /// As many of its newest calls as fit, and how many those are.
    fn render(&self, detail: Detail, room: usize) -> (String, usize) {
        let is_grouped = self.calls.len() >= LEAST_GROUPED;
        let heading = if is_grouped { self.heading(detail) } else { String::new() };
        // A list of names also takes a code span and a line's end.
        let mut used = chars(&heading) + if is_grouped { 8 } else { 0 };
        let entries =
            self.calls.iter().rev().map(|call| if is_grouped { self.entry(call, detail) } else { receipt(call) });
        let mut kept: Vec<String> = entries
            .take_while(|entry| {
                used += chars(entry);
                used <= room
            })
            .collect();
        kept.reverse();
        let text = match detail {
            _ if kept.is_empty() || !is_grouped => kept.concat(),
            Detail::Name => format!("{heading} {}\n", code(kept.concat().trim_end_matches(", "), usize::MAX)),
            _ => format!("{heading}\n{}", kept.concat()),
        };
        (text, kept.len())
    }
}

pub struct Writes<'a>(Vec<Group<'a>>);

impl<'a> Writes<'a> {
    /// `calls` are oldest first.
    pub fn new(calls: &'a [CallView]) -> Self {
        let (mut groups, mut positions) = (Vec::<(Rank, Vec<_>)>::new(), HashMap::new());
        for call in calls {
            let rank = rank(call.effect, call.exec, call.args.text());
            let position = *positions.entry((&call.tool, rank)).or_insert(groups.len());
            if position == groups.len() {
                groups.push((rank, Vec::new()));
            }
            groups[position].1.push(call);
        }
        groups.sort_by_key(|&(rank, _)| rank);
        Self(groups.into_iter().map(|(_, calls)| Group::new(calls)).collect())
    }

    /// The room that it takes to name them all.
    pub fn least_chars(&self) -> usize {
        self.0.iter().map(|group| chars(&group.render(Detail::Name, usize::MAX).0) + 8).sum()
    }

    /// Names as many as it can, by rank, and spends what is left on detail. Returns how many it names.
    pub fn render(&self, mut room: usize) -> (String, usize) {
        let mut shown = Vec::new();
        for group in &self.0 {
            let (text, named) = group.render(Detail::Name, room);
            room = room.saturating_sub(chars(&text));
            shown.push((text, named));
        }
        for detail in [Detail::Brief, Detail::Full] {
            for (group, (text, named)) in self.0.iter().zip(&mut shown) {
                let (longer, count) = group.render(detail, room + chars(text));
                if count == group.calls.len() {
                    room = (room + chars(text)).saturating_sub(chars(&longer));
                    *text = longer;
                    *named = count;
                }
            }
        }
        (shown.iter().map(|(text, _)| text.as_str()).collect(), shown.iter().map(|(_, named)| named).sum())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn write(tool: &str, args: Value) -> CallView {
        CallView {
            tool: tool.into(),
            args: args.into(),
            result: Some(json!({ "id": "m-1" }).into()),
            ..CallView::default()
        }
    }

    fn mails(count: usize) -> Vec<CallView> {
        let mail = |n| json!({ "body": format!("Dear {n}"), "subject": "Outage", "to": format!("c{n}@example.com") });
        (0..count).map(|n| write("mail", mail(n))).collect()
    }

    #[test]
    fn detail_gives_way_before_any_recipient_does() {
        let calls = mails(20);
        for (room, has_results, has_bodies) in [(4000, true, true), (1400, true, false), (600, false, false)] {
            let (text, named) = Writes::new(&calls).render(room);
            assert!(named == 20 && chars(&text) <= room && text.matches("Outage").count() == 1, "{text}");
            assert!((0..20).all(|n| text.contains(&format!("c{n}@example.com"))), "{text}");
            assert_eq!((text.contains("m-1"), text.contains("Dear")), (has_results, has_bodies), "{text}");
        }
    }

    #[test]
    fn mail_outranks_file_edits_that_came_later() {
        let mut calls = mails(10);
        calls.extend((0..200).map(|n| write("edit", json!({ "file_path": format!("src/file_{n}.rs") }))));
        let (text, named) = Writes::new(&calls).render(700);
        assert!(text.contains("c0@example.com") && text.contains("file_199") && !text.contains("file_0."), "{text}");
        assert!(named < calls.len() && chars(&text) <= 700);
    }
}
