//! Takes operations through one transaction in step: one round trip for all their reads, one for all their writes.

use std::collections::HashSet;
use std::sync::Arc;

use super::draft::{Draft, Drafted, Guesses};
use super::session::Session;
use super::statements::{Form, Query, Rows};
use crate::database::{GroupWork, Senders};
use ledger_core::{Code, Result};

/// A replay takes three. What takes more is better off talking to the server as it goes.
const MAX_ROUNDS: usize = 5;

#[derive(Default)]
struct Member {
    fetched: Arc<Vec<(Query, Rows)>>,
    stage: Stage,
}

#[derive(Default)]
enum Stage {
    #[default]
    LacksRows,
    LeftOut,
    /// Its writes, or its refusal.
    Done(Result<Vec<Query>>),
}

impl Member {
    fn lacks_rows(&self) -> bool {
        matches!(self.stage, Stage::LacksRows)
    }

    fn lets_others_follow(&self) -> bool {
        match &self.stage {
            Stage::Done(Ok(_)) => true,
            Stage::Done(Err(refusal)) => refusal.code != Code::NeedsEvidence,
            Stage::LacksRows | Stage::LeftOut => false,
        }
    }
}

/// Queues the writes of those members that it completes, and says how each ended: `None` if it is still to be run.
///
/// In [`Form::Set`] it waits for no job's lock, and leaves out a member whose job is locked.
pub fn run(
    session: &mut Session,
    guesses: &Guesses,
    form: Form,
    senders: Senders,
    size: usize,
    work: GroupWork,
) -> Result<Vec<Option<Result<()>>>> {
    let mut members: Vec<Member> = std::iter::repeat_with(Member::default).take(size).collect();
    for round in 0..=MAX_ROUNDS {
        let mut lacking = Vec::new();
        for (index, member) in members.iter_mut().enumerate().filter(|(_, member)| member.lacks_rows()) {
            match Draft::run(&member.fetched, guesses, |sql| work(index, sql)) {
                Drafted::Lacks(queries) if round < MAX_ROUNDS => {
                    lacking.extend(queries.into_iter().map(|query| (index, query)));
                }
                Drafted::Lacks(_) | Drafted::Unfit => member.stage = Stage::LeftOut,
                Drafted::Done(result) => member.stage = Stage::Done(result),
            }
            // Had the guesses been right, one round would have brought all.
            if !member.lacks_rows() && round > 1 {
                member.fetched.iter().for_each(|(query, rows)| guesses.note(query, rows));
            }
        }
        if lacking.is_empty() {
            break;
        }
        let found = session.fetch_all(form, &lacking.iter().map(|(_, query)| query).collect::<Vec<_>>())?;
        for ((index, query), rows) in lacking.into_iter().zip(found) {
            Arc::make_mut(&mut members[index].fetched).push((query, rows));
        }
        if round == 0 && form == Form::Set {
            leave_out_those_without_a_lock(&mut members);
        }
    }
    if senders == Senders::One {
        let after_a_stop = members.iter_mut().skip_while(|member| member.lets_others_follow()).skip(1);
        after_a_stop.for_each(|member| member.stage = Stage::LeftOut);
    }
    let mut writes = Vec::new();
    let keep = |member: Member| match member.stage {
        Stage::Done(result) => Some(result.map(|own| writes.push(own.into_iter()))),
        Stage::LacksRows | Stage::LeftOut => None,
    };
    let ends = members.into_iter().map(keep).collect();
    // Each member's writes keep their order.
    while let wave @ [_, ..] = &mut writes.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>()[..] {
        session.queue_all(form, wave)?;
    }
    Ok(ends)
}

/// Of two members with one job, the second would not see what the first writes.
fn leave_out_those_without_a_lock(members: &mut [Member]) {
    let mut taken = HashSet::new();
    for member in members.iter_mut().filter(|member| member.lacks_rows()) {
        let job = member.fetched.first().and_then(|(_, rows)| rows.first()?.try_get::<_, i64>(0).ok());
        if !job.is_some_and(|job| taken.insert(job)) {
            member.stage = Stage::LeftOut;
        }
    }
}
