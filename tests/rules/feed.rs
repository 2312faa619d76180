//! `events.follow`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

/// The events after the cursor, which it moves on.
fn catch_up(follower: &mut Harness, cursor: &mut Value, filter: &Value) -> Vec<Value> {
    let mut events = Vec::new();
    loop {
        let mut page = follower.ask("events.follow", merged(json!({ "cursor": cursor }), filter.clone())).unwrap();
        events.append(page["events"].as_array_mut().unwrap());
        *cursor = page["next_cursor"].take();
        if page["caught_up"] == true {
            return events;
        }
    }
}

#[test]
fn followers_get_every_event_once_and_in_order_while_jobs_write() {
    let space = Space::new();
    let mut followers = [7, 1000].map(|limit| (space.rpc(), json!("now"), json!({ "limit": limit }), Vec::new()));
    followers.iter_mut().for_each(|(follower, cursor, filter, _)| _ = catch_up(follower, cursor, filter));
    let runs: Vec<_> = (0..4).map(|n| space.start(json!({ "job": format!("{}-{n}", space.job) }))).collect();
    let writing = &AtomicBool::new(true);
    std::thread::scope(|scope| {
        let mut writers = Vec::new();
        for mut run in runs {
            writers.push(scope.spawn(move || {
                (0..30).for_each(|n| _ = run.succeed(&call("put", json!(n)), n));
                run.end("succeeded").unwrap();
            }));
        }
        for (follower, cursor, filter, seen) in &mut followers {
            scope.spawn(move || {
                let mut is_last = false;
                while !is_last {
                    is_last = !writing.load(Ordering::SeqCst);
                    seen.extend(catch_up(follower, cursor, filter));
                }
            });
        }
        let failures = writers.into_iter().filter_map(|writer| writer.join().err()).count();
        writing.store(false, Ordering::SeqCst);
        assert_eq!(failures, 0);
    });
    for (.., seen) in followers {
        let mut by_job = HashMap::<_, Vec<_>>::new();
        for event in seen.iter().filter(|event| event["job"].as_str().unwrap().starts_with(&space.job)) {
            by_job.entry(event["job"].to_string()).or_default().push(event["seq"].as_u64().unwrap());
        }
        assert_eq!(Vec::from_iter(by_job.into_values()), vec![Vec::from_iter(1..=62); 4]);
    }
}

#[test]
fn a_follower_can_choose_a_job_and_types_even_before_the_job_exists() {
    let space = Space::new();
    let (mut follower, mut cursor) = (space.rpc(), json!("now"));
    let filter = json!({ "job": space.job, "types": ["call.finish", "run.end"] });
    assert_eq!(catch_up(&mut follower, &mut cursor, &filter), [] as [Value; 0]);
    for job in [format!("{}-other", space.job), space.job.clone()] {
        let mut run = space.start(json!({ "job": job }));
        run.succeed(&call("put", none()), 1);
        run.end("succeeded").unwrap();
    }
    let kinds: Vec<_> =
        catch_up(&mut follower, &mut cursor, &filter).iter().map(|event| event["type"].clone()).collect();
    assert_eq!(kinds, ["call.finish", "run.end"]);
    assert_eq!(follower.ask("events.follow", json!({ "cursor": "999999999999:0" })).unwrap_err(), "invalid_params");
}

#[test]
fn the_events_of_several_jobs_come_in_the_order_of_their_times() {
    let space = Space::sqlite();
    let mut runs = ["a", "b"].map(|job| space.start(json!({ "job": job })));
    for step in 0..6 {
        runs[step % 2].succeed(&call("put", json!(step)), 1);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    let events = catch_up(&mut runs[0], &mut Value::Null, &json!({ "types": ["call.begin"] }));
    assert_eq!(Vec::from_iter(events.iter().map(|event| event["job"].clone())), ["a", "b", "a", "b", "a", "b"]);
}
