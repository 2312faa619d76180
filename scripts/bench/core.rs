//! Times the Rust API beside bare SQLite, and fills ledgers for the other benchmarks.
//!
//! Usage: bench-core FOLDER [compare | fill JOBS CALLS | scale | floor CALLS | ledger CALLS | keys DB | jobs DB COUNT]

mod fleet;

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::json;
use tool_ledger::model::{Digest, Ending};
use tool_ledger::ops::{CallBegin, CallFinish, Envelope, JobPacket};
use tool_ledger::{Ledger, Run, RunStart};

const ROUNDS: usize = 7;
const CALLS: u32 = 3000;

/// Text that does not repeat.
fn noise(seed: u32, length: usize) -> String {
    let blocks = (0..length.div_ceil(64)).map(|block| Digest::of(format!("{seed} {block} {length}")).to_string());
    blocks.collect::<String>()[..length].to_owned()
}

/// 200 B of arguments and a result of 1 KiB for each call.
fn payloads(calls: u32) -> Vec<(serde_json::Value, String)> {
    (0..calls).map(|number| (json!({ "n": number, "text": noise(number, 180) }), noise(number, 1022))).collect()
}

fn fresh(folder: &Path, name: &str) -> PathBuf {
    let path = folder.join(name);
    _ = std::fs::remove_dir_all(&path);
    std::fs::create_dir_all(&path).unwrap();
    path
}

fn per_second(count: usize, work: impl FnOnce()) -> f64 {
    count as f64 / milliseconds(work) * 1000.0
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The least that a ledger can do: one table with its key, and two synced commits a call.
fn floor(folder: &Path, calls: u32) -> f64 {
    let db = rusqlite::Connection::open(fresh(folder, "floor").join("floor.db")).unwrap();
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
         CREATE TABLE calls (key TEXT PRIMARY KEY, status TEXT, args TEXT, result TEXT)",
    )
    .unwrap();
    let mut begin = db.prepare("INSERT INTO calls VALUES (?1, 'running', ?2, NULL)").unwrap();
    let mut finish = db.prepare("UPDATE calls SET status = 'succeeded', result = ?2 WHERE key = ?1").unwrap();
    let payloads = payloads(calls);
    per_second(payloads.len(), || {
        for (args, result) in &payloads {
            let args = args.to_string();
            let key = Digest::of(&args).to_string();
            begin.execute([&key, &args]).unwrap();
            finish.execute([&key, result]).unwrap();
        }
    })
}

fn make_calls(run: &Run, payloads: &[(serde_json::Value, String)]) {
    payloads.iter().for_each(|(args, result)| _ = run.call("tool", args, |_| Ok(result.clone())).unwrap());
}

fn new_run(ledger: &Ledger) -> Run {
    ledger.start(&*uuid::Uuid::new_v4().to_string()).unwrap()
}

fn sequential(ledger: &Ledger, calls: u32) -> f64 {
    let (run, payloads) = (new_run(ledger), payloads(calls));
    per_second(payloads.len(), || make_calls(&run, &payloads))
}

fn empty(folder: &Path) -> Ledger {
    Ledger::open(fresh(folder, "empty").join(".ledger")).unwrap()
}

fn encrypted(folder: &Path) -> Ledger {
    let folder = fresh(folder, "encrypted");
    std::fs::write(folder.join("key"), noise(0, 64)).unwrap();
    Ledger::builder().home(folder.join(".ledger")).key_file(folder.join("key")).open().unwrap()
}

fn concurrent(ledger: &Ledger) -> f64 {
    let payloads = payloads(200);
    let runs: Vec<Run> = (0..32).map(|_| new_run(ledger)).collect();
    per_second(32 * 200, || {
        std::thread::scope(|scope| runs.iter().for_each(|run| _ = scope.spawn(|| make_calls(run, &payloads))))
    })
}

fn checkpoint_ms(run: &Run) -> f64 {
    median(
        (0..200)
            .map(|number| noise(number, 5000))
            .map(|state| milliseconds(|| _ = run.checkpoint(&state).unwrap()))
            .collect(),
    )
}

fn compare(folder: &Path) {
    let round = |_| {
        let (bare, alone) = (floor(folder, CALLS), sequential(&empty(folder), CALLS));
        let with_key = sequential(&encrypted(folder), CALLS);
        [bare, alone, concurrent(&empty(folder)), with_key]
    };
    let rounds: Vec<[f64; 4]> = (0..ROUNDS).map(round).collect();
    let column = |pick: fn(&[f64; 4]) -> f64| median(rounds.iter().map(pick).collect());
    println!("| Bare SQLite, two synced commits a call | {:.0} calls/s |", column(|round| round[0]));
    println!(
        "| Rust API, one job | {:.0} calls/s, {:.0}% of bare SQLite |",
        column(|round| round[1]),
        column(|round| round[1] / round[0] * 100.0)
    );
    println!("| The same, encrypted | {:+.1}% of a call's time |", column(|round| (round[1] / round[3] - 1.0) * 100.0));
    println!("| Rust API, 32 jobs | {:.0} calls/s |", column(|round| round[2]));
    let (ledger, payloads) = (empty(folder), payloads(1000));
    make_calls(&ledger.start("resumed").unwrap(), &payloads);
    let resume = |_| {
        milliseconds(|| {
            make_calls(&ledger.start(RunStart { force: true, ..RunStart::new("resumed") }).unwrap(), &payloads)
        })
    };
    println!("| Rust API, resume over 1,000 receipts | {:.0} ms |", median((0..ROUNDS).map(resume).collect()));
    println!("| Checkpoint of 5 KB, new job | {:.2} ms |", checkpoint_ms(&new_run(&ledger)));
}

/// Adds jobs quickly, many calls to a commit.
fn fill(folder: &Path, jobs: u32, calls: u32) {
    use ledger_client::{Home, Settings, Use};
    let client = Settings::new(Home::at(folder.join(".ledger")).unwrap()).open(Use::Recording).unwrap();
    let payloads = payloads(calls);
    for job in 0..jobs {
        let run_id = client.call(RunStart::new(format!("filled-{job}"))).unwrap().run_id;
        for group in payloads.chunks(500) {
            let requests = group.iter().flat_map(|(args, result)| {
                let (run_id, call_id) = (run_id.clone(), Some(args["n"].to_string()));
                let tool = format!("tool_{}", args["n"].as_u64().unwrap() % 7);
                let begin = CallBegin {
                    run_id: run_id.clone(),
                    tool,
                    args: args.clone().into(),
                    call_id: call_id.clone(),
                    ..CallBegin::default()
                };
                let status = if args["n"] == 77 { Ending::Failed } else { Ending::Succeeded };
                [
                    Envelope::new(begin),
                    Envelope::new(CallFinish {
                        run_id,
                        call_id,
                        status: Some(status),
                        result: Some(json!(result).into()),
                        ..CallFinish::default()
                    }),
                ]
            });
            client.backend().send(&requests.collect::<Vec<_>>()).into_iter().for_each(|reply| _ = reply.unwrap());
        }
    }
}

/// On a folder that `fill` has given jobs of 100,000 calls.
fn scale(folder: &Path) {
    let ledger = Ledger::open(folder.join(".ledger")).unwrap();
    let ratios = (0..5).map(|_| sequential(&ledger, CALLS) / sequential(&empty(folder), CALLS) * 100.0);
    println!("| Rust API, with all those calls stored | {:.0}% of an empty ledger's rate |", median(ratios.collect()));
    let resume = || ledger.start(RunStart { force: true, ..RunStart::new("filled-0") }).unwrap();
    println!(
        "| Job of 100,000 calls: resume, with its packet | {:.1} ms |",
        median((0..5).map(|_| milliseconds(|| _ = resume())).collect())
    );
    let packet =
        |_| milliseconds(|| _ = ledger.request(JobPacket { job: "filled-0".into(), ..JobPacket::default() }).unwrap());
    println!("| Job of 100,000 calls: packet | {:.1} ms |", median((0..5).map(packet).collect()));
    println!("| Job of 100,000 calls: checkpoint of 5 KB | {:.2} ms |", checkpoint_ms(&resume()));
    let (ledger, same) = (empty(folder), vec![payloads(1).remove(0); 10_000]);
    for what in ["executed", "replayed"] {
        let run = ledger.start("identical").unwrap();
        let rates: Vec<f64> = (0..10).map(|_| per_second(same.len(), || make_calls(&run, &same))).collect();
        println!(
            "| 100,000 identical calls, {what} | first tenth {:.0} calls/s, last tenth {:.0} |",
            rates[0], rates[9]
        );
    }
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (folder, number) = (Path::new(&args[0]), |index: usize| args[index].parse().unwrap());
    match &*args[1] {
        "compare" => compare(folder),
        "fill" => fill(folder, number(2), number(3)),
        "scale" => scale(folder),
        "keys" => fleet::keys(folder, &args[2]),
        "jobs" => fleet::jobs(folder, &args[2], number(3)),
        "floor" => println!("{:.0}", floor(folder, number(2))),
        "ledger" => println!("{:.0}", sequential(&empty(folder), number(2))),
        other => panic!("unknown measurement {other}"),
    }
}
