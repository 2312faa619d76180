//! Random programs against a provider that acts and then errs. Crashed or not, each has the effects of its
//! unbroken run, or some of them and a hold.

mod caller;
mod generate;

use caller::{Caller, InFlight, Provider, Stop};
use generate::{Behaviour, Program};
use serde_json::json;

use crate::support::dice::{Dice, setting};
use crate::support::{Harness, Space};

/// How one run is broken off.
#[derive(Debug, Clone, Copy)]
struct Break {
    after_points: usize,
    /// It ends as failed, by an error outside any tool, and not by a crash.
    fails: bool,
    /// The attempts in flight report their ends after the next run has started.
    finishes_late: bool,
}

#[derive(Debug)]
struct Played {
    effects: Vec<usize>,
    hold: Option<String>,
    interruptions: usize,
}

/// Does for an attempt that was cut off what its own process, or else an honest person, would.
fn settle(ledger: &mut Harness, flight: InFlight, finishes_late: bool) {
    let (action, more) = match flight.report {
        Some((_, report)) if finishes_late => return drop(ledger.ask("call.finish", report).unwrap()),
        None => ("rerun", json!({})),
        Some((Behaviour::Works, report)) => ("adopt", json!({ "result": report["result"] })),
        Some((Behaviour::Declines, _)) => ("fail", json!({})),
        Some(_) => return,
    };
    // What is safe to repeat has been decided by the ledger.
    if matches!(flight.begun["effect"].as_str(), Some("write" | "once")) {
        ledger.resolve(&flight.begun, action, more).unwrap();
    }
}

fn play(ledger: &mut Harness, dice: &mut Dice, program: &Program, breaks: &[Break]) -> Played {
    let (job, is_model) = (uuid::Uuid::new_v4().to_string(), program.style == "continue");
    // A model asks again for a decline that it has forgotten, and a failed run makes one due. Both may then work.
    let mut provider = Provider::default();
    provider.relents = !is_model && !breaks.iter().any(|broken| broken.fails);
    let (mut cut_off, mut breaks) = (Vec::new(), breaks.iter());
    loop {
        let (broken, from) = (breaks.next(), *dice.pick(&["start", "checkpoint"]));
        let start = json!({ "job": job, "style": program.style, "from": from, "max_retries": 99 });
        ledger.started = ledger.ask("run.start", start).unwrap();
        for (flight, finishes_late) in cut_off.drain(..) {
            settle(ledger, flight, finishes_late);
        }
        let state = serde_json::from_value(ledger.started["checkpoint"]["state"].clone()).unwrap_or_default();
        let fuse = broken.map(|broken| broken.after_points);
        let mut caller = Caller {
            ledger,
            provider: &mut provider,
            dice,
            is_model,
            fuse,
            state,
            in_flight: Vec::new(),
            interruptions: 0,
        };
        let stop = caller.run(&program.statements).err();
        let Caller { in_flight, interruptions, .. } = caller;
        let hold = match (stop, broken) {
            (Some(Stop::Crash), Some(broken)) => {
                ledger.end(if broken.fails { "failed" } else { "crashed" }).unwrap();
                cut_off.extend(in_flight.into_iter().map(|flight| (flight, broken.finishes_late)));
                continue;
            }
            (Some(Stop::Held(message)), _) => Some(message),
            _ => {
                // A model need not come back to a read that was cut off.
                let end = json!({ "status": "succeeded", "if_unfinished": if is_model { "skip_repeatable" } else { "interrupt" } });
                let run = ledger.in_run("run.end", end).unwrap();
                (run["status"] != "succeeded").then(|| run["summary"].to_string())
            }
        };
        _ = ledger.end("crashed");
        assert_eq!(ledger.ask("ledger.verify", json!({ "job": job })).unwrap()["faults"], json!([]));
        provider.effects.sort_unstable();
        return Played { effects: provider.effects, hold, interruptions };
    }
}

#[test]
fn a_program_has_the_effects_of_its_unbroken_run_or_ends_in_a_hold() {
    let space = Space::new();
    let mut ledger = space.rpc();
    let (mut finished, mut held) = (0, 0);
    for number in 0..setting("RANDOM_PROGRAMS", 60) {
        let dice = &mut Dice::new(&format!("program {number}"));
        let program = generate::program(dice);
        let a_break = |dice: &mut Dice| Break {
            after_points: dice.below(40),
            fails: dice.below(6) == 0,
            finishes_late: dice.below(3) == 0,
        };
        let breaks: Vec<_> = (0..=dice.below(5)).map(|_| a_break(dice)).collect();
        let (unbroken, broken) = (play(&mut ledger, dice, &program, &[]), play(&mut ledger, dice, &program, &breaks));
        let case = format!("program {number}: {unbroken:?}\n{broken:?}\n{breaks:?}\n{program:?}");
        for played in [&unbroken, &broken] {
            assert!(played.effects.windows(2).all(|pair| pair[0] != pair[1]), "a write was repeated in {case}");
            let is_needless = |hold: &String| program.is_plain && !hold.contains("what kills the harness");
            assert!(!played.hold.as_ref().is_some_and(is_needless), "a needless hold in {case}");
        }
        assert!(broken.effects.iter().all(|site| unbroken.effects.contains(site)), "a write too many in {case}");
        if broken.hold.is_none() && unbroken.hold.is_none() {
            assert_eq!(broken.effects, unbroken.effects, "a write was swallowed in {case}");
        }
        if program.style == "continue" && program.is_plain {
            assert_eq!(unbroken.interruptions, 0, "a needless warning or replay in {case}");
        }
        *if broken.hold.is_some() { &mut held } else { &mut finished } += 1;
    }
    println!("{finished} programs finished, and {held} ended in a hold");
    assert!(finished > held && held > 0);
}
