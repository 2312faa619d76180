//! `call.totals`: one pass over the events that begin calls and bring model replies.

use std::collections::{BTreeMap, HashMap};

use jiff::tz::TimeZone;

use super::Transaction;
use super::filters::own_actor;
use super::query::Criteria;
use crate::store::{CountedCall, CountedEvent, EventFilter, JobFilter, Order};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::text::one_line;
use ledger_core::{Code, Error, Result};

const MAX_GROUPS: usize = 250_000;
/// So many jobs' calls are in memory at once.
const JOBS_PER_PASS: usize = 2000;

/// A call, or a model's reply.
struct Item {
    tool: String,
    status: CallStatus,
    /// Absent for a model.
    effect: Option<Effect>,
    actor: String,
    at: Time,
    sums: Sums,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    tally: Tally,
    cost_micros: i64,
}

impl Sums {
    fn add(&mut self, other: Self) {
        let (sum, more) = (&mut self.tally, other.tally);
        sum.calls += more.calls;
        sum.attempts += more.attempts;
        sum.failed += more.failed;
        sum.model_calls += more.model_calls;
        sum.input_tokens = sum.input_tokens.saturating_add(more.input_tokens);
        sum.output_tokens = sum.output_tokens.saturating_add(more.output_tokens);
        self.cost_micros = self.cost_micros.saturating_add(other.cost_micros);
        sum.cost_usd = dollars(self.cost_micros);
    }
}

/// What one job's events have shown.
#[derive(Default)]
struct JobItems {
    starters: HashMap<RunNo, String>,
    calls: BTreeMap<CallNo, Item>,
    replies: Vec<(RunNo, Item)>,
}

pub(super) fn call_totals(op: &CallTotals, tx: &mut Transaction) -> Result<Totals> {
    if op.filter.cursor.is_some() || op.filter.limit == Some(0) {
        return Err(Error::invalid(
            "totals come in one answer: `filter` takes no `cursor`, and a `limit` of at least 1",
        ));
    }
    let zone = op.time_zone.as_deref().map_or(Ok(TimeZone::UTC), time_zone)?;
    let Some(criteria) = Criteria::new(&op.filter, tx)? else { return Ok(Totals::default()) };
    let starts = [EventType::RunStart, EventType::RunResume, EventType::ModelReply];
    let types = [&starts, criteria.window.event_types()].concat();
    let events = EventFilter { types: &types, calls: Some(&criteria.columns), ..EventFilter::default() };
    let mut groups = HashMap::<Vec<String>, Sums>::new();
    let mut rest = criteria.jobs.clone();
    while let jobs @ [.., last] = &tx.store.find_jobs(&rest, Order::OldestFirst, JOBS_PER_PASS)?[..] {
        let pass = JobFilter { first: Some(jobs[0].id), last: Some(last.id), ..rest.clone() };
        let mut found = HashMap::<JobId, JobItems>::new();
        tx.store.each_counted_event(&pass, &events, |counted| {
            found.entry(counted.job).or_default().add(counted, &criteria)
        })?;
        for job in jobs {
            let Some(mut items) = found.remove(&job.id) else { continue };
            items.look_closer(tx, job, &criteria)?;
            let labels = labels(op, tx, job)?;
            for item in items.calls.values().chain(items.replies.iter().map(|(_, item)| item)) {
                let key = op.group_by.iter().map(|by| item.value(by, &job.name, &labels, &zone)).collect();
                groups.entry(key).or_default().add(item.sums);
            }
            if groups.len() > MAX_GROUPS {
                return Err(Error::new(Code::TooLarge, format!("there are more than {MAX_GROUPS} groups"))
                    .hint("group by less, or narrow the search"));
            }
        }
        rest.first = Some(JobId(last.id.0 + 1));
    }
    Ok(in_order(op, groups))
}

fn time_zone(name: &str) -> Result<TimeZone> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name).map_err(|_| {
        Error::invalid(format!("the ledger's machine knows no time zone `{}`", one_line(name, 80)))
            .hint("write a name such as Europe/Oslo, or an offset such as +01:00")
    })
}

fn labels(op: &CallTotals, tx: &mut Transaction, job: &Job) -> Result<Labels> {
    if !op.group_by.iter().any(|by| matches!(by, Grouping::Label(_))) {
        return Ok(Labels::new());
    }
    if job.state.secrets.is_some() {
        return tx.view(job.clone())?.label_view(op.filter.reveal);
    }
    let labels = tx.store.labels(job.id)?;
    if op.filter.reveal { Ok(labels) } else { super::filters::masked_labels(&labels) }
}

fn in_order(op: &CallTotals, groups: HashMap<Vec<String>, Sums>) -> Totals {
    let mut total = Sums::default();
    for &sums in groups.values() {
        total.add(sums);
    }
    let by_time = op.group_by.first().is_some_and(Grouping::is_time);
    let weight = |sums: &Sums| (!by_time).then_some((sums.cost_micros, sums.tally.calls + sums.tally.model_calls));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by(|(key, sums), (other_key, other)| weight(other).cmp(&weight(sums)).then(key.cmp(other_key)));
    groups.truncate(op.filter.limit.map_or(usize::MAX, |limit| limit as usize));
    let group = |(key, sums): (Vec<String>, Sums)| Group {
        group: op.group_by.iter().map(ToString::to_string).zip(key).collect(),
        tally: sums.tally,
    };
    Totals { groups: groups.into_iter().map(group).collect(), total: total.tally }
}

impl JobItems {
    fn add(&mut self, CountedEvent { event, call, .. }: CountedEvent, criteria: &Criteria) -> Result<()> {
        if matches!(event.kind, EventType::RunStart | EventType::RunResume) {
            self.starters.extend(own_actor(&event)?.map(|actor| (event.run, actor)));
            return Ok(());
        }
        let actor = own_actor(&event)?.or_else(|| self.starters.get(&event.run).cloned()).unwrap_or_default();
        if !criteria.window.holds(event.at) || !criteria.window.admits(&actor) {
            return Ok(());
        }
        if let Some((seq, CountedCall { tool, status, effect, cost_micros })) = event.call.zip(call) {
            let earlier = self.calls.get(&seq).map_or(0, |item| item.sums.tally.attempts);
            let attempts = earlier + u64::from(event.kind == EventType::CallBegin);
            let tally = Tally { calls: 1, attempts, failed: (status == CallStatus::Failed).into(), ..Tally::default() };
            let sums = Sums { tally, cost_micros };
            self.calls.insert(seq, Item { tool, status, effect: Some(effect), actor, at: event.at, sums });
        } else if event.kind == EventType::ModelReply && criteria.admits_reply(&event) {
            let ReplyDetail { model, usage: Usage { input_tokens, output_tokens }, cost_usd, .. } = event.detail()?;
            let tally = Tally { model_calls: 1, input_tokens, output_tokens, ..Tally::default() };
            let item = Item {
                tool: format!("model:{}", model.as_deref().unwrap_or("unknown")),
                status: CallStatus::Succeeded,
                effect: None,
                actor,
                at: event.at,
                sums: Sums { tally, cost_micros: micros(cost_usd) },
            };
            self.replies.push((event.run, item));
        }
        Ok(())
    }

    /// Drops what does not fit. A call is loaded only where its columns cannot tell: a running one may be in doubt.
    fn look_closer(&mut self, tx: &mut Transaction, job: &Job, criteria: &Criteria) -> Result<()> {
        let is_unclear = |item: &Item| criteria.needs_whole_call() || item.status == CallStatus::Running;
        self.calls.retain(|_, item| criteria.tool.matches(&item.tool));
        if self.calls.values().any(is_unclear) {
            let (mut open, mut misfits) = (tx.view(job.clone())?, Vec::new());
            for (&seq, item) in self.calls.iter_mut().filter(|(_, item)| is_unclear(item)) {
                let call = open.call(seq)?;
                item.status = open.call_status(&call);
                misfits.extend((!criteria.fits(&mut open, &call)?).then_some(seq));
            }
            for seq in misfits {
                self.calls.remove(&seq);
            }
        }
        self.calls.retain(|_, item| criteria.query.status.is_none_or(|status| status == item.status));
        let first_run = if criteria.query.current_lineage { job.state.lineage.first_run } else { RunNo::NONE };
        self.replies.retain(|(run, item)| *run >= first_run && criteria.tool.matches(&item.tool));
        Ok(())
    }
}

impl Item {
    fn value(&self, by: &Grouping, job: &str, labels: &Labels, zone: &TimeZone) -> String {
        let local = |format| self.at.in_zone(zone).strftime(format).to_string();
        match by {
            Grouping::Label(name) => labels.get(name).cloned().unwrap_or_default(),
            Grouping::By(Dimension::Tool) => self.tool.clone(),
            Grouping::By(Dimension::Job) => job.to_owned(),
            Grouping::By(Dimension::Status) => self.status.to_string(),
            Grouping::By(Dimension::Effect) => self.effect.map_or("model".to_owned(), |effect| effect.to_string()),
            Grouping::By(Dimension::Actor) => self.actor.clone(),
            Grouping::By(Dimension::Hour) => local("%F %H:00"),
            Grouping::By(Dimension::Day) => local("%F"),
            Grouping::By(Dimension::Month) => local("%Y-%m"),
        }
    }
}
