//! The searches that would otherwise walk a whole job use their indexes, on both stores.

use ledger_core::tenant::Principal;
use ledger_engine::store::{CallList, EachRow, EventFilter, JobFilter, ListKind, Order, Sql, Stamp, Store, Value};
use tool_ledger::model::{CallNo, EventNo, Job, JobId, RunNo, ShortDigest, Time};
use tool_ledger::{Ledger, Result};

use crate::server::Database;

/// Keeps the last statement that it was asked to read, with its number of parameters.
#[derive(Default)]
struct Recorder(String, usize);

impl Sql for Recorder {
    fn write(&mut self, sql: &str, _: &[Value]) -> Result<()> {
        panic!("a search wrote {sql}")
    }

    fn read(&mut self, sql: &str, params: &[Value], _: EachRow) -> Result<()> {
        *self = Self(sql.to_owned(), params.len());
        Ok(())
    }

    fn now(&mut self) -> Result<Time> {
        panic!("a search read the clock")
    }
}

fn statement_of<T>(search: impl FnOnce(&mut Store) -> Result<T>) -> Recorder {
    let mut recorder = Recorder::default();
    search(&mut Store::new(&mut recorder, &mut false).acting_for(&Principal::Owner)).unwrap();
    recorder
}

/// Each search, with what its plan must say on SQLite and on PostgreSQL.
fn searches() -> [(Recorder, &'static str, &'static str); 10] {
    let (job, digest) = (JobId(1), ShortDigest::default());
    let list = CallList { job, kind: ListKind::Concerns, name: digest };
    let stamp = Stamp { at: Time(1), job, event: EventNo::NONE };
    let recent = JobFilter { updated_since: Some(stamp.at), ..JobFilter::default() };
    [
        (
            statement_of(|store| store.decisions_between(job, EventNo::NONE, EventNo::MAX, 1)),
            "events_deciding (id>",
            "events_deciding",
        ),
        (
            statement_of(|store| store.listed_calls(&list, Order::NewestFirst, None, 1)),
            "PRIMARY KEY (job_id=? AND kind=? AND name=? AND call<?)",
            "call_lists_pkey",
        ),
        (statement_of(|store| store.erasures(job)), "events_erasing (id>", "events_erasing"),
        (statement_of(|store| store.origins(job, &digest)), "PRIMARY KEY (job_id=? AND origin=?)", "origins_pkey"),
        (statement_of(|store| store.children(job, CallNo(1))), "calls_by_parent (parent=?)", "calls_by_parent"),
        (statement_of(|store| store.unproven_twins(job, &digest)), "calls_unproven (fingerprint=?)", "calls_unproven"),
        (
            statement_of(|store| store.last_run_of_turn(&Job::default(), "turn", RunNo(1))),
            "runs_by_turn (job=? AND turn=?)",
            "runs_by_turn",
        ),
        (
            statement_of(|store| store.args_event(job, &Default::default())),
            "calls_by_key (key_prefix=?)",
            "calls_by_key",
        ),
        (
            statement_of(|store| store.jobs_by_update(&JobFilter::default(), Some(stamp), 1)),
            "jobs_settled (settled_at",
            "jobs_settled",
        ),
        (
            statement_of(|store| {
                store.events_by_time(Some(&recent), &EventFilter::default(), (Order::NewestFirst, None), 1)
            }),
            "jobs_settled (settled_at>?)",
            "jobs_settled",
        ),
    ]
}

#[test]
fn searches_use_their_indexes_on_sqlite() {
    let home = tempfile::tempdir().unwrap();
    drop(Ledger::open(home.path()).unwrap());
    let db = rusqlite::Connection::open(home.path().join("runtime_state.db")).unwrap();
    for (Recorder(sql, params), expected, _) in searches() {
        let mut explain = db.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
        let steps = explain.query_map(rusqlite::params_from_iter(vec![None::<i64>; params]), |row| row.get(3)).unwrap();
        let plan = steps.map(|step| step.unwrap()).collect::<Vec<String>>().join("\n");
        let is_whole_table = |step: &str| step.contains("SCAN") && !step.ends_with("INDEX jobs_unsettled");
        assert!(plan.contains(expected) && !plan.lines().any(is_whole_table), "{sql}\n{plan}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn searches_use_their_indexes_on_postgres() {
    // As the ledger's own sessions have them.
    const SETTINGS: &str =
        "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off";
    let database = Database::of_format_1();
    database.space().ledger(&["status"]).exits(0);
    // A session keeps its plans, so those for a table without statistics matter too.
    for statistics in ["", "ANALYZE;"] {
        for (Recorder(sql, params), _, index) in searches() {
            let (sql, values) = (sql.replace('?', "$"), vec!["NULL"; params].join(", "));
            let plan =
                database.sql(&format!("{statistics} {SETTINGS}; PREPARE s AS {sql}; EXPLAIN EXECUTE s({values})"));
            assert!(plan.contains(&format!("using {index} ")) && plan.contains("Index Cond"), "{sql}\n{plan}");
        }
    }
}
