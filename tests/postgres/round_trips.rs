//! Round trips are most of a call's cost, so their number is pinned.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::server::{Database, send};
use crate::support::{Space, merged};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_takes_four_round_trips() {
    let (database, mut space) = (Database::new(), Space::sqlite());
    let (folder, port) = (database.sql("SHOW unix_socket_directories"), database.sql("SHOW port"));
    let listener = UnixListener::bind(space.path(".s.PGSQL.5432")).unwrap();
    let url = format!("postgres://ledger@/{}?host={}", database.name, space.path("").display());
    space.env.push(("LEDGER_DB".to_owned(), url));
    let sends = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&sends);
    std::thread::spawn(move || {
        let (mut client, mut server) =
            (listener.accept().unwrap().0, UnixStream::connect(format!("{folder}/.s.PGSQL.{port}")).unwrap());
        let (mut answers, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
        let mut piece = vec![0; 65536];
        while let Ok(length @ 1..) = client.read(&mut piece) {
            counted.fetch_add(1, SeqCst);
            server.write_all(&piece[..length]).unwrap();
        }
    });

    // So long a lease needs no renewal meanwhile.
    let mut harness = space.start(json!({ "lease_s": 86_400 }));
    let mut calls = |numbers: std::ops::Range<usize>| {
        let before = sends.load(SeqCst);
        numbers.for_each(|number| {
            _ = harness.succeed(&merged(send(number), json!({ "request_id": number.to_string() })), 1)
        });
        sends.load(SeqCst) - before
    };
    calls(0..5);
    assert_eq!(calls(5..25), 20 * 4);
}
