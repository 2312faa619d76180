use serde_json::json;

use crate::support::Space;
use crate::{home_holds, recorded_job, sql};

fn use_key(space: &mut Space, file: &str) {
    space.env.retain(|(name, _)| name != "LEDGER_KEY_FILE");
    space.env.extend(Some(("LEDGER_KEY_FILE".to_owned(), file.to_owned())).filter(|_| !file.is_empty()));
}

fn with_new_key(mut space: Space) -> Space {
    space.ledger(&["key", "create", "key"]).exits(0);
    use_key(&mut space, "key");
    space
}

/// Every file of the home, in which to look for bytes.
fn stored(space: &Space) -> Vec<u8> {
    space.program("find", &[".ledger", "-type", "f", "-exec", "cat", "{}", "+"]).output().unwrap().stdout
}

/// Whether the files hold any digest that the job's bundle has, as text or as bytes.
fn holds_a_digest(space: &Space) -> bool {
    let (bundle, stored) = (space.ledger(&["export", &space.job, "-o", "-"]).exits(0).stdout, stored(space));
    let pieces: std::collections::HashSet<&[u8]> = stored.windows(16).collect();
    let mut digests =
        bundle.split('"').filter(|word| word.len() >= 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit()));
    digests.any(|hex| {
        let bytes: Vec<u8> = (0..16).map(|at| u8::from_str_radix(&hex[2 * at..2 * at + 2], 16).unwrap()).collect();
        pieces.contains(&bytes[..]) || pieces.contains(&hex.as_bytes()[..16])
    })
}

#[test]
fn under_a_key_no_file_holds_a_value_a_digest_or_a_report() {
    let space = with_new_key(Space::sqlite());
    space.write(
        "job.sh",
        r#"set -e; mkdir -p sub; cd sub
           ledger exec --key clear-key --output clear-file -- sh -c 'echo clear-output | tee clear-file; echo x >> ../log'
           test -z "$LEDGER_STATE" || cat "$LEDGER_PACKET" "$LEDGER_STATE" > ../handed-over
           ledger checkpoint save '"clear-state"' --label clear-label
           ledger exec -- test -e ../go"#,
    );
    let run = ["run", &space.job, "--goal", "clear-goal", "--label", "who=clear-name", "--", "sh", "job.sh"];
    space.ledger(&run).exits(1);
    space.write("go", "");
    space.ledger(&["resume", &space.job, "--from", "checkpoint"]).exits(0).says("clear-output");
    assert!(
        space.read("log") == "x\n"
            && ["clear-goal", "clear-state"].iter().all(|text| space.read("handed-over").contains(text))
    );
    assert!(!home_holds(&space, "clear-") && !holds_a_digest(&space));
    assert_eq!(space.sh("ls .ledger | grep -c 'resume_packet\\|job_completion'").stdout, "0\n");

    let key =
        space.json(&["query", "--label", "who=clear-name", "--text", "clear-output"])["calls"][0]["idempotency_key"]
            .take();
    for digits in [5, 8, 64] {
        space.ledger(&["query", &key.as_str().unwrap()[..digits]]).exits(0).says("clear-output");
    }
    space.ledger(&["verify"]).exits(0);
    sql(
        &space,
        "UPDATE events SET payload = substr(payload, 1, 50) || 'AAAA' || substr(payload, 55) WHERE type = 'call.finish'",
    );
    space.ledger(&["verify"]).exits(1).says("was edited or corrupted");
}

#[test]
fn with_a_wrong_or_missing_key_no_tool_runs() {
    let mut space = with_new_key(Space::sqlite());
    space.start(json!({})).end("succeeded").unwrap();
    space.ledger(&["key", "create", "key"]).exits(1).says("exists already");
    space.write("other", [7; 32]);
    space.write("short", "password\n");
    space.write("edited", format!("\u{feff}{}\r\n", space.read("key").trim()));
    let refusals =
        [("", "no key was given"), ("other", "another key"), ("short", "32 to 4096 bytes"), ("gone", "No such file")];
    for (file, cause) in refusals {
        use_key(&mut space, file);
        space.ledger(&["run", "new", "--", "touch", "ran"]).exits(1).says(cause);
        space.ledger(&["query"]).exits(1).says(cause);
    }
    assert!(!space.path("ran").exists());
    use_key(&mut space, "edited");
    space.ledger(&["status", &space.job]).exits(0);
}

#[test]
fn an_existing_ledger_is_encrypted_and_rotated_whole_and_a_process_with_the_old_key_is_refused() {
    let mut space = recorded_job();
    let mut earlier = space.start(json!({ "job": "open", "labels": { "a": "b" } }));
    let shared = json!({ "tool": "t", "args": 1, "effect": "once", "origin": "r/1", "request_id": "r", "rules": [{ "tool": "t", "scope": "ledger" }] });
    earlier.succeed(&shared, "receipt-1");
    let ticket =
        earlier.in_run("model.begin", json!({ "name": "m", "request": 1, "origin": "o" })).unwrap()["ticket"].take();
    earlier.in_run("model.finish", json!({ "ticket": ticket, "reply": "receipt-1" })).unwrap();
    space.ledger(&["token", "create", "--role", "agent", "--name", "bot", "--jobs", "acme/*"]).exits(0);
    let contents =
        |space: &Space| [&space.job, "open"].map(|job| space.ledger(&["export", job, "-o", "-"]).exits(0).stdout);
    let before = contents(&space);
    assert!(home_holds(&space, "stage") && holds_a_digest(&space));

    space = with_new_key(space);
    space.ledger(&["status"]).exits(1).says("ledger key encrypt");
    space.ledger(&["key", "encrypt"]).exits(0);
    assert_eq!(space.sh("grep -rlaE 'stage|receipt-1' .ledger").stdout, "");
    assert!(!holds_a_digest(&space));
    let mut with_first_key = space.rpc();
    with_first_key.ask("job.list", json!({})).unwrap();
    space.ledger(&["key", "create", "next"]).exits(0);
    // The second time stands for a rotation that was killed after its commit.
    for _ in 0..2 {
        space.ledger(&["key", "rotate", "next"]).exits(0);
    }
    space.ledger(&["status"]).exits(1).says("another key");
    for stale in [&mut earlier, &mut with_first_key] {
        for job in ["open", "new"] {
            assert_eq!(stale.ask("run.start", json!({ "job": job })).unwrap_err(), "wrong_key");
        }
    }

    use_key(&mut space, "next");
    assert_eq!(contents(&space), before);
    space.ledger(&["token", "create", "--role", "agent", "--jobs", "other/*"]).exits(0);
    space.ledger(&["token", "list"]).says("acme/*").says("other/*");
    assert_eq!(space.start(json!({ "job": "another" })).receipt(&shared), "receipt-1");
    space.write("go", "");
    space.ledger(&["resume", &space.job]).exits(0);
    assert_eq!(space.read("log"), "x\n");
    space.ledger(&["verify"]).exits(0);
}
