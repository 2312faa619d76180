//! Tables, packets and summaries.

use serde_json::{Value, json};

use crate::support::{Space, merged};
use crate::transcript::{Transcript, space};

fn call(tool: &str) -> Value {
    json!({ "tool": tool, "args": { "invoice": 42 } })
}

/// A job that was killed with a call in each state, and a checkpoint.
fn crashed_job() -> Space {
    let space = space();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true");
    let mut run = space.start(json!({}));
    run.succeed(&merged(call("fetch"), json!({ "effect": "read" })), json!({ "cents": 500 }));
    run.succeed(&call("create"), json!({ "id": "in_1", "api_key": "not for the eyes" }));
    run.in_run("run.checkpoint", json!({ "state": { "next": 43 }, "label": "created" })).unwrap();
    run.fail(&call("print"));
    run.held(&call("refund"));
    run.execute(&call("charge"));
    run.crash();
    space
}

#[test]
fn tables() {
    let (space, mut transcript) = (crashed_job(), Transcript::default());
    let key = space.calls(Some("in_doubt"))[0]["idempotency_key"].take();
    for command in [
        &["status"][..],
        &["status", "invoices"],
        &["query"],
        &["query", key.as_str().unwrap()],
        &["events", "invoices"],
        &["checkpoint", "list", "invoices"],
        &["status", "unknown"],
    ] {
        transcript.run(&space, command);
    }
    transcript.assert_redacted("tables", &space);
}

#[test]
fn packets_and_summaries() {
    let (space, mut transcript) = (crashed_job(), Transcript::default());
    transcript.run(&space, &["packet", "invoices"]);
    let mut run = space.start(json!({}));
    let report = |kind: &str, run_id: String| space.read(&format!(".ledger/{kind}_{run_id}.md"));
    transcript.add("the packet of the resumed run", report("resume_packet", run.run_id()));
    run.resolve(&space.calls(Some("in_doubt"))[0], "adopt", json!({ "result": "ch_1" })).unwrap();
    run.resolve(&space.calls(Some("awaiting_approval"))[0], "deny", json!({})).unwrap();
    run.end("succeeded").unwrap();
    transcript.add("the summary", report("job_completion", run.run_id()));
    transcript.run(&space, &["status", "invoices"]);
    transcript.assert_redacted("packets-and-summaries", &space);
}

#[test]
fn a_script_that_fails_and_resumes() {
    let (space, mut transcript) = (space(), Transcript::default());
    space.write("job.sh", "set -e\nledger exec -- mkdir out\nledger exec -- sh -c 'test -e ready'");
    transcript.run(&space, &["run", "invoices", "--", "sh", "job.sh"]);
    transcript.run(&space, &["status", "invoices"]);
    space.write("ready", "");
    transcript.run(&space, &["resume", "invoices"]);
    transcript.run(&space, &["resume", "invoices"]);
    transcript.assert_redacted("script", &space);
}
