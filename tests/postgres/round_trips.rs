//! Round trips and statements are most of a call's cost, so their numbers are pinned.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::groups::{begins, finishes, start_runs, together};
use crate::server::{Database, send};
use crate::support::{Harness, Space, merged};

/// What the client has sent, piece by piece.
type Sent = Arc<std::sync::Mutex<Vec<Vec<u8>>>>;

/// A space whose one connection passes through a proxy that records it.
fn recorded_space(database: &Database) -> (Space, Sent) {
    let mut space = Space::sqlite();
    let folder = database.sql("SHOW unix_socket_directories");
    let port = database.sql("SHOW port");
    let listener = UnixListener::bind(space.path(".s.PGSQL.5432")).unwrap();
    let url = format!("postgres://ledger@/{}?host={}", database.name, space.path("").display());
    space.env.push(("LEDGER_DB".to_owned(), url));
    let sent = Sent::default();
    let recorded = Arc::clone(&sent);
    std::thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        let mut server = UnixStream::connect(format!("{folder}/.s.PGSQL.{port}")).unwrap();
        let (mut answers, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
        let mut piece = vec![0; 65536];
        while let Ok(length @ 1..) = client.read(&mut piece) {
            recorded.lock().unwrap().push(piece[..length].to_vec());
            server.write_all(&piece[..length]).unwrap();
        }
    });
    (space, sent)
}

/// The round trips that `work` takes, and the prepared statements that it executes.
fn cost(sent: &Sent, work: impl FnOnce()) -> (usize, usize) {
    // The protocol's Execute message, for the unnamed portal and all rows.
    const EXECUTE: &[u8] = b"E\0\0\0\x09\0\0\0\0\0";
    sent.lock().unwrap().clear();
    work();
    let pieces = sent.lock().unwrap();
    (pieces.len(), pieces.concat().windows(EXECUTE.len()).filter(|bytes| *bytes == EXECUTE).count())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_takes_four_round_trips() {
    let database = Database::new();
    let (space, sent) = recorded_space(&database);
    // So long a lease needs no renewal meanwhile.
    let mut harness = space.start(json!({ "lease_s": 86_400 }));
    let declined = json!({ "observed": { "exit_code": 1 } });
    let succeeded = json!({ "status": "succeeded", "result": 1 });
    let mut number = 0;
    // The outer call, which the last kind of call names as its parent.
    let parent =
        harness.in_run("call.begin", json!({ "tool": "outer", "args": {} })).unwrap()["idempotency_key"].clone();
    let kinds: [(&dyn Fn(usize) -> Value, &Value); 8] = [
        (&|_| json!({}), &succeeded),
        (&|number| json!({ "key": number.to_string() }), &succeeded),
        (&|_| json!({ "effect": "once" }), &succeeded),
        (&|_| json!({ "rules": [{ "tool": "send", "effect": "once", "scope": "ledger" }] }), &succeeded),
        (&|number| json!({ "origin": format!("reply{number}/call"), "style": "continue" }), &succeeded),
        (&|_| json!({}), &json!({ "observed": { "exit_code": 0 } })),
        (&|_| json!({}), &declined),
        (&|_| json!({ "parent": parent }), &succeeded),
    ];
    for (members, outcome) in kinds {
        let mut calls = |count| {
            for _ in 0..count {
                number += 1;
                let id = json!({ "request_id": number.to_string() });
                let begun =
                    harness.in_run("call.begin", merged(merged(send(number), members(number)), id.clone())).unwrap();
                let key = json!({ "idempotency_key": begun["idempotency_key"] });
                harness.in_run("call.finish", merged(merged(key, outcome.clone()), id)).unwrap();
            }
        };
        // The first calls prepare their statements.
        calls(2);
        assert_eq!(cost(&sent, || calls(5)).0, 5 * 4, "{} {outcome}", members(0));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_resumed_run_takes_three_round_trips_for_a_replay_and_four_for_a_new_call() {
    let database = Database::new();
    let (space, sent) = recorded_space(&database);
    let mut harness = space.rpc();
    let start = json!({ "job": "job", "takeover": true, "lease_s": 86_400 });
    let call = |harness: &mut Harness, run: &Value, number: usize| {
        let begun = harness.ask("call.begin", merged(send(number), run.clone())).unwrap();
        if begun["verdict"] == "execute" {
            let outcome = json!({ "idempotency_key": begun["idempotency_key"], "status": "succeeded" });
            harness.ask("call.finish", merged(outcome, run.clone())).unwrap();
        }
        begun["verdict"].clone()
    };
    let first = json!({ "run_id": harness.ask("run.start", start.clone()).unwrap()["run_id"] });
    for number in 0..5 {
        call(&mut harness, &first, number);
    }
    let second = json!({ "run_id": harness.ask("run.start", start).unwrap()["run_id"] });
    let trips: Vec<_> = (0..10)
        .map(|number| {
            let verdict = if number < 5 { "replay" } else { "execute" };
            cost(&sent, || assert_eq!(call(&mut harness, &second, number), verdict)).0
        })
        .collect();
    // The first of each kind prepares its statements.
    assert_eq!((&trips[1..5], &trips[6..]), (&[3; 4][..], &[4; 4][..]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_page_of_the_feed_takes_as_many_round_trips_for_many_events_as_for_one() {
    let database = Database::new();
    let (space, sent) = recorded_space(&database);
    let mut harness = space.rpc();
    let runs = start_runs(&mut harness, 8);
    for number in 0..5 {
        together(&mut harness, &begins(&runs, number));
        harness.ask("events.follow", json!({})).unwrap();
    }
    // It clears the flags of the jobs that have nothing new.
    harness.ask("events.follow", json!({})).unwrap();
    let [one, many] = [1, 40].map(|limit| {
        let page = json!({ "limit": limit });
        cost(&sent, || {
            assert_eq!(harness.ask("events.follow", page).unwrap()["events"].as_array().unwrap().len(), limit)
        })
    });
    assert_eq!(one, many);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_calls_of_eight_jobs_together_take_as_many_statements_as_one_call() {
    let database = Database::new();
    let (space, sent) = recorded_space(&database);
    let mut harness = space.rpc();
    let runs = start_runs(&mut harness, 8);
    let mut call = |runs: &[Value], number: usize| {
        let with_id = |(method, params)| (method, merged(params, json!({ "request_id": number.to_string() })));
        let begun = together(&mut harness, &Vec::from_iter(begins(runs, number).into_iter().map(with_id)));
        let finished =
            together(&mut harness, &Vec::from_iter(finishes(runs, &begun, Value::from).into_iter().map(with_id)));
        assert!(finished.iter().all(|answer| answer["status"] == "succeeded"), "{finished:?}");
    };
    for number in 0..3 {
        call(&runs, number);
    }
    call(&runs[..1], 3);
    let alone = cost(&sent, || call(&runs[..1], 4));
    assert_eq!(cost(&sent, || call(&runs, 5)).1, alone.1);
    space.ledger(&["--db", &database.url, "verify"]).exits(0);
}
