//! Which recorded call a conversation's call is.
//!
//! The id alone cannot say: some providers give every call the same one, and some callers record none.

use std::collections::HashMap;

use super::conversation::Asked;
use ledger_core::json::canonical;
use ledger_core::json::tokens::members;
use ledger_core::model::Digest;

/// Among how many of the newest calls one with more or fewer arguments is sought.
const LOOSE_CANDIDATES: usize = 200;

/// What the pairing needs of a recorded call.
pub struct Recorded {
    pub call_id: Option<String>,
    pub tool: String,
    /// Absent where they were erased.
    pub args: Option<String>,
    pub attempts: u32,
    pub cut_off: bool,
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
    line_up(asked, recorded, &mut pairings, |call| &call.id, by_id);
    // A row keeps only its latest attempt's id, so its earlier attempts have none.
    let by_tool = recorded.iter().map(|call| {
        let attempts = if call.call_id.is_some() { call.attempts.saturating_sub(1) } else { call.attempts.max(1) };
        (attempts > 0).then_some((call.tool.as_str(), attempts))
    });
    line_up(asked, recorded, &mut pairings, |call| &call.tool, by_tool);
    pairings
}

/// `labels` has, for each recorded call that takes part, its label and number of attempts.
fn line_up<'a>(
    asked: &'a [Asked],
    recorded: &[Recorded],
    pairings: &mut [Pairing],
    label_of: impl Fn(&'a Asked) -> &'a str,
    labels: impl Iterator<Item = Option<(&'a str, u32)>>,
) {
    let mut twins: HashMap<(&str, Digest), HashMap<&str, Vec<usize>>> = HashMap::new();
    for (at, call) in asked.iter().enumerate().filter(|(at, _)| pairings[*at] == Pairing::Unknown) {
        twins
            .entry((label_of(call), canonical::digest(&call.args)))
            .or_default()
            .entry(&call.tool)
            .or_default()
            .push(at);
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
