//! Which recorded call a conversation's call is.
//!
//! The id alone cannot say: some providers give every call the same one, and some callers record none.

use std::collections::{HashMap, HashSet};

use super::conversation::Asked;
use crate::json::canonical;
use crate::json::tokens::members;
use crate::model::{Call, Digest};

/// Among how many of the newest calls one with more or fewer arguments is sought.
const LOOSE_CANDIDATES: usize = 200;

/// Picks out the recorded calls that an open call could be, so that only their arguments are loaded.
pub struct Sought<'a> {
    ids: HashSet<&'a str>,
    tools: HashSet<&'a str>,
    tools_without_ids: HashSet<&'a str>,
}

impl<'a> Sought<'a> {
    pub fn new(asked: &'a [Asked]) -> Self {
        let open = || asked.iter().filter(|call| call.is_open());
        Self {
            ids: open().filter_map(|call| call.id.as_deref()).collect(),
            tools: open().map(|call| call.tool.as_str()).collect(),
            tools_without_ids: open().filter(|call| call.id.is_none()).map(|call| call.tool.as_str()).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tools.is_empty()
    }

    pub fn includes(&self, call: &Call) -> bool {
        let unlabelled = call.call_id.is_none() || call.attempt > 1;
        call.call_id.as_deref().is_some_and(|id| self.ids.contains(id))
            || unlabelled && self.tools.contains(&*call.tool)
            || self.tools_without_ids.contains(&*call.tool)
    }
}

/// What the pairing needs of a recorded call.
pub struct Recorded {
    call_id: Option<String>,
    tool: String,
    /// Absent where they were erased.
    args: Option<String>,
    attempts: u32,
    cut_off: bool,
}

impl Recorded {
    pub fn new(call: &Call, args: Option<String>) -> Self {
        Self {
            call_id: call.call_id.clone(),
            tool: call.tool.clone(),
            args,
            attempts: call.attempt,
            cut_off: !call.status().is_finished() && call.attempt > 0,
        }
    }
}

/// What the record says of an open call. Each holds an index into the recorded calls.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pairing {
    Is(usize),
    /// It never started, but this call could be mistaken for it.
    Resembles(usize),
    Unknown,
}

/// A harness may record a tool under its server's name, or give the model that longer name.
fn same_tool(one: &str, other: &str) -> bool {
    let extends =
        |long: &str, short| long.strip_suffix(short).is_some_and(|prefix| prefix.ends_with(['_', '.', '/', ':']));
    one == other || extends(one, other) || extends(other, one)
}

type Members = HashMap<String, Option<Digest>>;

/// The digest of each argument; `None` where a secret was concealed in it.
fn digests(args: &str) -> Option<Members> {
    let digest = |value: &str| (!value.contains(r#"{"$secret":"#)).then(|| canonical::digest(value));
    Some(members(args)?.map(|(name, value)| (name.into_owned(), digest(value))).collect())
}

/// The record may have defaults that the model left out, but nothing that differs from what it sent.
fn agree(asked: &Members, recorded: &Members) -> bool {
    asked.iter().all(|(name, value)| recorded.get(name).is_some_and(|stored| stored.is_none() || stored == value))
}

/// A recorded call's index, its attempts, and its arguments unless they were erased.
type Loose = (usize, u32, Option<Members>);

/// One pass over the calls, in which those with the same label and arguments line up in order.
struct Pass<'a> {
    /// An index for each attempt, by label and arguments.
    exact: HashMap<(&'a str, Digest), Vec<usize>>,
    /// By label, the calls that no call of the conversation spells exactly.
    loose: HashMap<&'a str, Vec<Loose>>,
}

impl Pass<'_> {
    fn attempts_of(&self, label: &str, call: &Asked, digest: Digest) -> Vec<usize> {
        if let Some(exact) = self.exact.get(&(label, digest)) {
            return exact.clone();
        }
        let (Some(loose), Some(asked)) = (self.loose.get(label), digests(&call.args)) else { return Vec::new() };
        let newest = &loose[loose.len().saturating_sub(LOOSE_CANDIDATES)..];
        let fitting =
            newest.iter().filter(|(_, _, recorded)| recorded.as_ref().is_none_or(|recorded| agree(&asked, recorded)));
        fitting.flat_map(|&(index, attempts, _)| std::iter::repeat_n(index, attempts as usize)).collect()
    }
}

/// A pairing for each call of the conversation. Only those of the open calls mean anything.
pub fn pair(asked: &[Asked], recorded: &[Recorded]) -> Vec<Pairing> {
    let mut pairings = vec![Pairing::Unknown; asked.len()];
    let by_id = recorded.iter().map(|call| Some((call.call_id.as_deref()?, call.attempts.max(1))));
    line_up(asked, recorded, &mut pairings, |call| call.id.as_deref(), by_id);

    // The caller chose the name and the arguments of a built-in tool, so there the id alone decides.
    let latest: HashMap<&str, usize> =
        recorded.iter().enumerate().filter_map(|(index, call)| Some((call.call_id.as_deref()?, index))).collect();
    for (call, pairing) in asked.iter().zip(&mut pairings) {
        if call.is_built_in
            && *pairing == Pairing::Unknown
            && let Some(&index) = call.id.as_deref().and_then(|id| latest.get(id))
        {
            *pairing = Pairing::Is(index);
        }
    }

    let ids: HashSet<&str> = asked.iter().filter_map(|call| call.id.as_deref()).collect();
    let without_ids: HashSet<&str> = asked.iter().filter(|call| call.id.is_none()).map(|call| &*call.tool).collect();
    let by_tool = recorded.iter().map(|call| {
        // Where the model gave no id, the record may have one that the harness invented.
        let is_models = |id: &str| ids.contains(id) || !without_ids.contains(&*call.tool);
        // A row keeps only its latest attempt's id, so its earlier attempts have none.
        let labelled = call.call_id.as_deref().is_some_and(is_models);
        let attempts = if labelled { call.attempts.saturating_sub(1) } else { call.attempts.max(1) };
        (attempts > 0).then_some((call.tool.as_str(), attempts))
    });
    line_up(asked, recorded, &mut pairings, |call| Some(&call.tool), by_tool);
    pairings
}

/// `labels` has, for each recorded call that takes part, its label and number of attempts.
fn line_up<'a>(
    asked: &'a [Asked],
    recorded: &[Recorded],
    pairings: &mut [Pairing],
    label_of: impl Fn(&'a Asked) -> Option<&'a str>,
    labels: impl Iterator<Item = Option<(&'a str, u32)>>,
) {
    let mut twins: HashMap<(&str, Digest), HashMap<&str, Vec<usize>>> = HashMap::new();
    for (at, call) in asked.iter().enumerate().filter(|(at, _)| pairings[*at] == Pairing::Unknown) {
        let Some(label) = label_of(call) else { continue };
        twins.entry((label, canonical::digest(&call.args))).or_default().entry(&call.tool).or_default().push(at);
    }
    let mut pass = Pass { exact: HashMap::new(), loose: HashMap::new() };
    for (index, (label, attempts)) in labels.enumerate().filter_map(|(index, label)| Some((index, label?))) {
        let args = recorded[index].args.as_deref();
        if let Some(spelling) = args.map(|args| (label, canonical::digest(args))).filter(|key| twins.contains_key(key))
        {
            pass.exact.entry(spelling).or_default().extend(std::iter::repeat_n(index, attempts as usize));
        } else if let Some(members) = args.map_or(Some(None), |args| digests(args).map(Some)) {
            pass.loose.entry(label).or_default().push((index, attempts, members));
        }
    }
    for ((label, digest), by_tool) in twins {
        for (tool, calls) in by_tool {
            let mut attempts = pass.attempts_of(label, &asked[calls[0]], digest);
            attempts.retain(|&index| same_tool(&recorded[index].tool, tool));
            // A conversation loses its start to compaction, and a record lacks the last calls.
            let attempts = &attempts[attempts.len().saturating_sub(calls.len())..];
            let Some(&latest) = attempts.last() else { continue };
            // A hold leaves no attempt, so the one that was cut off can be a later call's.
            let unclaimed = recorded[latest].cut_off && !asked[calls[attempts.len() - 1]].is_open();
            for (place, at) in calls.into_iter().enumerate() {
                pairings[at] = match attempts.get(place) {
                    Some(&index) => Pairing::Is(index),
                    None if unclaimed => Pairing::Is(latest),
                    None => Pairing::Resembles(latest),
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Pairing::{Is, Resembles, Unknown};
    use super::*;

    fn asked(id: Option<&'static str>, args: &str) -> Asked<'static> {
        Asked::new(id, Some("send".into()), Some(args))
    }

    fn recorded(id: Option<&str>, tool: &str, args: &str) -> Recorded {
        Recorded {
            call_id: id.map(Into::into),
            tool: tool.into(),
            args: Some(args.into()),
            attempts: 1,
            cut_off: false,
        }
    }

    const ANA: &str = r#"{"to":"ana"}"#;
    const BO: &str = r#"{"to":"bo"}"#;

    #[test]
    fn calls_without_ids_line_up_whatever_ids_the_harness_gave_them() {
        let record = [recorded(Some("made-up"), "send", BO), recorded(None, "send", ANA)];
        let calls = [asked(None, ANA), asked(None, BO), asked(None, BO), asked(None, r#"{"to":"cy"}"#)];
        assert_eq!(pair(&calls, &record), [Is(1), Is(0), Resembles(0), Unknown]);
    }

    #[test]
    fn a_record_under_another_calls_id_is_not_taken() {
        let record = [recorded(Some("a"), "send", ANA)];
        assert_eq!(pair(&[asked(Some(r#""b""#), ANA)], &record), [Unknown]);
        assert_eq!(pair(&[asked(Some(r#""a""#), ANA), asked(None, ANA)], &record), [Is(0), Unknown]);
    }

    #[test]
    fn only_a_built_in_tool_is_known_by_its_id_alone() {
        let record = [recorded(Some("a"), "bash", BO)];
        assert_eq!(pair(&[asked(Some(r#""a""#), ANA)], &record), [Unknown]);
        assert_eq!(pair(&[Asked { is_built_in: true, ..asked(Some(r#""a""#), ANA) }], &record), [Is(0)]);
    }
}
