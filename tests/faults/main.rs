//! Power loss, failing disks and jumping clocks. scripts/campaigns/faults.sh runs the long form.

mod clock;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../support/dice.rs"]
mod dice;
mod disk;
#[path = "../support/format_1.rs"]
mod format_1;
mod migration;

use std::path::Path;

use dice::setting;
use disk::{Disk, Entry};
use ledger_engine::database::{Backend, Chore, Engine, Lifespan, SqliteDatabase};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tool_ledger::model::Digest;
use tool_ledger::ops::{CallQuery, CheckpointList, JobGet, JobPrune, LedgerVerify};
use tool_ledger::{Action, CallError, CallStatus, Ledger, RunStart, ToolError};

/// What the ledger has acknowledged.
#[derive(Debug, Clone, Copy)]
pub enum Promise {
    Begun(u32),
    Finished(u32),
    Checkpoints(usize),
    Decisions(usize),
}

const AT_A_START: &str = "it failed at a start";

/// Calls, checkpoints, decisions, replays, a prune and a close. It stops at the first error.
fn workload(home: &Path, promise: &dyn Fn(Promise)) -> Result<(), CallError> {
    let ledger = Ledger::open(home)?;
    ledger.start("old")?.call("dump", &(), |_| Ok("x".repeat(30_000)))?;
    for (round, calls) in [(1, 6), (2, 12)] {
        let run = ledger.start("job").map_err(|error| error.hint(AT_A_START))?;
        for number in 0..calls {
            run.call("put", &number, |_| {
                promise(Promise::Begun(number));
                Ok("r".repeat(number as usize * 1700))
            })?;
            promise(Promise::Finished(number));
        }
        run.checkpoint(&round)?;
        promise(Promise::Checkpoints(round));
        match run.call::<()>(&format!("doubtful-{round}"), &(), |_| Err(ToolError::in_doubt("lost"))) {
            Err(CallError::InDoubt { key, .. }) => ledger.resolve(key, Action::Skip, "checked", None)?,
            other => return other,
        };
        promise(Promise::Decisions(round));
    }
    ledger.request(JobPrune {
        job: "old".into(),
        before: ledger_engine::clock::now().plus_seconds(9.0),
        dry_run: false,
    })?;
    Engine::new(SqliteDatabase::open(&home.join("runtime_state.db"), Lifespan::Command)?).maintain(&Chore::Compact)?;
    Ok(())
}

/// The first promise that the ledger in `home` breaks, or its first fault.
fn breach(home: &Path, promises: &[Promise]) -> Option<String> {
    let check = || -> tool_ledger::Result<Option<String>> {
        let ledger = Ledger::open(home)?;
        let mut faults = Engine::new(SqliteDatabase::open(&home.join("runtime_state.db"), Lifespan::Command)?)
            .maintain(&Chore::Check)?;
        faults.extend(ledger.request(LedgerVerify::default())?.faults.into_iter().map(|fault| fault.message));
        let puts = ledger
            .request(CallQuery { tool: Some("put".into()), max_value_chars: Some(9), ..CallQuery::default() })?
            .calls;
        let checkpoints = ledger
            .request(CheckpointList { job: "job".into(), ..CheckpointList::default() })
            .map_or(0, |list| list.checkpoints.len());
        let decisions =
            ledger.request(JobGet { job: "job".into(), ..JobGet::default() }).map_or(0, |job| job.decisions.len());
        let kept = |promise: &&Promise| match **promise {
            Promise::Begun(number) => puts.len() > number as usize,
            Promise::Finished(number) => {
                puts.get(number as usize).is_some_and(|call| call.status == CallStatus::Succeeded)
            }
            Promise::Checkpoints(count) => checkpoints >= count,
            Promise::Decisions(count) => decisions >= count,
        };
        Ok(faults.pop().or(promises.iter().find(|promise| !kept(promise)).map(|promise| format!("lost {promise:?}"))))
    };
    check().unwrap_or_else(|error| Some(error.to_string()))
}

/// Cuts the power just before each sync and after the last write. Returns the breaches, and the number of cuts.
fn cut_power(syncs_work: bool, variants: u64) -> (Vec<String>, usize) {
    let disk = Disk::new();
    workload(&disk.home(), &|promise| disk.note(promise)).unwrap();
    let (start, journal) = disk.recording();
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &Digest::of(setting("FAULT_SEED", 1).to_string()).0);
    let points = (0..=journal.len()).filter(|&point| matches!(journal.get(point), None | Some(Entry::Sync(_))));
    let (mut breaches, mut cuts) = (Vec::new(), 0);
    for (point, variant) in points.flat_map(|point| (0..variants).map(move |variant| (point, variant))) {
        let promises: Vec<Promise> = journal[..point].iter().filter_map(Entry::promise).collect();
        // The first variant loses all that was not synced; the others keep random sectors of it.
        let share_kept = if variant == 0 { 0 } else { random.next_u32() };
        let home = disk::after_power_cut(&start, &journal[..point], syncs_work, || random.next_u32() < share_kept);
        breaches
            .extend(breach(home.path(), &promises).map(|breach| format!("cut {point}, variant {variant}: {breach}")));
        cuts += 1;
    }
    (breaches, cuts)
}

#[test]
fn a_power_cut_at_any_sync_loses_nothing_that_was_acknowledged() {
    let (breaches, cuts) = cut_power(true, setting("POWER_CUTS_PER_SYNC", 3));
    println!("{cuts} power cuts");
    assert!(cuts > 100 && breaches.is_empty(), "{breaches:#?}");
}

#[test]
fn the_same_test_fails_when_syncing_is_turned_off() {
    let (breaches, _) = cut_power(false, 1);
    assert!(breaches.iter().any(|breach| breach.contains("lost Begun")), "{breaches:#?}");
}

#[test]
fn a_disk_that_fails_at_any_write_lets_no_tool_run_unrecorded() {
    let whole = Disk::new();
    workload(&whole.home(), &|_| {}).unwrap();
    let operations = whole.recording().1.len();
    let mut errors = 0;
    for (turn, failing_from) in
        (0..operations).step_by(operations / setting("DISK_FAULTS", 24).min(operations as u64) as usize).enumerate()
    {
        let disk = Disk::new();
        disk.fail_from(failing_from, [rusqlite::ffi::SQLITE_FULL, rusqlite::ffi::SQLITE_IOERR_WRITE][turn % 2]);
        let failure = workload(&disk.home(), &|promise| disk.note(promise)).err().map(|error| error.to_string());
        if let Some(error) = &failure {
            assert!(error.contains("the disk"), "{error}");
            errors += 1;
        }
        disk.fail_from(usize::MAX, 0);
        let promises: Vec<Promise> = disk.recording().1.iter().filter_map(Entry::promise).collect();
        assert_eq!(breach(&disk.home(), &promises), None, "failing from operation {failing_from}");
        // A start whose sync failed may be found in the log all the same, and belongs to this process.
        let start =
            RunStart { takeover: failure.is_some_and(|error| error.contains(AT_A_START)), ..RunStart::new("job") };
        Ledger::open(disk.home()).unwrap().start(start).expect("the same process resumes once the disk is back");
    }
    println!("{errors} disk faults");
    assert!(errors > 5);
}
