//! What a fleet of jobs asks of one ledger.

use std::path::Path;

use ledger_client::{Home, Settings, Use};
use tool_ledger::model::{CallStatus, Effect, RecoveredBy, Scope};
use tool_ledger::ops::{CallQuery, JobRecoverable};
use tool_ledger::policy::Rule;
use tool_ledger::{Json, Ledger, RunStart};

use crate::{ROUNDS, make_calls, median, milliseconds, new_run, payloads};

const THREADS: u32 = 32;

fn open(folder: &Path, db: &str) -> Ledger {
    let settings = Settings { db: Some(db.into()), ..Settings::new(Home::at(folder.join(".ledger")).unwrap()) };
    let mut client = settings.open(Use::Recording).unwrap();
    // Two reports for each job would be most of the work.
    client.home = None;
    client.into()
}

/// A call under a new ledger-wide key, against an ordinary write.
pub fn keys(folder: &Path, db: &str) {
    const CALLS: usize = 500;
    let ordinary = open(folder, db);
    let rule = Rule { effect: Some(Effect::Once), scope: Some(Scope::Ledger), ..Rule::for_tool("tool") };
    let shared = ordinary.clone().with_rule(rule).unwrap();
    let all = payloads((CALLS * ROUNDS * 3) as u32);
    let time = |ledger: &Ledger, calls| {
        let run = new_run(ledger);
        milliseconds(|| make_calls(&run, calls)) / CALLS as f64
    };
    let rounds: Vec<_> = all.chunks(CALLS).map(|calls| (time(&ordinary, calls), time(&shared, calls))).collect();
    println!(
        "{:.2}x an ordinary call of {:.2} ms",
        median(rounds.iter().map(|(ordinary, shared)| shared / ordinary).collect()),
        median(rounds.iter().map(|&(ordinary, _)| ordinary).collect())
    );
}

/// Records that many jobs of one call, of which 50 crash, and times what a page and a worker ask over and over.
pub fn jobs(folder: &Path, db: &str, count: u32) {
    let ledger = open(folder, db);
    let record = |number: u32| {
        let run =
            ledger.start(RunStart { input: Some(Json::plain(&number)), ..RunStart::new(format!("job-{number}")) });
        let run = run.unwrap();
        run.call("tool", &number, |_| Ok(number)).unwrap();
        if !number.is_multiple_of(count / 50) {
            run.succeed().unwrap();
        }
    };
    std::thread::scope(|scope| {
        for first in 0..THREADS {
            scope.spawn(move || (first..count).step_by(THREADS as usize).for_each(record));
        }
    });
    let time = |work: &dyn Fn()| median((0..21).map(|_| milliseconds(work)).collect());
    let inbox = time(&|| {
        for status in [CallStatus::InDoubt, CallStatus::AwaitingApproval] {
            assert!(
                ledger
                    .request(CallQuery { status: Some(status), current_lineage: true, ..CallQuery::default() })
                    .unwrap()
                    .calls
                    .is_empty()
            );
        }
    });
    let to_recover = time(&|| {
        let page = ledger.request(JobRecoverable { by: RecoveredBy::Input, ..JobRecoverable::default() });
        assert_eq!(page.unwrap().runs.len(), 50);
    });
    println!("the empty inbox {inbox:.2} ms, the 50 to recover {to_recover:.2} ms");
}
