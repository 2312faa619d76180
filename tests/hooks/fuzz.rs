//! The recorded events, garbled and in any order. scripts/campaigns/faults.sh runs the long form.

use serde_json::{Value, json};

use crate::agent::*;
use crate::support::dice::{Dice, setting};
use crate::support::{Done, Space};

#[test]
fn no_garbled_event_breaks_a_hook_or_lets_a_write_pass_unrecorded() {
    for harness in HARNESSES {
        let (agent, mut dice) = (Agent::silent(harness, Space::sqlite()), Dice::new(harness));
        let (space, payloads) = (&agent.space, recorded(harness));
        let names: Vec<&String> = payloads.as_object().unwrap().keys().collect();
        let before = if harness == "gemini" { "BeforeTool" } else { "PreToolUse" };
        let mut writes_let_through = 0;
        for number in 0..setting("FUZZ_CASES", 150) {
            let command = format!("pay{number}x");
            let name = if dice.below(3) == 0 { before } else { dice.pick(&names) };
            let own = json!({ "tool_input": { "command": command }, "tool_use_id": format!("call_{}", number / 2) });
            let bytes = dice.garbled(agent.payload(name, own));
            space.write("event", &bytes);
            let event = std::fs::File::open(space.path("event")).unwrap();
            let done = Done::of(space.command(&["hook", harness]).stdin(event)).exits(0);
            let shown = format!("{}\n{done:#?}", String::from_utf8_lossy(&bytes));
            assert!(!done.stderr.contains("panicked") && !done.stdout.contains(r#""allow""#), "{shown}");
            assert!(done.stdout.is_empty() || serde_json::from_str::<Value>(&done.stdout).is_ok(), "{shown}");

            let event: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let asks = ["hook_event_name", "tool_name"].iter().all(|member| event[member] == payloads[before][member]);
            if asks && event["tool_input"]["command"] == *command && !done.stdout.contains("deny") {
                writes_let_through += 1;
                let found = space.json(&["query", "--text", &command])["calls"].take();
                assert_eq!(found.as_array().unwrap().len(), 1, "{shown}");
            }
        }
        assert!(writes_let_through > 5);
        space.ledger(&["verify"]).exits(0);
    }
}
