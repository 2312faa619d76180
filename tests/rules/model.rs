//! Random operations on the store under test, checked against a plain reading of the rules.

use ledger_client::{Home, Settings, Use};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tool_ledger::CallStatus::*;
use tool_ledger::model::{Ending, Key};
use tool_ledger::ops::{Begun, CallBegin, CallFinish, CallQuery, CallResolve, HoldReason, LedgerVerify};
use tool_ledger::{Action, CallStatus, Code, Effect, Ledger};

use crate::support::Space;

#[derive(Debug, Clone)]
enum Operation {
    Begin(Effect, u8),
    Finish(Index, Ending),
    Resolve(Index, Action),
    Crash,
}

/// A call as the rules describe it. Each effect has its own tool.
#[derive(Debug, Clone)]
struct Modelled {
    key: Key,
    effect: Effect,
    argument: u8,
    status: CallStatus,
    executed: bool,
    cut_offs: u32,
    seen: bool,
    asked: bool,
    /// Failures that were seen before it was asked for again, and how many of them this run has had.
    history: usize,
    history_seen: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Verdict {
    Execute,
    Replay,
    Hold(HoldReason),
}

fn reconcile(call: &mut Modelled) {
    call.status = if call.effect.is_write() || call.cut_offs >= 3 { InDoubt } else { Pending };
}

/// The verdict, and the position of the call that it is about, which is new if past the end.
fn begin(calls: &mut [Modelled], effect: Effect, argument: u8) -> (Verdict, Option<usize>) {
    let hold = Verdict::Hold;
    let family = || calls.iter().filter(|call| call.effect == effect && effect.is_write());
    let blocked = effect == Effect::Once && family().any(|call| call.status == InDoubt);
    let diverges = family().any(|call| call.executed && !call.asked);
    let twin = |call: &Modelled| (call.effect, call.argument) == (effect, argument);
    let matched =
        calls.iter().position(|call| twin(call) && (effect == Effect::Once || !call.seen && call.status != Running));
    if let Some(call) = matched.map(|position| &mut calls[position]).filter(|call| call.history_seen < call.history) {
        call.history_seen += 1;
        call.asked = true;
        return (Verdict::Replay, None);
    }
    if let Some(call) = matched.map(|position| &mut calls[position]).filter(|call| call.status == InDoubt) {
        reconcile(call);
    }
    match matched.map(|position| &calls[position]).map(|call| (call.status, call.seen)) {
        None | Some((AwaitingApproval | Pending, _) | (Failed, true)) if blocked => (hold(HoldReason::InDoubt), None),
        None | Some((AwaitingApproval, _)) if diverges => (hold(HoldReason::Diverged), matched.or(Some(calls.len()))),
        None | Some((AwaitingApproval | Pending, _) | (Failed, true)) => {
            (Verdict::Execute, matched.or(Some(calls.len())))
        }
        Some((Succeeded | Skipped | Failed, _)) => (Verdict::Replay, matched),
        Some((InDoubt, _)) => (hold(HoldReason::InDoubt), matched),
        Some((Running, _)) => (hold(HoldReason::Running), matched),
    }
}

fn play(ledger: &Ledger, operations: &[Operation]) {
    let job = uuid::Uuid::new_v4().to_string();
    let start = || ledger.start(tool_ledger::RunStart { max_retries: Some(999), ..job.as_str().into() }).unwrap();
    let (mut run, mut calls) = (start(), Vec::<Modelled>::new());
    for operation in operations {
        let run_id = run.id().to_owned();
        match *operation {
            Operation::Begin(effect, argument) => {
                let (expected, position) = begin(&mut calls, effect, argument);
                let asked = CallBegin {
                    run_id,
                    tool: effect.to_string(),
                    args: json!(argument).into(),
                    effect: Some(effect),
                    ..CallBegin::default()
                };
                let begun = ledger.request(asked).unwrap();
                let verdict = match &begun {
                    Begun::Execute(_) => Verdict::Execute,
                    Begun::Replay(_) => Verdict::Replay,
                    Begun::Hold(hold) => Verdict::Hold(hold.reason),
                };
                assert_eq!(verdict, expected, "{operation:?} on {calls:#?}");
                let Some(position) = position else { continue };
                if position == calls.len() {
                    let (key, status) = (begun.idempotency_key(), AwaitingApproval);
                    calls.push(Modelled {
                        key,
                        effect,
                        argument,
                        status,
                        executed: false,
                        cut_offs: 0,
                        seen: false,
                        asked: true,
                        history: 0,
                        history_seen: 0,
                    });
                }
                let call = &mut calls[position];
                assert_eq!(begun.idempotency_key(), call.key);
                if verdict == Verdict::Execute && call.status == Failed {
                    call.history += 1;
                    call.history_seen += 1;
                }
                (call.asked, call.seen) = (true, verdict == Verdict::Replay);
                if verdict == Verdict::Execute {
                    (call.status, call.executed) = (Running, true);
                }
            }
            Operation::Finish(index, ending) => {
                let mut running: Vec<_> = calls.iter_mut().filter(|call| call.status == Running).collect();
                let Some(call) = (!running.is_empty()).then(|| index.get_mut(&mut running)) else { continue };
                ledger
                    .request(CallFinish {
                        run_id,
                        idempotency_key: Some(call.key),
                        status: Some(ending),
                        ..CallFinish::default()
                    })
                    .unwrap();
                call.status = match ending {
                    Ending::Succeeded => Succeeded,
                    Ending::Failed => Failed,
                    Ending::InDoubt => InDoubt,
                };
                call.seen = ending != Ending::InDoubt;
                call.cut_offs =
                    if ending == Ending::Succeeded { 0 } else { call.cut_offs + u32::from(ending == Ending::InDoubt) };
            }
            Operation::Resolve(index, action) => {
                let Some(call) = (!calls.is_empty()).then(|| index.get_mut(&mut calls)) else { continue };
                let allowed = match action {
                    Action::Approve => call.status == AwaitingApproval,
                    Action::Invalidate => call.status.is_finished(),
                    _ => call.status == InDoubt || (action, call.status) == (Action::Skip, Pending),
                };
                let decided = ledger.request(CallResolve {
                    idempotency_key: call.key.to_string(),
                    action,
                    reason: "r".into(),
                    ..CallResolve::default()
                });
                assert_eq!(
                    decided.err().map(|error| error.code),
                    (!allowed).then_some(Code::WrongStatus),
                    "{action} on {call:?}"
                );
                if allowed {
                    (call.status, call.seen) = (action.status(), false);
                    call.cut_offs *= u32::from(action != Action::Adopt);
                }
            }
            Operation::Crash => {
                drop(run);
                run = start();
                calls.retain(|call| call.status != AwaitingApproval);
                for call in &mut calls {
                    (call.seen, call.asked, call.cut_offs) =
                        (false, false, call.cut_offs + u32::from(call.status == Running));
                    call.history_seen = 0;
                    if matches!(call.status, Running | InDoubt) {
                        reconcile(call);
                    }
                }
            }
        }
    }
    let stored = ledger.request(CallQuery { job: Some(job.clone()), ..CallQuery::default() }).unwrap().calls;
    assert!(
        stored
            .iter()
            .map(|call| (call.idempotency_key, call.status))
            .eq(calls.iter().map(|call| (call.key, call.status)))
    );
    assert!(
        ledger.request(LedgerVerify { job: Some(job.clone()), ..LedgerVerify::default() }).unwrap().faults.is_empty()
    );
}

#[test]
fn the_store_answers_as_the_model_does() {
    let space = Space::new();
    let setting = |name| space.env.iter().find(|(other, _)| other == name).map(|(_, value)| value.clone());
    let settings = Settings {
        db: setting("LEDGER_DB").map(Into::into),
        token: setting("LEDGER_TOKEN"),
        ..Settings::new(Home::at(space.path(".ledger")).unwrap())
    };
    let mut client = settings.open(Use::Recording).unwrap();
    client.home = None;
    let ledger = Ledger::from(client);
    let actions = [Action::Adopt, Action::Rerun, Action::Fail, Action::Skip, Action::Approve, Action::Invalidate];
    let operation = prop_oneof![
        6 => (select(vec![Effect::Read, Effect::Write, Effect::Once]), 0..3_u8).prop_map(|(effect, argument)| Operation::Begin(effect, argument)),
        4 => (any::<Index>(), select(vec![Ending::Succeeded, Ending::Failed, Ending::InDoubt])).prop_map(|(index, ending)| Operation::Finish(index, ending)),
        4 => (any::<Index>(), select(actions.to_vec())).prop_map(|(index, action)| Operation::Resolve(index, action)),
        1 => Just(Operation::Crash),
    ];
    let config = Config {
        cases: Config::default().cases / 8,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |(operations in prop::collection::vec(operation, 20..120))| play(&ledger, &operations));
}
