//! `/metrics`. No label holds a caller's text.

use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use axum::extract::State;
use ledger_core::Error;
use ledger_core::protocol::{Access, Begun, Reply};
use ledger_core::tenant::Principal;
use ledger_engine::database::Engine;
use ledger_engine::ops::gauges::{self, Backlog};
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::auth::Caller;
use super::dispatch::Lane;
use super::problem::{self, HttpResult};
use super::{Service, Shared};

pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const GAUGES_LIMIT: Duration = Duration::from_secs(2);

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    turned_away: Family<Labels<1>, Counter>,
    verdicts: Family<Labels<2>, Counter>,
    decisions: Family<Labels<1>, Counter>,
    group_size: Histogram,
    queue_depth: Family<Labels<1>, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = Self {
            registry: Registry::with_prefix("ledger"),
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 2.0, 16))),
            turned_away: Family::default(),
            verdicts: Family::default(),
            decisions: Family::default(),
            group_size: Histogram::new(exponential_buckets(1.0, 2.0, 9)),
            queue_depth: Family::default(),
        };
        let registry = &mut all.registry;
        registry.register("requests", "Operations answered, by method and error code", all.requests.clone());
        registry.register("request_seconds", "Time to answer an operation", all.seconds.clone());
        registry.register("turned_away", "Requests whose token was not accepted", all.turned_away.clone());
        registry.register("verdicts", "Answers to call.begin, with the reason for a hold", all.verdicts.clone());
        registry.register("decisions", "Decisions of starts, reconciliations and resolves", all.decisions.clone());
        registry.register("commit_requests", "Requests that shared one commit", all.group_size.clone());
        registry.register("queue_depth", "Requests under way or waiting", all.queue_depth.clone());
        all
    }

    pub fn answered(&self, method: &'static str, error: Option<&Error>, began: Instant) {
        let code = error.map_or("ok", |error| error.code.into());
        self.requests.get_or_create(&[("method", method), ("code", code)]).inc();
        self.seconds.get_or_create(&[("method", method)]).observe(began.elapsed().as_secs_f64());
    }

    pub fn turned_away(&self, error: &Error) {
        self.turned_away.get_or_create(&[("code", error.code.into())]).inc();
    }

    pub fn replied(&self, reply: &Reply) {
        let decisions = match reply {
            Reply::CallBegin(begun) => {
                let reason = if let Begun::Hold(hold) = &**begun { hold.reason.into() } else { "" };
                self.verdicts.get_or_create(&[("verdict", begun.verdict()), ("reason", reason)]).inc();
                return;
            }
            Reply::RunStart(started) => &started.decisions[..],
            Reply::RunReconcile(reconciled) => &reconciled.decisions,
            Reply::CallResolve(decision) => std::slice::from_ref(&**decision),
            _ => return,
        };
        for decision in decisions {
            self.decisions.get_or_create(&[("action", decision.action.into())]).inc();
        }
    }

    pub fn committed(&self, requests: usize) {
        self.group_size.observe(requests as f64);
    }
}

pub async fn show(State(service): Shared, Caller(token): Caller) -> HttpResult {
    for (lane, name) in [(Lane::Read, "read"), (Lane::Write, "write")] {
        service.metrics.queue_depth.get_or_create(&[("lane", name)]).set(service.dispatcher.depth(lane) as i64);
    }
    let (mut text, backlogs) = (String::new(), backlogs(&service, token.principal()).await);
    // The node's own counts are of all tenants together.
    let counts = if token.tenancy.is_none() { encode_registry(&mut text, &service.metrics.registry) } else { Ok(()) };
    let encoded = counts.and_then(|()| encode(&mut text, &backlogs));
    encoded.expect("a string takes any text");
    Ok(problem::typed(OPEN_METRICS, text))
}

/// Empty if the store does not answer, since that is when the other series matter most.
async fn backlogs(service: &Service, principal: Principal) -> Registry {
    let is_owner = principal.is_owner();
    let read = move |engine: &Engine| {
        engine.transact(Access::Read, |mut store| gauges::read(&mut store.acting_for(&principal)))
    };
    let mut registry = Registry::with_prefix("ledger");
    let Ok(Ok(found)) = tokio::time::timeout(GAUGES_LIMIT, service.dispatcher.run(Lane::Read, read)).await else {
        return registry;
    };
    let mut add = |name: &str, help: &str, series: Vec<(Vec<(&'static str, &'static str)>, Backlog)>| {
        let (counts, ages) = (Family::<_, Gauge>::default(), Family::<_, Gauge<f64, AtomicU64>>::default());
        for (labels, backlog) in series {
            counts.get_or_create(&labels).set(backlog.count);
            ages.get_or_create(&labels).set(backlog.oldest_s);
        }
        registry.register(name, help, counts);
        registry.register(format!("{name}_oldest_seconds"), "The age of the oldest of those", ages);
    };
    let holds = found.holds.into_iter().map(|(status, backlog)| (vec![("status", status.into())], backlog));
    add("holds", "Calls that wait for a decision", holds.collect());
    let crashes = found.crashes.into_iter();
    let crashes = crashes.map(|(by, backlog)| (vec![("recovered_by", by.map_or("none", Into::into))], backlog));
    add("crashed_jobs", "Jobs or turns that crashed and were not resumed", crashes.collect());
    if is_owner {
        add("pending_notices", "Notices that a destination has yet to take", vec![(Vec::new(), found.notices)]);
    }
    registry
}
