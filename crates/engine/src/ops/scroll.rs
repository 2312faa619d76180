//! Pages through an order of time.
//!
//! No index has such an order, since every call would pay for it, so one search may read the whole ledger. To keep a
//! long listing linear, each search finds more than the last, and the process keeps the rest for the next pages.
//! What is kept is only where to look: each page reads its rows anew. A process that lacks it searches again.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use uuid::Uuid;

use super::bad_cursor;
use crate::store::{Order, Stamp, json_text};
use ledger_core::Result;
use ledger_core::model::{CallNo, Digest, JobId, Time};
use ledger_core::protocol::Context;

const LEAST_PER_SEARCH: usize = 256;
/// With `LISTINGS_KEPT`, that is at most 32 MiB.
const MOST_PER_SEARCH: usize = 1 << 17;
const LISTINGS_KEPT: usize = 8;

/// By listing, the least recently used first.
static KEPT: Mutex<VecDeque<(Digest, Arc<Found>)>> = Mutex::new(VecDeque::new());

/// A place in the order, with its event's call.
pub(super) type Hit = (Stamp, Option<CallNo>);

/// What one search found.
#[derive(Default)]
struct Found {
    after: Option<Stamp>,
    hits: Vec<Hit>,
    is_last: bool,
    /// The hits of all the listing's searches so far.
    total: usize,
}

/// One page's way through a listing.
pub(super) struct Scroll {
    /// Random, so that a listing sees all that was committed before it began.
    listing: Uuid,
    /// `None` on the first page, which most often is the only one.
    kept_under: Option<Digest>,
    order: Order,
    page_size: usize,
    found: Arc<Found>,
    /// The first and the latest hit that the listing has dealt with.
    passed: Option<(Stamp, Stamp)>,
}

impl Scroll {
    /// `query` is the request without its cursor.
    pub fn new(
        context: &Context,
        query: &impl Serialize,
        cursor: Option<&str>,
        order: Order,
        page_size: usize,
    ) -> Result<Self> {
        let start =
            Self { listing: Uuid::new_v4(), kept_under: None, order, page_size, found: Arc::default(), passed: None };
        let Some(cursor) = cursor else { return Ok(start) };
        let (listing, first, past) = read_cursor(cursor).ok_or_else(bad_cursor)?;
        let key = Digest::of(format!("{listing} {:?} {}", context.authority.principal, json_text(query)));
        let kept = KEPT.lock().iter().find(|(other, _)| *other == key).map(|(_, found)| Arc::clone(found));
        let mut found = kept.unwrap_or_default();
        // A page may be asked for twice.
        if found.after.is_some_and(|after| follows(order, after, past)) {
            found = Arc::new(Found { total: found.total, ..Found::default() });
        }
        Ok(Self { listing, kept_under: Some(key), found, passed: Some((first, past)), ..start })
    }

    pub fn first(&self) -> Option<Stamp> {
        self.passed.map(|(first, _)| first)
    }

    pub fn past(&self) -> Option<Stamp> {
        self.passed.map(|(_, past)| past)
    }

    pub fn pass(&mut self, stamp: Stamp) {
        self.passed = Some((self.first().unwrap_or(stamp), stamp));
    }

    /// Some of the hits that have not been passed; none at the end.
    ///
    /// `search` finds up to so many hits after that stamp, in order, and says whether no others follow them.
    pub fn next(
        &mut self,
        mut search: impl FnMut(Option<Stamp>, usize) -> Result<(Vec<Hit>, bool)>,
    ) -> Result<Vec<Hit>> {
        let (past, at_once) = (self.past(), LEAST_PER_SEARCH.max(self.page_size + 1));
        loop {
            let is_passed = |(stamp, _): &Hit| past.is_some_and(|past| !follows(self.order, *stamp, past));
            let rest = &self.found.hits[self.found.hits.partition_point(is_passed)..];
            if !rest.is_empty() || self.found.is_last {
                return Ok(rest.iter().take(at_once).copied().collect());
            }
            let (hits, is_last) = search(past, (self.found.total * 4).clamp(at_once, MOST_PER_SEARCH))?;
            self.found = Arc::new(Found { after: past, total: self.found.total + hits.len(), hits, is_last });
        }
    }

    /// Ends the page after what has been passed. Returns the cursor of the next.
    pub fn pause(&self) -> Option<String> {
        if let Some(key) = self.kept_under {
            let mut kept = KEPT.lock();
            kept.retain(|(other, _)| *other != key);
            if kept.len() == LISTINGS_KEPT {
                kept.pop_front();
            }
            kept.push_back((key, Arc::clone(&self.found)));
        }
        let write = |stamp: Stamp| format!("{}.{}.{}", stamp.at.0, stamp.job.0, stamp.event);
        self.passed.map(|(first, past)| format!("{}_{}_{}", self.listing.simple(), write(first), write(past)))
    }
}

fn follows(order: Order, stamp: Stamp, other: Stamp) -> bool {
    match order {
        Order::OldestFirst => stamp > other,
        Order::NewestFirst => stamp < other,
    }
}

fn read_cursor(cursor: &str) -> Option<(Uuid, Stamp, Stamp)> {
    let read = |text: &str| {
        let [at, job, event] = text.split('.').collect::<Vec<_>>()[..] else { return None };
        let job = JobId(job.parse::<i32>().ok()?.into());
        Some(Stamp { at: Time(at.parse().ok()?), job, event: event.parse().ok()? })
    };
    let [listing, first, past] = cursor.split('_').collect::<Vec<_>>()[..] else { return None };
    Some((listing.parse().ok()?, read(first)?, read(past)?))
}

#[cfg(test)]
mod tests {
    use ledger_core::model::EventNo;

    use super::*;

    /// The times on one page of the numbers below `count`, and its cursor.
    fn page(count: i64, cursor: Option<&str>, searches: &mut u32) -> (Vec<i64>, Option<String>) {
        let (mut scroll, mut times) =
            (Scroll::new(&Context::default(), &count, cursor, Order::OldestFirst, 100).unwrap(), Vec::new());
        let mut search = |past: Option<Stamp>, wanted| {
            *searches += 1;
            let hit = |at| (Stamp { at: Time(at), job: JobId(1), event: EventNo::NONE }, None);
            let hits: Vec<Hit> = (past.map_or(0, |past| past.at.0 + 1)..count).take(wanted).map(hit).collect();
            let is_last = hits.len() < wanted;
            Ok((hits, is_last))
        };
        while let hits @ [_, ..] = &scroll.next(&mut search).unwrap()[..] {
            for &(stamp, _) in hits {
                if times.len() == 100 {
                    return (times, scroll.pause());
                }
                times.push(stamp.at.0);
                scroll.pass(stamp);
            }
        }
        (times, None)
    }

    #[test]
    fn a_thousand_pages_take_few_searches_even_if_each_is_asked_for_twice() {
        let (mut listed, mut cursor, mut searches) = (Vec::new(), None, 0);
        loop {
            let (first_try, _) = page(100_000, cursor.as_deref(), &mut searches);
            let (times, next) = page(100_000, cursor.as_deref(), &mut searches);
            assert_eq!(first_try, times);
            listed.extend(times);
            let Some(next) = next else { break };
            cursor = Some(next);
        }
        assert_eq!(listed, (0..100_000).collect::<Vec<_>>());
        assert!(searches <= 12, "{searches}");
    }
}
