use std::error::Error;
use std::sync::atomic::{AtomicU32, Ordering};

use tool_ledger::ops::{JobGet, LedgerVerify};
use tool_ledger::policy::Rule;
use tool_ledger::{Action, CallError, Code, Json, Ledger, Probe, ToolError};

use crate::rig::Service;
use crate::support::Space;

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

#[test]
fn the_builder_opens_a_service_with_its_token_and_follows_the_named_policy() {
    let (service, space) = (Service::start(&[]), Space::sqlite());
    space.write("rules.toml", "[[rule]]\ntool = 'refund'\napproval = true");
    let builder = Ledger::builder().home(space.path(".ledger")).db(format!("http://{}", service.address));
    assert_eq!(builder.clone().open().err().unwrap().code, Code::Unauthorized);
    let ledger = builder.token(service.token("agent", "bot")).policy(space.path("rules.toml")).open().unwrap();
    let run = ledger.start("job").unwrap();
    run.call("send", &(), |_| Ok(())).unwrap();
    assert!(matches!(run.call::<()>("refund", &(), |_| unreachable!()), Err(CallError::Held { .. })));
    assert_eq!(service.space.json(&["status", "job"])["counts"]["succeeded"], 1);
    assert!(!space.db().exists());
}

#[test]
fn a_tools_own_error_is_the_source() {
    let run = Ledger::in_memory().unwrap().start("job").unwrap();
    let timeout = || std::io::Error::from(std::io::ErrorKind::TimedOut);
    for (name, fault) in [("a", timeout().into()), ("b", ToolError::failed("no").caused_by(timeout()))] {
        let error = run.call::<()>(name, &(), |_| Err(fault)).unwrap_err();
        assert_eq!(error.source().unwrap().downcast_ref::<std::io::Error>().unwrap().kind(), timeout().kind());
    }
}

#[test]
fn the_error_of_a_file_or_a_store_is_the_source() {
    let space = Space::sqlite();
    space.write("notes.txt", "no database\n".repeat(100));
    let open = |home: &str, db: &std::path::Path| Ledger::open_with_db(space.path(home), db).err().unwrap();
    assert!(open(".ledger", &space.path("notes.txt")).source().unwrap().is::<rusqlite::Error>());
    assert!(Ledger::open(space.path("notes.txt/.ledger")).err().unwrap().source().unwrap().is::<std::io::Error>());
    let no_server = format!("postgres:///ledger?user=me&host={}", space.path("").display());
    let error = open(".ledger", no_server.as_ref());
    assert!(error.source().unwrap().source().unwrap().is::<std::io::Error>(), "{error:?}");
}

#[test]
fn the_error_of_a_connection_to_a_service_is_the_source() {
    let (mut service, space) = (Service::start(&[]), Space::sqlite());
    service.process.kill();
    let builder = Ledger::builder().home(space.path(".ledger")).db(format!("http://{}", service.address));
    let error = builder.token(&service.operator).open().and_then(|ledger| ledger.packet("job")).unwrap_err();
    assert_eq!(error.code, Code::Unavailable);
    assert!(error.source().unwrap().to_string().contains("refused"), "{error:?}");
}

#[test]
fn the_table_of_outcomes_holds() {
    for case in crate::support::outcomes::cases(&crate::support::outcomes::ALL_MEMBERS) {
        let rule =
            serde_json::json!({ "tool": "pay", "effect": case.effect, "no_effect": Vec::from_iter(&case.no_effect) });
        let ledger = Ledger::in_memory().unwrap().with_rule(serde_json::from_value(rule).unwrap()).unwrap();
        let seen = serde_json::from_value(case.observed.clone()).unwrap();
        let error =
            ledger.start("job").unwrap().call::<()>("pay", &(), |_| Err(ToolError::observed(seen))).unwrap_err();
        assert_eq!(matches!(error, CallError::Failed { .. }), case.expected == "failed", "{}", case.name);
        case.check(&serde_json::json!(ledger.request(tool_ledger::ops::CallQuery::default()).unwrap().calls[0]));
    }
}

#[test]
fn an_error_that_proves_nothing_looks_the_same_when_it_replays() {
    let ledger = Ledger::in_memory().unwrap();
    for _ in 0..2 {
        let outcome = ledger.start("job").unwrap().call::<u8>("pay", &(), |_| Ok("x".parse()?));
        assert!(matches!(outcome, Err(CallError::InDoubt { .. })), "{outcome:?}");
    }
}

#[test]
fn a_call_made_inside_a_tool_is_accounted_for_by_its_replay() {
    let (ledger, mails) = (Ledger::in_memory().unwrap(), AtomicU32::new(0));
    let mail = |run: &tool_ledger::Run| run.call("mail", &(), |_| Ok(mails.fetch_add(1, Ordering::Relaxed)));
    for reaches_end in [false, true] {
        let run = ledger.start("job").unwrap();
        run.call("onboard", &(), |_| Ok(mail(&run)?)).unwrap();
        if reaches_end {
            assert_eq!(mail(&run).unwrap(), 1);
        }
    }
}
