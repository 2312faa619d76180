//! `events.follow`, and the feed that it reads.
//!
//! Writers only flag their job. A follower then gives the committed events their positions, under one lock. So no
//! event can turn up behind a cursor, and a ledger that nobody follows pays nothing for each event.

use std::collections::HashMap;

use super::views::bare_event_view;
use super::{Target, Transaction, bad_cursor, page_size, sought};
use crate::store::{FeedEvent, FeedRange, Store};
use ledger_core::Result;
use ledger_core::limits::{PAGE_BYTES, PAGE_ROWS};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::mask::Masker;

/// So many jobs are added in one transaction, which on SQLite keeps writers waiting meanwhile.
const JOBS_PER_STEP: usize = 500;
/// A larger backlog is added job by job, without merging its events by time.
const MERGED_EVENTS: u32 = 5000;
/// A page ends after looking at this many events, so that no search holds a snapshot for long.
const EXAMINED_PER_PAGE: u32 = 200_000;
/// In one statement of a search by type.
const EXAMINED_PER_STEP: u32 = 10_000;

pub fn is_behind(store: &mut Store) -> Result<bool> {
    Ok(!store.backlog(JobId(0), 1)?.is_empty())
}

/// Adds the new events of some jobs after that one. Returns the last of them if there may be more.
pub fn extend(store: &mut Store, after: JobId) -> Result<Option<JobId>> {
    let end = store.feed_end(true)?;
    let jobs = store.backlog(after, JOBS_PER_STEP)?;
    let mut backlog: Vec<FeedRange> = jobs.iter().map(|&(range, _)| range).collect();
    backlog.retain(|range| range.after < range.through);
    let events = backlog.iter().fold(0_u32, |sum, range| sum.saturating_add(range.through.0 - range.after.0));
    let mut ranges =
        if backlog.len() > 1 && events <= MERGED_EVENTS { merged_by_time(store, &backlog)? } else { backlog };
    for (range, position) in ranges.iter_mut().zip(end + 1..) {
        range.position = position;
    }
    store.extend_feed(&ranges)?;
    // A job at work keeps its flag, so that following it never takes its lock.
    for (range, _) in
        jobs.iter().filter(|(range, status)| range.after >= range.through || *status != RunStatus::Running)
    {
        if store.try_lock_job(range.job)?.is_some_and(|job| job.state.events == range.through) {
            store.clear_feed_flag(range.job)?;
        }
    }
    Ok(jobs.last().map(|(range, _)| range.job).filter(|_| jobs.len() == JOBS_PER_STEP))
}

fn merged_by_time(store: &mut Store, backlog: &[FeedRange]) -> Result<Vec<FeedRange>> {
    let mut events = Vec::new();
    for range in backlog {
        // A clock that was set back must not reorder a job's own events.
        let mut latest = Time(0);
        for (seq, at) in store.event_times(range)? {
            latest = latest.max(at);
            events.push((latest, range.job, seq));
        }
    }
    events.sort_unstable();
    let as_range = |run: &[(Time, JobId, EventNo)]| FeedRange {
        position: 0,
        job: run[0].1,
        after: run[0].2.previous(),
        through: run[run.len() - 1].2,
    };
    Ok(events.chunk_by(|a, b| a.1 == b.1).map(as_range).collect())
}

/// A range's position, and the last of its events that has been passed.
fn parse_cursor(cursor: Option<&str>, end: i64) -> Result<(i64, EventNo)> {
    match cursor {
        None => Ok((1, EventNo::NONE)),
        Some("now") => Ok((end + 1, EventNo::NONE)),
        Some(cursor) => {
            let parts = cursor
                .split_once(':')
                .and_then(|(position, event)| Some((position.parse().ok()?, event.parse().ok()?)));
            // One from beyond the end belongs to another ledger, or to one that has been restored since.
            parts.filter(|&(position, _)| (1..=end + 1).contains(&position)).ok_or_else(bad_cursor)
        }
    }
}

pub(super) fn events_follow(op: &EventsFollow, tx: &mut Transaction) -> Result<Followed> {
    let (limit, end) = (page_size(op.limit)?, tx.store.feed_end(false)?);
    let (mut position, mut passed) = parse_cursor(op.cursor.as_deref(), end)?;
    // A job that does not exist yet has no events so far.
    let only = match &op.job {
        Some(name) => Some(tx.store.job_named(&sought(name), false)?.map_or(JobId(0), |job| job.id)),
        None => None,
    };
    let (mut events, mut examined, mut bytes) = (Vec::new(), 0, 0);
    let mut secrets = HashMap::new();
    let step = if op.types.is_empty() { limit as u32 + 1 } else { EXAMINED_PER_STEP };
    while examined < EXAMINED_PER_PAGE {
        let mut ranges = tx.store.feed(position, only, PAGE_ROWS)?;
        if let Some(first) = ranges.first_mut().filter(|first| first.position == position) {
            first.after = first.after.max(passed);
        }
        ranges.retain(|range| range.after < range.through);
        let Some((span @ [_, last], count)) = first_events(&ranges, step) else {
            return Ok(Followed { events, next_cursor: format!("{}:0", end + 1), caught_up: true });
        };
        for found in tx.store.feed_events(span, only, &op.types, limit + 1 - events.len())? {
            let FeedEvent { event, position, job, may_hold_secrets, run_id, call } = found;
            if events.len() == limit || bytes > PAGE_BYTES {
                let next_cursor = format!("{position}:{}", event.seq.previous());
                return Ok(Followed { events, next_cursor, caught_up: false });
            }
            bytes += event.detail.len();
            if may_hold_secrets && !secrets.contains_key(&job) {
                secrets.insert(job.clone(), tx.view_of(Target::Job(&job))?.masker().known.to_vec());
            }
            let masker = Masker { known: secrets.get(&job).map_or(&[], Vec::as_slice) };
            events.push(JobEvent { event: bare_event_view(&event, run_id, call, Some(masker)), job });
        }
        (position, passed) = (last.position, last.through);
        examined += count;
    }
    Ok(Followed { events, next_cursor: format!("{position}:{passed}"), caught_up: false })
}

/// The first and the last of the ranges that hold up to `wanted` events, cut to fit, and how many they hold.
fn first_events(ranges: &[FeedRange], wanted: u32) -> Option<([FeedRange; 2], u32)> {
    let (first, mut last, mut count) = (*ranges.first()?, *ranges.first()?, 0);
    for &range in ranges {
        let taken = (range.through.0 - range.after.0).min(wanted - count);
        last = FeedRange { through: EventNo(range.after.0 + taken), ..range };
        count += taken;
        if count == wanted {
            break;
        }
    }
    Some(([first, last], count))
}
