//! Holds, warnings and replay notices, as each way in gives them to a model.

use serde_json::{Value, json};

use crate::agent::{Agent, HARNESSES, MAIL, PAY};
use crate::proxy::{self, Rig};
use crate::support::Space;
use crate::transcript::{Transcript, space};

fn call(tool: &str, cents: u32) -> Value {
    json!({ "tool": tool, "args": { "to": "ana", "cents": cents } })
}

#[test]
fn through_rpc() {
    for style in ["replay", "continue"] {
        let (space, mut transcript) = (space(), Transcript::default());
        space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true");
        let mut first = space.start(json!({ "style": style }));
        first.succeed(&call("mail", 1), "m-1");
        first.succeed(&call("book", 1), "b-1");
        first.execute(&call("pay", 1));
        first.crash();
        let mut second = space.start(json!({ "style": style }));
        for (heading, call) in [
            ("a finished write", call("mail", 1)),
            ("a finished write, in new words", call("book", 2)),
            ("a write in doubt", call("pay", 1)),
            ("a write in doubt, in new words", call("pay", 2)),
            ("a write that needs approval", call("refund", 1)),
        ] {
            transcript.add(heading, format!("{:#}", second.begin(&call)));
        }
        let end = json!({ "run_id": second.run_id(), "status": "succeeded" });
        let refusal: Value = serde_json::from_str(&second.ask_raw("run.end", &end.to_string())).unwrap();
        transcript.add("an end with calls unsettled", refusal["error"]["message"].as_str().unwrap());
        transcript.assert_redacted(&format!("rpc-{style}"), &space);
    }
}

fn ask(agent: &mut Agent, command: &str) -> String {
    let call = agent.shell(command);
    agent.before(&call).unwrap_or("(allowed)".to_owned())
}

#[test]
fn through_a_hook() {
    for harness in HARNESSES {
        let (mut agent, mut transcript) = (Agent::start_in(harness, Space::sqlite()), Transcript::default());
        agent.space.write("ledger.toml", "[[rule]]\ncommand = 'refund *'\napproval = true");
        agent.run(MAIL);
        agent.begin(PAY);
        transcript.add("the context after a crash", agent.resume().unwrap());
        for (heading, command) in [
            ("a finished write", MAIL),
            ("a write in doubt", PAY),
            ("a write in doubt, in new words", "pay --to=ana >> payments"),
            ("a write that needs approval", "refund ana"),
        ] {
            transcript.add(heading, ask(&mut agent, command));
        }
        transcript.add("the end of the turn", agent.stop().unwrap_or_default());
        if harness == "claude" {
            transcript.add("the context after a compaction", agent.context("SessionStart.compact").unwrap());
            transcript.add("the context of a new conversation", agent.open(harness, None).unwrap());
        }
        transcript.assert_redacted(&format!("hook-{harness}"), &agent.space);
    }
}

#[test]
fn through_the_proxy() {
    let (space, mut transcript) = (space(), Transcript::default());
    space.write("ledger.toml", "[[rule]]\ntool = 'put'\napproval = true");
    let send = |to: &str| json!({ "name": "send", "arguments": { "to": to } });
    let mut rig = Rig::new(&space);
    rig.executes(send("ana"), proxy::said("message 1"));
    rig.start(1, send("bo"));
    rig.crash();
    let mut rig = Rig::new(&space);
    for (heading, params) in [
        ("the packet", json!({ "name": "ledger_packet" })),
        ("a finished write", send("ana")),
        ("a write in doubt", send("bo")),
        ("a write in doubt, in new words", send("Bo")),
        ("a write that needs approval", proxy::params("put")),
    ] {
        transcript.add(heading, proxy::text(&rig.answered(params)));
    }
    for (status, action) in [("awaiting_approval", "approve"), ("in_doubt", "rerun")] {
        let answer = rig.resolve(&space.calls(Some(status))[0], action, json!({}));
        transcript.add(&format!("the model's {action}"), proxy::text(&answer));
    }
    transcript.add("its own tools", format!("{:#}", rig.exchange("tools/list", json!({}), json!({ "tools": [] }))));
    transcript.assert_redacted("proxy", &space);
}
