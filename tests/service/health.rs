//! `/healthz` is green only while a call could be recorded.

use std::time::Duration;

use serde_json::json;

use crate::rig::Service;
use crate::support::until;

#[test]
fn polls_write_nothing_after_the_first_and_notice_a_stuck_writer() {
    let service = Service::start(&[]);
    assert_eq!(service.health(), 200);
    let db = rusqlite::Connection::open(service.space.db()).unwrap();
    let number = |sql| db.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    let before = number("PRAGMA data_version");
    for _ in 0..25 {
        assert_eq!(service.health(), 200);
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!((number("PRAGMA data_version"), number("SELECT count(*) FROM blobs")), (before, 0));

    let stall = service.stall();
    until("the stall to show", || service.health() == 503);
    drop(stall);
    until("the recovery", || service.health() == 200);
}

#[test]
#[cfg(target_os = "linux")]
fn a_disk_that_takes_no_more_is_red_until_it_does() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let mut service = Service::start(&[]);
    service.process.kill();
    // Past a limit on a file's size, a write then fails instead of ending the process.
    let line = format!("trap '' XFSZ; exec ledger serve --listen {} > again", service.address);
    service.process = service.space.spawn(&mut service.space.program("sh", &["-c", &line]));
    until("the service to listen", || service.space.read("again").ends_with('\n'));
    let pid = Pid::from_child(&service.process.0);
    let limit = |bytes| prlimit(Some(pid), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    assert_eq!(service.health(), 200);

    limit(Some(1));
    service.post(&service.operator, "run.start", json!({ "job": "nightly" })).refused(500, "io");
    service.ask("job.list", json!({}));
    for _ in 0..3 {
        let problem = service.send("GET /healthz", &[], "").refused(503, "unavailable");
        assert!(problem["message"].as_str().unwrap().contains("cannot write"), "{problem}");
        std::thread::sleep(Duration::from_millis(600));
    }
    limit(None);
    until("the recovery", || service.health() == 200);
    service.ask("run.start", json!({ "job": "nightly" }));
    service.space.ledger(&["verify"]).exits(0);
}
