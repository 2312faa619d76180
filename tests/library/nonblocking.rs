//! The async API, on a runtime with one thread. With `TEST_LEDGER_DB` set, on that store.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::{block_on, or, poll_once};
use tokio::sync::oneshot;
use tool_ledger::model::IfLive;
use tool_ledger::ops::{CallQuery, HoldReason, JobGet};
use tool_ledger::{Action, AsyncLedger, AsyncRun, CallError, CallStatus, Code, Ledger, RunStart};

use crate::support::Space;

async fn open(space: &Space) -> AsyncLedger {
    let mut builder = Ledger::builder().home(space.path(".ledger"));
    for (name, value) in &space.env {
        match name.as_str() {
            "LEDGER_DB" => builder = builder.db(value),
            "LEDGER_TOKEN" => builder = builder.token(value),
            _ => {}
        }
    }
    builder.open_async().await.unwrap()
}

async fn statuses(ledger: &AsyncLedger, job: &str) -> Vec<CallStatus> {
    let page = ledger.request(CallQuery { job: Some(job.into()), ..CallQuery::default() }).await.unwrap();
    page.calls.iter().map(|call| call.status).collect()
}

/// Drops a call's future once its tool has started.
async fn cut_off(run: &AsyncRun, tool: &str) {
    let (started, has_started) = oneshot::channel();
    let call = run.call::<()>(tool, &(), async |_| {
        started.send(()).unwrap();
        pending().await
    });
    or(async { panic!("{:?}", call.await) }, async { has_started.await.unwrap() }).await;
}

#[tokio::test]
async fn tasks_share_a_run_and_a_resume_repeats_no_write() {
    let (space, executed) = (Space::new(), Arc::new(AtomicU32::new(0)));
    for is_last in [false, false, true] {
        let run = Arc::new(open(&space).await.start(space.job.as_str()).await.unwrap());
        let spawn = |number: u32| {
            let (run, executed) = (Arc::clone(&run), Arc::clone(&executed));
            tokio::spawn(async move {
                let result = run.call("put", &number, async |_| {
                    tokio::task::yield_now().await;
                    executed.fetch_add(1, Ordering::SeqCst);
                    Ok(number)
                });
                assert_eq!(result.await.unwrap(), number);
            })
        };
        for task in (0..20).map(spawn).collect::<Vec<_>>() {
            task.await.unwrap();
        }
        if is_last {
            run.checkpoint(&20).await.unwrap();
            run.succeed().await.unwrap();
        }
    }
    assert_eq!(executed.load(Ordering::SeqCst), 20);
}

#[tokio::test]
async fn a_dropped_future_or_a_panic_leaves_its_write_in_doubt() {
    let space = Space::new();
    let ledger = open(&space).await;
    let run = Arc::new(ledger.start(space.job.as_str()).await.unwrap());
    cut_off(&run, "pay").await;
    let retry = run.call::<u32>("pay", &(), async |_| unreachable!()).await;
    let Err(CallError::Held { key, reason: HoldReason::InDoubt, .. }) = retry else { panic!("{retry:?}") };
    let shared = Arc::clone(&run);
    let task = tokio::spawn(async move { shared.call::<()>("mail", &(), async |_| panic!("bug")).await });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(statuses(&ledger, &space.job).await, [CallStatus::InDoubt; 2]);
    assert_eq!(run.succeed().await.unwrap_err().code, Code::Unreconciled);
    ledger.resolve(key, Action::Rerun, "it never arrived", None).await.unwrap();
    assert_eq!(run.call("pay", &(), async |call| Ok(call.attempt)).await.unwrap(), 2);
}

/// Polls a call until it has waited for the ledger `waits` times. `None` if it was dropped there.
async fn drop_after<T>(waits: u32, call: impl Future<Output = T>) -> Option<T> {
    let (mut call, mut polls) = (pin!(call), 0);
    poll_fn(|context| {
        polls += 1;
        match call.as_mut().poll(context) {
            Poll::Pending if polls < waits => Poll::Pending,
            Poll::Pending => Poll::Ready(None),
            Poll::Ready(value) => Poll::Ready(Some(value)),
        }
    })
    .await
}

#[tokio::test]
async fn a_retry_of_a_future_dropped_before_or_after_its_tool_makes_the_write_once() {
    let space = Space::new();
    let ledger = open(&space).await;
    let executed = AtomicU32::new(0);
    // The second run drops futures that were about to be given a replay.
    for _ in 0..2 {
        let run = ledger.start(space.job.as_str()).await.unwrap();
        for number in 0..10 {
            let pay = || run.call("pay", &number, async |_| Ok(executed.fetch_add(1, Ordering::SeqCst)));
            let result = match drop_after(1 + number % 2, pay()).await {
                Some(result) => result,
                None => pay().await,
            };
            assert_eq!(result.unwrap(), number);
        }
    }
    assert_eq!(executed.into_inner(), 10);
    assert_eq!(statuses(&ledger, &space.job).await, [CallStatus::Succeeded; 10]);
}

#[tokio::test]
async fn a_call_that_never_started_does_not_keep_its_run_from_succeeding() {
    let space = Space::sqlite();
    let ledger = open(&space).await;
    let run = ledger.start("job").await.unwrap();
    // The lock keeps the ledger from answering within the one poll.
    let other_writer = rusqlite::Connection::open(space.db()).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    poll_once(run.call::<()>("pay", &(), async |_| unreachable!())).await;
    drop(other_writer);
    run.succeed().await.unwrap();
    assert_eq!(statuses(&ledger, "job").await, [CallStatus::Skipped]);
}

#[test]
fn a_dropped_start_frees_its_job_and_no_runtime_is_needed() {
    let space = Space::new();
    block_on(async {
        let ledger = open(&space).await;
        poll_once(ledger.start(space.job.as_str())).await;
        assert!(ledger.start(space.job.as_str()).await.unwrap().started().previous_run_id.is_some());
        ledger.close().await;
    });
    assert_eq!(space.json(&["status", &space.job])["status"], "crashed");
}

/// The lock is released by this same thread, so a step that blocked it would wait until it gave up.
#[tokio::test]
async fn the_runtime_goes_on_while_the_store_is_locked() {
    let space = Space::sqlite();
    let ledger = open(&space).await;
    let other_writer = rusqlite::Connection::open(space.db()).unwrap();
    let lock = || other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let unlock = async || {
        tokio::time::sleep(Duration::from_millis(100)).await;
        other_writer.execute_batch("ROLLBACK").unwrap();
    };
    lock();
    let run = tokio::join!(ledger.start("job"), unlock()).0.unwrap();
    lock();
    tokio::join!(run.call("send", &(), async |_| Ok(())), unlock()).0.unwrap();
    cut_off(&run, "pay").await;
    lock();
    drop(run);
    let run = tokio::join!(ledger.start("job"), unlock()).0.unwrap();
    assert_eq!(statuses(&ledger, "job").await, [CallStatus::Succeeded, CallStatus::InDoubt]);
    lock();
    tokio::join!(run.fail("gave up"), unlock()).0.unwrap();
}

#[tokio::test]
async fn a_task_waits_for_a_decision_that_another_makes() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true");
    let ledger = open(&space).await;
    let run = ledger.start(&*space.job).await.unwrap();
    let refund = async || run.call("refund", &500, async |_| Ok(())).await;
    let Err(CallError::Held { key, .. }) = refund().await else { panic!("it is not held") };
    assert!(!ledger.wait(key, Duration::from_millis(50)).await.unwrap());
    let approve = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        ledger.resolve(key, Action::Approve, "agreed", None).await.unwrap()
    };
    assert!(tokio::join!(ledger.wait(key, Duration::from_secs(8)), approve).0.unwrap());
    refund().await.unwrap();
}

#[tokio::test]
async fn a_start_whose_future_is_dropped_stops_waiting() {
    let space = Space::new();
    let ledger = open(&space).await;
    let first = ledger.start(&*space.job).await.unwrap();
    let second = ledger.start(RunStart { if_live: IfLive::Wait, ..RunStart::new(&space.job) });
    assert!(tokio::time::timeout(Duration::from_millis(200), second).await.is_err());
    // Later work on the job waits for that drop.
    tokio::time::timeout(Duration::from_secs(30), first.succeed()).await.unwrap().unwrap();
    let job = ledger.request(JobGet { job: space.job.clone(), ..JobGet::default() }).await.unwrap();
    assert_eq!(job.runs.len(), 1);
}
