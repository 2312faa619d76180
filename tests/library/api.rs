use std::sync::atomic::{AtomicU32, Ordering};

use tool_ledger::ops::{JobGet, LedgerVerify};
use tool_ledger::policy::Rule;
use tool_ledger::{Action, CallError, Code, Json, Ledger, Probe, ToolError};

#[test]
fn an_error_or_a_panic_in_a_tool_leaves_the_write_in_doubt() {
    let ledger = Ledger::in_memory().unwrap();
    let run = ledger.start("job").unwrap();
    let timeout = run.call::<()>("a", &(), |_| Err(std::io::Error::from(std::io::ErrorKind::TimedOut))?);
    let Err(CallError::InDoubt { key, .. }) = timeout else { panic!("{timeout:?}") };
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run.call::<()>("b", &(), |_| panic!("bug")))).is_err()
    );
    assert!(matches!(run.call("b", &(), |_| Ok(())), Err(CallError::Held { .. })));
    assert_eq!(run.succeed().unwrap_err().code, Code::Unreconciled);
    ledger.resolve(key, Action::Skip, "not needed", None).unwrap();
    assert!(matches!(run.call("a", &(), |_| Ok(1)), Err(CallError::Skipped { .. })));
    assert!(matches!(
        run.call::<()>("c", &(), |_| Err(ToolError::failed("no"))),
        Err(CallError::Failed { replayed: None, .. })
    ));
}

#[test]
fn a_probe_in_the_program_settles_a_cut_off_call() {
    let rule = Rule { probe: Some("sent".into()), ..Rule::for_tool("send") };
    let ledger = Ledger::in_memory()
        .unwrap()
        .with_rule(rule)
        .unwrap()
        .with_probe("sent", |call| Probe::Happened(call.args.clone()));
    _ = ledger.start("job").unwrap().call::<u32>("send", &7, |_| Err(ToolError::in_doubt("lost")));
    let receipt = ledger.start("job").unwrap().tool("send").receipt::<Json>(&7, |_| unreachable!()).unwrap();
    assert!(receipt.value.text() == "7" && receipt.replay_of.is_some());
}

#[test]
fn threads_share_a_ledger_and_each_write_runs_once() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path().join(".ledger")).unwrap();
    let executed = AtomicU32::new(0);
    for _ in 0..2 {
        let run = ledger.start("job").unwrap();
        let work = |thread: u32| {
            for number in 0..40 {
                let result = run.call("put", &(thread, number), |_| {
                    executed.fetch_add(1, Ordering::SeqCst);
                    Ok(number)
                });
                assert_eq!(result.unwrap(), number);
                assert!(ledger.start("job").is_err(), "a refusal in the same commit harms no other call");
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|thread| _ = scope.spawn(move || work(thread))));
    }
    assert_eq!(
        (
            executed.into_inner(),
            ledger.request(JobGet { job: "job".into(), ..JobGet::default() }).unwrap().counts.succeeded
        ),
        (320, 320)
    );
    assert!(ledger.request(LedgerVerify::default()).unwrap().faults.is_empty());
}
